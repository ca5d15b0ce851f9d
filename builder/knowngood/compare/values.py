"""Decides whether two cells compute the same values, and makes the further runs that this takes.

Two runs that agree settle it. Otherwise each cell is repeated, to learn its noise, and the baseline is run
with rounding errors of our own, to learn what those grow into. What is still unexplained is a difference.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import msgspec
from msgspec.structs import replace

from knowngood.compare.distance import LIGHT, Gap, Limits, gaps
from knowngood.compare.origin import Origin, describe, find_origin, sides
from knowngood.compare.runs import Run, Side
from knowngood.compare.timing import Pairs
from knowngood.evidence.comparison import Curve, Difference, Kind, Undecided
from knowngood.trials.plan import Observe

TRACED = Observe(tensors=True)
_JITTERED_RUNS = 2
_PAIRS_TO_CONFIRM = 3
_MOST_REPLAYS = 3
_PLAIN = 1e-2
"""A first gap of this size in data, weights or a draw is no rounding, and needs no run to show that."""


@dataclass
class Values:
    count: int = 0
    differences: list[Difference] = field(default_factory=list)
    undecided: list[Undecided] = field(default_factory=list)
    curves: list[Curve] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class _Verdict:
    before: Run
    after: Run
    results: list[Gap] = field(default_factory=list)
    """The results that differ by more than is explained."""
    origin: Origin | None = None
    noise: list[tuple[str, Gap]] = field(default_factory=list)
    """Where a cell differs from itself, with that cell's id."""
    drift: Gap | None = None
    """The widest gap in the loss or another number, if rounding explains them all."""


