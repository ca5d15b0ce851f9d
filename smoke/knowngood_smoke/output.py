"""A process's output: passed on to the log up to a limit, with only its end kept in memory."""

import os
import re
import sys
from typing import List, Tuple

from knowngood_smoke.outcomes import LOST_PEER
from knowngood_smoke.processes import describe_status

_SHOWN = 128 << 10
_KEPT = 32 << 10
_FRAME = re.compile(r'^  File "(.+)", line (\d+) in (\S+)$', re.MULTILINE)
# A line that ends in a colon goes on in the next.
_ERROR = re.compile(
    r"^(?:\[rank\d+\]: )?\s*((?:[\w.]*(?:Error|Exception)\b|what\(\):)(?:.*:\s*\n){0,4}.*)", re.MULTILINE
)
_DUMP = "Fatal Python error: "
_COLLECTIVE = re.compile(
    r"/torch/(distributed/|nn/parallel/distributed|autograd/|cuda/__init__|nn/modules/_func)"
)


def log(text: str) -> None:
    _show(text.encode(errors="replace") + b"\n")


def _show(data: bytes) -> None:
    sys.stderr.buffer.write(data)
    sys.stderr.buffer.flush()


class Output:
    def __init__(self, label: str) -> None:
        self._label = f"[{label}] ".encode()
        self._tail = b""
        self._unfinished = b""
        self._size = 0

    def feed(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-_KEPT:]
        *lines, self._unfinished = (self._unfinished + data[: max(0, _SHOWN - self._size)]).split(b"\n")
        self._size += len(data)
        self._write(lines)

    def finish(self) -> None:
        """Close one step's output. The limit starts afresh for the next step."""
        if self._unfinished:
            self._write([self._unfinished])
        if self._size > _SHOWN:
            note = f"... {self._size - _SHOWN} more bytes, which end with:".encode()
            self._write([note, *self._tail[-min(4096, self._size - _SHOWN) :].splitlines()])
        self._tail, self._unfinished, self._size = b"", b"", 0

    def excerpt(self) -> str:
        return "\n".join(self._text().splitlines()[-20:])[-2000:]

    def describe_exit(self, code: int) -> str:
        """How the process ended, with its last error and, after a signal, the place."""
        said = self._text().rpartition(_DUMP)[0] if _DUMP in self._text() else self._text()
        lines = _ERROR.findall(said) or said.strip().splitlines()
        how = describe_status(code) + (self.place() if code < 0 else "")
        return f"{how}: {lines[-1].strip()[:600]}" if lines else how

    def place(self) -> str:
        """Where the main thread stood when it was killed, as `` in function (file:line)``, if known."""
        stack = self._stack()
        if not stack:
            return ""
        path, line, function = stack[0]
        return f" in {function} ({os.path.basename(path)}:{line})"

    def was_waiting(self) -> bool:
        """Whether it stood in a collective, or in a backward pass or synchronize that waits for one."""
        if LOST_PEER.search(self._text()):
            return True  # Another node aborted its rank a moment sooner.
        return any(_COLLECTIVE.search(path) for path, _, _ in self._stack()[:1])

    def _stack(self) -> List[Tuple[str, str, str]]:
        """The main thread's frames, innermost first. faulthandler dumps that thread last."""
        _, found, dump = self._text().rpartition(_DUMP)
        threads = dump.split("(most recent call first):") if found else []
        stacks = [_FRAME.findall(thread) for thread in threads]
        return next((stack for stack in reversed(stacks) if stack), [])

    def _text(self) -> str:
        return self._tail.decode(errors="replace")

    def _write(self, lines: List[bytes]) -> None:
        if lines:
            _show(b"".join(self._label + line + b"\n" for line in lines))
