"""The known causes of failures: those in this folder, and each package's ``causes.toml``.

docs/explain.md describes the keys. ``explain`` finds them in a log.
"""

from functools import cache
from pathlib import Path
from typing import Literal

import msgspec
import tomli
from msgspec import Struct

Blame = Literal["environment", "code", "host"]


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
    kind: Literal["error", "fallback", "symptom", "warning"] = "error"
    """A fallback counts only in a log with no known error, and a symptom only in one with no other error.

    A warning counts then too, and when it explains the first error.
    """
    explains: str | None = None
    hides: tuple[str, ...] = ()
    """Vaguer causes that the same lines match."""
    check: str | None = None
    """The smoke check that fails where this fault is."""
    wants: dict[str, str] = {}
    """The remedy, as a range for each package. Names and limits may hold groups, as ``cause`` does."""
    nearest: dict[str, str] = {}
    """Where ``wants`` is about a package whose releases are not in the data: one release, and its Pythons."""
    cases: dict[str, dict[str, str]] = {}
    """A remedy for each pattern. The first one in the sign's match takes the place of ``wants``."""
    advice: str | None = None
    """The adviser in ``explain/advice`` that works out versions from the facts."""

    def wordings(self) -> list[Sign]:
        return [Sign(sign) if isinstance(sign, str) else sign for sign in self.signs]


class CauseFile(Struct, forbid_unknown_fields=True):
    cause: list[KnownCause] = []
    symptoms: list[str] = []
    harmless: list[str] = []


class Finding(Struct, frozen=True):
    """A known cause, and the line of a log that shows it."""

    id: str
    """Its key in the catalogue."""
    cause: str
    blame: Blame
    line: str
    line_number: int
    fix: str
    source: str
    check: str | None
    wants: dict[str, str]
    """The remedy: a range of versions for each package, or for ``python`` or ``cuda``."""


@cache
def files() -> list[CauseFile]:
    """The general files, then the packages' own. Of two matches at one place, the earlier file's is first."""
    general = sorted(Path(__file__).parent.glob("*.toml"))
    own = sorted(Path(__file__).parents[1].glob("packages/*/causes.toml"))
    return [
        msgspec.convert(tomli.loads(path.read_text(encoding="utf-8")), CauseFile) for path in (*general, *own)
    ]


@cache
def causes() -> dict[str, KnownCause]:
    return {cause.id: cause for file in files() for cause in file.cause}