class ValueComparison:
    """``first`` is the run of the baseline that had no ``KNOWNGOOD_BASELINE``."""

    def __init__(self, baseline: Side, candidate: Side, first: Run, pairs: Pairs) -> None:
        self._a, self._b, self._first, self._pairs = baseline, candidate, first, pairs
        self._check = baseline.check

    def run(self) -> Values:
        traced = (self._first, self._b.traced(TRACED))
        can_trace = all(each.status == "passed" and each.is_whole for each in traced)
        observe = TRACED if can_trace else Observe()
        verdict = self._judge(observe, observe)
        if verdict.origin and can_trace and (step := _beyond_detail(verdict)):
            observe = replace(observe, detail_from=step)
            verdict = closer if (closer := self._judge(observe, observe)).origin else verdict

        limits = self._limits()
        shared = (it for key, it in verdict.before.events.items() if key in verdict.after.events)
        values = Values(sum(map(limits.is_result, shared)), curves=_curves(verdict))
        if verdict.origin and verdict.origin.is_random:
            self._look_behind(verdict, observe, values)
        elif verdict.origin:
            values.differences = self._differences(verdict, "value")
        self._tell_noise(verdict, values)
        if not can_trace:
            why = next((it.detail for it in traced if it.status != "passed"), "the trace is too large")
            reason = f"its tensors could not be traced, so only its loss and its output were compared: {why}"
            values.undecided.append(Undecided(self._check.name, "value", reason))
        if verdict.drift:
            values.notes.append(
                f"{describe(verdict.drift)} drifts by up to {verdict.drift.size:.2g} of its size, "
                "and rounding errors do as much to the baseline"
            )
        return values

    def _limits(self) -> Limits:
        return Limits(dict(self._check.tolerance))

    def _judge(self, of_a: Observe, of_b: Observe) -> _Verdict:
        """The alternating runs are repeats too, unless draws are pinned, which changes all values."""
        a, b = self._a, self._b
        is_plain = not of_a.pinned
        before, after = self._first if of_a == TRACED else a.traced(of_a), b.traced(of_b)
        repeats: list[tuple[str, list[Gap]]] = []

        def assess() -> tuple[Limits, _Verdict, list[Gap]]:
            limits, noise = self._limits(), list(repeats)
            for side, runs in zip((a, b), self._pairs.runs if is_plain else ((), ()), strict=True):
                noise += [(side.subject.cell, gaps(x.events, y.events)) for x, y in pairwise(runs)]
            for _, found in noise:
                limits.learn_noise(found)
            noisy = [(cell, it) for cell, found in noise for it in limits.beyond_rounding(found)]
            verdict = _Verdict(before, after, noise=[it for it in noisy if limits.is_result(it[1].event)])
            return limits, verdict, gaps(before.events, after.events)

        def results(limits: Limits, found: Sequence[Gap]) -> list[Gap]:
            # Tracing could hide a difference, as by keeping a compiler from a part of the model.
            plain = gaps(*(runs[0].events for runs in self._pairs.runs)) if is_plain else []
            of_trace = [gap for gap in limits.unexplained(found) if limits.is_result(gap.event)]
            return of_trace or [gap for gap in limits.unexplained(plain) if limits.is_result(gap.event)]

        limits, verdict, found = assess()
        if not results(limits, found) and (before is not self._first or _took_one_path(before, after)):
            return verdict

        # The first run had no KNOWNGOOD_BASELINE, and a check that reads it then does something else.
        again, before = before, a.traced(of_a, 0 if before is self._first else 1)
        limits, verdict, found = assess()
        if not results(limits, found):
            return verdict
        if again is self._first and not (
            _took_one_path(again, before) and not results(limits, gaps(again.events, before.events))
        ):
            again = a.traced(of_a, 1)
        repeats.append((a.subject.cell, gaps(before.events, again.events)))
        repeats.append((b.subject.cell, gaps(after.events, b.traced(of_b, 1).events)))
        self._pairs.at_least(_PAIRS_TO_CONFIRM)
        limits, verdict, found = assess()

        if (suspects := results(limits, found)) and of_a.tensors and (start := _jitter_start(found, before)):
            if any(limits.own(gap.event) is None for gap in suspects):
                for seed in range(1, _JITTERED_RUNS + 1):
                    disturbed = a.traced(replace(of_a, jitter=(seed, *start)))
                    # If it has failed, as on an assertion, what it lacks says nothing.
                    apart = gaps(before.events, disturbed.events)
                    limits.learn_jitter(gap for gap in apart if gap.after or disturbed.status == "passed")
            if not results(limits, found):
                shown = (it for it in suspects if it.event.kind in LIGHT and math.isfinite(it.size))
                verdict.drift = max(shown, key=lambda it: (it.event.kind == "loss", it.size), default=None)
        verdict.results = results(limits, found)
        if verdict.results:
            everything = limits.unexplained(found)
            everything += [] if verdict.results[0] in everything else verdict.results
            workers = limits.unexplained(gaps(before.of_workers, after.of_workers))
            verdict.origin = find_origin(
                everything, workers, before.events, after.events, "dropout" in of_a.pinned
            )
        return verdict

    def _look_behind(self, verdict: _Verdict, observe: Observe, values: Values) -> None:
        """Replays the baseline's draws in the candidate, to see whether the computation has changed too."""
        assert verdict.origin
        pinned: tuple[str, ...] = ()
        behind = verdict
        while behind.origin and behind.origin.is_random and len(pinned) < _MOST_REPLAYS:
            if not behind.origin.function or behind.origin.function in pinned:
                break
            pinned = (*pinned, behind.origin.function)
            of_a = replace(observe, pinned=pinned)
            of_b = replace(of_a, replay=msgspec.json.encode(self._a.traced(of_a).pinned))
            if any(side.traced(it).status != "passed" for side, it in ((self._a, of_a), (self._b, of_b))):
                break
            behind = self._judge(of_a, of_b)

        if behind.origin is None:
            detail = "with the baseline's draws replayed, the values agree"
        elif behind.origin.is_random:
            detail = "its draws could not be replayed, so a change in the computation may hide behind them"
        elif behind.origin.gap.key == verdict.origin.gap.key:
            verdict.origin = behind.origin  # The draws that differ had nothing to do with it.
            values.differences = self._differences(verdict, "value")
            return
        else:
            detail = "the computation differs too"
        values.differences = self._differences(verdict, "random", detail)
        if behind.origin and not behind.origin.is_random:
            values.differences += self._differences(behind, "value", "with the baseline's draws replayed")

    def _differences(self, verdict: _Verdict, kind: Kind, detail: str | None = None) -> list[Difference]:
        """One for the loss and each metric that parts or, with none, one for the first result that does."""
        assert verdict.origin
        found = []
        for name, gap in (_partings(verdict) or {_name(verdict.results[0]): verdict.results[0]}).items():
            has_steps = gap.event.kind == "metric" or "loss" in verdict.before.curves()
            began = None if verdict.origin.gap.event.kind == "metric" else verdict.origin.words
            step = gap.event.step if has_steps else None
            found.append(Difference(self._check.name, kind, name, *sides(gap), step, began, detail=detail))
        return found

    def _tell_noise(self, verdict: _Verdict, values: Values) -> None:
        """A printed number that varies is taken for a time, unless the check has no other kind of result."""
        has_more = any(
            it.kind in ("loss", "metric", "output", "saved") for it in verdict.before.events.values()
        )
        noise = [it for it in verdict.noise if "time" not in it[1].event.about]
        in_print = [it for it in noise if it[1].event.kind in ("text", "printed")]
        if has_more:
            noise = [
                it
                for it in noise
                if it[1].event.kind not in ("text", "printed", "gradient", "update", "final")
            ]
        if noise:
            cell, gap = min(
                noise, key=lambda it: (it[1].event.kind not in ("loss", "metric"), it[1].event.step)
            )
            widest = max(it.size for _, it in noise if it.key.series == gap.key.series)
            size = f" by up to {widest:.2g} of its size" if math.isfinite(widest) else ""
            step = f", from step {gap.event.step}" if gap.event.kind == "loss" else ""
            reason = (
                f"the check is not repeatable: {describe(gap)} differs{size} between runs in {cell}{step}. "
                "Seed what it draws, or give it a tolerance"
            )
            values.undecided.append(Undecided(self._check.name, "value", reason))
        elif in_print:
            values.notes.append(
                f"a part of {describe(in_print[0][1])} differs from run to run, and was left out"
            )


