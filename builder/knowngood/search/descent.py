"""Tries cells newest first, retrying each failure with its known fix. It does no I/O, and keeps no state.

An older version may work where a newer one fails and the other way round,
so a cell is skipped only with a reason.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, Protocol, TypeVar, get_args

from knowngood.search.fixes import VersionFix, Versions

C = TypeVar("C")
Stage = Literal["plan", "lock", "build", "check"]
STAGES: tuple[Stage, ...] = get_args(Stage)


class OutOfBuilds(Exception):
    """The next build would be one more than ``--max-builds`` allows."""


class Failure(NamedTuple):
    reason: str
    fixes: Sequence[VersionFix] = ()
    stage: Stage = "plan"
    text: str = ""
    """What the resolver, the build or the check printed."""
    check: str | None = None
    signature: object = None
    """Equal for two failures that are the same one."""


class Tried(NamedTuple):
    id: str
    reason: str | None
    """``None``: it passed."""
    built: bool
    """Whether a build of it, in this search or an earlier one, gave the reason."""


class Tester(Protocol[C]):
    """Locks and tests candidates. Its methods are listed cheapest first."""

    def id(self, candidate: C) -> str: ...

    def pins(self, candidate: C) -> Versions:
        """The versions that are known without a lock."""

    def objection(self, candidate: C) -> Failure | None:
        """Why it cannot pass, by the facts alone. These fixes hold for no other cell."""

    def remedied(self, candidate: C, fixes: Sequence[VersionFix]) -> C | None:
        """The nearest cell with the fixes applied, unless the search will reach such a cell anyway."""

    def lock(self, candidate: C) -> Versions | Failure: ...

    def test(self, candidate: C) -> Failure | None: ...


def descend(candidates: Iterable[C], tester: Tester[C]) -> Iterator[tuple[C, Tried]]:
    """Each cell that it considers. It ends with the first that passes."""
    fixes: list[VersionFix] = []
    seen: set[str] = set()

    def known_failure(versions: Versions) -> Failure | None:
        found = [fix for fix in fixes if fix.applies_to(versions)]
        return Failure(str(found[0]), found) if found else None

    for start in candidates:
        candidate: C | None = start
        applied: list[VersionFix] = []
        while candidate is not None and (name := tester.id(candidate)) not in seen:
            seen.add(name)
            failure, built = tester.objection(candidate) or known_failure(tester.pins(candidate)), False
            if failure is None:
                locked = tester.lock(candidate)
                failure = locked if isinstance(locked, Failure) else known_failure(locked)
            if failure is None:
                failure, built = tester.test(candidate), True
                fixes += failure.fixes if failure else ()
            yield candidate, Tried(name, failure.reason if failure else None, built)
            if failure is None:
                return
            applied += failure.fixes
            candidate = tester.remedied(candidate, applied) if failure.fixes else None
