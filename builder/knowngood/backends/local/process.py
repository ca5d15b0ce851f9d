"""One process of the suite, followed to its end."""

import contextlib
import os
import re
import selectors
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from knowngood.core import processes, threads
from knowngood.trials.output import Capture, Exit, NodeOutput


def run_process(
    command: Sequence[str],
    env: Mapping[str, str],
    cwd: Path,
    limit: float,
    capture: Capture,
    has_peer_ended: Callable[[], bool] | None = None,
) -> NodeOutput:
    """``env`` is the whole environment."""
    kills = _kills_for_memory()
    with subprocess.Popen(
        processes.guarded(command),
        cwd=cwd,
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            stopped = _follow(process, capture, capture.watch(limit, has_peer_ended))
        finally:
            _end(process)
    return capture.finish(Exit(process.returncode, _kills_for_memory() > kills, stopped))


def _kills_for_memory() -> int:
    """On the whole machine. Another job's kill can make a failure count as an error, but never as a pass."""
    counters = Path("/proc/vmstat")  # Sandboxes such as gVisor have none.
    found = re.search(r"^oom_kill (\d+)", counters.read_text() if counters.exists() else "", re.MULTILINE)
    return int(found[1]) if found else 0


def _follow(
    process: "subprocess.Popen[bytes]", capture: Capture, reason_to_stop: Callable[[], str | None]
) -> str | None:
    with selectors.DefaultSelector() as selector:
        for pipe in filter(None, (process.stdout, process.stderr)):
            selector.register(pipe, selectors.EVENT_READ)
        while not (reason := reason_to_stop()):
            threads.pause()
            ended = process.poll() is not None
            ready = selector.select(0 if ended else 0.1)
            if ended and not ready:
                return None
            for key, _ in ready:
                if not (data := os.read(key.fd, 1 << 16)):
                    selector.unregister(key.fileobj)
                elif key.fileobj is process.stdout:
                    capture.feed(data, b"")
                else:
                    capture.feed(b"", data)
    return reason


def _end(process: "subprocess.Popen[bytes]") -> None:
    """SIGTERM comes first, because only the suite can end workers that have left its process group."""
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(5)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
