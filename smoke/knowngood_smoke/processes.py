"""Kills a job's processes. A process group would miss torchrun's workers, which start their own sessions."""

import contextlib
import ctypes
import os
import signal
import time
from typing import Dict, Iterator, List, Set

_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)


def describe_status(code: int) -> str:
    """A ``returncode`` in words: ``killed by SIGSEGV`` or ``exited with status 1``."""
    if code >= 0:
        return f"exited with status {code}"
    names = {each.value: each.name for each in signal.Signals}
    return f"killed by {names.get(-code, f'signal {-code}')}"


def is_alive(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb") as stream:
            return stream.read().rpartition(b")")[2].split()[:1] != [b"Z"]
    except OSError:
        return False


class ProcessTree:
    """The processes that descend from this one from now on, however they detach themselves."""

    def __init__(self) -> None:
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._preexisting: Set[int] = set()
        self._preexisting.update(self._descendants())

    def kill(self) -> None:
        # A process stuck in a GPU driver cannot be killed, so give up after a while.
        deadline = time.monotonic() + 30
        with _uninterrupted():
            while time.monotonic() < deadline:
                descendants = self._descendants()
                if not descendants:
                    return
                for pid in descendants:
                    with contextlib.suppress(ProcessLookupError, PermissionError):
                        os.kill(pid, signal.SIGKILL)
                time.sleep(0.02)
                for pid in descendants:
                    with contextlib.suppress(ChildProcessError):
                        os.waitpid(pid, os.WNOHANG)

    def _descendants(self) -> List[int]:
        children: Dict[int, List[int]] = {}
        for name in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stream:
                parent = int(stream.read().rpartition(b")")[2].split()[1])
                children.setdefault(parent, []).append(int(name))
        descendants = [os.getpid()]
        for pid in descendants:
            descendants.extend(child for child in children.pop(pid, []) if child not in self._preexisting)
        return descendants[1:]


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
