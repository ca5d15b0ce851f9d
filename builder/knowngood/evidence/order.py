"""The order in which a cell's results happened, when the clocks that dated them may have been wrong."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta, timezone

from knowngood.evidence.record import Result, as_text

CLOCK_SKEW = timedelta(minutes=5)
"""How far another host's clock may be ahead of ours before its passes are withheld."""

Place = tuple[str, int, str]


def is_in_future(result: Result) -> bool:
    return result.time > as_text(datetime.now(timezone.utc) + CLOCK_SKEW)


def ordering(results: Sequence[Result], is_pass: Callable[[Result], bool]) -> Callable[[Result], Place]:
    """A sort key that puts these results oldest first. Doubt goes against the pass."""
    present = as_text(datetime.now(timezone.utc))
    seen_by: dict[str, str] = {}
    for result in results:
        for earlier in result.after:
            seen_by[earlier] = min(result.time, seen_by.get(earlier, result.time))

    results_at = Counter(result.time for result in results)

    def place(result: Result) -> Place:
        if result.id in seen_by:
            return seen_by[result.id], -1, result.time
        if result.time > present and is_pass(result):
            return "", 0, result.time  # Its true date is unknown, so it answers no failure.
        return result.time, _troubles(result) if results_at[result.time] > 1 else 0, result.id

    return place


def _troubles(result: Result) -> int:
    """Of two results of one instant, the one with more that went wrong is the later."""
    problems = [result.problem, *(attempt.problem for attempt in result.attempts)]
    ranks = (rank for attempt in result.attempts for run in attempt.checks for rank in run.ranks)
    return sum(each is not None for each in problems) + sum(rank.status != "passed" for rank in ranks)
