"""The few possible cells that lie nearest to a reported one."""

from collections.abc import Iterator
from itertools import islice

from msgspec import Struct
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from knowngood import facts
from knowngood.diagnose.reports.blocks import Block
from knowngood.diagnose.reports.stack import Wants, nearest_first, nearest_stack
from knowngood.facts.tables import minor

_AXES = ("python", "torch", "cuda", "mmcv", "mmdet", "mmrotate", "mmsegmentation")


class Search(Struct, frozen=True, kw_only=True):
    reported: Block
    wants: Wants
    gpus: tuple[str, ...]
    driver: str | None
    pypi_builds: bool

    def neighbours(self) -> list[Block]:
        """The two nearest if torch has to change; else the same torch and the minor release each side."""
        torch, allowed = self.reported.torch, self._allowed_torch()
        releases = tuple(
            each.version for each in facts.torch_releases() if each.released and each.version in allowed
        )
        same = self._at(torch)
        if same and torch in allowed:
            newest = {minor(each): each for each in releases if minor(each) != minor(torch)}
            older = [each for each in reversed(newest.values()) if Version(each) < Version(torch)]
            newer = [each for each in newest.values() if Version(each) > Version(torch)]
            return [same, *self._first(1, older[:1]), *self._first(1, newer[:1])]
        return self._first(2, nearest_first(releases, torch)) or ([same] if same else [])

    def _allowed_torch(self) -> SpecifierSet:
        """mmcv 1.x builds under torch 2, but its DDP wrapper does not train there."""
        mmcv = (self._stack(self.reported.torch) or {}).get("mmcv")
        return self.wants.get("torch", SpecifierSet("<2" if mmcv and Version(mmcv).major < 2 else ""))

    def _stack(self, torch: str) -> dict[str, str] | None:
        mmcv = {"mmcv": self.reported.mmcv} if self.reported.mmcv else {}
        return nearest_stack({**self.reported.packages, **mmcv}, torch, self.wants)

    def _first(self, count: int, torches: list[str]) -> list[Block]:
        found = filter(None, map(self._at, torches))
        return list(islice(found, count))

    def _at(self, torch: str) -> Block | None:
        """The possible cell with this torch that keeps the most of the report."""
        stack = self._stack(torch)
        if stack is None:
            return None
        pins = {name: next(iter(spec)).version for name, spec in self.wants.items() if name not in _AXES}
        packages = {name: version for name, version in stack.items() if name != "mmcv"} | pins
        for cuda in self._cudas(torch):
            for python in self._pythons(torch):
                block = Block(
                    python=python,
                    torch=torch,
                    cuda=cuda,
                    mmcv=stack.get("mmcv"),
                    mmcv_ops=ops_for(stack.get("mmcv"), self.pypi_builds),
                    packages=packages,
                )
                if block.is_possible(self.gpus):
                    return block
        return None

    def _pythons(self, torch: str) -> Iterator[str | None]:
        release, python, allowed = facts.torch_release(torch), self.reported.python, self.wants.get("python")
        if not (release and release.pythons) or not (python or allowed):
            yield python
        else:
            yield from nearest_first(release.pythons, python, allowed)

    def _cudas(self, torch: str) -> list[str | None]:
        release, cuda = facts.torch_release(torch), self.reported.cuda
        if self.pypi_builds:
            return [] if release and release.index_path else [pypi_cuda(torch)]
        if cuda == "cpu" or not (release and release.variants):
            return [cuda]
        offered = [facts.cuda_of(each) for each in release.variants if each != "cpu"]
        usable = tuple(each for each in offered if self._driver_runs(each))
        return [*nearest_first(usable, cuda or pypi_cuda(torch), self.wants.get("cuda"))]

    def _driver_runs(self, cuda: str) -> bool:
        needed = facts.required_driver(cuda)
        return not (self.driver and needed) or Version(self.driver) >= Version(needed)


def pypi_cuda(torch: str) -> str | None:
    release = facts.torch_release(torch)
    return facts.cuda_of(release.pypi_variant) if release and release.pypi_variant else None


def ops_for(mmcv: str | None, pypi_builds: bool) -> str | None:
    """CUDA ops need OpenMMLab's index, or an nvcc that before CUDA 12 only a registry has."""
    return "cpu" if pypi_builds and mmcv and Version(mmcv).major >= 1 else None


def cuda_limit(driver_cuda: str) -> SpecifierSet:
    """From CUDA 11 on, a driver runs every minor version of its major."""
    major = Version(driver_cuda).major
    return SpecifierSet(f"<{major + 1}" if major >= 11 else f"<={driver_cuda}")
