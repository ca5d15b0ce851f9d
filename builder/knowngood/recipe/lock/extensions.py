"""Where a compiled package comes from: its publisher's wheel where that fits, and otherwise its source."""

import email
import re
import tarfile
import tempfile
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from knowngood import facts
from knowngood.core.errors import CellFailure, NotRunnable
from knowngood.core.files import scratch_dir
from knowngood.core.model import Cell, Extension, Indexes, OpsKind
from knowngood.core.versions import numbers
from knowngood.facts import Kernels, packages
from knowngood.facts.gpus import serves
from knowngood.recipe.lock import wheels
from knowngood.recipe.lock.prebuilt import cudart_version
from knowngood.recipe.lock.resolver import Resolver
from knowngood.recipe.lock.wheels import PackageFile
from knowngood_smoke.fatbin import architectures


@dataclass(frozen=True)
class ExtensionFile:
    """The wheel or sdist of a compiled package, and what the image needs with it."""

    file: PackageFile
    source: str
    requirements: tuple[str, ...]
    ops: OpsKind | None
    archs: tuple[str, ...] = ()
    links_cudart: bool = False
    notes: tuple[str, ...] = ()


class _Unfit(Exception):
    """Why the prebuilt wheel will not do."""


def choose(
    cell: Cell, extension: Extension, cuda: str | None, resolver: Resolver, indexes: Indexes
) -> ExtensionFile:
    if extension.ops != "prebuilt":
        return _source(cell, extension, cuda, resolver)
    try:
        return _prebuilt(cell, extension, cuda, resolver, indexes)
    except _Unfit as reason:
        if not extension.fallback:
            fix = f'Set {extension.name}_ops = "auto" to compile it instead.'
            raise CellFailure(str(reason), fix) from None
        return replace(_source(cell, extension, cuda, resolver), notes=(f"{reason}, so it is compiled",))


def wanted_archs(asked: tuple[str, ...], torch: str, cuda: str | None) -> tuple[str, ...]:
    """Those asked for, or all that torch has, or else those of the newest known torch with this CUDA."""
    if asked or not cuda:
        return asked
    for each in (torch, *(release.version for release in reversed(facts.torch_releases()))):
        if kernels := facts.torch_kernels(each, cuda):
            return tuple(f"{sm}+PTX" if sm in kernels.ptx else sm for sm in kernels.sm)
    return ()


def _prebuilt(
    cell: Cell, extension: Extension, cuda: str | None, resolver: Resolver, indexes: Indexes
) -> ExtensionFile:
    name, version = extension.name, extension.version
    if not cuda:
        raise _Unfit(f"the CUDA of torch {cell.torch} is unknown, so no prebuilt {name} can be matched to it")
    compiled = packages.compiled()[name]
    page = compiled.wheels.page_for(cell.torch, cuda)
    url = f"{compiled.wheels.root(indexes)}/{page}/index.html"
    file = wheels.find_wheel(url, packages.get(name).distribution(version), version, None, resolver.target)
    if not file:
        publisher = compiled.wheels.publisher
        raise _Unfit(f"{publisher} has no wheel of {name} {version} for Python {cell.python} under {page}")
    path, sha256 = wheels.fetch(file)
    held, cudart, needs = _read_wheel(path, compiled.extension)
    notes: tuple[str, ...] = ()
    if cuda != "cpu":
        wanted = [arch.removesuffix("+PTX") for arch in wanted_archs(cell.archs, cell.torch, cuda)]
        if not held.sm and not held.ptx:
            raise _Unfit(f"{file.filename} under {page} has no CUDA ops")
        if lacking := [sm for sm in wanted if not serves(held, sm)]:
            gap = f"{file.filename} under {page} has no kernels for {', '.join(lacking)}"
            # With no `gpus`, nobody has asked for these, and compiling for all of torch's takes hours.
            if cell.archs or lacking == wanted:
                raise _Unfit(gap)
            notes = (f"{gap}, which torch has; name such a GPU under `gpus` to have {name} compiled for it",)
    if cudart and cudart != cudart_version(cuda):
        raise _Unfit(f"{file.filename} under {page} is linked to CUDA {cudart}")
    archs = tuple(f"{sm}+PTX" if sm in held.ptx else sm for sm in sorted({*held.sm, *held.ptx}, key=numbers))
    source = f"{compiled.wheels.index}:{page}"
    return ExtensionFile(replace(file, sha256=sha256), source, needs, "prebuilt", archs, bool(cudart), notes)


def _read_wheel(path: Path, module: str) -> tuple[Kernels, str | None, tuple[str, ...]]:
    """The compiled module's GPU code, the version of its libcudart, and the wheel's requirements."""
    with zipfile.ZipFile(path) as wheel, tempfile.TemporaryDirectory(dir=scratch_dir()) as folder:
        names, stem = wheel.namelist(), module.replace(".", "/")
        binary = next((name for name in names if name.startswith(f"{stem}.") and name.endswith("so")), None)
        if not binary:
            raise _Unfit(f"{path.name} has no compiled ops")
        metadata = wheel.read(next(name for name in names if name.endswith("-info/METADATA")))
        library = Path(wheel.extract(binary, folder))
        found = architectures(library)
        cudart = re.search(rb"\0libcudart\.so\.([\d.]+)\0", library.read_bytes())
    declared = email.message_from_bytes(metadata).get_all("Requires-Dist", [])
    needs = tuple(need for need in declared if "extra ==" not in need)
    return Kernels(tuple(found["sm"]), tuple(found["ptx"])), cudart[1].decode() if cudart else None, needs


def _source(cell: Cell, extension: Extension, cuda: str | None, resolver: Resolver) -> ExtensionFile:
    ops = extension.ops
    if ops in ("prebuilt", "source"):
        ops = "cpu" if cuda == "cpu" else "source"
    archs: tuple[str, ...] = ()
    if ops == "source":
        if not cuda or not (archs := wanted_archs(cell.archs, cell.torch, cuda)):
            raise NotRunnable(
                f"nothing says which CUDA and GPUs torch {cell.torch} was built for",
                f"Set `cuda` and `gpus`, so that {extension.name}'s ops can be compiled to match.",
            )
        if Version(cuda).major < 12 and not cell.devel_image:
            raise NotRunnable(
                f"compiling {extension.name} for CUDA {cuda} needs an image with that nvcc, "
                "which NVIDIA has withdrawn",
                "Name one as devel_image.",
            )
    name = packages.get(extension.name).distribution(extension.version)
    file = resolver.look_up([f"{name}=={extension.version}"], [name], sdist=True)[name]
    path, sha256 = wheels.fetch(file)
    return ExtensionFile(replace(file, sha256=sha256), "pypi", _sdist_needs(path), ops, archs)


def _sdist_needs(path: Path) -> tuple[str, ...]:
    """The requirements in the egg-info. Running setup.py would need torch."""
    with tarfile.open(path) as sdist:
        for member in sdist:
            if member.name.endswith(".egg-info/requires.txt") and (stream := sdist.extractfile(member)):
                return tuple(re.split(r"^\[", stream.read().decode(), flags=re.MULTILINE)[0].split())
    raise CellFailure(f"{path.name} does not list its dependencies")
