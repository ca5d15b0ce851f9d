"""The order of a cell's results, which of them still count, and which tests the table shows.

An image *stands* while it was built for the environment in the cell's lock and has not been withdrawn.
An existing image stands while the name that the matrix file gives is still its name.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta, timezone
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from knowngood.core.model import FOUND, Cell, is_gpu_level
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.found import as_read
from knowngood.evidence.hardware import why_no_gpu
from knowngood.evidence.levels import LevelTest, as_last_tested, join, judge
from knowngood.evidence.outcomes import Conclusion
from knowngood.evidence.record import Host, Image, Result, as_text
from knowngood.evidence.store import Damaged, Records
from knowngood.evidence.withdrawn import why_withdrawn, withdrawn_passes
from knowngood.recipe.lock.request import other_version
from knowngood.recipe.stored import Stored

CLOCK_SKEW = timedelta(minutes=5)
"""How far another host's clock may be ahead of ours before its passes are withheld."""


Order = Callable[[Result], "SortKey"]


class History:
    """One cell's stored results, read against its present lock and today's criteria."""

    def __init__(
        self,
        cell: Cell,
        recipe: Stored | None,
        records: Records,
        criteria: PassCriteria,
        why_no_recipe: str | None = None,
    ) -> None:
        self._why_no_recipe = why_no_recipe or "dockerfiles/ has no recipe for the cell as it now stands"
        self.recipe, self.criteria = recipe, criteria
        self._damaged = records.damaged
        self._future = as_text(datetime.now(timezone.utc) + CLOCK_SKEW)
        self._place = _ordering(records.results, criteria)
        self._all = sorted(records.results, key=self._place)
        self.cell = as_read(cell, self._all) if cell.image else cell
        self._inputs = cell.inputs()
        self.current = [result for result in reversed(self._all) if self._is_current(result)]
        """The results that are about the cell as it now is, newest first."""
        self.pushed = {
            result.image.content: result.image.pushed
            for result in self._all
            if result.image and result.image.pushed and not (result.stage == "push" and result.problem)
        }
        """The reference by digest of each pushed image, by its content."""
        self._withdrawn: dict[str, str] = {}
        self.images = self._standing_images()
        """The result that says how each standing image was made, by its content, newest first."""

    def reference(self, image: Image) -> str:
        if image.is_existing and (read := self.images.get(image.content)) and read.image:
            return read.image.pushed or read.image.tag  # A new label gives the same content another id.
        return self.pushed.get(image.content) or image.tag

    def _is_current(self, result: Result) -> bool:
        if result.subject == "found" or self.cell.id.startswith(FOUND):
            return result.subject == "found" and self.cell.id.startswith(FOUND)
        if self.cell.image and result.content not in (None, self.cell.content):
            return False
        if result.recipe is None:
            return result.inputs == self._inputs
        if self.recipe is None:
            return False
        # Results of version 0.1 name only their recipe. The lock remembers which environment that had.
        former = self.recipe.lock.former_recipes if self.recipe.lock else {}
        environment = result.environment or former.get(result.recipe)
        if environment and self.recipe.environment:
            return environment == self.recipe.environment
        return result.recipe == self.recipe.hash

    def _standing_images(self) -> dict[str, Result]:
        """A rebuild adds an image and replaces none. An image with no build record is known by its tests."""
        images: dict[str, Result] = {}
        builds = [result for result in self.current if result.stage == "build"]
        tests = [result for result in self.current if result.stage == "smoke"]
        if self.cell.image:
            read = next((result for result in builds if result.interpreter), None)
            return {read.image.content: read} if read and read.image else {}
        for result in (*builds, *tests):
            if not result.image or not result.recipe or result.image.content in images:
                continue
            if why := why_withdrawn(result.image, result.versions):
                self._withdrawn[result.image.content] = why
            else:
                images[result.image.content] = result
        return images

    @cached_property
    def stages(self) -> list[Result]:
        """Locks and builds, newest first. Once there is a recipe, a lock that failed no longer matters."""
        stages = ("build",) if self.recipe else ("lock", "build")
        return [result for result in self.current if result.stage in stages]

    @cached_property
    def failed_stage(self) -> Result | None:
        """The lock or build that failed, if none has succeeded since for the same subject."""
        succeeded = set()
        for result in self.stages:
            if result.problem is None:
                succeeded.add(result.subject)
            elif result.problem.status == "failed" and result.subject not in succeeded:
                return result
        return None

    @property
    def has_pushed_image(self) -> bool:
        return self.newest_pushed() is not None

    def newest_pushed(self) -> Result | None:
        """The record of a standing image that a registry holds, with the reference to it."""
        for content, made in self.images.items():
            if made.image and content in self.pushed:
                return replace(made, image=replace(made.image, pushed=self.pushed[content]))
        return None

    def on_foundation(self, image: Image) -> list[Result]:
        """The tests of all images with this one's foundation, standing or not, oldest first."""
        tests = (result for result in self._all if result.stage == "smoke" and image.foundation)
        return [it for it in tests if it.image and it.image.foundation == image.foundation]

    def tests_of(self, image: Image | None, level: str, host: Host) -> list[LevelTest]:
        """The tests of this image at this level on this host and GPU: one for each driver, oldest first."""
        tests = [test for test in self.tests if image and test.newest.content == image.content]
        tests = [test for test in tests if test.newest.level == level]
        found = [test for test in tests if (test.newest.host.id, test.newest.host.gpu) == (host.id, host.gpu)]
        return sorted(found, key=lambda test: self._place(test.newest))

    @cached_property
    def obstacle(self) -> Result | None:
        """The lock or build whose problem is the reason why there is no image to test, if any."""
        if self.failed_stage and not (self.has_pushed_image and self.failed_stage.subject == "image"):
            return self.failed_stage
        if not self.stages or self.stages[0].problem is None:
            return None
        return None if any(map(is_decisive, self.shown)) else self.stages[0]

    @cached_property
    def tests(self) -> list[LevelTest]:
        """What is known of each standing image at each level, on each host, GPU and driver."""
        groups: dict[object, list[Result]] = defaultdict(list)
        for result in self._all:
            if result.stage == "smoke" and self._stands(result):
                host = result.host
                hardware = (host.gpu, host.sm, host.driver) if is_gpu_level(result.level or "") else None
                groups[result.level, host.id, hardware, result.content].append(result)
        return [join(results, self.criteria, self.objection, self._withheld) for results in groups.values()]

    @cached_property
    def shown(self) -> list[LevelTest]:
        """What the table shows for each level."""
        found = [each for test in self.tests if (each := self._for_table(test))]
        found += filter(None, (self._outdated(each) for each in self._all if each.stage == "smoke"))
        for damaged in self._damaged:
            found += list(_doubts(damaged, found))
        return [self._with_last_test(test) for test in _select(found, self._place)]

    def _with_last_test(self, test: LevelTest) -> LevelTest:
        if test.conclusion.status != "stale":
            return test

        def subject(result: Result) -> object:
            return result.content, result.level, result.host.id, result.host.gpu

        results = [each for each in self._all if subject(each) == subject(test.result)]
        return replace(test, last=as_last_tested(results, self.criteria))

    def _withheld(self, result: Result) -> dict[str, str]:
        return withdrawn_passes(result, self.cell, self.criteria)

    def _stands(self, result: Result) -> bool:
        if result.image and result.recipe:
            # One folder serves every `apt`, which decides what programs its tests are given.
            is_alike = result.subject != "folder" or self._is_current(result)
            return is_alike and result.image.content in self.images
        return self._is_current(result)

    def objection(self, result: Result) -> Conclusion | None:
        """Why the passes in this result must be withheld, if they must."""
        if result.subject != "found" and not (result.image and (result.recipe or self.cell.image)):
            return Conclusion("error", "the result does not say which image it tested")
        if result.time > self._future:
            dated = result.time[:16]
            return Conclusion("stale", f"its result is dated {dated}, in the future: check the clocks")
        for damaged in self._damaged:
            if damaged.level in (None, result.level) and self._place(result).time <= damaged.time:
                return _unreadable(damaged)
        # A result's versions decide which checks it needs, so they must be the cell's.
        if name := other_version(self.cell, result.versions):
            return Conclusion("stale", f"the result is not for the cell's version of {name}")
        return None

    def _for_table(self, test: LevelTest) -> LevelTest | None:
        """The test as the table shows it, or ``None`` if it is only noise at a level that is left out."""
        level = test.result.level or ""
        if level not in self.criteria.smoke.levels and (
            test.in_doubt or test.conclusion.status in ("error", "not-run")
        ):
            return None
        conclusion, is_pushed = None, test.result.content in self.pushed
        if is_gpu_level(level) and (reason := why_no_gpu(self.cell)):
            conclusion = (
                None if test.conclusion.status in ("error", "not-run") else Conclusion("not-run", reason)
            )
        elif test.conclusion.status == "passed" and self.failed_stage and not is_pushed:
            conclusion = Conclusion("stale", "the recipe has since failed to build")
        return LevelTest(test.result, conclusion, test.newest) if conclusion else test

    def _outdated(self, result: Result) -> LevelTest | None:
        """A ``stale`` entry for a test of an image that no longer stands."""
        problem = result.last_problem
        if self._stands(result) or (problem and problem.status != "failed"):
            return None
        reason = "tested with another recipe"
        if self.cell.image and result.inputs != self._inputs:
            reason = "tested with another `image` or `interpreter`"
        elif self.cell.image:
            reason = f"{self.cell.image} is no longer the image that was tested"
        elif self.recipe is None:
            reason = self._why_no_recipe
        elif result.image:
            reason = self._withdrawn.get(result.image.content, reason)
        return LevelTest(result, Conclusion("stale", reason), result)


