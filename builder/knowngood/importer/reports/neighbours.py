"""Which possible cells to offer beside a reported one. ``matrix/plan/nearest.py`` does the searching."""

from collections.abc import Mapping
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from knowngood import facts
from knowngood.core.model import Dependency
from knowngood.core.versions import nearest_first
from knowngood.facts import packages
from knowngood.facts.gpus import find_gpu, gpu_mismatches, serves
from knowngood.facts.packages import is_built_for_one_torch
from knowngood.facts.packages.mmcv import pairing
from knowngood.facts.tables import minor
from knowngood.importer.write import CellBlock
from knowngood.matrix.parse.model import AUTO
from knowngood.matrix.plan.nearest import pins_near, runtimes_near
from knowngood.matrix.plan.runtime import BASE, Runtime, released_torches

Wants = Mapping[str, SpecifierSet]
"""The range of each package, of Python or of CUDA that the fix for a known error asks for."""


class Neighbourhood(Struct, frozen=True, kw_only=True):
    reported: CellBlock
    wants: Wants
    gpus: tuple[str, ...]
    driver: str | None
    pypi_builds: bool
    freed: frozenset[str] = frozenset()
    """The packages whose reported versions are given up."""

    def neighbours(self) -> list[CellBlock]:
        """A release that is older than the data may be on no index, so only the last of these keeps it."""
        keeping = self._with_fix()
        if not (newer := oldest_in_place_of(self.reported.packages)):
            return keeping
        moved = replace(self.reported, packages=self.reported.packages | newer)
        return [*replace(self, reported=moved)._with_fix()[:2], *keeping[:1]]

    def _with_fix(self) -> list[CellBlock]:
        """If a reported version stands in the way of the fix or of another package, its pin is given up."""
        pins = [
            name for name in self.reported.packages if packages.get(name).platform and name not in self.wants
        ]
        choices = [*([name] for name in pins), pins] if pins else []
        attempts = (replace(self, freed=frozenset(names))._around() for names in ([], *choices))
        return next(filter(None, attempts), [])

    def _around(self) -> list[CellBlock]:
        """The two nearest if torch has to change; else the same torch and the minor release each side."""
        torch, allowed = self.reported.torch, self._allowed_torch()
        vision = self.wants.get("torchvision", SpecifierSet())
        known = (it.version for it in released_torches() if it.torchvision in vision)
        releases = list(allowed.filter(known))
        same = self._at(torch)
        if same and torch in allowed and (torch in releases or not vision):
            newest = {minor(each): each for each in releases if minor(each) != minor(torch)}
            older = [each for each in reversed(newest.values()) if Version(each) < Version(torch)]
            newer = [each for each in newest.values() if Version(each) > Version(torch)]
            return [same, *self._first(1, older[:1]), *self._first(1, newer[:1])]
        nearest = self._first(2, nearest_first(torch, releases))
        return nearest or ([same] if same and not self.wants.keys() & {"torch", "torchvision"} else [])

    def _allowed_torch(self) -> SpecifierSet:
        base = (self._stack(self.reported.torch) or {}).get(BASE)
        return self.wants.get("torch", SpecifierSet(pairing.torch_range(base)))

    def _stack(self, torch: str) -> dict[str, str] | None:
        base = {BASE: self.reported.mmcv} if self.reported.mmcv else {}
        return nearest_stack({**self.reported.packages, **base}, torch, self.wants)

    def _first(self, count: int, torches: list[str]) -> list[CellBlock]:
        possible = filter(None, map(self._at, torches))
        return list(islice(possible, count))

    def _at(self, torch: str) -> CellBlock | None:
        """The possible cell with this torch that keeps the most of the report."""
        stack = self._stack(torch)
        if stack is None:
            return None
        base = stack.pop(BASE, None)
        for name, version in stack.items():
            is_unmatched = is_built_for_one_torch(name) and version not in packages.get(name).releases
            if name in self.freed or (is_unmatched and torch != self.reported.torch):
                stack[name] = "*"
        for name, versions in self.wants.items():
            if name in ("python", "torch", "torchvision", "cuda") or packages.get(name).releases:
                continue
            if name in stack and packages.is_in_range(stack[name], str(versions)):
                continue
            # Its releases are not known, so a range is left to the lock.
            exact = (clause.version for clause in versions if clause.operator == "==")
            stack[name] = next(exact, str(versions))
        reported = self.reported
        start = Runtime(reported.python or AUTO, torch, None, reported.cuda or facts.pypi_cuda(torch))
        for runtime in runtimes_near(start, torch, self._cudas(torch), self.wants.get("python")):
            block = CellBlock(
                python=None if runtime.python == AUTO else runtime.python,
                torch=torch,
                cuda=runtime.cuda,
                mmcv=base,
                mmcv_ops=ops_for(base, self.pypi_builds),
                packages=stack,
                further=self._further(torch),
            )
            if block.is_possible(self.gpus):
                return block
        return None

    def _further(self, torch: str) -> tuple[Dependency, ...]:
        """Beside another torch, a package that is built for one torch has no pin."""
        needs = self.reported.further
        if torch == self.reported.torch:
            return needs
        return tuple(
            Dependency(it.name, extras=it.extras) if is_built_for_one_torch(it.name) else it for it in needs
        )

    def _if_wanted(self, cuda: str | None) -> list[str | None]:
        """A build of unknown CUDA is not known to have a fix that names one."""
        return [cuda] if "cuda" not in self.wants or (cuda and cuda in self.wants["cuda"]) else []

    def _cudas(self, torch: str) -> list[str | None]:
        """The CUDAs of this torch that the driver, the fix and ``--pypi-builds`` allow."""
        release, cuda = facts.torch_release(torch), self.reported.cuda
        if self.pypi_builds:
            return [] if release and release.index_path else self._if_wanted(facts.pypi_cuda(torch))
        if cuda == "cpu":
            return [cuda]
        if not (release and release.variants):
            return self._if_wanted(cuda)
        usable = (each for each in release.cudas if not gpu_mismatches(torch, each, driver=self.driver))
        return [
            allowed for each in usable if self._is_native(torch, each) for allowed in self._if_wanted(each)
        ]

    def _is_native(self, torch: str, cuda: str) -> bool:
        """False if only PTX serves the GPU, or nothing does."""
        kernels = facts.torch_kernels(torch, cuda)
        return not kernels or all(serves(kernels, find_gpu(gpu).sm) == "native" for gpu in self.gpus)


