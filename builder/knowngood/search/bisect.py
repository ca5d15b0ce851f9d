"""Runs one check on the cells that bisection asks for, and reads its outcome from the results."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from knowngood.compare.packages import changed, versions_of
from knowngood.core.model import Level, is_gpu_level
from knowngood.core.text import headline
from knowngood.evidence.early_stop import WHILE_IMPORTING
from knowngood.evidence.levels import LevelTest
from knowngood.explain import diagnose
from knowngood.flow.journal import Journal
from knowngood.flow.prober import Prober
from knowngood.flow.testing import Narrow
from knowngood.recipe.lock.model import Lock
from knowngood.recipe.stored import Recipe
from knowngood.search.halving import BisectResult, ReleaseOutcome, halve
from knowngood.search.line import ReleaseCell
from knowngood.search.space import SearchSpace
from knowngood.trials.plan import Trial

_EXCEPTION = re.compile(r"\b(?!ChildFailed|CalledProcess)([A-Z]\w*(?:Error|Exception))(?=:|$)", re.MULTILINE)
_STOPPED = re.compile(r"timed out|\bSIG[A-Z]{3,4}\b")


class BisectTarget(NamedTuple):
    name: str
    """A package, ``python`` or ``cuda``."""
    check: str
    level: Level
    sm: str | None
    """The kind of GPU, unless a scheduler chooses it."""


class Bisection:
    def __init__(
        self, space: SearchSpace, prober: Prober, question: BisectTarget, points: list[ReleaseCell]
    ) -> None:
        self._space, self._prober, self.question, self.points = space, prober, question, points
        self.ids: dict[int, str] = {}
        self._locks: dict[int, Lock] = {}

    def run(self) -> BisectResult:
        return halve(len(self.points), self._outcome_at)

    def changed(self, before: int, after: int) -> dict[str, tuple[str | None, str | None]]:
        """Everything that differs between the locks of two tested cells."""
        old, new = (versions_of(self._locks[position]) for position in (before, after))
        return changed(old, new, first=(self.question.name,))

    def said(self, outcome: ReleaseOutcome) -> str:
        return ": ".join(filter(None, (outcome.status, outcome.reason)))

    def said_in_report(self, halved: BisectResult, position: int) -> str:
        """As ``said``, once it is known which releases were skipped."""
        outcome = halved.outcomes[position]
        if outcome.status == "failed" and position in halved.skipped:
            return ": ".join(filter(None, ("failed in another way", outcome.reason)))
        return self.said(outcome)

    def json_status(self, outcome: ReleaseOutcome) -> str:
        return outcome.status

    def json_details(self, after: int | None) -> dict[str, object]:
        """Further fields about the release after the boundary, if one was found."""
        return {}

    def details(self, after: int) -> Iterator[str]:
        """Further lines about the release after the boundary."""
        yield from ()

    def what_happened(self, before: ReleaseOutcome, after: ReleaseOutcome) -> str:
        """The words that follow the check's name, as ``broke``."""
        if before.status == "skipped":
            return "began to run"
        return {"passed": "was mended", "failed": "broke", "skipped": "stopped running"}[after.status]

    def why_no_boundary(self, halved: BisectResult) -> tuple[str, str | None]:
        """The reason, and what to try."""
        name, check, level, _ = self.question
        if halved.ends is None:
            fix = "Name other ends, or a cell that suits them in the matrix file."
            return f"{check} has no outcome at {level} for two releases of {name}", fix
        status = halved.outcomes[halved.ends[0]].status
        return f"{check} is {status} at both ends, at {level}", "Name two releases that differ."

    def _outcome_at(self, position: int) -> ReleaseOutcome:
        point = self.points[position]
        found = ReleaseOutcome("impossible", point.objection) if point.objection else self._test(position)
        said = self.said(found)
        self._prober.say(
            f"{self.question.name} {point.version} ({position + 1} of {len(self.points)}): {said}"
        )
        return found

    def _test(self, position: int) -> ReleaseOutcome:
        candidate, (_, check, level, _) = self.points[position].candidate, self.question
        assert candidate
        session, obstacles = self._prober.session, []

        def rounds(journal: Journal, recipe: Recipe) -> Iterator[Narrow]:
            self._locks[position] = recipe.lock
            if obstacle := self._obstacle(recipe):
                obstacles.append(obstacle)
            elif session.options.retest or not self._on_record(journal):
                yield lambda trial: replace(trial, only=(check,)) if self._is_asked(trial) else None

        journal = self._prober.visit(self._space.enter(candidate), rounds)
        self.ids[position] = journal.cell.id
        if obstacles:
            return ReleaseOutcome("impossible", obstacles[0])
        if journal.problem:
            return ReleaseOutcome("broken", journal.problem.reason)
        reasons = (test.conclusion.reason for test in self._tests(journal))
        return self._on_record(journal) or ReleaseOutcome(
            "broken", next(reasons, None) or f"not run at {level}"
        )

    def _is_asked(self, trial: Trial) -> bool:
        return trial.level == self.question.level and trial.host.sm in (
            None,
            self.question.sm or trial.host.sm,
        )

    def _obstacle(self, recipe: Recipe) -> str | None:
        """Why the check cannot run on this lock here, so that building it would be wasted."""
        session, (_, check, level, _) = self._prober.session, self.question
        versions = recipe.lock.versions(recipe.cell)
        if check not in session.criteria.expected(level, versions):
            return f"{check} does not run with these packages"
        return self._prober.why_blocked(recipe, self._is_asked)

    def _tests(self, journal: Journal) -> list[LevelTest]:
        """Those on this host and GPU, newest first. Another host could differ in more than the release."""
        machine, (_, _, level, sm) = self._prober.backend.machine, self.question

        def is_here(test: LevelTest) -> bool:
            host = test.newest.host
            has_hardware = sm in (None, host.sm) and machine.driver in (None, host.driver)
            return (test.newest.level, host.id) == (level, machine.id) and (
                has_hardware or not is_gpu_level(level)
            )

        return sorted(filter(is_here, journal.history().tests), key=lambda it: it.newest.time, reverse=True)

    def _on_record(self, journal: Journal) -> ReleaseOutcome | None:
        check = self.question.check
        for test in self._tests(journal):
            found = test.outcomes.get(check)
            if found and found.status == "failed":
                is_flaky = test.flaky and check in (test.flaky[0].reason or "")
                return (
                    ReleaseOutcome("flaky", "it passed only on the retry")
                    if is_flaky
                    else _failure(found.detail)
                )
            if found:
                return ReleaseOutcome(found.status, headline(found.detail))
            # A failure of other checks alone leaves this one to be run.
            is_crash = test.conclusion.status == "failed" and not (test.to_run and check in test.to_run)
            if is_crash and test.newest.suite == self._prober.session.criteria.suite:
                return ReleaseOutcome("broken", test.conclusion.reason or "")
        return None


def _failure(detail: str) -> ReleaseOutcome:
    """Messages differ from release to release, so failures are compared by their kind alone."""
    raised = _EXCEPTION.findall(detail)[-1:]
    manner = (*raised, bool(WHILE_IMPORTING.search(detail)), bool(_STOPPED.search(detail)))
    return ReleaseOutcome(
        "failed", headline(detail), manner, next((each.id for each in diagnose(detail)), None)
    )
