"""The verdict on one result. A pass is what is left when every other answer has been ruled out."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from knowngood.model import Status, is_gpu_level
from knowngood.redact import variables
from knowngood.results.demands import Demands, Expected
from knowngood.results.record import Attempt, CheckRun, Problem, Result, Settings
from knowngood.results.text import counted, headline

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


PASSED = Verdict("passed")
_ALL_PASSED = Outcome("passed")


def judge(result: Result, demands: Demands) -> Verdict:
    """What a smoke result says under today's demands. Whether it is of today's image is the table's call."""
    if result.problem and result.problem.status != "failed":
        return of_problem(result.problem)
    level = result.level
    if result.stage != "smoke" or level is None:
        return of_problem(result.problem) if result.problem else Verdict("not-run", "not tested yet")

    same_suite = result.suite == demands.suite
    verdicts = demands.once(
        result,
        ("verdicts", same_suite),
        lambda: [_judge(each, level, result.versions, demands, same_suite) for each in result.attempts],
    )
    last = verdicts[-1] if verdicts else Verdict("failed", "the suite left no report")
    if result.problem:
        last = of_problem(result.problem)
    if last.status in ("error", "not-run"):
        return last
    if changed := _changed_setting(result.settings, demands, level):
        return Verdict("stale", f"tested with another [smoke] {changed}")
    if last.status != "passed":
        return last
    if shortfall := _hardware_shortfall(result, level, demands):
        return shortfall
    for earlier in verdicts[:-1]:
        if earlier.status in ("failed", "stale"):
            return Verdict("flaky", f"passed only on the retry: {earlier.reason}", earlier.excerpt)
    return PASSED


def judge_attempt(attempt: Attempt, level: str, versions: Mapping[str, str], demands: Demands) -> Verdict:
    """The verdict on an attempt that has just been made, where a missing check has no excuse."""
    verdict = _judge(attempt, level, versions, demands, same_suite=True)
    return Verdict("failed", verdict.reason) if verdict.status == "stale" else verdict


def settled(result: Result, demands: Demands) -> bool:
    """Whether testing the same image again would ask nothing new, not even an optional check."""
    status = judge(result, demands).status
    if status not in ("passed", "failed", "flaky") or result.level is None:
        return False
    if result.problem or not result.attempts or result.attempts[-1].problem:
        return result.suite == demands.suite
    ran = {run.name: run.revision for run in result.attempts[-1].checks}
    checks = demands.syllabus(result.level, result.versions).checks
    return all(ran.get(name) == check.revision for name, check in checks.items())


def of_problem(problem: Problem) -> Verdict:
    return Verdict(problem.status, problem.reason, problem.excerpt)


def outcome(run: CheckRun, world_size: int) -> Outcome:
    """A check has passed when each rank says so, once."""
    ranks = run.ranks
    for number, rank in enumerate(ranks):
        if rank.status != "passed" or rank.rank != number:
            break
    else:
        if len(ranks) == world_size > 0:
            return _ALL_PASSED

    for status in ("failed", "victim"):
        for rank in ranks:
            if rank.status == status:
                blamed = status == "failed" and world_size > 1
                return Outcome("failed", rank.detail, f" on rank {rank.rank}" if blamed else "")
    numbers = sorted(rank.rank for rank in ranks)
    if not numbers or len(numbers) != world_size or numbers != list(range(world_size)):
        return Outcome("failed", f"ranks {numbers} reported, in a world of {counted(world_size, 'rank')}")
    skipped = next((rank for rank in ranks if rank.status == "skipped"), None)
    return Outcome("skipped", skipped.detail) if skipped else _ALL_PASSED


def _judge(
    attempt: Attempt, level: str, versions: Mapping[str, str], demands: Demands, same_suite: bool
) -> Verdict:
    if attempt.problem:
        return of_problem(attempt.problem)
    if not attempt.checks:
        return Verdict("failed", "the report holds no checks")
    syllabus = demands.syllabus(level, versions)
    runs = {run.name: run for run in attempt.checks}
    if len(runs) != len(attempt.checks):
        return Verdict("failed", "the report holds a check twice")

    failures: list[tuple[str, Outcome]] = []
    outdated: list[str] = []
    for name, check in syllabus.checks.items():
        run = runs.pop(name, None)
        if not (check.core or check.required):
            continue
        if run is not None and run.revision == check.revision:
            if (found := outcome(run, attempt.world_size)) is not _ALL_PASSED:
                failures.append((name, found))
        elif run is None and same_suite and not check.user:
            failures.append((name, Outcome("failed", "it is missing from the report")))
        else:
            outdated.append(_why_outdated(name, check, run))
    # What another version of the suite held to be core is not waved through for being unknown here.
    for run in runs.values():
        if run.core and (found := outcome(run, attempt.world_size)).status == "failed":
            failures.append((run.name, found))

    if failures:
        return _failure(failures)
    if syllabus.out_of_reach:
        name = syllabus.out_of_reach[0]
        return Verdict("failed", f"the required check {name} cannot run with these versions, at any level")
    if outdated:
        return Verdict("stale", outdated[0] + (f" (and {len(outdated) - 1} more)" if outdated[1:] else ""))
    if level.startswith("multi") and attempt.world_size < 2:
        return Verdict("error", f"{level} needs 2 ranks or more, and the test had {attempt.world_size}")
    if not any(check.core for check in syllabus.checks.values()) or "torch" not in versions:
        return Verdict("error", "the result does not say which versions it tested")
    return PASSED


def _why_outdated(name: str, check: Expected, run: CheckRun | None) -> str:
    if run is None:
        return f"the check {name} has not been run"
    return f"the check {name} has since been {'changed' if check.user else 'revised'}"


def _failure(failures: list[tuple[str, Outcome]]) -> Verdict:
    name, first = failures[0]
    reason = f"{name} {'failed' if first.status == 'failed' else 'must pass and was skipped'}{first.where}"
    if first.detail:
        reason += f": {headline(first.detail)}"
    if others := [name for name, _ in failures[1:]]:
        reason += f" (also {', '.join(others[:3])}{f' and {len(others) - 3} more' if others[3:] else ''})"
    return Verdict("failed", reason, first.detail)


def _changed_setting(then: Settings, demands: Demands, level: str) -> str | None:
    now = demands.settings
    if then.env != now.env and not variables.are_same(then.env, dict(demands.smoke.env)):
        return "env"
    if then.timeout != now.timeout:
        return "timeout"
    if then.gpu_count != now.gpu_count and level in ("multi-gpu", "multi-node-gpu"):
        return "gpu_count"
    return None


def _hardware_shortfall(result: Result, level: str, demands: Demands) -> Verdict | None:
    """Checks that all passed still prove nothing about hardware that was not there."""
    host = result.host
    if level.startswith("multi-node") and host.nodes < 2:
        return Verdict("error", f"{level} needs 2 nodes or more, and the test had {host.nodes}")
    if not is_gpu_level(level):
        return None
    if result.versions.get("cuda") == "cpu":
        return Verdict("not-run", CPU_BUILD)
    if result.static and result.static.mmcv_ops == "cpu":
        return Verdict("failed", CPU_OPS)
    if host.sm is None:
        return Verdict("error", "the result does not say which GPU it ran on")
    least = 1 if level == "gpu" else 2
    if level == "multi-gpu":
        least = max(least, demands.settings.gpu_count or 0)
    if (used := min(host.gpu_count, result.attempts[-1].world_size)) < max(least, host.gpu_count):
        needed = counted(max(least, host.gpu_count), "GPU")
        return Verdict("error", f"{level} needs {needed} here, and the test used {used}")
    return None
