"""Of all that is known about a cell's levels, what stands side by side in the table."""

from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from knowngood.core.model import is_gpu_level
from knowngood.evidence.levels import LevelResult
from knowngood.evidence.order import Place
from knowngood.evidence.record import Result

Order = Callable[[Result], Place]


def is_decisive(test: LevelResult) -> bool:
    return test.verdict.status in ("passed", "failed", "flaky")


def select(tests: list[LevelResult], place: Order) -> list[LevelResult]:
    """Every verdict and doubt that no later pass has answered or, where there is none, the reason why not."""
    kinds: dict[object, list[LevelResult]] = defaultdict(list)
    for test in sorted(_without_answered(tests, place), key=lambda test: place(test.result)):
        kinds[test.result.level, _gpu(test)].append(test)
    selected = []
    for of_kind in kinds.values():
        standing = [test for test in of_kind if is_decisive(test) or test.in_doubt]
        stale = [test for test in of_kind if test.verdict.status == "stale"]
        selected += standing or (stale if stale and of_kind[-1].verdict.status != "error" else of_kind)[-1:]
    return [test for test in selected if not _is_overtaken(test, selected)]


def _gpu(test: LevelResult) -> tuple[str | None, str | None] | None:
    host = test.result.host
    return (host.gpu, host.sm) if is_gpu_level(test.result.level or "") else None


def _content(test: LevelResult) -> str | None:
    return test.result.image.content if test.result.image else None


def _without_answered(tests: list[LevelResult], place: Order) -> list[LevelResult]:
    passes = [test for test in tests if test.verdict.status == "passed"]
    kept, answered = [], []
    for test in tests:
        is_open = test.in_doubt or test.verdict.status == "failed"
        if not is_open or not any(_answers(passed, test, place) for passed in passes):
            kept.append(test)
            continue
        answered.append(test)
        if test.flaky:
            verdict, result = test.flaky
            kept.append(replace(test, verdict=verdict, result=result))
    return [test for test in kept if not any(_takes_away(failure, test) for failure in answered)]


def _takes_away(failure: LevelResult, test: LevelResult) -> bool:
    """Another image's pass clears the cell. The image that failed keeps only its passes on other GPUs."""
    if test.verdict.status != "passed" or _content(test) != _content(failure):
        return False
    return _gpu(failure) is None or _gpu(test) in (None, _gpu(failure))


def _answers(passed: LevelResult, open_test: LevelResult, place: Order) -> bool:
    """Whether the pass settles a failure or a doubt: it is later, at that level, host, GPU and driver."""
    new, old = passed.result, open_test.result
    if (new.level, _gpu(passed)) != (old.level, _gpu(open_test)):
        return False
    if _gpu(passed) and old.host.driver not in (None, new.host.driver):
        return False
    # The doubt that a damaged record casts names no host.
    is_later = place(passed.passed_since or new) > place(open_test.newest)
    return is_later and old.host.id in ("", new.host.id)


def _is_overtaken(test: LevelResult, selected: list[LevelResult]) -> bool:
    """A host that could not see its GPUs names none, so any later word from a GPU takes its place."""
    result = test.result
    if result.host.sm or not is_gpu_level(result.level or "") or is_decisive(test):
        return False
    return any(
        is_decisive(other) or other.result.time > result.time
        for other in selected
        if other.result.level == result.level and other.result.host.sm
    )
