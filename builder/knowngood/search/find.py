"""Locks, builds and tests the candidates of ``find`` and ``fix``, and reads their results."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from knowngood.core.model import Level, is_gpu_level
from knowngood.evidence.hardware import why_no_gpu
from knowngood.evidence.model import Row, Table
from knowngood.evidence.record import Problem
from knowngood.evidence.table import load_table
from knowngood.evidence.verdict import Query, cannot_run, verdict
from knowngood.facts.gpus import gpu_mismatches, gpu_name
from knowngood.flow.journal import Halt, Journal
from knowngood.flow.prober import Prober
from knowngood.flow.testing import Narrow
from knowngood.pick.choose import Choice, Want, choose
from knowngood.recipe.lock.model import Lock
from knowngood.recipe.stored import Recipe
from knowngood.search import choices
from knowngood.search.choices import Candidates
from knowngood.search.descent import Failure, OutOfBuilds
from knowngood.search.fixes import VersionFix, Versions, learn
from knowngood.search.space import Candidate, SearchSpace
from knowngood.trials.plan import Trial

_END_OF_LOG = 20_000
"""How many characters of a log are searched for its cause."""


class Goal(NamedTuple):
    want: Want
    level: Level | None
    """The one that the user named. With none, every level that can run must pass."""
    max_builds: int | None
    cannot_test: str | None
    """Why this host cannot give the proof, so that only stored results can."""


class CellTester:
    def __init__(self, space: SearchSpace, prober: Prober, goal: Goal) -> None:
        self._space, self._prober, self._goal = space, prober, goal
        self.locks: dict[str, Lock] = {}
        """By the id of each cell that it has locked."""
        self.proven: list[Choice] = []
        """The images, or the lock, of the cell that passed."""

    def id(self, candidate: Candidate) -> str:
        return candidate.cell.id

    def pins(self, candidate: Candidate) -> Versions:
        return choices.pins(candidate.cell)

    def objection(self, candidate: Candidate) -> Failure | None:
        cell, want = candidate.cell, self._goal.want
        if cell.reason:
            return Failure(f"impossible: {cell.reason}", choices.refusals(cell))
        if self._prober.session.lacks_gpu_for(cell):
            return Failure("needs_gpu is set, and this host has no GPU")
        if (want.sms or is_gpu_level(want.proof_level)) and (reason := why_no_gpu(cell)):
            return Failure(reason)
        if lacking := [sm for sm in want.sms if gpu_mismatches(cell.torch, cell.cuda, sm=sm)]:
            return Failure(f"its torch has no kernels for {gpu_name(None, lacking[0])}")
        if too_old := gpu_mismatches(cell.torch, cell.cuda, driver=want.driver):
            return Failure(f"CUDA {cell.cuda} needs driver {too_old[0].detail} or later, not {want.driver}")
        if self._goal.cannot_test and not choose(Table(cells=[self._row(candidate)]), want)[0]:
            return Failure(self._goal.cannot_test)
        for name, version in cell.packages:
            if not self._space.release(name, version, cell).suits(cell.python):
                return Failure(f"{name} {version} has no file for Python {cell.python} on Linux x86_64")
        return None

    def lock(self, candidate: Candidate) -> Versions | Failure:
        locked = self._prober.lock(self._space.enter(candidate))
        if isinstance(locked, Problem):
            return Failure(locked.reason, stage="lock", text=locked.excerpt or locked.reason)
        self.locks[candidate.cell.id] = locked.lock
        obstacle = None if self._goal.cannot_test else self._obstacle(locked)
        return Failure(obstacle) if obstacle else {**self.pins(candidate), **locked.lock.packages()}

    def _obstacle(self, recipe: Recipe) -> str | None:
        """Why this lock cannot earn the proof here, so that building it would be wasted."""
        session, want, versions = self._prober.session, self._goal.want, recipe.lock.versions(recipe.cell)
        if unrun := [name for name, at in session.criteria.required(versions, True).items() if not at]:
            return cannot_run(unrun[0])
        return self._prober.why_blocked(recipe, self._at(want.proof_level))

    def test(self, candidate: Candidate, checks_first: Sequence[str] = ()) -> Failure | None:
        """``checks_first`` run by themselves, and the others only if those pass."""
        prober, goal, is_out = self._prober, self._goal, False

        def rounds(journal: Journal, recipe: Recipe) -> Iterator[Narrow]:
            """First the one level that counts most, since a cell that fails usually fails there."""
            nonlocal is_out
            first, rest = self._at(goal.want.proof_level), self._further(recipe)
            early = [] if prober.session.options.retest else self._only(checks_first, recipe)
            for narrow in (*early, first, rest):
                row, is_fresh = self._row(candidate), prober.session.options.retest and narrow is first
                if not is_fresh and self._has_failed(row):
                    return
                is_proven = bool(choose(Table(cells=[row]), goal.want)[0])
                if (
                    not is_fresh
                    and is_proven
                    and goal.level
                    and (narrow is rest or prober.is_complete(journal, recipe, first))
                ):
                    return
                if prober.is_complete(journal, recipe, narrow):
                    continue
                if journal.cell.id not in prober.tested and len(prober.tested) == goal.max_builds:
                    journal.halt_if_failed_before("build")
                    is_out = True
                    raise Halt
                yield (lambda trial: None if first(trial) else rest(trial)) if narrow is rest else narrow

        journal = None if goal.cannot_test else prober.visit(self._space.enter(candidate), rounds)
        problem = journal.problem if journal else None
        if is_out:
            raise OutOfBuilds
        row = self._row(candidate)
        proven, misses = choose(Table(cells=[row]), goal.want)
        if proven and not problem and not self._has_failed(row):
            self.proven = proven
            return None
        reason = problem.reason if problem else "; ".join(misses[0].lacks) if misses else row.reason
        failed = [it for it in row.checks if it.status == "failed" and (it.core or it.required)]
        details = (it.detail for it in failed)
        check = min(failed, key=lambda it: not it.user, default=None)
        log = self._space.plan.folder / row.check_logs.get(check.name if check else "", "")
        output = output_of(check.name, _read(log)) if check else ""
        text = "\n".join(dict.fromkeys(filter(None, (row.excerpt, *details, row.reason, output))))
        chosen, reason = self.pins(candidate), reason or row.status
        fixes = learn(row.id, text, {**chosen, **row.installed}, chosen)
        if journal and problem:
            return Failure(reason, fixes, "build", _read(journal.log)[-_END_OF_LOG:] or problem.excerpt)
        if check:
            return Failure(reason, fixes, "check", f"{check.detail or reason}\n{output}", check.name)
        return Failure(reason, fixes, "check", text)

    def _only(self, checks: Sequence[str], recipe: Recipe) -> list[Narrow]:
        """A round for those of the checks that run at the level of the proof, if any does."""
        level = self._goal.want.proof_level
        expected = self._prober.session.criteria.expected(level, recipe.lock.versions(recipe.cell))

        def narrow(trial: Trial) -> Trial | None:
            left = tuple(it for it in checks if it in expected and it in (trial.only or expected))
            return replace(trial, only=left) if left and self._at(level)(trial) else None

        return [narrow] if checks else []

    def _further(self, recipe: Recipe) -> Narrow:
        """All levels or, if the user named one, only those of the required checks that do not run at it."""
        named, anywhere = self._goal.level, self._at(None)
        if named is None:
            return anywhere
        required = self._prober.session.criteria.required(recipe.lock.versions(recipe.cell), True)
        levels = {level for own in required.values() if named not in own for level in own}
        return lambda trial: anywhere(trial) if trial.level in levels else None

    def _at(self, level: Level | None) -> Narrow:
        sms = self._goal.want.sms

        def narrow(trial: Trial) -> Trial | None:
            is_on_wanted_gpu = not sms or trial.host.sm in (None, *sms)
            return trial if level in (None, trial.level) and is_on_wanted_gpu else None

        return narrow

    def _row(self, candidate: Candidate) -> Row:
        return load_table(replace(self._prober.session.plan, cells=(candidate.cell,), found=())).cells[0]

    def _has_failed(self, row: Row) -> bool:
        """Whether a test that bears on the goal has failed. A scheduler's jobs may have met any GPU."""
        want, level = self._goal.want, self._goal.level
        on_cpu = not (want.sms or is_gpu_level(want.proof_level) or self._prober.session.is_scheduled)
        for sm in want.sms or (None,):
            answer = verdict(
                row.cell_evidence,
                Query(level=level, sm=sm, cpu=on_cpu, driver=want.driver, subject=want.subject),
            )
            if answer.culprit and answer.status in ("failed", "flaky"):
                return True
        return False


def output_of(check: str, log: str) -> str:
    """The end of what a check last printed in a test's log, without the labels of its nodes and ranks."""
    _, found, rest = re.sub(r"(?m)^(\[[\w .-]+\]:? )+", "", log).rpartition(f": starting {check}, ")
    until_next_check_or_report = re.split(r'(?m): starting |^\{"(?:format|packed)"', rest, maxsplit=1)[0]
    return until_next_check_or_report[-_END_OF_LOG:] if found else ""


def _read(log: Path | None) -> str:
    return log.read_text(errors="replace") if log and log.is_file() else ""


class Finder(CellTester):
    def __init__(self, space: SearchSpace, options: Candidates, prober: Prober, goal: Goal) -> None:
        super().__init__(space, prober, goal)
        self._choices = options

    def remedied(self, candidate: Candidate, fixes: Sequence[VersionFix]) -> Candidate | None:
        return self._choices.remedied(candidate, fixes)
