"""The versions of a cell: its runtime, with defaults for what the file leaves out, and its other packages."""

from functools import cache, lru_cache
from typing import NamedTuple

from packaging.version import Version

from knowngood import facts
from knowngood.core.model import Pairs
from knowngood.core.versions import numbers
from knowngood.facts import TorchRelease
from knowngood.facts.tables import minor
from knowngood.matrix.parse.model import AUTO, NONE

BASE = "mmcv"
"""The package that has a key of its own in the matrix file."""
OLDEST_PYTHON = (3, 6)
_NEWEST_PYTHON_FOR_LTS = "3.8"


class RuntimeRequest(NamedTuple):
    """A runtime as the matrix file gives it, with ``auto`` for what it leaves out."""

    python: str
    torch: str
    torchvision: str
    cuda: str


class Runtime(NamedTuple):
    python: str
    torch: str
    torchvision: str | None
    cuda: str | None

    def versions(self) -> dict[str, str]:
        return {name: version for name, version in self._asdict().items() if version}


class Stack(NamedTuple):
    """The pinned packages that are installed on top of the runtime."""

    mmcv: str | None
    packages: Pairs

    def pins(self) -> Pairs:
        return ((BASE, self.mmcv), *self.packages) if self.mmcv else self.packages


@lru_cache(maxsize=4096)
def resolve_runtime(request: RuntimeRequest, newest_python: str | None) -> Runtime:
    python, torch, torchvision, cuda = request
    vision = _torchvision(torch, torchvision)
    return Runtime(
        python=_default_python(torch, vision, newest_python) if python == AUTO else minor(python),
        torch=torch,
        torchvision=vision,
        cuda=default_cuda(torch) if cuda == AUTO else cuda,
    )


@cache
def released_torches() -> list[TorchRelease]:
    """Those on PyPI, oldest first."""
    return [release for release in facts.torch_releases() if release.released]


@lru_cache(maxsize=4096)
def neighbour(torch: str) -> TorchRelease:
    """The release on PyPI that stands in for one that the data lacks: itself, or the one before it."""
    version = Version(Version(torch).base_version)
    earlier = (release for release in reversed(released_torches()) if Version(release.version) <= version)
    return next(earlier, released_torches()[0])


def pythons(release: TorchRelease, torchvision: str | None) -> list[str]:
    """The Pythons from 3.6 on that have wheels of torch and of its torchvision. Empty if unknown."""
    narrower = release.torchvision_pythons if torchvision == release.torchvision else ()
    return [
        python
        for python in release.pythons
        if numbers(python) >= OLDEST_PYTHON and (not narrower or python in narrower)
    ]


def _default_python(torch: str, torchvision: str | None, newest: str | None) -> str:
    release, stand_in = facts.torch_release(torch), neighbour(torch)
    choices = pythons(stand_in, torchvision and stand_in.torchvision)
    if release and release.index_path:
        newest = min(newest or _NEWEST_PYTHON_FOR_LTS, _NEWEST_PYTHON_FOR_LTS, key=numbers)
    within = [each for each in choices if newest and numbers(each) <= numbers(newest)]
    return (within or choices)[-1]


def default_cuda(torch: str) -> str | None:
    release = facts.torch_release(torch)
    if release and release.keeps_pypi_id:
        return None
    return facts.pypi_cuda(neighbour(torch).version if release and release.index_path else torch)


def _torchvision(torch: str, asked: str) -> str | None:
    release = facts.torch_release(torch)
    if asked == NONE:
        return None
    if asked == AUTO:
        return release.torchvision if release else AUTO
    if asked.count(".") > 1:
        return asked
    if release and minor(release.torchvision) == asked:
        return release.torchvision
    patches = [each.torchvision for each in released_torches() if minor(each.torchvision) == asked]
    return patches[-1] if patches else f"{asked}.0"


def torch_source(torch: str, cuda: str | None) -> str | None:
    """The value of ``Cell.torch_source``."""
    release = facts.torch_release(torch)
    if cuda is None:
        return "pypi"
    variant = facts.variant(cuda)
    if release and release.index_path:
        return f"torch:{release.index_path}/{variant}"
    on_pypi = release and release.pypi_variant
    if variant == on_pypi:
        return "pypi"
    return f"torch:{variant}" if on_pypi or cuda == "cpu" else None
