"""The strategy of ``fix``: edit until the checks pass, then drop what was not needed. It does no I/O."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple, Protocol

from knowngood.search.descent import STAGES, Failure, OutOfBuilds
from knowngood.search.edits import Change
from knowngood.search.fixes import Versions

MOST_ROUNDS = 40
Changes = tuple[Change, ...]


class Workshop(Protocol):
    """Tries the matrix with changes. Asked again about the same matrix, it answers at no cost."""

    def lock(self, changes: Changes) -> Versions | Failure: ...

    def test(self, changes: Changes) -> Failure | None:
        """Locks, builds and tests."""

    def remedies(self, changes: Changes, failure: Failure) -> Iterator[Sequence[Change]]:
        """The ways to mend the failure, least first. Each may have several changes."""

    def is_final(self, changes: Changes, failure: Failure) -> bool:
        """Whether the failure would be the same after any other remedy of an earlier one."""


class Repair(NamedTuple):
    changes: Changes
    failure: Failure | None
    """What still fails with those changes."""
    is_cut_short: bool = False


class _Step(NamedTuple):
    changes: Changes
    failure: Failure
    earlier: frozenset[object]
    """The signatures of the failures that led to it."""
    stage: int
    """The furthest one that it, or a step before it, has reached."""
    progress: int
    """How many failures lie behind it."""
    detour: int
    """How many failures in a row have come before that stage, as when an added package does not build."""


def repair(start: Changes, workshop: Workshop) -> Repair:
    """Goes on from the failure that lies furthest ahead, and turns back when that has no remedy left."""
    order = count()
    waiting: list[tuple[tuple[int, ...], _Step, Iterator[Sequence[Change]]]] = []
    furthest: _Step | None = None

    def enter(changes: Changes, failure: Failure, parent: _Step | None) -> _Step:
        stage, earlier, progress, detour = STAGES.index(failure.stage), frozenset[object](), 0, 0
        if parent:
            # An edit that breaks the lock has not mended a check, so the check's other remedies come first.
            detour = parent.detour + 1 if stage < parent.stage else 0
            earlier, progress = parent.earlier, parent.progress + (not detour)
            stage = max(stage, parent.stage)
        step = _Step(changes, failure, earlier | {failure.signature}, stage, progress, detour)
        rank = -progress, detour > 0, -detour, next(order)
        heapq.heappush(waiting, (rank, step, workshop.remedies(changes, failure)))
        return step

    try:
        if (failure := workshop.test(start)) is None:
            return Repair(_without_unneeded(start, workshop), None)
        furthest, rounds = enter(start, failure, None), 1
        while waiting:
            _, step, remedies = waiting[0]
            if (remedy := next(remedies, None)) is None:
                if step.progress >= furthest.progress and workshop.is_final(step.changes, step.failure):
                    return Repair(step.changes, step.failure)
                heapq.heappop(waiting)
                continue
            if remedy[-1].is_guess and step.changes and step.changes[-1].is_guess:
                continue
            if (rounds := rounds + 1) > MOST_ROUNDS:
                return Repair(furthest.changes, furthest.failure, is_cut_short=True)
            changes = (*step.changes, *remedy)
            if (failure := workshop.test(changes)) is None:
                return Repair(_without_unneeded(changes, workshop), None)
            if failure.signature not in step.earlier:
                child = enter(changes, failure, step)
                if child.progress > furthest.progress and not remedy[-1].is_guess:
                    furthest = child
    except OutOfBuilds:
        if furthest is None:
            raise
        return Repair(furthest.changes, furthest.failure, is_cut_short=True)
    return Repair(furthest.changes, furthest.failure)


def _without_unneeded(proven: Changes, workshop: Workshop) -> Changes:
    """Builds only where a lock leaves it open whether a change is needed."""
    kept = made = proven
    try:
        for change in proven:
            fewer = tuple(each for each in kept if each is not change)
            if _is_superseded(change, kept):
                is_needed = False
            elif change.needed_with == {} or isinstance(locked := workshop.lock(fewer), Failure):
                is_needed = True
            elif locked == workshop.lock(kept) and all(it.key[0] == "packages" for it in change.edits):
                is_needed = False
            elif any(_would_fail_again(each, locked) for each in made if _keys(each) == _keys(change)):
                is_needed = True
            elif not (is_needed := workshop.test(fewer) is not None):
                proven = fewer
            kept = kept if is_needed else fewer
        return kept if workshop.test(kept) is None else proven
    except OutOfBuilds:
        return proven


def _keys(change: Change) -> set[tuple[str, ...]]:
    return {edit.place for edit in change.edits}


def _would_fail_again(change: Change, locked: Versions) -> bool:
    needed_with = change.needed_with
    return needed_with is not None and all(locked.get(name) == it for name, it in needed_with.items())


def _is_superseded(change: Change, changes: Changes) -> bool:
    return _keys(change) <= set().union(*map(_keys, changes[changes.index(change) + 1 :]))
