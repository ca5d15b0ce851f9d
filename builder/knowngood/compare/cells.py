"""Compares two cells that are ready to run, check by check, and stores what it finds."""

import os
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import get_args

from msgspec.structs import replace

from knowngood.compare import timing
from knowngood.compare.outcomes import compare_outcomes
from knowngood.compare.packages import changed, versions_of
from knowngood.compare.runs import Run, Side
from knowngood.compare.values import TRACED, ValueComparison, Values
from knowngood.core.errors import CellFailure, NotRunnable
from knowngood.core.model import LEVELS, Cell, Level, UserCheck, is_gpu_level
from knowngood.core.release import VERSION
from knowngood.evidence import comparison
from knowngood.evidence.comparison import (
    CheckComparison,
    Compared,
    Comparison,
    Difference,
    Kind,
    Measurement,
    Undecided,
)
from knowngood.flow.journal import Journal
from knowngood.flow.prober import Prober
from knowngood.flow.testing import subject_of
from knowngood.matrix.withheld import refuse_missing
from knowngood.trials.plan import Observe, Subject, Trial

KINDS: tuple[Kind, ...] = get_args(Kind)
BUDGET = 120
"""Seconds for the alternating runs of one check."""
_LEFT_OUT = "of KNOWNGOOD_OUT not kept"


@dataclass(frozen=True)
class Ready:
    """A cell whose image or folder is there."""

    journal: Journal
    subject: Subject
    versions: dict[str, str]
    """Of all that it holds."""

    @property
    def record(self) -> Compared:
        subject = self.subject
        return Compared(subject.cell, subject.environment, subject.image.content if subject.image else None)


@dataclass(frozen=True)
class Question:
    checks: Sequence[UserCheck]
    kinds: Collection[Kind] = KINDS
    level: Level | None = None
    sm: str | None = None
    budget: float = BUDGET


def provided(prober: Prober, cell: Cell) -> Ready | str:
    """The cell, built if need be, or why it cannot be."""
    journal, recipe, made = prober.provide(cell)
    if made is None:
        log = f" Its log is {os.path.relpath(journal.log)}" if journal.log else ""
        return f"{journal.problem.reason if journal.problem else 'it was not built'}.{log}"
    versions = versions_of(recipe.lock) if recipe else made.installed | made.versions
    return Ready(journal, subject_of(recipe, made, prober.backend.name), versions)


def compare_cells(prober: Prober, baseline: Cell, candidate: Cell, question: Question) -> Comparison:
    """What it builds stays. Raises if a cell cannot be built."""
    sides = []
    for cell in (baseline, candidate):
        if isinstance(ready := provided(prober, cell), str):
            raise CellFailure(f"{cell.id} cannot be compared: {ready}")
        prober.spare_all()
        sides.append(ready)
    return Comparer(prober, sides[0]).compare(sides[1], question)


