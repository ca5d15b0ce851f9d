"""Which of a cell's tests the table shows, and which later passes have cleared."""

from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from knowngood.core.model import is_gpu_level
from knowngood.evidence.levels import LevelResult
from knowngood.evidence.order import Place
from knowngood.evidence.record import Result

Order = Callable[[Result], Place]


def is_decisive(test: LevelResult) -> bool:
    """Whether the test says something about the cell, and not only about the host or its own age."""
    return test.verdict.status in ("passed", "failed", "flaky")


def select(tests: list[LevelResult], place: Order) -> list[LevelResult]:
    """For each level and kind of GPU: each pass, and each failure or doubt that no later pass has cleared.

    Where there is none of these, one test is kept to say why.
    """
    kinds: dict[object, list[LevelResult]] = defaultdict(list)
    for test in sorted(_without_cleared(tests, place), key=lambda test: place(test.result)):
        kinds[test.result.level, _gpu(test)].append(test)
    selected = []
    for of_kind in kinds.values():
        standing = [test for test in of_kind if is_decisive(test) or test.in_doubt]
        stale = [test for test in of_kind if test.verdict.status == "stale"]
        newest = of_kind[-1]
        selected += standing or [stale[-1] if stale and newest.verdict.status != "error" else newest]
    return [test for test in selected if not _is_superseded(test, selected)]


def _gpu(test: LevelResult) -> tuple[str | None, str | None] | None:
    host = test.result.host
    return (host.gpu, host.sm) if is_gpu_level(test.result.level or "") else None


def _without_cleared(tests: list[LevelResult], place: Order) -> list[LevelResult]:
    passes = [test for test in tests if test.verdict.status == "passed"]
    kept, cleared = [], []
    for test in tests:
        is_open = test.in_doubt or test.verdict.status == "failed"
        if not is_open or not any(_clears(passed, test, place) for passed in passes):
            kept.append(test)
            continue
        cleared.append(test)
        if test.flaky:
            verdict, result = test.flaky
            kept.append(replace(test, verdict=verdict, result=result))
    return [test for test in kept if not any(_discredits(failure, test) for failure in cleared)]


def _discredits(failure: LevelResult, test: LevelResult) -> bool:
    """Whether a cleared failure takes this pass away. The image that failed keeps those on other GPUs."""
    if test.verdict.status != "passed" or test.result.content != failure.result.content:
        return False
    return _gpu(failure) is None or _gpu(test) in (None, _gpu(failure))


def _clears(passed: LevelResult, open_test: LevelResult, place: Order) -> bool:
    """Whether the pass clears a failure or a doubt: it is later, at that level, host, GPU and driver."""
    new, old = passed.result, open_test.result
    if (new.level, _gpu(passed)) != (old.level, _gpu(open_test)):
        return False
    if new.subject != old.subject and old.id:  # A damaged record has no id, and may be of any subject.
        return False
    if _gpu(passed) and old.host.driver not in (None, new.host.driver):
        return False
    is_later = place(passed.passed_since or new) > place(open_test.newest)
    return is_later and old.host.id in ("", new.host.id)  # A damaged record names no host.


def _is_superseded(test: LevelResult, selected: list[LevelResult]) -> bool:
    """Whether the test names no GPU, and one that does name a GPU is later or has reached a verdict."""
    result = test.result
    if result.host.sm or not is_gpu_level(result.level or "") or is_decisive(test):
        return False
    return any(
        is_decisive(other) or other.result.time > result.time
        for other in selected
        if other.result.level == result.level and other.result.host.sm
    )
