"""Wheels that were compiled elsewhere: where they are offered, and whether their binaries fit a cell."""

import re
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urldefrag

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from knowngood import facts
from knowngood.core import net
from knowngood.core.errors import HostError
from knowngood.core.files import scratch_dir
from knowngood.core.versions import numbers
from knowngood.facts import Kernels, packages
from knowngood.facts.gpus import serves
from knowngood.facts.tables import minor
from knowngood.recipe.lock import wheels
from knowngood.recipe.lock.wheels import PackageFile, Target
from knowngood_smoke.fatbin import architectures


@dataclass(frozen=True)
class Binaries:
    """What a wheel's shared libraries hold and link to."""

    kernels: Kernels
    cudart: str | None
    """The version in the name of its libcudart."""
    new_abi: bool | None
    """Whether it calls torch with C++11's strings. ``None`` if it passes torch no string."""

    @property
    def archs(self) -> tuple[str, ...]:
        every = sorted({*self.kernels.sm, *self.kernels.ptx}, key=numbers)
        return tuple(f"{sm}+PTX" if sm in self.kernels.ptx else sm for sm in every)


def read_binaries(path: Path) -> Binaries:
    sm, ptx, cudart, new_abi = set(), set(), None, None
    with zipfile.ZipFile(path) as wheel, tempfile.TemporaryDirectory(dir=scratch_dir()) as folder:
        for name in (each for each in wheel.namelist() if each.endswith(".so")):
            library = Path(wheel.extract(name, folder))
            found, data = architectures(library), library.read_bytes()
            sm.update(found["sm"])
            ptx.update(found["ptx"])
            if linked := re.search(rb"\0libcudart\.so\.([\d.]+)\0", data):
                cudart = linked[1].decode()
            if call := re.search(rb"\0_ZN3c10\w+?(__cxx11|RKSs)", data):
                new_abi = call[1] == b"__cxx11"
    return Binaries(Kernels(tuple(sorted(sm)), tuple(sorted(ptx))), cudart, new_abi)


def wanted_archs(asked: tuple[str, ...], torch: str, cuda: str | None) -> tuple[str, ...]:
    """Those asked for, or all that torch has, or else those of the newest known torch with this CUDA."""
    if asked or not cuda:
        return asked
    for each in (torch, *(release.version for release in reversed(facts.torch_releases()))):
        if kernels := facts.torch_kernels(each, cuda):
            return tuple(f"{sm}+PTX" if sm in kernels.ptx else sm for sm in kernels.sm)
    return ()


def cudart_version(cuda: str) -> str:
    """The version in the library's name, which stopped following the minor release with CUDA 11."""
    major = cuda.partition(".")[0]
    if major in ("9", "10", "cpu"):
        return cuda
    return "11.0" if major == "11" else major


@dataclass(frozen=True)
class Platform:
    """What a wheel that links to torch must match."""

    target: Target
    torch: str
    cuda: str

    @property
    def new_abi(self) -> bool:
        """PyTorch's wheels moved to C++11's strings with 2.7, and with the CUDA 12.6 build of 2.6."""
        return numbers(self.torch) >= (2, 7) or (minor(self.torch), self.cuda) == ("2.6", "12.6")

    def suits_label(self, version: str) -> bool:
        """Whether a label such as ``+pt21cu121`` or ``+cu12torch2.1cxx11abiFALSE`` names nothing else."""
        label = version.partition("+")[2].lower()
        torch = re.search(r"(?:pt|torch)([12])\.?(\d+)", label)
        cuda = re.search(r"cpu|cu(?:da)?(9|1\d)", label)
        abi = re.search(r"cxx11abi(true|false)", label)
        return (
            (not torch or f"{torch[1]}.{torch[2]}" == minor(self.torch))
            and (not cuda or (cuda[1] or "cpu") == self.cuda.partition(".")[0])
            and (not abi or (abi[1] == "true") == self.new_abi)
        )

    def misfit(self, binaries: Binaries, archs: tuple[str, ...], is_asked: bool) -> str | None:
        """Why the wheel will not do. ``is_asked``: the user named these architectures, so it needs all."""
        if binaries.new_abi not in (None, self.new_abi):
            return "has another C++ ABI than torch"
        if binaries.cudart and binaries.cudart != cudart_version(self.cuda):
            return f"is linked to CUDA {binaries.cudart}"
        if archs and not binaries.archs:
            return "has no CUDA kernels"
        wanted = [arch.removesuffix("+PTX") for arch in archs]
        lacking = [sm for sm in wanted if not serves(binaries.kernels, sm)]
        return (
            f"has no kernels for {', '.join(lacking)}"
            if lacking and (is_asked or lacking == wanted)
            else None
        )

    def on_page(self, page: str, name: str, version: str | None) -> list[PackageFile]:
        """The wheels of that release, or of any, on a page of links or in a folder, whose labels suit."""
        return self._suitable(wheels.listed(page), name, version)

    def of_maker(self, name: str, version: str | None, mirror: str | None) -> Iterator[PackageFile]:
        """Those that its maker offers. Raises ``HostError`` if the maker cannot be reached."""
        if not (maker := packages.get(name).build.prebuilt):
            return
        if mirror:
            yield from self.on_page(f"{mirror}/", name, version)
            return
        words = {
            "version": version,
            "torch": self.torch,
            "torch_minor": minor(self.torch),
            "variant": facts.variant(self.cuda),
            "cuda_major": self.cuda.partition(".")[0],
            "python": f"cp{self.target.python.replace('.', '')}",
            "abi": str(self.new_abi).upper(),
        }
        for page in maker.pages:
            try:
                yield from self.on_page(page.format(**words), name, version)
            except net.Forbidden:  # A bucket's answer for a page that it lacks.
                continue
        for file in self._suitable([each.format(**words) for each in maker.files], name, version):
            if net.exists(file.url):
                yield file

    def _suitable(self, links: list[str], name: str, version: str | None) -> list[PackageFile]:
        """The newest first. One for this very CUDA comes before one for another of its major release."""
        files = []
        for url, fragment in map(urldefrag, links):
            try:
                found_name, found, _, _ = parse_wheel_filename(wheels.filename(url))
            except InvalidWheelFilename:
                continue
            sha256 = re.fullmatch(r"sha256=([0-9a-f]{64})", fragment)
            file = PackageFile(name, str(found), url, sha256[1] if sha256 else None)
            is_release = not version or Version(found.public) == Version(Version(version).public)
            if (
                found_name == name
                and is_release
                and self.suits_label(file.version)
                and wheels.best_wheel([file], self.target)
            ):
                files.append(file)
        files.sort(key=lambda file: facts.variant(self.cuda) not in file.version)
        return sorted(files, key=lambda file: Version(file.version.partition("+")[0]), reverse=True)


def offered(
    platform: Platform, name: str, version: str | None, pages: list[str], mirror: str | None, notes: list[str]
) -> Iterator[tuple[PackageFile, str]]:
    """The wheels that were compiled elsewhere, the user's first, each with its source in a lock."""
    for page in pages:
        yield from ((each, "index") for each in platform.on_page(page, name, version))
    try:
        yield from ((each, "maker") for each in platform.of_maker(name, version, mirror))
    except HostError as error:
        build = packages.get(name).build
        if mirror or not (build.on_pypi or build.git):
            raise
        notes.append(f"{name}: no prebuilt wheel was seen, since {error.message}")
