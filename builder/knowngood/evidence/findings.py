"""What the attempts in one result found, read against today's checks."""

from collections.abc import Collection, Mapping
from typing import Literal

from msgspec import Struct

from knowngood.core.model import Status, is_gpu_level
from knowngood.core.text import counted, headline
from knowngood.evidence.hardware import CPU_OPS
from knowngood.evidence.record import Attempt, CheckRun, Problem, Result
from knowngood.evidence.requirements import Expected


class Verdict(Struct, frozen=True):
    """The status of one test or stage. That of a whole cell is a ``verdict.Answer``."""

    status: Status
    reason: str | None = None
    excerpt: str = ""
    """The decisive lines of a failure."""


class Outcome(Struct, frozen=True):
    """One check, over all its ranks."""

    status: Literal["passed", "failed", "skipped"]
    detail: str = ""
    where: str = ""
    """As `` on rank 1``, ready to follow the word "failed"."""


class Findings(Struct, frozen=True):
    crash: Verdict | None
    """A failure that belongs to no check of today's suite, such as a torch that does not start."""
    outcomes: dict[str, Outcome]
    """Of the checks whose revision still counts."""
    failed: list[str]
    """Those of them that had to pass and did not."""
    outdated: dict[str, Outcome]
    """Of the checks that have since changed."""

    @property
    def is_clean(self) -> bool:
        return not self.crash and not self.failed


PASSED = Outcome("passed")


def of_problem(problem: Problem) -> Verdict:
    return Verdict(problem.status, problem.reason, problem.excerpt)


def outcome(run: CheckRun, world_size: int) -> Outcome:
    """The outcome over all ranks. It is a pass only if each rank reported one, exactly once."""
    passed = [rank.rank for rank in run.ranks if rank.status == "passed"]
    if 0 < world_size == len(run.ranks) and passed == [*range(world_size)]:
        return PASSED  # A shortcut for the usual case, since a large table has millions of ranks.
    for status in ("failed", "victim"):
        for rank in run.ranks:
            if rank.status == status:
                blamed = status == "failed" and world_size > 1
                return Outcome("failed", rank.detail, f" on rank {rank.rank}" if blamed else "")
    numbers = sorted(rank.rank for rank in run.ranks)
    if not numbers or len(numbers) != world_size or numbers != list(range(world_size)):
        return Outcome("failed", f"ranks {numbers} reported, in a world of {counted(world_size, 'rank')}")
    skipped = next((rank for rank in run.ranks if rank.status == "skipped"), None)
    return Outcome("skipped", skipped.detail) if skipped else PASSED


def read_attempt(attempt: Attempt, expected: Mapping[str, Expected], promised: Collection[str]) -> Findings:
    """What the attempt found. A check in ``promised`` that must pass has failed if the report lacks it."""
    runs = {run.name: run for run in attempt.checks}
    crash = None
    if attempt.problem:
        crash = of_problem(attempt.problem)
    elif not runs:
        crash = Verdict("failed", "the report holds no checks")
    elif len(runs) != len(attempt.checks):
        crash = Verdict("failed", "the report holds a check twice")

    outcomes, outdated, failed = {}, {}, []
    for name, check in expected.items():
        if (run := runs.pop(name, None)) is not None:
            found = outcome(run, attempt.world_size)
            if not check.counts(run.revision, found is PASSED):
                outdated[name] = found
                continue
        elif name in promised and check.must_pass and not crash:
            found = Outcome("failed", "it is missing from the report")
        else:
            continue
        outcomes[name] = found
        if found is not PASSED and check.must_pass:
            failed.append(name)

    # Another version of the suite may have core checks that this one does not know. Their failures count.
    unknown = {name: outcome(run, attempt.world_size) for name, run in runs.items() if run.core}
    if not crash and (others := {name: found for name, found in unknown.items() if found.status == "failed"}):
        crash = describe_failures(others)
    return Findings(crash, outcomes, failed, outdated)


def read_result(result: Result, expected: Mapping[str, Expected], suite: str) -> list[Findings]:
    """What each attempt found, leaving out those that ended in an error of the host."""
    asked = expected if result.only is None else result.only
    # Another version of the suite, or of the matrix file, may never have had the check.
    same_suite = result.suite == suite
    promised = [name for name in asked if same_suite and name in expected and not expected[name].user]
    attempts = [each for each in result.attempts if not each.problem or each.problem.status == "failed"]
    tries = [read_attempt(attempt, expected, promised) for attempt in attempts]
    crash = None
    if result.problem:
        crash = of_problem(result.problem) if result.problem.status == "failed" else None
    elif not result.attempts:
        crash = Verdict("failed", "the suite left no report")
    elif is_gpu_level(result.level or "") and result.static and tries and tries[-1].is_clean:
        without_cuda = [name for name, ops in result.static.ops.items() if ops == "cpu"]
        crash = Verdict("failed", CPU_OPS.format(without_cuda[0])) if without_cuda else None
    return [*tries, Findings(crash, {}, [], {})] if crash else tries


def describe_failures(failures: Mapping[str, Outcome]) -> Verdict:
    """A failure whose reason describes the first of these checks and names the others."""
    name, *others = failures
    first = failures[name]
    reason = f"{name} {'failed' if first.status == 'failed' else 'must pass and was skipped'}{first.where}"
    if first.detail:
        reason += f": {headline(first.detail)}"
    if others:
        more = f" and {len(others) - 3} more" if len(others) > 3 else ""
        reason += f" (also {', '.join(others[:3])}{more})"
    return Verdict("failed", reason, first.detail)
