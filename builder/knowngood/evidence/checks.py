"""A row's checks: one entry for each name, level and compute capability."""

from collections import defaultdict
from collections.abc import Iterable

from knowngood.core.model import Level, is_gpu_level
from knowngood.evidence.findings import PASSED, Outcome
from knowngood.evidence.levels import LevelResult
from knowngood.evidence.model import Check
from knowngood.evidence.requirements import Requirements

_NOT_EVERYWHERE = Outcome("skipped", "not run on every image, host and driver")


def checks_of(tests: Iterable[LevelResult], requirements: Requirements) -> list[Check]:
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


def _worst(name: str, tests: list[LevelResult]) -> Outcome | None:
    """The worst outcome of the check in these tests, or ``None`` if none of them ran it."""
    outcomes = [test.outcomes[name] for test in tests if name in test.outcomes]
    if not_passed := [found for found in outcomes if found is not PASSED]:
        return next((found for found in not_passed if found.status == "failed"), not_passed[0])
    if not outcomes:
        return None
    return PASSED if len(outcomes) == len(tests) else _NOT_EVERYWHERE
