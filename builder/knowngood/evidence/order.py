"""The order in which a cell's results happened, when the clocks that dated them may have been wrong."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

from knowngood.evidence.record import Result, as_text

CLOCK_SKEW = timedelta(minutes=5)
"""How far another host's clock may be ahead of ours before its passes are withheld."""


class Place(NamedTuple):
    """Where a result comes in the order."""

    time: str
    troubles: int
    tie_break: str


def is_in_future(result: Result) -> bool:
    return result.time > as_text(datetime.now(timezone.utc) + CLOCK_SKEW)


def ordering(results: Sequence[Result], is_pass: Callable[[Result], bool]) -> Callable[[Result], Place]:
    """A sort key that puts these results oldest first. Where the order is unsure, a pass comes first."""
    present = as_text(datetime.now(timezone.utc))
    # A result that another one names in ``after`` came just before it, whatever its own date says.
    known_at: dict[str, str] = {}
    for result in results:
        for earlier in result.after:
            known_at[earlier] = min(result.time, known_at.get(earlier, result.time))

    results_at = Counter(result.time for result in results)

    def place(result: Result) -> Place:
        if result.id in known_at:
            return Place(known_at[result.id], -1, result.time)
        if result.time > present and is_pass(result):
            return Place("", 0, result.time)  # Its true date is unknown, so it must clear no failure.
        return Place(result.time, _troubles(result) if results_at[result.time] > 1 else 0, result.id)

    return place


def _troubles(result: Result) -> int:
    """How much went wrong. Of two results with the same time, the one with more counts as the later."""
    problems = [result.problem, *(attempt.problem for attempt in result.attempts)]
    ranks = (rank for attempt in result.attempts for run in attempt.checks for rank in run.ranks)
    return sum(each is not None for each in problems) + sum(rank.status != "passed" for rank in ranks)
