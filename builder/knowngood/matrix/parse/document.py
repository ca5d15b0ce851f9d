"""From the bytes of a matrix file to TOML's tables, however an editor saved it."""

import re
from pathlib import Path
from typing import Any

import tomli

from knowngood.core.errors import InputError
from knowngood.core.text import decode

MAX_BYTES = 16 * 2**20

_HINTS = (
    (r"[\u2018\u2019\u201c\u201d]", 'Use straight quotes: "2.1.2".'),
    (r"^\s*[\w-]+\s*:", "This is TOML: write key = value."),
    (r"^\s*[\w-]+\s*==", 'Write one equals sign and quote the version: torch = "2.1.2".'),
    (r"""=[^"'#]*\d\.\d+[.+a-z*]""", 'Put the version in quotes: "2.1.2".'),
    (r"=[\s\[]*(True|False)\b", "Write true and false in lower case."),
    (r"=[\s\[]*(?!true|false)[A-Za-z]", 'Put text in quotes: "cpu".'),
    (r"^\s*\[\s*(matrix|exclude|smoke\.check)\s*\]", "To have several, write each as [[{0}]]."),
)


class Number(str):
    """An unquoted decimal as it was typed: as a float, ``3.10`` would be 3.1."""


def read_text(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise InputError(
            f"{file}: no such file",
            'Name a matrix file with -f, or write one. The least it holds:\n[[matrix]]\ntorch = "2.1.2"',
        ) from None
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{file} is larger than {MAX_BYTES >> 20} MB, the limit for a matrix file")
    # Another encoding does no harm in a comment; in a value, the replacement character is refused.
    return decode(data)


def clean(text: str) -> str:
    """Undoes what editors and web pages add: a BOM, other line ends, no-break spaces, a code fence."""
    text = re.sub(r"\r+\n?", "\n", text.lstrip("\ufeff")).replace("\xa0", " ")
    if fence := re.match(r"(\s*)```\w*", text):
        return fence[1] + text[fence.end() :].rstrip().removesuffix("```")
    return text


def load(text: str, file: Path) -> dict[str, Any]:
    try:
        return tomli.loads(text, parse_float=Number)
    except tomli.TOMLDecodeError as error:
        # The line itself is not shown: it may hold an index's password.
        line = text.split("\n")[error.lineno - 1]
        hints = (
            hint.format(*m.groups()) for pattern, hint in _HINTS if (m := re.search(pattern, line[:500]))
        )
        cause = error.msg.replace("Cannot overwrite a value", "This key is set twice")
        raise InputError(
            f"{file}:{error.lineno}: not valid TOML at column {error.colno}: {cause}", next(hints, None)
        ) from None
    except RecursionError:
        raise InputError(f"{file}: its lists or tables are nested too deeply") from None
    except ValueError:
        raise InputError(f"{file}: it holds a number with too many digits") from None
