"""The signs of the known causes, in the form in which a log is searched for them."""

import re
from functools import cache

from knowngood.facts.causes import KnownCause, Sign, causes, files

_FOLD = bytes.maketrans(b'ABCDEFGHIJKLMNOPQRSTUVWXYZ"`\n\r\t', b"abcdefghijklmnopqrstuvwxyz''   ")
_LETTERS = bytes(byte if ord("a") <= byte <= ord("z") else ord(" ") for byte in range(256))
_LITERAL = re.compile(r"(?:(?:\\\W|[^\\.^$*+?{\[(|])(?![*?{]))*")


def fold(data: bytes) -> bytes:
    """The text in lower case, with one kind of quote and no line breaks. Every offset stays the same."""
    return data.translate(_FOLD)


def words(folded: bytes) -> list[bytes]:
    return folded.translate(_LETTERS).split()


@cache
def compiled(pattern: str) -> re.Pattern[bytes]:
    """A blank in a pattern matches any run of blanks."""
    return re.compile(re.sub(r" (?![*+?{])", " +", pattern).encode())


def keywords(sign: Sign) -> frozenset[bytes]:
    """Words without which the sign cannot match. The outer ones may be glued to another rank's output."""
    literal = re.sub(r"\\(.)", r"\1", _LITERAL.match(sign.text)[0])  # type: ignore[index]
    inner = re.findall(r"(?<=[^a-z])[a-z]+(?=[^a-z])", literal)
    return frozenset(word.encode() for word in inner or re.findall("[a-z]+", literal)[:1])


@cache
def signs() -> list[tuple[KnownCause, Sign, frozenset[bytes]]]:
    return [(cause, sign, keywords(sign)) for cause in causes().values() for sign in cause.wordings()]


@cache
def vocabulary() -> frozenset[bytes]:
    return frozenset(word for _, _, needed in signs() for word in needed)


@cache
def symptoms() -> re.Pattern[bytes]:
    """Errors that only follow from another."""
    named = [sign.text for cause, sign, _ in signs() if cause.kind == "symptom"]
    return compiled("|".join(named + [pattern for file in files() for pattern in file.symptoms]))


@cache
def harmless() -> re.Pattern[bytes]:
    """Lines that healthy runs print in the words of an error."""
    return compiled("|".join(pattern for file in files() for pattern in file.harmless))
