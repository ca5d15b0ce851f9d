"""Where a cell's mmcv comes from: OpenMMLab's wheel where that fits, and otherwise its source."""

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
from knowngood.core.model import Cell, OpsKind
from knowngood.core.versions import numbers
from knowngood.facts import Kernels
from knowngood.facts.gpus import serves
from knowngood.recipe.lock import wheels
from knowngood.recipe.lock.resolver import Resolver
from knowngood.recipe.lock.wheels import File
from knowngood_smoke.fatbin import architectures

OPENMMLAB_INDEX = "https://download.openmmlab.com/mmcv/dist"


@dataclass(frozen=True)
class Choice:
    file: File
    source: str
    requirements: tuple[str, ...]
    ops: OpsKind | None
    archs: tuple[str, ...] = ()
    links_cudart: bool = False
    notes: tuple[str, ...] = ()


class _Unfit(Exception):
    """Why the prebuilt wheel will not do."""


def package_name(version: str) -> str:
    return "mmcv-full" if Version(version).major == 1 else "mmcv"


def choose(cell: Cell, version: str, cuda: str | None, resolver: Resolver, index: str | None) -> Choice:
    if cell.mmcv_ops == "prebuilt":
        try:
            return _prebuilt(cell, version, cuda, resolver, (index or OPENMMLAB_INDEX).rstrip("/"))
        except _Unfit as reason:
            if not cell.mmcv_fallback:
                raise CellFailure(str(reason), 'Set mmcv_ops = "auto" to compile it instead.') from None
            return _source(cell, version, cuda, resolver, "source", (f"{reason}, so it is compiled",))
    return _source(cell, version, cuda, resolver, cell.mmcv_ops, ())


def _wanted_archs(cell: Cell, cuda: str | None) -> tuple[str, ...]:
    """The spec's, or all that torch has, or else those of the newest known torch with this CUDA."""
    if cell.archs or not cuda:
        return cell.archs
    releases = [cell.torch, *(release.version for release in reversed(facts.torch_releases()))]
    kernels = next(
        (k for release in releases if (k := facts.torch_kernels(release, cuda)) and k.sm), Kernels((), ())
    )
    return tuple(f"{sm}+PTX" if sm in kernels.ptx else sm for sm in kernels.sm)


def _prebuilt(cell: Cell, version: str, cuda: str | None, resolver: Resolver, index: str) -> Choice:
    if not cuda:
        raise _Unfit(f"the CUDA of torch {cell.torch} is unknown, and no prebuilt mmcv can be matched to it")
    torch = Version(cell.torch)
    page = f"{facts.variant(cuda)}/torch{torch.major}.{torch.minor}.0"
    file = wheels.find_wheel(
        f"{index}/{page}/index.html", package_name(version), version, None, resolver.target
    )
    if not file:
        raise _Unfit(f"OpenMMLab has no wheel of mmcv {version} for Python {cell.python} under {page}")
    path, sha256 = wheels.fetch(file)
    with zipfile.ZipFile(path) as wheel, tempfile.TemporaryDirectory(dir=scratch_dir()) as folder:
        names = wheel.namelist()
        extension = next((name for name in names if re.fullmatch(r"mmcv/_ext\..*so", name)), None)
        if not extension:
            raise _Unfit(f"{file.filename} has no compiled ops")
        metadata = email.message_from_bytes(
            wheel.read(next(n for n in names if n.endswith("-info/METADATA")))
        )
        library = Path(wheel.extract(extension, folder))
        found = architectures(library)
        held = Kernels(tuple(found["sm"]), tuple(found["ptx"]))
        cudart = re.search(rb"\0libcudart\.so\.([\d.]+)\0", library.read_bytes())
    notes: tuple[str, ...] = ()
    if cuda != "cpu":
        wanted = [arch.removesuffix("+PTX") for arch in _wanted_archs(cell, cuda)]
        if not held.sm and not held.ptx:
            raise _Unfit(f"{file.filename} under {page} has no CUDA ops")
        if lacking := [sm for sm in wanted if not serves(held, sm)]:
            gap = f"{file.filename} under {page} has no kernels for {', '.join(lacking)}"
            # With no `gpus`, nobody has asked for these, and compiling for all of torch's takes hours.
            if cell.archs or lacking == wanted:
                raise _Unfit(gap)
            notes = (f"{gap}, which torch has; name such a GPU under `gpus` to have mmcv compiled for it",)
    if cudart and cudart[1].decode() != _cudart_version(cuda):
        raise _Unfit(f"{file.filename} under {page} is linked to CUDA {cudart[1].decode()}")
    needs = tuple(need for need in metadata.get_all("Requires-Dist", []) if "extra ==" not in need)
    archs = tuple(f"{sm}+PTX" if sm in held.ptx else sm for sm in sorted({*held.sm, *held.ptx}, key=numbers))
    pinned = replace(file, sha256=sha256)
    return Choice(pinned, f"openmmlab:{page}", needs, "prebuilt", archs, bool(cudart), notes)


def _cudart_version(cuda: str) -> str:
    """The version in the library's name, which stopped following the minor release with CUDA 11."""
    major = cuda.partition(".")[0]
    return cuda if major in ("9", "10", "cpu") else "11.0" if major == "11" else major


def _source(
    cell: Cell,
    version: str,
    cuda: str | None,
    resolver: Resolver,
    ops: OpsKind | None,
    notes: tuple[str, ...],
) -> Choice:
    archs: tuple[str, ...] = ()
    if ops == "source" and cuda == "cpu":
        ops = "cpu"
    if ops == "source":
        if not cuda or not (archs := _wanted_archs(cell, cuda)):
            raise NotRunnable(
                f"nothing says which CUDA and GPUs torch {cell.torch} was built for",
                "Set `cuda` and `gpus`, so that mmcv's ops can be compiled to match.",
            )
        if Version(cuda).major < 12 and not cell.devel_image:
            raise NotRunnable(
                f"compiling mmcv for CUDA {cuda} needs an image with that nvcc, which NVIDIA has withdrawn",
                "Name one as devel_image.",
            )
    name = package_name(version)
    file = resolver.look_up([f"{name}=={version}"], [name], sdist=True)[name]
    path, sha256 = wheels.fetch(file)
    return Choice(replace(file, sha256=sha256), "pypi", _sdist_needs(path), ops, archs, notes=notes)


def _sdist_needs(path: Path) -> tuple[str, ...]:
    """Read from the egg-info, since running setup.py would need torch."""
    with tarfile.open(path) as sdist:
        for member in sdist:
            if member.name.endswith(".egg-info/requires.txt") and (stream := sdist.extractfile(member)):
                return tuple(re.split(r"^\[", stream.read().decode(), flags=re.MULTILINE)[0].split())
    raise CellFailure(f"{path.name} does not list its dependencies")
