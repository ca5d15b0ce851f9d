"""Time and memory: runs that alternate between the cells, until an interval decides or the budget ends."""

import math
import statistics
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from knowngood.compare import printed
from knowngood.compare.events import Moment, Usage
from knowngood.compare.runs import Run, Side
from knowngood.evidence.comparison import Measurement
from knowngood.trials.plan import Observe

TOLERANCE = 0.10
"""The change in time or memory that counts as none, unless the check has its own."""
FEWEST_PAIRS, MOST_PAIRS = 4, 30
"""Fewer pairs can show that two cells agree, but not that they differ."""

_LEAST_SECONDS, _LEAST_IN_STEPS, _LEAST_BYTES = 0.05, 0.02, 32e6
_STUDENT = (636.6, 31.60, 12.92, 8.610, 6.869, 5.959, 5.408, 5.041, 4.781, 4.587, 4.437, 4.318)
"""The two-sided 99.9% points of Student's t, from one degree of freedom.

The interval is looked at after each pair, which at 99% raises a false alarm in 3 of 100 noisy comparisons.
"""


class Pairs:
    """Runs with no tensors traced, in the order AB BA AB, so that the host's drift favours neither."""

    def __init__(self, baseline: Side, candidate: Side) -> None:
        self._sides = (baseline, candidate)
        self.runs: tuple[list[Run], list[Run]] = ([], [])
        self.seconds = 0.0

    def __len__(self) -> int:
        return len(self.runs[0])

    def at_least(self, count: int) -> None:
        began = time.monotonic()
        while len(self) < count:
            for index in (1, 0) if len(self) % 2 else (0, 1):
                self.runs[index].append(self._sides[index].run(Observe()))
        self.seconds += time.monotonic() - began


class Reading(NamedTuple):
    kind: Literal["time", "memory"]
    value: float
    least: float = 0.0
    """A change that is smaller than this is none, whatever its ratio."""
    on_clock: float | None = None
    """With the waits for a core, which ``value`` leaves out."""


def readings(run: Run) -> dict[str, Reading]:
    found = {}
    trained = max(run.usages, key=lambda each: each.steps, default=None)
    if trained and trained.steps > 1:
        clock, running = trained.step_seconds
        found["step_seconds"] = Reading("time", running, _LEAST_IN_STEPS / trained.steps, clock)
    if run.usages:
        clock, running = _work(run.usages)
        found["seconds"] = Reading("time", running, _LEAST_SECONDS, clock)
        found["peak_memory"] = Reading("memory", max(it.peak_memory for it in run.usages), _LEAST_BYTES)
        if on_gpu := max(each.peak_gpu_memory for each in run.usages):
            found["peak_gpu_memory"] = Reading("memory", on_gpu, _LEAST_BYTES)
    elif run.seconds is not None:
        found["seconds"] = Reading("time", run.seconds, 3 * _LEAST_SECONDS)  # The suite polls for its end.
    for name, values in run.metrics.items():
        known = [each for each in values if each is not None]
        if known and (topic := printed.topic_of(name)):
            found[name] = Reading("time" if topic == "time" else "memory", statistics.median(known))
    return found


def _work(usages: Sequence[Usage]) -> tuple[float, float]:
    """The seconds from the first process's start to the last one's end but for imports and warm-up."""
    start, end = min(it.span[0][0] for it in usages), max(it.span[1][0] for it in usages)
    clock = end - start - _covered([span for each in usages for span in each.left_out], 0)
    waited = max(it.span[1][1] - it.span[0][1] - _covered(it.left_out, 1) for it in usages)
    return clock, max(0.0, clock - waited)


def _covered(spans: Sequence[tuple[Moment, Moment]], clock: int) -> float:
    """The length of the spans' union."""
    total, reached = 0.0, -math.inf
    for start, end in sorted((start[clock], end[clock]) for start, end in spans):
        total, reached = total + max(0.0, end - max(start, reached)), max(reached, end)
    return total