class Comparer:
    """Compares cells with one baseline, whose traced runs it makes only once."""

    def __init__(self, prober: Prober, baseline: Ready) -> None:
        self._session, self._backend, self._baseline = prober.session, prober.backend, baseline
        self._show, self._forget = prober.display.show, prober.display.forget
        self._sides: dict[tuple[str, object], tuple[Side, Run, Run]] = {}

    def compare(self, candidate: Ready, question: Question) -> Comparison:
        session = self._session
        refuse_missing(session.plan.smoke)
        named = {"python", "torch", *self._baseline.subject.versions, *candidate.subject.versions}
        found = Comparison(
            knowngood=VERSION,
            suite=session.criteria.suite,
            backend=self._backend.name,
            settings=session.criteria.settings,
            baseline=self._baseline.record,
            candidate=candidate.record,
            changed=changed(self._baseline.versions, candidate.versions, first=named),
            checks=[self._check(check, candidate, question) for check in question.checks],
        )
        for ready in (self._baseline, candidate):
            self._forget(ready.subject.cell)
        comparison.save(session.plan.results_dir, found)
        return found

    def _trials(self, check: UserCheck, candidate: Ready, question: Question) -> tuple[Trial, Trial]:
        """The simplest level that both cells can run, on one kind of GPU if there is any."""
        if not all(check.applies_to(ready.subject.versions) for ready in (self._baseline, candidate)):
            raise NotRunnable(f"it runs only with {' and '.join(check.only_with)}, which a cell lacks")
        smoke = self._session.plan.smoke
        of_a, of_b = (
            {
                each.key: each
                for each in self._backend.plan(ready.subject, smoke)
                if each.level in check.levels
                and question.level in (None, each.level)
                and (question.sm is None or each.host.sm == question.sm or not is_gpu_level(each.level))
            }
            for ready in (self._baseline, candidate)
        )
        usable = [key for key in of_a if key in of_b and not (of_a[key].blocked or of_b[key].blocked)]
        if not usable:
            reasons = (each.blocked.reason for each in (*of_a.values(), *of_b.values()) if each.blocked)
            raise NotRunnable(
                next(reasons, f"it does not run at {question.level or 'any level of this host'}")
            )
        key = min(usable, key=lambda it: (not is_gpu_level(it[0]), (*LEVELS, it[0]).index(it[0])))
        return of_a[key], of_b[key]

    def _side(self, ready: Ready, trial: Trial, check: UserCheck) -> Side:
        log, versions = ready.journal.new_log("compare"), set(ready.versions.values())
        show = partial(self._show, ready.subject.cell)
        return Side(self._backend, self._session.plan, ready.subject, trial, check, versions, log, show)

    def _check(self, check: UserCheck, candidate: Ready, question: Question) -> CheckComparison:
        began = time.monotonic()
        record = CheckComparison(
            name=check.name,
            revision=self._session.criteria.revisions[check.name],
            tolerance=dict(check.tolerance),
            kinds=[
                kind for kind in KINDS if kind in question.kinds and (kind == "outcome" or not check.start)
            ],
        )
        try:
            of_a, of_b = self._trials(check, candidate, question)
            record = replace(record, level=of_a.level, host=of_a.host)
            known = self._sides.get((check.name, of_a.key))
            earlier = (known[0].runs, known[0].seconds) if known else (0, 0.0)
            a, traced, first = self._sides[check.name, of_a.key] = known or self._begin(check, of_a)
            b = self._side(candidate, of_b, check)
            b.baseline = a.outputs
            record = self._judge(record, a, b, traced, first, question)
        except NotRunnable as error:
            return replace(record, undecided=[Undecided(check.name, "outcome", error.message)])
        runs, seconds = a.runs + b.runs - earlier[0], a.seconds + b.seconds - earlier[1]
        return replace(
            record, runs=runs, run_seconds=round(seconds, 2), seconds=round(time.monotonic() - began, 2)
        )

    def _begin(self, check: UserCheck, trial: Trial) -> tuple[Side, Run, Run]:
        """The run that leaves the folder. If it fails, it is repeated with no tensors traced."""
        side = self._side(self._baseline, trial, check)
        traced = first = side.run(TRACED, keeps=True)
        if traced.status != "passed" and not traced.tests:
            first = side.run(Observe(), keeps=True)
        side.baseline = side.outputs
        if _LEFT_OUT in first.detail and check.name in self._session.criteria.may_read_baseline:
            raise NotRunnable(f"KNOWNGOOD_BASELINE would not be whole: {first.detail.splitlines()[-1]}")
        return side, traced, first

    def _judge(
        self, record: CheckComparison, a: Side, b: Side, traced: Run, first: Run, question: Question
    ) -> CheckComparison:
        check, pairs = a.check, timing.Pairs(a, b)
        warm_up = b.traced(TRACED)

        def outcomes() -> tuple[list[Difference], list[Undecided]]:
            counts = warm_up.status == "passed" or warm_up.tests
            return compare_outcomes(
                check.name, first, pairs.runs[0], [*pairs.runs[1], *([warm_up] if counts else [])]
            )

        pairs.at_least(2)
        if outcomes()[0]:
            pairs.at_least(3)  # So that an outcome which is a matter of chance shows as one.
        values, measurements, undecided = Values(), [], []
        last = pairs.runs[1][-1]
        if not any(outcomes()) and (first.status == "passed" or first.tests):
            measurements = timing.measure(pairs, question.kinds, dict(check.tolerance), question.budget)
            if "time" in question.kinds and not (check.start or measurements):
                undecided.append(
                    Undecided(check.name, "time", "its process was killed before it gave its time")
                )
            if {"value", "random"} & set(question.kinds) and first.status == "passed" and not check.start:
                values = ValueComparison(a, b, traced, pairs).run()
        elif not any(outcomes()):
            errors = "; ".join(dict.fromkeys((first.detail, last.detail)))
            undecided.append(Undecided(check.name, "value", f"it is {first.status} in both cells: {errors}"))
        differences, flaky = outcomes()
        if flaky:
            values, measurements = Values(), []
        return replace(
            record,
            outcomes=(first.status, last.status),
            values=values.count,
            differences=[*differences, *values.differences, *_differing(check.name, measurements)],
            undecided=[*flaky, *undecided, *values.undecided, *_noisy(check.name, measurements)],
            measurements=measurements,
            curves=values.curves,
            notes=values.notes,
        )


def _differing(check: str, measurements: Sequence[Measurement]) -> list[Difference]:
    return [
        Difference(check, it.kind, it.name, it.before, it.after, ratio=it.ratio, interval=it.interval)
        for it in measurements
        if it.verdict == "differs"
    ]


def _noisy(check: str, measurements: Sequence[Measurement]) -> list[Undecided]:
    found = []
    for each in (it for it in measurements if it.verdict == "noisy"):
        interval = " from {:.2f} to {:.2f}".format(*each.interval) if each.interval else " unknown"
        reason = f"too noisy to say: after {each.pairs} pairs of runs, the ratio of {each.name} is{interval}"
        found.append(Undecided(check, each.kind, reason))
    return found
