"""Text from logs, matrix files and other people's tables: decoding it, and making it safe to print."""

import re
import sys
import textwrap
from collections.abc import Iterable, Iterator
from typing import cast

import webencodings

# A colour or a move of the cursor, a window's title or a link, and the reset of the character set.
ANSI_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\(B)")
_ASCII_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f]")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def decode(data: bytes, errors: str = "replace") -> str:
    """The text of a user's file: UTF-8, or UTF-16 if a byte order mark says so."""
    return "".join(decode_stream([data], errors))


def decode_stream(blocks: Iterable[bytes], errors: str = "replace") -> Iterator[str]:
    """As ``decode``, a block at a time."""
    text, _ = webencodings.iter_decode(blocks, "utf-8", errors)
    return cast(Iterator[str], text)


def without_escapes(text: str) -> str:
    """Without escape codes and ASCII's control characters, except for line feeds and tabs."""
    return _ASCII_CONTROLS.sub("", ANSI_ESCAPE.sub("", text))


def printable(text: str) -> str:
    """Without escape codes, control characters and marks that reorder text. Lines and tabs are kept."""
    if text.isprintable():
        return text
    return _CONTROLS.sub("", ANSI_ESCAPE.sub("", text).replace("\r\n", "\n").replace("\r", "\n"))


def one_line(text: str) -> str:
    return text if text.isprintable() else " ".join(printable(text).split())


def headline(text: str, limit: int = 200) -> str:
    """The line that says most: the first, or the last of a traceback.

    If it ends in a colon, the line that it leads up to is added, and gets at least half of the room.
    """
    lines = [line.strip() for line in printable(text).splitlines() if line.strip()] or [""]
    line, *rest = lines[-1:] if lines[0].startswith("Traceback") else lines
    if line.endswith(":") and rest and not rest[0].startswith("Traceback"):
        end = next((each for each in rest if not each.endswith(":")), rest[-1])
        line = f"{_shortened(line, max(limit // 2, limit - len(end) - 1))} {end}"
    return _shortened(line, limit)


def _shortened(line: str, limit: int) -> str:
    return line if len(line) <= limit else f"{line[: limit - 3]}..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def warn(message: str) -> None:
    print(one_line(f"warning: {message}"), file=sys.stderr, flush=True)


def wrap(prefix: str, text: str, width: int) -> list[str]:
    """The lines of the text after the prefix, each later one indented as far. Paths and URLs stay whole."""
    line, indent = prefix + text, " " * len(prefix)
    if len(line) <= width:
        return [line]
    return textwrap.wrap(
        line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