def nearest_stack(reported: Mapping[str, str], torch: str, wants: Wants) -> dict[str, str] | None:
    """The packages nearest to the reported ones that accept each other, or ``None`` if there are none."""
    # A release that is older than the data has no known bounds, so only a fix moves it.
    kept = {name: reported[name] for name in oldest_in_place_of(reported) if not wants.keys() & {name, BASE}}
    stack = _fitted({name: version for name, version in reported.items() if name not in kept}, torch, wants)
    return None if stack is None else stack | kept


def oldest_in_place_of(pins: Mapping[str, str]) -> dict[str, str]:
    """For each pin that is older than the data, the first release in it: the first with a wheel."""
    oldest = _oldest()
    return {name: oldest[name] for name, it in pins.items() if Version(it) < Version(oldest.get(name, it))}


def _oldest() -> dict[str, str]:
    """The first known release of each package that has bounds on others."""
    return {name: next(iter(each.releases)) for name, each in packages.known().items() if each.bounded}


def _fitted(reported: Mapping[str, str], torch: str, wants: Wants) -> dict[str, str] | None:
    wanted = _wanted(reported, wants)
    listed = [name for name in wanted if packages.get(name).releases]
    base, releases = reported.get(BASE), list(packages.get(BASE).releases)
    fixed, ranges = (("torch", torch),), tuple((name, str(versions)) for name, versions in wants.items())

    def drawbacks(stack: dict[str, str]) -> tuple[object, ...]:
        is_other_major = base is not None and Version(base).major != Version(stack[BASE]).major
        # A package that the fix names stays as near as it can to the fix's lower limit.
        named = [Version(stack[name]) for name in listed if name in wants]
        return is_other_major, not pairing.is_likely_to_compile(stack[BASE], torch), named

    is_in_data = base is not None and Version(releases[0]) <= Version(base) <= Version(releases[-1])
    stacks = pins_near(base, tuple(wanted.items()), fixed, ranges, choose_mmcv=is_in_data or BASE in wants)
    complete = [stack for stack in stacks if stack.keys() >= set(listed)]
    return min(complete, key=drawbacks) if len(complete) > 1 else next(iter(complete), None)


def _wanted(reported: Mapping[str, str], wants: Wants) -> dict[str, str | None]:
    """The packages to put on the base, each with the version to stay near."""
    wanted: dict[str, str | None] = {}
    oldest = _oldest()
    for name, version in reported.items():
        if name != BASE:
            wanted[name] = max(version, oldest.get(name, version), key=Version)
    for name in sorted(wants.keys() & oldest.keys()):
        wanted.setdefault(name, oldest[name])
    for name in list(wanted):
        # A dependency with bounds of its own is pinned too, as mmdet is under mmrotate.
        for dependency in packages.get(name).bounded:
            if dependency in oldest:
                wanted.setdefault(dependency, oldest[dependency] if dependency in reported else None)
    return wanted


def ops_for(mmcv: str | None, pypi_builds: bool) -> str | None:
    """CPU ops under ``--pypi-builds``, since CUDA ops need another index or, before CUDA 12, a registry."""
    return "cpu" if pypi_builds and mmcv and Version(mmcv).major >= 1 else None