def measure(
    pairs: Pairs, kinds: Collection[str], tolerance: Mapping[str, float], budget: float
) -> list[Measurement]:
    """``budget`` is in seconds. It ends no comparison before ``FEWEST_PAIRS``."""
    while True:
        before, after = ([readings(run) for run in runs] for runs in pairs.runs)
        names = [name for name in before[0] if all(name in each for each in (*before, *after))]
        found = [
            judge(name, [it[name] for it in before], [it[name] for it in after], tolerance)
            for name in names
            if before[0][name].kind in kinds
        ]
        # Slower steps say it all, and the whole is then slower too.
        if any(each.name == "step_seconds" and each.verdict == "differs" for each in found):
            found = [each for each in found if each.name != "seconds"]
        is_spent = len(pairs) >= MOST_PAIRS or (len(pairs) >= FEWEST_PAIRS and pairs.seconds >= budget)
        if is_spent or all(each.verdict != "noisy" for each in found):
            return found
        pairs.at_least(len(pairs) + 1)


def judge(
    name: str, before: Sequence[Reading], after: Sequence[Reading], tolerance: Mapping[str, float]
) -> Measurement:
    """Waits for a core are other programs' doing, unless the clock shows that one cell always has more."""
    kind, least = before[0].kind, before[0].least
    allowed = tolerance.get(name, tolerance.get(kind, TOLERANCE))
    found = _judge(name, kind, [it.value for it in before], [it.value for it in after], allowed, least)
    if found.verdict != "differs" and before[0].on_clock is not None:
        old, new = ([it.on_clock or 0.0 for it in side] for side in (before, after))
        on_clock = _judge(name, kind, old, new, max(2 * allowed, 2 * TOLERANCE), least)
        return on_clock if on_clock.verdict == "differs" else found
    return found


def _judge(
    name: str,
    kind: Literal["time", "memory"],
    before: Sequence[float],
    after: Sequence[float],
    allowed: float,
    least: float,
) -> Measurement:
    """It differs if the ratio is beyond the tolerance, and its interval clears a third of that."""
    smallest = least / 100 or 1e-9
    logs = [math.log(max(b, smallest) / max(a, smallest)) for a, b in zip(before, after, strict=True)]
    centre, margin = _interval(logs)
    old, new, limit = statistics.median(before), statistics.median(after), math.log1p(allowed)
    changes = [abs(b - a) for a, b in zip(before, after, strict=True)]
    verdict: Literal["same", "differs", "noisy"] = "noisy"
    most = abs(centre) + margin
    if len(logs) > 1 and (
        most <= max(limit, math.log1p(least / max(old, smallest))) or _is_small(changes, least)
    ):
        verdict = "same"
    elif len(logs) >= FEWEST_PAIRS and abs(centre) > limit and abs(centre) - margin > limit / 3:
        verdict = "differs" if abs(new - old) >= least else "same"
    interval = (math.exp(centre - margin), math.exp(centre + margin)) if margin < 20 else None
    return Measurement(
        name,
        kind,
        old,
        new,
        math.exp(centre),
        interval,
        len(logs),
        verdict,
        verdict == "same" and most > limit,
    )


def _is_small(changes: Sequence[float], least: float) -> bool:
    """Whether all changes but one in four are so far below what counts that no interval is needed."""
    return sum(each >= least / 3 for each in changes) <= len(changes) // 4


def _interval(values: Sequence[float]) -> tuple[float, float]:
    """The trimmed mean and half its interval, as in Yuen's test. One disturbed run moves neither."""
    count, cut = len(values), (len(values) - 1) // 5
    kept = sorted(values)[cut : count - cut]
    if len(kept) < 2:
        return kept[0], math.inf
    spread = statistics.variance([kept[0]] * cut + kept + [kept[-1]] * cut) * (count - 1)
    freedom = len(kept) - 1
    factor = _STUDENT[freedom - 1] if freedom <= len(_STUDENT) else 3.291 + 12 / freedom
    return statistics.fmean(kept), factor * math.sqrt(spread / (len(kept) * freedom))