def _doubts(damaged: Damaged, tests: list[LevelTest]) -> Iterator[LevelTest]:
    """A record that cannot be read may be a failure on any GPU, so each GPU gets an entry in doubt."""
    blank = Result(id="", time=damaged.time, cell="", inputs="", recipe=None, stage="smoke")
    tested = {test.result.level for test in tests if test.result.attempts}
    for level in [damaged.level] if damaged.level else filter(None, tested):
        gpus = _gpus_for(level, tests) if is_gpu_level(level) else set()
        for gpu, sm in gpus or {(None, None)}:
            result = replace(blank, level=level, host=Host(gpu=gpu, sm=sm))
            yield LevelTest(result, _unreadable(damaged), result, in_doubt=True)


def _gpus_for(level: str, tests: list[LevelTest]) -> set[tuple[str | None, str | None]]:
    """The kinds of GPU in these tests, except those that are known to be unable to run the level."""
    results = [test.result for test in tests if test.result.host.sm]
    at_level = [result for result in results if result.level == level]
    unable = _kinds(result for result in at_level if result.problem and result.problem.status == "not-run")
    return _kinds(results) - (unable - _kinds(result for result in at_level if result.attempts))


def _kinds(results: Iterable[Result]) -> set[tuple[str | None, str | None]]:
    return {(result.host.gpu, result.host.sm) for result in results}


