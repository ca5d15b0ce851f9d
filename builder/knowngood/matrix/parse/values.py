"""Plain values: text, numbers, choices, dates and image references. Each raises ``InputError``."""

import re
from collections.abc import Callable, Sequence
from datetime import date
from typing import TypeVar
from unicodedata import normalize

from knowngood.core.errors import InputError
from knowngood.core.model import is_sif
from knowngood.matrix.parse.reader import show, suggest

S = TypeVar("S", bound=str)

_HOST = r"[a-z0-9]+(?:[.-]+[a-z0-9]+)*(?::\d{1,5})?"
_COMPONENT = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_IMAGE = rf"(?:{_HOST}/)?{_COMPONENT}(?:/{_COMPONENT})*(?::\w[\w.-]{{0,127}})?(?:@sha256:[0-9a-f]{{64}})?"


def text(value: object) -> str:
    if isinstance(value, list | dict):
        raise InputError(f"expected one value, not a {'list' if isinstance(value, list) else 'table'}")
    if isinstance(value, bool):
        raise InputError(f"expected text or a number, not {str(value).lower()}")
    if isinstance(value, int) and value.bit_length() > 64:
        raise InputError("the number is too large")
    result = str(value)
    if "\ufffd" in result:
        raise InputError("the value is not UTF-8", "Save the file as UTF-8.")
    if "\0" in result:
        raise InputError("the value holds a NUL character")
    return result


def word(value: object) -> str:
    """One value in lower case. A list of one will do."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    # NFKC turns the full-width forms of a Chinese or Japanese keyboard into ASCII.
    return normalize("NFKC", str(value) if isinstance(value, bool) else text(value)).strip().lower()


def boolean(value: object) -> bool:
    said = word(value)
    if said not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise InputError(f"{show(said)} is neither true nor false")
    return said in ("true", "yes", "on", "1")


def count(value: object) -> int:
    match = re.fullmatch(r"([1-9][0-9]{0,6})(\.0+)?", word(value))
    if not match:
        raise InputError(f"{show(word(value))} is not a whole number from 1 to 9999999")
    return int(match[1])


def choice(noun: str, choices: Sequence[S]) -> Callable[[object], S]:
    def parse(value: object) -> S:
        said = re.sub("[_ ]", "-", word(value))
        for each in choices:
            if each.replace("_", "-") == said:
                return each
        raise InputError(f"unknown {noun} {show(word(value))}", suggest(said, choices))

    return parse


def image(value: object) -> str:
    # Only a tag may hold capitals, and there they count.
    reference = text(value).strip()
    folder, slash, last = reference.rpartition("/")
    name, colon, tag = last.partition(":")
    cleaned = (folder + slash + name).lower() + colon + tag
    if len(cleaned) > 400 or not re.fullmatch(_IMAGE, cleaned, re.ASCII):
        raise InputError(f"{show(reference)} is not an image reference", 'Write it as "ubuntu:22.04".')
    return cleaned


def existing_image(value: object) -> str:
    """A reference as Docker or Apptainer takes it, or the path of a SIF file."""
    named = text(value).strip()
    if is_sif(named) and "://" not in named and named.isprintable():
        return named
    return image(re.sub(r"^(docker://|docker-daemon:)", "", named))


def program(value: object) -> str:
    path = text(value).strip()
    if not re.fullmatch(r"/.+|\w[\w.+-]*", path) or not path.isprintable():
        raise InputError(f"{show(path)} is not a program in the image", 'Write it as "/opt/venv/bin/python".')
    return path


def moment(value: object) -> str:
    said = word(value)
    if said in ("era", "latest"):
        return said
    # Year first is the one order that cannot be misread.
    if match := re.fullmatch(r"(20\d\d)[-/.](\d\d?)[-/.](\d\d?)(?:[ t]00:00:00)?", said, re.ASCII):
        try:
            return date(*map(int, match.groups())).isoformat()
        except ValueError as error:
            raise InputError(f"{show(said)} is not a date: {error}") from None
    raise InputError(f"cannot read {show(said)}", 'Write "era", "latest" or a date as 2023-09-20.')
