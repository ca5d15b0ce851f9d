"""Fills a row with evidence and checks, and with the statuses that follow from it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from knowngood.core.model import ALL_LEVELS, Level, is_gpu_level
from knowngood.evidence.findings import PASSED, Outcome, Verdict
from knowngood.evidence.levels import LevelResult
from knowngood.evidence.model import Check, Evidence, Row
from knowngood.evidence.record import Image, RunSettings
from knowngood.evidence.requirements import Requirements
from knowngood.evidence.selection import is_decisive
from knowngood.evidence.verdict import (
    Ask,
    cannot_run,
    required_lack,
    verdict,
    with_levels,
)

_NO_SETTINGS = RunSettings()
_NOT_EVERYWHERE = Outcome("skipped", "not run on every image, host and driver")


def with_evidence(
    row: Row,
    tests: list[LevelResult],
    requirements: Requirements,
    untested: Mapping[Level, str],
    reference: Callable[[Image], str],
) -> tuple[Row, LevelResult | None]:
    """The filled row, and the test to blame for its status, if any.

    ``row.required`` must be set. ``untested`` gives the reason for each level that has no test.
    """
    tests = sorted(tests, key=_display_order)
    if cannot_be_run := next((name for name, levels in row.required.items() if not levels), None):
        failed = Verdict("failed", cannot_run(cannot_be_run))
        tests = [replace(test, verdict=failed) if test.verdict.status == "passed" else test for test in tests]

    # Hosts that found the same thing about the same image share the newest entry.
    entries: dict[object, tuple[Evidence, LevelResult]] = {}
    reasons = dict(untested)
    for test in tests:
        item = _evidence(test, requirements, reference)
        if item.status == "not-run" and item.sm is None:
            reasons[item.level] = item.reason or ""
        else:
            hardware = (item.gpu, item.sm, item.gpu_count, item.hosts, item.driver)
            entries[item.level, hardware, item.status, item.in_doubt, item.content, item.backend] = item, test
    evidence = [item for item, _ in entries.values()]

    row = with_levels(replace(row, status="not-run", evidence=evidence), reasons)
    answer = verdict(row, Ask())
    row = replace(
        row,
        status=answer.status,
        reason=answer.reason,
        evidence=[_without_unproven_image(row, item) for item in evidence] if row.required else evidence,
        checks=_checks(filter(_shows_checks, tests), requirements),
        check_logs=_logs_of_failures(filter(_shows_checks, tests)),
    )
    return row, next((test for item, test in entries.values() if item is answer.culprit), None)


def _shows_checks(test: LevelResult) -> bool:
    """Also a test of single checks, which leaves its level ``not-run``."""
    return is_decisive(test) or (test.verdict.status == "not-run" and bool(test.outcomes))


def _display_order(test: LevelResult) -> tuple[int, str, str, str, str]:
    result = test.result
    level = ALL_LEVELS.index(result.level or "cpu")
    return level, (result.host.sm or "").zfill(4), result.host.gpu or "", result.time, result.id


def _evidence(test: LevelResult, requirements: Requirements, reference: Callable[[Image], str]) -> Evidence:
    result, host = test.result, test.result.host
    level = result.level or "cpu"
    gpu = is_gpu_level(level)
    expected = requirements.expected(level, result.versions)
    passed = (name for name, outcome in test.outcomes.items() if outcome.status == "passed")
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
        status=test.verdict.status,
        reason=test.verdict.reason,
        image=reference(result.image) if result.image and result.subject == "image" else None,
        content=result.content,
        recipe=result.recipe,
        time=result.time,
        settings=None if result.settings == _NO_SETTINGS else result.settings,
        capabilities=[name for name in passed if name in expected and not expected[name].core],
        in_doubt=test.in_doubt,
        last_status=test.last.status if test.last else None,
        last_checks=test.last.optional if test.last else {},
    )


def _checks(tests: Iterable[LevelResult], requirements: Requirements) -> list[Check]:
    """The checks that these tests ran. One has passed only if it did on every image, host and driver."""
    groups: dict[tuple[Level, str | None], list[LevelResult]] = defaultdict(list)
    for test in tests:
        if level := test.result.level:
            groups[level, test.result.host.sm if is_gpu_level(level) else None].append(test)
    checks = []
    for (level, sm), group in groups.items():
        versions = max((test.result.versions for test in group), key=len)
        for name, check in requirements.expected(level, versions).items():
            if (worst := _worst(name, group)) is None:
                continue
            checks.append(
                Check(
                    name=name,
                    level=level,
                    sm=sm,
                    core=check.core,
                    required=check.required,
                    user=check.user,
                    status=worst.status,
                    detail=worst.detail or None,
                )
            )
    return checks


def _logs_of_failures(tests: Iterable[LevelResult]) -> dict[str, str]:
    logs: dict[str, str] = {}
    for test in tests:
        for name, log in test.logs.items():
            if name in test.outcomes and test.outcomes[name].status == "failed":
                logs.setdefault(name, log)
    return logs


def _worst(name: str, tests: list[LevelResult]) -> Outcome | None:
    """The worst outcome of the check in these tests, or ``None`` if none of them ran it."""
    outcomes = [test.outcomes[name] for test in tests if name in test.outcomes]
    if not_passed := [found for found in outcomes if found is not PASSED]:
        return next((found for found in not_passed if found.status == "failed"), not_passed[0])
    if not outcomes:
        return None
    return PASSED if len(outcomes) == len(tests) else _NOT_EVERYWHERE


def passes_of_lock_alone(row: Row) -> list[Evidence]:
    """The passes in a folder at whose level and GPU no image has passed."""
    passes = [item for item in row.evidence if item.status == "passed"]
    of_images = {(item.level, item.sm) for item in passes if item.subject == "image"}
    return [item for item in passes if item.subject == "folder" and (item.level, item.sm) not in of_images]


def _without_unproven_image(row: Row, item: Evidence) -> Evidence:
    """Drops the image of a pass that lacks a required check."""
    if item.status == "passed" and required_lack(row, Ask(level=item.level, driver=item.driver), item):
        return replace(item, image=None)
    return item