def _unreadable(damaged: Damaged) -> Conclusion:
    advice = "restore it, delete it or test again"
    return Conclusion(
        "stale", f"the result {damaged.path.name} cannot be read, and may be a failure: {advice}"
    )


def is_decisive(test: LevelTest) -> bool:
    """Whether the test says something about the cell. An error, a stale test and one not run do not."""
    return test.conclusion.status in ("passed", "failed", "flaky")


def _select(tests: list[LevelTest], place: Order) -> list[LevelTest]:
    """For each level and kind of GPU: each pass, and each failure or doubt that no later pass has cleared.

    Where there is none of these, one test is kept to say why.
    """
    kinds: dict[object, list[LevelTest]] = defaultdict(list)
    for test in sorted(_without_cleared(tests, place), key=lambda test: place(test.result)):
        kinds[test.result.level, _gpu(test)].append(test)
    selected = []
    for of_kind in kinds.values():
        standing = [test for test in of_kind if is_decisive(test) or test.in_doubt]
        stale = [test for test in of_kind if test.conclusion.status == "stale"]
        newest = of_kind[-1]
        selected += standing or [stale[-1] if stale and newest.conclusion.status != "error" else newest]
    return [test for test in selected if not _is_superseded(test, selected)]


def _gpu(test: LevelTest) -> tuple[str | None, str | None] | None:
    host = test.result.host
    return (host.gpu, host.sm) if is_gpu_level(test.result.level or "") else None