def _took_one_path(one: Run, other: Run) -> bool:
    """Whether both have the same results, whatever their values."""
    first, second = (
        {key for key, it in run.events.items() if not (it.detail or it.late)} for run in (one, other)
    )
    return first == second


def _name(gap: Gap) -> str:
    return describe(gap).removeprefix("the ")


def _partings(verdict: _Verdict) -> dict[str, Gap]:
    """For the loss and each metric, the first step at which it differs."""
    series = [gap for gap in verdict.results if gap.event.kind in ("loss", "metric")]
    found: dict[str, Gap] = {}
    for gap in sorted(series, key=lambda it: (it.event.kind != "loss", it.event.step)):
        found.setdefault(gap.event.name, gap)
    return found


def _curves(verdict: _Verdict) -> list[Curve]:
    partings = _partings(verdict)
    process = partings["loss"].key.series.process if "loss" in partings else None
    before, after = verdict.before.curves(process), verdict.after.curves(process)
    return [
        Curve(
            name,
            before.get(name, []),
            after.get(name, []),
            partings[name].event.step if name in partings else None,
        )
        for name in before | after
    ]


def _jitter_start(found: Sequence[Gap], before: Run) -> tuple[int, int] | None:
    """The steps from which outputs, and weights, are to be disturbed: when the runs first differ."""
    tensors = [gap for gap in found if gap.event.kind not in ("text", "printed", "metric")]
    if all(each.kind in LIGHT for each in before.events.values()):
        return None
    if not tensors:
        return 1, 1
    first = min(tensors, key=lambda gap: gap.event.step)
    event = first.event
    is_given = event.kind in ("weights", "batch", "update", "keys") or (event.kind == "draw" and event.place)
    if is_given and first.size > _PLAIN:
        return None
    step = 1 if event.folded else event.step
    return step + (event.kind == "update"), step


def _beyond_detail(verdict: _Verdict) -> int | None:
    """The step from which to trace in detail again, if the trace had no more room where the values part."""
    assert verdict.origin
    first = verdict.origin.gap.event
    last = max((each.step for each in verdict.before.events.values() if each.detail), default=first.step)
    return first.step - 2 if first.step > max(last + 1, 3) and not first.folded else None
