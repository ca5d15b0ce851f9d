"""Which of a cell's results count: those of its recipe, of an image that still stands, and the newest."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct
from packaging.version import InvalidVersion, Version

from knowngood.model import Cell, Status, is_gpu_level
from knowngood.results.demands import Demands
from knowngood.results.record import Image, Result
from knowngood.results.verdict import CPU_BUILD, CPU_OPS, Verdict, judge, of_problem

SUMMARY_ORDER: tuple[Status, ...] = ("failed", "flaky", "error", "passed", "cpu-only", "stale", "not-run")
DECISIVE = ("failed", "flaky", "passed")


class Judged(Struct, frozen=True):
    result: Result
    verdict: Verdict


class History:
    """One cell's results, read against its present recipe."""

    def __init__(self, cell: Cell, recipe: str | None, results: Iterable[Result], demands: Demands) -> None:
        self.cell, self.recipe, self._demands = cell, recipe, demands
        self._all = sorted(results, key=_age, reverse=True)
        inputs = cell.inputs() if any(result.recipe is None for result in self._all) else None
        self.current = [
            result
            for result in self._all
            if (result.inputs == inputs if result.recipe is None else result.recipe == recipe)
        ]
        """The results that are about the cell as it now stands, newest first."""
        self._is_current = {id(result) for result in self.current}
        self._pushed = {
            result.image.content: result.image.pushed
            for result in reversed(self._all)
            if result.image and result.image.pushed and not (result.stage == "push" and result.problem)
        }
        self._versions_checked: dict[str, str] | None = None
        self.images = self._standing_images()
        """By content, newest first."""
        self._broken = self._stage_failure()
        self.counted = self._count()
        """The results that stand side by side at each level."""
        self.obstacle = self._broken or self._stage_trouble()
        """Why there is no image to test, if a lock or a build is the reason."""

    def reference(self, image: Image) -> str:
        return self._pushed.get(image.content) or image.tag

    def _stages(self) -> list[Result]:
        """A recipe on disk answers any lock that failed."""
        stages = ("build",) if self.recipe else ("lock", "build")
        return [result for result in self.current if result.stage in stages]

    def _stage_failure(self) -> Judged | None:
        for result in self._stages():
            if result.problem is None:
                return None
            if result.problem.status == "failed":
                return Judged(result, of_problem(result.problem))
        return None

    def _stage_trouble(self) -> Judged | None:
        newest = next(iter(self._stages()), None)
        if newest is None or newest.problem is None:
            return None
        if any(judged.verdict.status in DECISIVE for judged in self.counted):
            return None
        return Judged(newest, of_problem(newest.problem))

    def _standing_images(self) -> dict[str, Image]:
        """Hosts build images of their own. A host's later build replaces its earlier one, and no other."""
        found = [
            (result, result.image)
            for result in self.current
            if result.image and result.recipe and result.stage in ("build", "smoke")
        ]
        built = {image.content for result, image in found if result.stage == "build"}
        by_host: dict[str, Image] = {}
        for result, image in found:
            # With no build on record, a test shows which image a host has. An error shows nothing.
            if result.stage == "build" or (
                image.content not in built and judge(result, self._demands).status not in ("error", "not-run")
            ):
                by_host.setdefault(result.host.id, image)
        return {image.content: image for image in by_host.values()}

    def _count(self) -> list[Judged]:
        kinds: dict[object, dict[str, list[Result]]] = defaultdict(dict)
        for result in self._all:
            if result.stage == "smoke" and result.level:
                host = result.host
                kind = (result.level, host.sm, host.gpu) if is_gpu_level(result.level) else result.level
                kinds[kind].setdefault(host.id, []).append(result)
        counted = []
        for hosts in kinds.values():
            counted += self._of_kind(hosts.values())
        return [judged for judged in counted if not _is_overtaken(judged, counted)]

    def _of_kind(self, hosts: Iterable[Sequence[Result]]) -> list[Judged]:
        """Each host's newest verdict or, if no host has one, the best account of why not."""
        decisive: list[Judged] = []
        others: list[Judged] = []
        for results in hosts:
            best: Judged | None = None
            for result in results:
                if best and result.time < best.result.time:
                    break
                if (verdict := self._judge(result)) is None:
                    continue
                if verdict.status not in DECISIVE:
                    others.append(Judged(result, verdict))
                elif best is None or DECISIVE.index(verdict.status) < DECISIVE.index(best.verdict.status):
                    best = Judged(result, verdict)
            if best:
                decisive.append(best)
        if decisive or not others:
            return decisive
        others.sort(key=lambda judged: _age(judged.result), reverse=True)
        if others[0].verdict.status == "error":
            return others[:1]
        return [next((judged for judged in others if judged.verdict.status == "stale"), others[0])]

    def _judge(self, result: Result) -> Verdict | None:
        """``None`` for a result that no longer says anything."""
        level = result.level or ""
        if id(result) not in self._is_current:
            problem = result.problem or (result.attempts[-1].problem if result.attempts else None)
            if problem and problem.status != "failed":
                return None
            if self.recipe is None:
                return Verdict("stale", "dockerfiles/ has no recipe for the cell as it now stands")
            return Verdict("stale", "tested with another recipe")
        verdict = judge(result, self._demands)
        if verdict.status in ("error", "not-run"):
            return verdict if level in self._demands.smoke.levels else None
        if is_gpu_level(level) and (reason := no_gpu_pass(self.cell)):
            return Verdict("not-run", reason)
        if result.image is None or result.recipe is None:
            unnamed = Verdict("error", "the result does not say which image it tested")
            return verdict if verdict.status == "failed" else unnamed
        if self._broken and verdict.status == "passed":
            return Verdict("stale", "the recipe has since failed to build")
        if result.image.content not in self.images:
            return Verdict("stale", "the image was rebuilt and differs from the one that was tested")
        if verdict.status == "passed" and result.versions != self._versions_checked:
            if name := _other_version(self.cell, result.versions):
                return Verdict("stale", f"the result is not for the cell's version of {name}")
            self._versions_checked = result.versions
        return verdict


def no_gpu_pass(cell: Cell) -> str | None:
    """Why no GPU level can pass, whatever the host."""
    return CPU_BUILD if cell.cuda == "cpu" else CPU_OPS if cell.mmcv_ops == "cpu" else None


def _is_overtaken(judged: Judged, counted: list[Judged]) -> bool:
    """A host that could not see its GPUs left a record of no kind, which no later test would replace."""
    result = judged.result
    if result.host.sm or not is_gpu_level(result.level or "") or judged.verdict.status in DECISIVE:
        return False
    return any(
        other.verdict.status in DECISIVE or other.result.time > result.time
        for other in counted
        if other.result.level == result.level and other.result.host.sm
    )


def _age(result: Result) -> tuple[str, bool, str]:
    """Of two results of one instant, the one with a problem is the later."""
    return result.time, result.problem is not None, result.id


def _other_version(cell: Cell, versions: dict[str, str]) -> str | None:
    """A result's versions decide which checks it owes, so they must be the cell's."""
    pinned = (("torch", cell.torch), ("torchvision", cell.torchvision), ("mmcv", cell.mmcv))
    for name, wanted in (*pinned, ("cuda", cell.cuda), ("python", cell.python), *cell.packages):
        found = versions.get(name)
        if wanted is None or found == wanted:
            continue
        if found is None or not (wanted == "auto" or _same(name, wanted, found)):
            return name
    return None


def _same(name: str, wanted: str, found: str) -> bool:
    try:
        return (name == "python" and found.startswith(f"{wanted}.")) or Version(wanted) == Version(found)
    except InvalidVersion:
        return False
