"""What one attempt at a level found, read against today's checks."""

from collections.abc import Collection, Mapping
from typing import Literal

from msgspec import Struct

from knowngood.core.model import Status
from knowngood.core.text import counted, headline
from knowngood.evidence.record import Attempt, CheckRun, Problem
from knowngood.evidence.requirements import Expected

CPU_OPS = "its mmcv has CPU ops only"
CPU_BUILD = "its torch is a CPU build"


class Verdict(Struct, frozen=True):
    status: Status
    reason: str | None = None
    excerpt: str = ""
    """The decisive lines of a failure."""


class Outcome(Struct, frozen=True):
    """One check, over all its ranks."""

    status: Literal["passed", "failed", "skipped"]
    detail: str = ""
    where: str = ""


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
    """A check has passed when each rank says so, once."""
    if _all_passed_in_order(run, world_size):
        return PASSED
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


def _all_passed_in_order(run: CheckRun, world_size: int) -> bool:
    """The usual case, which is worth a quick answer."""
    for number, rank in enumerate(run.ranks):
        if rank.status != "passed" or rank.rank != number:
            return False
    return 0 < world_size == len(run.ranks)


def read_attempt(attempt: Attempt, expected: Mapping[str, Expected], owed: Collection[str]) -> Findings:
    """``owed`` are the checks that the report has no excuse to lack."""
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
        elif name in owed and check.must_pass and not crash:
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


def describe_failures(failures: Mapping[str, Outcome]) -> Verdict:
    name, *others = failures
    first = failures[name]
    reason = f"{name} {'failed' if first.status == 'failed' else 'must pass and was skipped'}{first.where}"
    if first.detail:
        reason += f": {headline(first.detail)}"
    if others:
        reason += f" (also {', '.join(others[:3])}{f' and {len(others) - 3} more' if others[3:] else ''})"
    return Verdict("failed", reason, first.detail)
