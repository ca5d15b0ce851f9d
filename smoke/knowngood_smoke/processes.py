"""Leaves no process behind. Process groups are not enough: torchrun's workers start sessions of their own."""

import contextlib
import ctypes
import os
import signal
import time
from typing import Dict, Iterator, List, Set

_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)


class Family:
    """The processes that descend from this one from now on, however they detach themselves."""

    def __init__(self) -> None:
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._earlier: Set[int] = set()
        self._earlier = set(self._members())

    def kill(self) -> None:
        # A process stuck in a GPU driver cannot die, so the waiting has an end.
        deadline = time.monotonic() + 30
        with _uninterrupted():
            while time.monotonic() < deadline:
                members = self._members()
                if not members:
                    return
                for pid in members:
                    with contextlib.suppress(ProcessLookupError, PermissionError):
                        os.kill(pid, signal.SIGKILL)
                time.sleep(0.02)
                for pid in members:
                    with contextlib.suppress(ChildProcessError):
                        os.waitpid(pid, os.WNOHANG)

    def _members(self) -> List[int]:
        children: Dict[int, List[int]] = {}
        for name in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stream:
                parent = int(stream.read().rpartition(b")")[2].split()[1])
                children.setdefault(parent, []).append(int(name))
        members = [os.getpid()]
        for pid in members:
            members.extend(child for child in children.pop(pid, []) if child not in self._earlier)
        return members[1:]


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
