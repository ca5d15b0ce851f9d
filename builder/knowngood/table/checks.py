"""A row's checks: one entry for each name, level and compute capability."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from msgspec.structs import replace

from knowngood.model import Level, is_gpu_level
from knowngood.results.demands import Demands
from knowngood.results.record import Result
from knowngood.results.verdict import outcome
from knowngood.table.model import Check

WORST_FIRST = ("failed", "skipped", "passed")


def checks_of(results: Iterable[Result], demands: Demands) -> list[Check]:
    """Where several results stand side by side, a check has passed only if it passed in them all."""
    groups: dict[tuple[Level, str | None], list[dict[str, Check]]] = defaultdict(list)
    for result in results:
        if level := result.level:
            sm = result.host.sm if is_gpu_level(level) else None
            work = partial(_of_result, result, level, sm, demands)
            groups[level, sm].append(demands.once(result, ("checks", sm), work))
    checks: list[Check] = []
    for reports in groups.values():
        checks += reports[0].values() if all(each is reports[0] for each in reports) else _joined(reports)
    return checks


def _of_result(result: Result, level: Level, sm: str | None, demands: Demands) -> dict[str, Check]:
    """Leaves out checks at another revision, and keeps a failure that the retry did not repeat."""
    expected = demands.syllabus(level, result.versions).checks
    checks: dict[str, Check] = {}
    for attempt in result.attempts:
        if attempt.problem and attempt.problem.status != "failed":
            continue
        for run in attempt.checks:
            name = run.name
            check = expected.get(name)
            if check is None or check.revision != run.revision:
                continue
            found = outcome(run, attempt.world_size)
            if name in checks and WORST_FIRST.index(checks[name].status) < WORST_FIRST.index(found.status):
                continue
            checks[name] = Check(
                name=name,
                level=level,
                sm=sm,
                core=check.core,
                required=check.required,
                user=check.user,
                status=found.status,
                detail=found.detail or None,
            )
    return checks


def _joined(reports: list[dict[str, Check]]) -> Iterable[Check]:
    joined: dict[str, Check] = {}
    for report in reports:
        for name, check in report.items():
            kept = joined.setdefault(name, check)
            if check.status != "passed" and WORST_FIRST.index(check.status) < WORST_FIRST.index(kept.status):
                joined[name] = check
    for report in reports:
        for name in joined.keys() - report.keys():
            if joined[name].status == "passed":
                joined[name] = replace(joined[name], status="skipped", detail="not run on every host")
    return joined.values()
