"""Bisection over the positions of a row of releases. It knows nothing of cells, and keeps no state."""

from collections.abc import Callable
from itertools import pairwise
from typing import Literal, NamedTuple

MOST_SKIPS_AT_AN_END = 3
"""If so many releases in a row give no outcome, the rest of the cell is more likely at fault than they."""


class ReleaseOutcome(NamedTuple):
    status: Literal["passed", "failed", "skipped", "flaky", "broken", "impossible"]
    """``skipped``: the check skipped itself. ``broken``: it could not be run."""
    reason: str = ""
    manner: tuple[object, ...] = ()
    """What kind of failure it is."""
    cause: str | None = None
    """The id of its known cause."""

    @property
    def is_answer(self) -> bool:
        return self.status in ("passed", "failed", "skipped")

    def is_like(self, other: "ReleaseOutcome") -> bool:
        if self.cause and other.cause:
            return self.cause == other.cause
        return (self.status, self.manner) == (other.status, other.manner)


class BisectResult(NamedTuple):
    ends: tuple[int, int] | None
    """The closest two positions that differ or, with no boundary, the outermost that gave an outcome."""
    is_boundary: bool
    outcomes: dict[int, ReleaseOutcome]
    skipped: list[int]


def halve(count: int, outcome_at: Callable[[int], ReleaseOutcome]) -> BisectResult:
    """Asks for both ends, and then for at most log2(count) further positions unless it has to skip."""
    outcomes: dict[int, ReleaseOutcome] = {}
    skipped: set[int] = set()

    def end(positions: range) -> int | None:
        costly = 0
        for position in positions:
            outcomes[position] = found = outcome_at(position)
            if found.is_answer:
                return position
            skipped.add(position)
            costly += found.status != "impossible"
            if costly == MOST_SKIPS_AT_AN_END:
                break
        return None

    low = end(range(count))
    high = None if low is None else end(range(count - 1, low, -1))
    if low is None or high is None:
        return BisectResult(None, False, outcomes, sorted(skipped))
    if outcomes[low].status == outcomes[high].status:
        return BisectResult((low, high), False, outcomes, sorted(skipped))
    while True:
        # The middle of the widest untested stretch, since a skipped release's neighbours often skip too.
        known = sorted(position for position in outcomes if low <= position <= high)
        left, right = max(pairwise(known), key=lambda pair: pair[1] - pair[0])
        if right - left == 1:
            return BisectResult((low, high), True, outcomes, sorted(skipped))
        middle = (left + right) // 2
        outcomes[middle] = found = outcome_at(middle)
        if found.is_like(outcomes[low]):
            low = middle
        elif found.is_like(outcomes[high]):
            high = middle
        else:
            skipped.add(middle)
