"""What one result found, read against today's checks and settings, and the hardware that its level needs."""

from collections.abc import Collection, Iterable, Mapping
from typing import Literal

from msgspec import Struct

from knowngood.core.model import SHARED_GPU, Status, is_gpu_level, suite_level
from knowngood.core.redact import variables
from knowngood.core.text import counted, headline
from knowngood.evidence.criteria import ExpectedCheck, PassCriteria
from knowngood.evidence.hardware import CPU_BUILD, CPU_OPS
from knowngood.evidence.record import Attempt, CheckRun, Problem, Result, TestOutcomes


class Conclusion(Struct, frozen=True):
    """The status of one test or stage. That of a whole cell is a ``Verdict``."""

    status: Status
    reason: str | None = None
    excerpt: str = ""
    """The decisive lines of a failure."""


class CheckOutcome(Struct, frozen=True):
    """One check, over all its ranks."""

    status: Literal["passed", "failed", "skipped"]
    detail: str = ""
    where: str = ""
    """As `` on rank 1``, ready to follow the word "failed"."""


class AttemptOutcomes(Struct, frozen=True):
    """What one attempt found."""

    crash: Conclusion | None
    """A failure that belongs to no check of today's suite, such as a torch that does not start."""
    outcomes: dict[str, CheckOutcome]
    """Of the checks whose revision still counts."""
    failed: list[str]
    """Those of them that had to pass and did not."""
    outdated: dict[str, CheckOutcome]
    """Of the checks that have since changed."""

    @property
    def is_clean(self) -> bool:
        return not self.crash and not self.failed


PASSED = CheckOutcome("passed")
ONE_PROCESS = CheckOutcome(
    "skipped", "it does not apply: it ran as one process, and the level has several ranks"
)


def of_problem(problem: Problem) -> Conclusion:
    return Conclusion(problem.status, problem.reason, problem.excerpt)


def outcome(run: CheckRun, world_size: int) -> CheckOutcome:
    """The outcome over all ranks. It is a pass only if each rank reported one, exactly once."""
    # A shortcut for the usual case, since a large table has millions of ranks.
    if 0 < world_size == len(run.ranks):
        for number, rank in enumerate(run.ranks):
            if rank.rank != number or rank.status != "passed":
                break
        else:
            return PASSED
    for status in ("failed", "victim"):
        for rank in run.ranks:
            if rank.status == status:
                blamed = status == "failed" and world_size > 1
                return CheckOutcome("failed", rank.detail, f" on rank {rank.rank}" if blamed else "")
    numbers = sorted(rank.rank for rank in run.ranks)
    if not numbers or len(numbers) != world_size or numbers != list(range(world_size)):
        return CheckOutcome(
            "failed", f"ranks {numbers} reported, in a world of {counted(world_size, 'rank')}"
        )
    skipped = next((rank for rank in run.ranks if rank.status == "skipped"), None)
    return CheckOutcome("skipped", skipped.detail) if skipped else PASSED


def joined_tests(parts: Iterable[TestOutcomes | None]) -> TestOutcomes:
    """Each test with its worst outcome."""
    joined: TestOutcomes = {}
    for tests in parts:
        for name, found in (tests or {}).items():
            if found == "failed" or joined.get(name, "passed") == "passed":
                joined[name] = found
    return joined


def read_attempt(
    attempt: Attempt, expected: Mapping[str, ExpectedCheck], promised: Collection[str]
) -> AttemptOutcomes:
    """What the attempt found. A check in ``promised`` that must pass has failed if the report lacks it."""
    runs = {run.name: run for run in attempt.checks}
    crash = None
    if attempt.problem:
        crash = of_problem(attempt.problem)
    elif not runs and not attempt.not_run:
        crash = Conclusion("failed", "the report holds no checks")
    elif len(runs) != len(attempt.checks):
        crash = Conclusion("failed", "the report holds a check twice")

    outcomes, outdated, failed = {}, {}, []
    for name, check in expected.items():
        if (run := runs.pop(name, None)) is not None:
            found = outcome(run, attempt.world_size)
            if run.revision != check.revision and not check.counts(run.revision, found is PASSED):
                outdated[name] = found
                continue
        elif name in promised and check.must_pass and not crash and not attempt.excuses(name):
            found = CheckOutcome("failed", "it is missing from the report")
        else:
            continue
        outcomes[name] = found
        if found is not PASSED and check.must_pass:
            failed.append(name)

    # Another version of the suite may have core checks that this one does not know. Their failures count.
    unknown = {name: outcome(run, attempt.world_size) for name, run in runs.items() if run.core}
    if not crash and (others := {name: found for name, found in unknown.items() if found.status == "failed"}):
        crash = describe_failures(others)
    return AttemptOutcomes(crash, outcomes, failed, outdated)


def read_result(result: Result, expected: Mapping[str, ExpectedCheck], suite: str) -> list[AttemptOutcomes]:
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
        crash = Conclusion("failed", "the suite left no report")
    elif is_gpu_level(result.level or "") and result.static and tries and tries[-1].is_clean:
        without_cuda = [name for name, ops in result.static.ops.items() if ops == "cpu"]
        crash = Conclusion("failed", CPU_OPS.format(without_cuda[0])) if without_cuda else None
    return [*tries, AttemptOutcomes(crash, {}, [], {})] if crash else tries


def describe_failures(failures: Mapping[str, CheckOutcome]) -> Conclusion:
    """A failure whose reason describes the first of these checks and names the others."""
    name, *others = failures
    first = failures[name]
    reason = f"{name} {'failed' if first.status == 'failed' else 'must pass and was skipped'}{first.where}"
    if first.detail:
        reason += f": {headline(first.detail)}"
    if others:
        more = f" and {len(others) - 3} more" if len(others) > 3 else ""
        reason += f" (also {', '.join(others[:3])}{more})"
    return Conclusion("failed", reason, first.detail)


def changed_setting(result: Result, criteria: PassCriteria) -> str | None:
    """The key of ``[smoke]`` that was different for this test."""
    then, now = result.settings, criteria.settings
    if then.env != now.env and not variables.are_same(then.env, dict(criteria.smoke.env)):
        return "env"
    if then.timeout != now.timeout:
        return "timeout"
    if then.gpu_count != now.gpu_count and result.level in ("multi-gpu", "multi-node-gpu"):
        return "gpu_count"
    return None


def shortfall(result: Result, criteria: PassCriteria) -> Conclusion | None:
    """Why the result's passes prove nothing, as when it had too few ranks, nodes or GPUs for its level."""
    level, host = result.level or "", result.host
    ranks = result.attempts[-1].world_size if result.attempts else 0
    if suite_level(level).startswith("multi") and ranks < 2:
        return Conclusion("error", f"{level} needs 2 ranks or more, and the test had {ranks}")
    if "torch" not in result.versions:
        return Conclusion("error", "the result does not say which versions it tested")
    if level.startswith("multi-node") and host.nodes < 2:
        return Conclusion("error", f"{level} needs 2 nodes or more, and the test had {host.nodes}")
    if not is_gpu_level(level):
        return None
    if result.versions.get("cuda") == "cpu":
        return Conclusion("not-run", CPU_BUILD)
    if host.sm is None:
        return Conclusion("error", "the result does not say which GPU it ran on")
    needed = max(host.gpu_count, 1 if level in ("gpu", SHARED_GPU) else 2)
    if level == "multi-gpu":
        needed = max(needed, criteria.settings.gpu_count or 0)
    if (used := min(host.gpu_count, ranks)) < needed:
        return Conclusion("error", f"{level} needs {counted(needed, 'GPU')} here, and the test used {used}")
    return None
