"""What a node prints, kept within fixed bounds in memory and on disk."""

import io
import time
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from knowngood.core.redact import hide
from knowngood.core.text import without_escapes
from knowngood_smoke import transfer

LOG_HEAD = 512 << 10
LOG_TAIL = 256 << 10
REPORT_BYTES = 4 << 20
FLOOD = 256 << 20
_LONGEST_PIECE = 128 << 10

OUT_OF_TIME = "the suite hung"
FLOODED = f"the suite printed more than {FLOOD >> 20} MiB and was stopped"
PEER_ENDED = "it was stopped because another node had ended"


class Exit(Struct, frozen=True):
    code: int
    out_of_memory: bool = False
    """The kernel killed at least one of its processes."""
    stopped: str | None = None
    """Why knowngood killed it."""


class NodeOutput(Struct, frozen=True):
    """How one node ended, and the last that it printed."""

    exit: Exit
    last_line: bytes
    """The last line of stdout, which is the report if all went well."""
    excerpt: str = ""
    kept: dict[str, dict[str, bytes]] = {}
    """For each check, the files that it wrote to ``KNOWNGOOD_OUT``."""


def append(log: Path, data: bytes) -> None:
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab", buffering=0) as stream:
        stream.write(data)


class _FileLines:
    """Takes the lines that carry the files of ``KNOWNGOOD_OUT`` out of a node's stdout."""

    def __init__(self, limit: int) -> None:
        self._pieces: dict[str, dict[str, list[bytes]]] = {}
        self._room = 2 * limit  # As they are framed. Any more are output, and so a flood.
        self._held = b""
        self._is_mid_line = False

    def take(self, out: bytes) -> bytes:
        """The rest of the output. The start of a line is held back while it may be one of these."""
        rest = []
        lines, self._held = io.BytesIO(self._held + out), b""
        for line in lines:
            is_ours = transfer.PREFIX.startswith(line[: len(transfer.PREFIX)]) and not self._is_mid_line
            if not is_ours or len(line) > min(self._room, _LONGEST_PIECE):
                rest.append(line)
                self._is_mid_line = not line.endswith(b"\n")
            elif not line.endswith(b"\n"):
                self._held = line
            else:
                self._room -= len(line)
                if piece := transfer.parse(line):
                    self._pieces.setdefault(piece.check, {}).setdefault(piece.path, []).append(piece.data)
        return b"".join(rest)

    def files(self) -> dict[str, dict[str, bytes]]:
        return {
            check: {path: b"".join(pieces) for path, pieces in files.items()}
            for check, files in self._pieces.items()
        }


class Capture:
    """Logs the start of a node's output as it comes, and its end on ``finish``, without secrets."""

    def __init__(self, log: Path | None, prefix: str = "", file_limit: int = transfer.TOTAL_LIMIT) -> None:
        self._log = log
        self._prefix = prefix.encode()
        self._stdout = bytearray()
        self._tail = bytearray()
        self._total = 0
        self._logged = 0
        self._log_error: OSError | None = None
        self._files = _FileLines(file_limit)

    def feed(self, out: bytes, err: bytes) -> None:
        out = self._files.take(out)
        self._stdout += out
        del self._stdout[:-REPORT_BYTES]
        self._tail += out + err
        self._total += len(out) + len(err)
        if self._total <= LOG_HEAD:
            self._write(self._unlogged().rfind(b"\n") + 1)
        del self._tail[:-LOG_TAIL]

    def watch(
        self, limit: float, has_peer_ended: Callable[[], bool] | None = None
    ) -> Callable[[], str | None]:
        """A function that gives the reason to stop the node, once there is one."""
        deadline = time.monotonic() + limit

        def reason() -> str | None:
            if self._total > FLOOD:
                return FLOODED
            if time.monotonic() > deadline:
                return f"{OUT_OF_TIME}: it was stopped after {limit:.0f} s"
            return PEER_ENDED if has_peer_ended and has_peer_ended() else None

        return reason

    def finish(self, exit: Exit) -> NodeOutput:
        self.flush()
        if self._log_error:
            raise self._log_error
        text = hide(without_escapes(self._tail.decode(errors="replace")))[-8000:]
        lines = [line[:300] for line in text.splitlines() if line.strip()]
        last_line = bytes(self._stdout.rstrip().rpartition(b"\n")[2])
        return NodeOutput(exit, last_line, "\n".join(lines[-15:]), self._files.files())

    def flush(self) -> None:
        self._write(len(self._unlogged()))

    def _unlogged(self) -> bytearray:
        return self._tail[max(0, len(self._tail) - (self._total - self._logged)) :]

    def _write(self, size: int) -> None:
        pending = self._unlogged()
        if not size or self._log is None:
            return
        lost = self._total - self._logged - len(pending)
        lines = [b"[%d bytes left out]" % lost] if lost else []
        text = hide(pending[:size].decode(errors="surrogateescape"))
        lines += text.encode(errors="surrogateescape").removesuffix(b"\n").split(b"\n")
        self._logged += lost + size
        try:
            append(self._log, b"".join(self._prefix + line + b"\n" for line in lines))
        except OSError as error:
            self._log_error = error
