"""The cells of a bisection: one for each release, and as alike as they can be in all else."""

import datetime
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from knowngood import facts
from knowngood.core.errors import InputError
from knowngood.core.model import Cell
from knowngood.core.versions import nearest_first, numbers, parsed
from knowngood.facts.cuda import toolkits
from knowngood.facts.packages.mmcv import pairing
from knowngood.matrix.parse.model import AUTO, Block
from knowngood.matrix.plan.runtime import OLDEST_PYTHON
from knowngood.recipe.lock.dating import ERA
from knowngood.recipe.lock.releases import Release
from knowngood.search import blocks
from knowngood.search.space import Candidate, SearchSpace


class ReleaseCell(NamedTuple):
    version: str
    candidate: Candidate | None
    objection: str | None
    """Why it cannot be tested, as far as that is known without a lock."""


class ReleaseRange:
    def __init__(self, space: SearchSpace, name: str, ends: tuple[str, str]) -> None:
        self._space, self._name = space, name
        self._first, self._last = sorted(ends, key=parsed)

    def base(self, only: Sequence[str], has_check: Callable[[Cell], bool], on_gpu: bool) -> Candidate:
        """The cell that gives all but the searched version: the simplest that suits both ends."""

        def drawbacks(each: Candidate) -> tuple[int, ...]:
            ends = [self._point(each.block, Release(version)) for version in (self._first, self._last)]
            cells = [end.candidate.cell for end in ends if end.candidate and not end.objection]
            doubtful = sum(not pairing.is_likely_to_compile(it.mmcv, it.torch) for it in cells if it.mmcv)
            size = max((len(it.packages) + bool(it.mmcv) for it in cells), default=0)
            return not any(map(has_check, cells)), -len(cells), doubtful, size

        if self._space.spec.blocks:
            return min(self._space.of_matrix(only), key=drawbacks)
        return min(self._defaults(on_gpu), key=drawbacks)

    def _defaults(self, on_gpu: bool) -> Iterable[Candidate]:
        """With no matrix: each torch on PyPI, from the newest at the time of the later release."""
        is_package = self._name not in ("python", "cuda")
        listed = self._space.releases(self._name) if is_package else []
        day = next((it.days[0] for it in listed if parsed(it.version) == parsed(self._last) and it.days), "9")
        torches = [each for each in reversed(facts.torch_releases()) if each.released and each.pypi_variant]
        for torch in sorted(torches, key=lambda each: str(each.released) > day):
            block = blocks.with_torch_alone(torch.version)
            last = self._point(block, Release(self._last)).candidate
            if last and last.cell.mmcv and not on_gpu:
                block = replace(block, mmcv_ops=("cpu",))
            yield from filter(None, [self._space.candidate(block, block)])

    def points(self, base: Candidate) -> list[ReleaseCell]:
        """Oldest first."""
        releases = self._releases(base.cell)
        dated = replace(base.block.settings, resolve_as_of=self._day(base, releases))
        row = [replace(base.block, settings=dated, needs_gpu=False)] * len(releases)
        if self._is_free(base, "mmcv"):
            planned = (self._point(*each).candidate for each in zip(row, releases, strict=True))
            row = self._hold(
                "mmcv", {it.cell.mmcv for it in planned if it and it.cell.mmcv}, base, row, releases
            )
        if self._is_free(base, "python"):
            row = self._hold("python", _pythons(), base, row, releases)
        return [self._point(*each) for each in zip(row, releases, strict=True)]

    def _is_free(self, base: Candidate, name: str) -> bool:
        return name != self._name and blocks.values_of(base.block, name) == (AUTO,)

    def _releases(self, cell: Cell) -> list[Release]:
        """The ends count even if they are yanked or pre-releases, since the user has named them."""
        ends = {parsed(self._first), parsed(self._last)}
        if self._name == "python":
            known = [*map(Release, _pythons())]
        elif self._name == "cuda":
            torch = facts.torch_release(cell.torch)
            cudas = {*(torch.cudas if torch and torch.cudas else toolkits()), self._first, self._last}
            known = [*map(Release, sorted(cudas, key=numbers))]
        else:
            known = self._space.releases(self._name, cell)
        if not known:
            raise InputError(f"the package index has no {self._name}")
        for end in (self._first, self._last):
            if all(parsed(each.version) != parsed(end) for each in known):
                near = nearest_first(end, (each.version for each in known))[0]
                raise InputError(f"{self._name} has no release {end}", f"The nearest is {near}.")

        def counts(release: Release) -> bool:
            # torch's few post-releases only repackage their release.
            is_repeat = self._name == "torch" and parsed(release.version).is_postrelease
            return min(ends) < parsed(release.version) < max(ends) and release.is_regular and not is_repeat

        return [each for each in known if parsed(each.version) in ends or counts(each)]

    def _day(self, base: Candidate, releases: list[Release]) -> str:
        """One date for every lock, on which all of the releases and the cell's other pins were out."""
        cell, asked = base.cell, base.cell.resolve_as_of
        if asked == "latest":
            return asked
        pins = [*cell.packages, *((each.name, each.version) for each in cell.extensions)]
        others = [self._space.release(name, version, cell) for name, version in pins if name != self._name]
        days = [each.days for each in (*releases, *others) if each.days]
        torch = facts.torch_release(cell.torch)
        if self._name != "torch" and torch and torch.released:
            days.append([torch.released.isoformat()])
        elif self._name != "torch" and (listed := self._space.release("torch", cell.torch, cell).days):
            days.append(listed)
        newest = max(days, default=None)
        if newest is None or (asked != "era" and newest[0] <= asked):
            return asked
        day = datetime.date.fromisoformat(newest[0]) + ERA
        # Not today's date, which is part of the cells' ids and would make tomorrow's search start afresh.
        return day.isoformat() if day < datetime.date.today() else newest[-1]

    def _hold(
        self, name: str, values: Iterable[str], base: Candidate, row: list[Block], releases: list[Release]
    ) -> list[Block]:
        """Pins ``name`` to the value that suits most releases. The others get the nearest that suits."""

        def fit(block: Block, release: Release, value: str) -> int:
            point = self._point(blocks.with_version(block, name, value), release)
            if point.objection or not point.candidate:
                return 0
            # A Python for which all packages have wheels is better than one that compiles them.
            return 100 - (self._sdists(point.candidate.cell) if name == "python" else 0)

        fits = {value: [fit(*each, value) for each in zip(row, releases, strict=True)] for value in values}
        if not fits:
            return row
        own = getattr(base.cell, name) if self._name != "torch" else None
        held = max(fits, key=lambda value: (sum(fits[value]), value == own, parsed(value)))
        order = nearest_first(held, fits)
        return [
            blocks.with_version(block, name, next((value for value in order if fits[value][place]), held))
            for place, block in enumerate(row)
        ]

    def _sdists(self, cell: Cell) -> int:
        return sum(not self._space.release(*pin, cell).has_wheel(cell.python) for pin in cell.packages)

    def _point(self, block: Block, release: Release) -> ReleaseCell:
        found = self._space.candidate(blocks.with_release(block, self._name, release.version), block)
        if found is None:
            return ReleaseCell(release.version, None, "the matrix excludes it")
        if found.cell.reason or release.suits(found.cell.python):
            return ReleaseCell(release.version, found, found.cell.reason)
        return ReleaseCell(
            release.version, found, f"it has no file for Python {found.cell.python} on Linux x86_64"
        )


def _pythons() -> list[str]:
    known = {python for torch in facts.torch_releases() for python in torch.pythons}
    return sorted((python for python in known if numbers(python) >= OLDEST_PYTHON), key=numbers)
