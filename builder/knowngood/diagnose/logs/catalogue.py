"""The known causes, from ``causes/*.toml`` and each package's ``causes.toml``. See docs/reports.md."""

import re
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec
import tomli
from msgspec import Struct

from knowngood.facts import packages

Blame = Literal["environment", "code", "host"]

_FOLD = bytes.maketrans(b'ABCDEFGHIJKLMNOPQRSTUVWXYZ"`\n\r\t', b"abcdefghijklmnopqrstuvwxyz''   ")
_LETTERS = bytes(byte if ord("a") <= byte <= ord("z") else ord(" ") for byte in range(256))
_LITERAL = re.compile(r"(?:(?:\\\W|[^\\.^$*+?{\[(|])(?![*?{]))*")


class Sign(Struct, frozen=True, forbid_unknown_fields=True):
    """One wording of a cause. Each value is a regular expression over folded text."""

    text: str
    """Begins with plain words, by which it is found quickly."""
    before: str | None = None
    """Must match in the few hundred characters before ``text``; ``$`` ties it to its start."""
    near: tuple[str, ...] = ()
    """Each must match within about a traceback's length."""
    unless: str | None = None
    """Must not match within that distance."""


class KnownCause(Struct, frozen=True, forbid_unknown_fields=True):
    id: str
    cause: str
    """``{name}`` stands for the signs' group of that name, here and in ``fix``."""
    blame: Blame
    fix: str
    source: str
    signs: tuple[str | Sign, ...]
    kind: Literal["error", "symptom", "warning"] = "error"
    """A symptom counts only in a log with no other error; a warning also when it explains the first."""
    explains: str | None = None
    hides: tuple[str, ...] = ()
    """Vaguer causes that the same lines match."""
    check: str | None = None
    """The smoke check that fails where this fault is."""
    wants: dict[str, str] = {}
    """The versions that the fix points to, as specifiers."""

    def wordings(self) -> list[Sign]:
        return [Sign(sign) if isinstance(sign, str) else sign for sign in self.signs]


class _File(Struct, forbid_unknown_fields=True):
    cause: list[KnownCause] = []
    symptoms: list[str] = []
    harmless: list[str] = []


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
def _files() -> list[_File]:
    """The general files, then the packages' own. Of two matches at one place, the earlier file's is first."""
    general = sorted(Path(__file__).with_name("causes").glob("*.toml"))
    own = (package.folder / "causes.toml" for package in packages.known().values())
    return [
        msgspec.convert(tomli.loads(path.read_text(encoding="utf-8")), _File)
        for path in (*general, *filter(Path.exists, own))
    ]


@cache
def causes() -> dict[str, KnownCause]:
    return {cause.id: cause for file in _files() for cause in file.cause}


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
    return compiled("|".join(named + [pattern for file in _files() for pattern in file.symptoms]))


@cache
def harmless() -> re.Pattern[bytes]:
    """Lines that healthy runs print in the words of an error."""
    return compiled("|".join(pattern for file in _files() for pattern in file.harmless))
