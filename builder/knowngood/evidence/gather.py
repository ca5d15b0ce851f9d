"""Turns a cell's tests into its evidence, and into the status of each of its checks."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from knowngood.core.model import ALL_LEVELS, Level, is_gpu_level
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.hardware import slow_path
from knowngood.evidence.history import is_decisive
from knowngood.evidence.levels import LevelTest
from knowngood.evidence.model import CellEvidence, CheckStatus, Evidence
from knowngood.evidence.outcomes import ONE_PROCESS, PASSED, CheckOutcome, Conclusion, joined_tests
from knowngood.evidence.record import Image, RunSettings
from knowngood.evidence.verdict import cannot_run, with_tests

_NO_SETTINGS = RunSettings()
_NOT_EVERYWHERE = CheckOutcome("skipped", "not run on every image, host and driver")


def gather_evidence(
    tests: list[LevelTest],
    criteria: PassCriteria,
    *,
    required: dict[str, list[Level]],
    is_cpu_build: bool,
    untested: Mapping[Level, str],
    reference: Callable[[Image], str],
) -> tuple[CellEvidence, list[LevelTest]]:
    """The evidence of these tests, and the test behind each of its entries.

    ``untested`` gives the reason for each level that has no test.
    """
    tests = sorted(tests, key=_display_order)
    if cannot_be_run := next((name for name, levels in required.items() if not levels), None):
        failed = Conclusion("failed", cannot_run(cannot_be_run))
        tests = [replace(it, conclusion=failed) if it.conclusion.status == "passed" else it for it in tests]

    # Hosts that found the same thing about the same image share the newest entry.
    entries: dict[object, tuple[Evidence, LevelTest]] = {}
    reasons = dict(untested)
    for test in tests:
        item = _evidence(test, criteria, reference)
        if item.status == "not-run" and item.sm is None:
            reasons[item.level] = item.reason or ""
        else:
            hardware = (item.gpu, item.sm, item.gpu_count, item.hosts, item.driver, item.slow_path)
            entries[item.level, hardware, item.status, item.in_doubt, item.content, item.backend] = item, test
    empty = CellEvidence(tests=[], levels={}, level_reasons={}, required=required, is_cpu_build=is_cpu_build)
    cell = with_tests(empty, [item for item, _ in entries.values()], reasons)
    return cell, [test for _, test in entries.values()]


def _with_checks(tests: Iterable[LevelTest]) -> list[LevelTest]:
    """The tests whose checks are shown. That includes a run of single checks, whose level is ``not-run``."""
    shown = (it for it in tests if is_decisive(it) or (it.conclusion.status == "not-run" and it.outcomes))
    return sorted(shown, key=_display_order)


def _display_order(test: LevelTest) -> tuple[int, str, str, str, str]:
    result = test.result
    level = ALL_LEVELS.index(result.level or "cpu")
    return level, (result.host.sm or "").zfill(4), result.host.gpu or "", result.time, result.id


def _evidence(test: LevelTest, criteria: PassCriteria, reference: Callable[[Image], str]) -> Evidence:
    result, host = test.result, test.result.host
    level = result.level or "cpu"
    gpu = is_gpu_level(level)
    expected = criteria.expected(level, result.versions)
    optional = [name for name in test.outcomes if name in expected and not expected[name].core]
    return Evidence(
        subject=result.subject,
        backend=result.backend,
        level=level,
        gpu=host.gpu if gpu else None,
        sm=host.sm if gpu else None,
        gpu_count=host.gpu_count if gpu else 0,
        hosts=host.machines,
        simulated=host.machines < host.nodes,
        driver=host.driver if gpu else None,
        status=test.conclusion.status,
        reason=test.conclusion.reason,
        image=reference(result.image) if result.image and result.subject == "image" else None,
        content=result.content,
        recipe=result.recipe,
        time=result.time,
        settings=None if result.settings == _NO_SETTINGS else result.settings,
        capabilities=[name for name in optional if test.outcomes[name].status == "passed"],
        interconnect=test.interconnect,
        slow_path=slow_path(level, host, test.interconnect),
        in_doubt=test.in_doubt,
        last_status=test.last.status if test.last else None,
        last_checks=test.last.optional if test.last else {},
        last_failed_tests=test.last.failed_tests if test.last else {},
    )


def check_statuses(tests: Iterable[LevelTest], criteria: PassCriteria) -> list[CheckStatus]:
    """The checks that these tests ran. One has passed only if it did on every image, host and driver."""
    groups: dict[tuple[Level, str | None], list[LevelTest]] = defaultdict(list)
    for test in _with_checks(tests):
        if level := test.result.level:
            groups[level, test.result.host.sm if is_gpu_level(level) else None].append(test)
    checks = []
    for (level, sm), group in groups.items():
        versions = max((test.result.versions for test in group), key=len)
        outcomes = _worst_outcomes(group)
        for name, check in criteria.expected(level, versions).items():
            if (worst := outcomes.get(name)) is None:
                continue
            if worst is PASSED and not check.user:
                checks.append(_built_in_pass(name, level, sm, check.core, check.required))
                continue
            runs = [test.runs[name] for test in group if name in test.runs]
            # The newest of the runs that have the outcome shown.
            alike = (it.runs[name] for it in group[::-1] if name in it.runs and it.outcomes[name] == worst)
            shown = next(alike, runs[-1] if runs else None)
            remark = shown.ranks[0].detail if shown and shown.ranks and worst is PASSED else None
            checks.append(
                CheckStatus(
                    name=name,
                    level=level,
                    sm=sm,
                    core=check.core,
                    required=check.required and worst is not ONE_PROCESS,
                    user=check.user,
                    status=worst.status,
                    detail=worst.detail or remark or None,
                    measures=(shown and shown.measures) or {},
                    tests=joined_tests(run.tests for run in runs),
                )
            )
    return checks


@functools.lru_cache(maxsize=8192)
def _built_in_pass(name: str, level: Level, sm: str | None, core: bool, required: bool) -> CheckStatus:
    """Nearly all statuses of a table are these. They hold nothing of their cell, so rows share them."""
    return CheckStatus(
        name=name, level=level, sm=sm, core=core, required=required, status="passed", detail=None
    )


def logs_of_failures(tests: Iterable[LevelTest]) -> dict[str, str]:
    logs: dict[str, str] = {}
    for test in _with_checks(tests):
        for name, log in test.logs.items():
            if name in test.outcomes and test.outcomes[name].status == "failed":
                logs.setdefault(name, log)
    return logs


def _worst_outcomes(tests: list[LevelTest]) -> Mapping[str, CheckOutcome]:
    """The worst outcome of each check that any of these tests ran."""
    first = tests[0].outcomes
    if all(test.outcomes == first for test in tests[1:]):
        return first
    return {name: _worst(name, tests) for name in {name for test in tests for name in test.outcomes}}


def _worst(name: str, tests: list[LevelTest]) -> CheckOutcome:
    outcomes = [test.outcomes[name] for test in tests if name in test.outcomes]
    if not_passed := [found for found in outcomes if found is not PASSED]:
        return next((found for found in not_passed if found.status == "failed"), not_passed[0])
    return PASSED if len(outcomes) == len(tests) else _NOT_EVERYWHERE