def _without_cleared(tests: list[LevelTest], place: Order) -> list[LevelTest]:
    passes = [test for test in tests if test.conclusion.status == "passed"]
    kept, cleared = [], []
    for test in tests:
        is_open = test.in_doubt or test.conclusion.status == "failed"
        if not is_open or not any(_clears(passed, test, place) for passed in passes):
            kept.append(test)
            continue
        cleared.append(test)
        if test.flaky:
            conclusion, result = test.flaky
            kept.append(replace(test, conclusion=conclusion, result=result))
    return [test for test in kept if not any(_discredits(failure, test) for failure in cleared)]


def _discredits(failure: LevelTest, test: LevelTest) -> bool:
    """Whether this pass is of the image that failed, and so is dropped. One on another GPU is kept."""
    if test.conclusion.status != "passed" or test.result.content != failure.result.content:
        return False
    return _gpu(failure) is None or _gpu(test) in (None, _gpu(failure))


def _clears(passed: LevelTest, open_test: LevelTest, place: Order) -> bool:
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


def _is_superseded(test: LevelTest, selected: list[LevelTest]) -> bool:
    """Whether the test names no GPU, and one that does name a GPU is later or has reached a verdict."""
    result = test.result
    if result.host.sm or not is_gpu_level(result.level or "") or is_decisive(test):
        return False
    return any(
        is_decisive(other) or other.result.time > result.time
        for other in selected
        if other.result.level == result.level and other.result.host.sm
    )


class SortKey(NamedTuple):
    """Where a result comes in the order."""

    time: str
    troubles: int
    tie_break: str


def _is_pass(result: Result, criteria: PassCriteria) -> bool:
    if result.stage != "smoke" or result.problem:
        return result.problem is None
    return judge(result, criteria).status in ("passed", "stale")


def _ordering(results: Sequence[Result], criteria: PassCriteria) -> Callable[[Result], SortKey]:
    """A sort key that puts these results oldest first. Where the order is unsure, a pass comes first."""
    present = as_text(datetime.now(timezone.utc))
    # A result that another one names in ``after`` came just before it, whatever its own date says.
    known_at: dict[str, str] = {}
    for result in results:
        for earlier in result.after:
            known_at[earlier] = min(result.time, known_at.get(earlier, result.time))

    results_at = Counter(result.time for result in results)

    def place(result: Result) -> SortKey:
        if result.id in known_at:
            return SortKey(known_at[result.id], -1, result.time)
        if result.time > present and _is_pass(result, criteria):
            return SortKey("", 0, result.time)  # Its true date is unknown, so it must clear no failure.
        return SortKey(result.time, _troubles(result) if results_at[result.time] > 1 else 0, result.id)

    return place


def _troubles(result: Result) -> int:
    """How much went wrong. Of two results with the same time, the one with more counts as the later."""
    # The last attempt counts twice, so that a failure comes after a pass on the retry.
    attempts = [*result.attempts, *result.attempts[-1:]]
    problems = [result.problem, *(attempt.problem for attempt in attempts)]
    ranks = (rank for attempt in attempts for run in attempt.checks for rank in run.ranks)
    return sum(each is not None for each in problems) + sum(rank.status != "passed" for rank in ranks)
