"""What leaves a node over its stdout, which every backend carries: a check's files, and the report.

The host imports the readers, ``parse`` and ``unpack``.
"""

import base64
import json
import os
import stat
import sys
import zlib
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Tuple

PREFIX = b"knowngood-out "
LIMIT = 16 << 20
"""Bytes of ``KNOWNGOOD_OUT`` that are kept for one check on one node."""
TOTAL_LIMIT = 64 << 20
"""The same for all checks of a level."""
BASELINE_LIMIT = 1 << 30
"""The same for the run of a comparison whose files become ``KNOWNGOOD_BASELINE``."""
MAX_FILES = 1000
TRACE = "@trace"
"""After a check's name, it names the files in which the hooks traced a run for a comparison."""
TRACE_LIMIT = 32 << 20
TRACE_LOST = "its trace is too large to be kept whole"

_PIECE = 32 << 10
_PACKED = b'{"packed": "'
_PACK_ABOVE = 1 << 20
_LARGEST_REPORT = 256 << 20


class Piece(NamedTuple):
    check: str
    path: str
    data: bytes


def send(check: str, folder: str, limit: int) -> Tuple[Dict[str, int], str]:
    """Prints the folder's files, smallest first. Returns their sizes, and a note on those left out."""
    sent: Dict[str, int] = {}
    left_out: Dict[str, List[str]] = {}
    room = limit
    for size, path, is_plain in sorted(_entries(folder)):
        why = "not a readable, plain file"
        if is_plain and (size > room or len(sent) == MAX_FILES):
            why = f"over the limit of {limit / (1 << 20):.3g} MiB and {MAX_FILES} files"
        elif is_plain and _is_safe(path):
            with open(os.path.join(folder, path), "rb") as stream:
                data = stream.read(size)
            for start in range(0, len(data) or 1, _PIECE):
                fields = [check, path, base64.b64encode(data[start : start + _PIECE]).decode()]
                sys.stdout.buffer.write(PREFIX + json.dumps(fields).encode() + b"\n")
            sent[path] = len(data)
            room -= len(data)
            continue
        left_out.setdefault(why, []).append(path if path.isprintable() else ascii(path))
    sys.stdout.buffer.flush()
    notes = [
        f"{paths[0]}{f' and {len(paths) - 1} more' if paths[1:] else ''} of KNOWNGOOD_OUT not kept: {why}"
        for why, paths in left_out.items()
    ]
    return sent, "; ".join(notes)


def _entries(folder: str) -> Iterator[Tuple[int, str, bool]]:
    """The size and relative path of all but the folders, and whether each is a file that can be read."""
    pending = [folder] if os.path.lexists(folder) else []
    for path in pending:
        status = os.lstat(path)  # A link is never followed, even one in place of the folder itself.
        if stat.S_ISDIR(status.st_mode) and os.access(path, os.R_OK | os.X_OK):
            pending.extend(os.path.join(path, name) for name in os.listdir(path))
        else:
            is_plain = stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK)
            yield status.st_size, os.path.relpath(path, folder), is_plain


def _is_safe(path: str) -> bool:
    return path.isprintable() and not {"", ".", ".."} & set(path.split("/"))


def parse(line: bytes) -> Optional[Piece]:
    """The piece in a line that ``send`` printed. None if it is damaged, or its path leaves the folder."""
    try:
        check, path, text = json.loads(line[len(PREFIX) :])
        is_sound = line.startswith(PREFIX) and isinstance(check, str) and _is_safe(path)
        return Piece(check, path, base64.b64decode(text, validate=True)) if is_sound else None
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None


def pack(report: Dict[str, Any]) -> bytes:
    """The report as one line of JSON, compressed if it is as long as tens of thousands of tests make it."""
    line = json.dumps(report).encode()
    return line if len(line) <= _PACK_ABOVE else _PACKED + base64.b64encode(zlib.compress(line)) + b'"}'


def unpack(line: bytes) -> bytes:
    """The report's JSON, from a line that ``pack`` made. Raises ValueError if that is damaged."""
    if not line.startswith(_PACKED):
        return line
    try:
        return zlib.decompressobj().decompress(base64.b64decode(json.loads(line)["packed"]), _LARGEST_REPORT)
    except (zlib.error, TypeError) as error:
        raise ValueError(str(error)) from None
