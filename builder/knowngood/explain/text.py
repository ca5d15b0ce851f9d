"""Read what people paste or redirect into a file as a stream of plain UTF-8."""

import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain
from typing import IO

from knowngood.core.errors import InputError
from knowngood.core.text import ANSI_ESCAPE, decode, decode_stream

CHUNK = 1 << 18

_CONTROL = re.compile("[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_ANSI_ESCAPE = re.compile(ANSI_ESCAPE.pattern.encode())
# A colour code whose escape character was spelled out, as JSON, `cat -v` and web pages do.
_SPELLED = (rb"\u001b[", rb"\x1b[", rb"\033[", b"^[[", "\ufffd[".encode(), "\u241b[".encode())
_ESCAPED_BREAK = re.compile(rb"\\n(?!n\\)")
# Among Windows paths, a backslash before a small n is more likely part of one.
_DRIVE = re.compile(rb":\\(?<=\b[A-Za-z]:\\)")
_ESCAPED_BREAK_AMONG_PATHS = re.compile(rb"\\n(?![a-z])")
_TYPOGRAPHY = {"\u2018\u2019": "'", "\u201c\u201d": '"', "\u00a0\u202f": " ", "\ufeff\u200b": ""}
_ENTITIES = {b"&#39;": b"'", b"&quot;": b'"', b"&lt;": b"<", b"&gt;": b">", b"&nbsp;": b" "}


def label(name: str) -> str:
    """What to call the input in a message."""
    return "standard input" if name == "-" else name


def tidy(data: bytes) -> bytes:
    """The text without NULs, colours and the quoting of JSON and HTML.

    An escaped line break becomes a CR, so that it ends a message but does not count in line numbers.
    """
    data = data.replace(b"\0", b"").replace(b"\r\n", b"\n")
    for spelling in _SPELLED:
        data = data.replace(spelling, b"\x1b[")
    data = _ANSI_ESCAPE.sub(b"", data)
    if b"\\" in data:
        breaks = _ESCAPED_BREAK_AMONG_PATHS if _DRIVE.search(data) else _ESCAPED_BREAK
        data = breaks.sub(b"\r", data).replace(b'\\"', b'"').replace(b"\\'", b"'")
    if b"&" in data:
        for entity, plain in _ENTITIES.items():
            data = data.replace(entity, plain)
    if not data.isascii():
        for characters, replacement in _TYPOGRAPHY.items():
            for character in characters:
                data = data.replace(character.encode(), replacement.encode())
    return data


def read(name: str) -> Iterator[bytes]:
    """The tidied text of a file, or of standard input for ``-``, in pieces of bounded size."""
    empty = True
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as stream:
            for piece in _cut_between_words(_with_line_feeds(_as_utf8(stream, name))):
                plain = tidy(piece)
                empty = empty and not plain.strip()
                yield plain
    except OSError as error:
        raise InputError(f"cannot read {label(name)}: {error.strerror}") from None
    if empty:
        raise InputError(
            f"{label(name)} is empty", "Errors go to standard error: capture them with `COMMAND > log 2>&1`."
        )


def _is_binary(head: bytes) -> bool:
    """Whether the start of the input cannot be that of a log, which in any language is mostly ASCII.

    NULs alone do not decide it: UTF-16 with no byte order mark has them, and so may a log on NFS.
    """
    sample = decode(head[:8192])
    if len(_CONTROL.findall(sample)) > len(sample) / 50:
        return True
    readable = sum(" " <= character <= "~" or character in "\t\r\n" for character in sample)
    return ("\0" in sample or "\ufffd" in sample) and readable < len(sample) / 8


def _as_utf8(stream: IO[bytes], name: str) -> Iterator[bytes]:
    head = stream.read(CHUNK)
    if _is_binary(head):
        raise InputError(
            f"{label(name)} is binary, not text",
            "Give the text itself, in UTF-8 or UTF-16. Pipe a compressed file through zcat and name `-`.",
        )
    rest = iter(lambda: stream.read(CHUNK), b"")
    return (text.encode() for text in decode_stream(chain([head], rest)))


def _with_line_feeds(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """A CR ends a line only in text that has no LF; elsewhere it redraws a progress bar."""
    has_line_feeds = False
    for piece in pieces:
        has_line_feeds = has_line_feeds or b"\n" in piece
        yield piece if has_line_feeds else piece.replace(b"\r", b"\n")


def _cut_between_words(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Move each cut back to a blank, so that it splits nothing that ``tidy`` looks for."""
    rest = b""
    for piece in pieces:
        data = rest + piece
        floor = max(len(data) - 256, 0)
        cut = max(data.rfind(b" ", floor), data.rfind(b"\n", floor)) + 1 or len(data)
        yield data[:cut]
        rest = data[cut:]
    yield rest
