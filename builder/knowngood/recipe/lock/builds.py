"""How each package that is not a wheel of PyPI gets into a cell: as a wheel that fits, or by a build."""

import sys
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from knowngood import facts
from knowngood.core.errors import CellFailure, HostError, NotRunnable
from knowngood.core.model import (
    BuildOptions,
    Cell,
    Extension,
    Indexes,
    KernelsKind,
    OpsKind,
    Project,
    fingerprint,
)
from knowngood.core.versions import numbers
from knowngood.facts import packages
from knowngood.project.requirements import applies, parse_need
from knowngood.recipe.lock import constraints, prebuilt, sources, wheels
from knowngood.recipe.lock.model import UNVERSIONED, Build, Pin
from knowngood.recipe.lock.needs import compiles_anyway, from_git, has_cpu_ops_only, incomplete
from knowngood.recipe.lock.prebuilt import Platform, wanted_archs
from knowngood.recipe.lock.resolver import Resolver
from knowngood.recipe.lock.sources import Fetched
from knowngood.recipe.lock.wheels import PackageFile

# What setup.py files import without declaring it, and that pip's own environment happens to have.
_TOOLS = {
    "numpy": "numpy",
    "Cython": "cython",
    "packaging": "packaging",
    "pybind11": "pybind11",
    "psutil": "psutil",
}
_MODULES = {
    "yaml": "pyyaml",
    "PIL": "pillow",
    "cv2": "opencv-python",
    "sklearn": "scikit-learn",
    "git": "gitpython",
}
# A build does not need these, and the lock provides what they stand for.
_PROVIDED = ("torch", "torchvision", "torchaudio", "ninja", "oldest-supported-numpy")


def declared_by(fetched: Fetched) -> str:
    """A hash of all that the lock takes from a source. An edit that keeps it changes no other pin."""
    metadata, contents = fetched.metadata, fetched.contents
    needs = [
        [need for _, need in metadata.requires.needs],
        metadata.build_requires,
        sorted(metadata.setup_imports),
    ]
    shape = [contents.kernels, contents.compiles, contents.backend] if contents else fetched.pin.file
    return fingerprint([metadata.name, metadata.python, needs, shape])[:16]


@dataclass
class Builds:
    """Gathers the pins and the builds, one package at a time."""

    cell: Cell
    cuda: str | None
    platform: Platform
    matrix_file: Path
    pages: list[str]
    mirror: str | None
    files: Mapping[str, PackageFile]
    """The cell's resolution."""
    resolve_tools: Callable[[list[str], bool], tuple[Pin, ...]]
    """The pins of a build's environment, from its requirements and whether it needs torch."""
    log: Callable[[str], object]
    pins: list[Pin] = field(default_factory=list)
    builds: list[Build] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    links_cudart: bool = False

    def options(self, name: str, archs: tuple[str, ...] = ()) -> BuildOptions:
        own = dict((self.cell.project or Project()).options).get(name, BuildOptions())
        return packages.get(name).build.options(own, archs)

    def add_file(self, file: PackageFile) -> None:
        """For an sdist, or a wheel that is not PyPI's."""
        name, known = file.name, packages.get(file.name).build
        if has_cpu_ops_only(self.cell) and known.needs_cuda:
            self.left_out.append(name)
            return
        kind = "index" if file.is_foreign else "pypi"
        original = None if self.options(name).kernels == "built" else sources.of_index(file, kind)
        kernels = self._kernels(name, original)
        if self._takes_wheel(file, kernels == "built"):
            return
        original = original or sources.of_index(file, kind)
        if not original.contents:
            raise CellFailure(
                f"no wheel of {name} {file.version} fits: {self.notes[-1]}",
                "Remove the index or page that offers it.",
            )
        if known.git and kernels == "built" and original.contents.kernels != "built":
            original = sources.fetch(from_git(name, file.version), self.matrix_file, self.log, file.version)
        if not original.metadata.is_complete:
            self.notes.append(incomplete(name))
        self.add(original)

    def add(self, fetched: Fetched) -> None:
        name, contents = fetched.pin.name, fetched.contents
        if not contents:
            self._add_wheel(fetched, prebuilt.read_binaries(fetched.path))
            return
        kernels = self._kernels(name, fetched)
        if kernels == "built" and self.cell.ops == "prebuilt":
            raise CellFailure(f"no prebuilt wheel of {name} fits", 'Set ops = "auto" to compile it instead.')
        archs = self._archs(name, fetched.pin.version) if kernels == "built" else ()
        if kernels == "built" and not has_cpu_ops_only(self.cell):
            _check_nvcc(self.cell, self.cuda, name, archs)
        options = self.options(name, archs)
        wanted, uses_torch = self._requirements(fetched, options)
        uses_torch |= kernels == "built"
        try:
            tools = self.resolve_tools(wanted, uses_torch)
        except CellFailure as error:
            raise CellFailure(f"building {name}: {error.message}", error.fix, error.excerpt) from None
        backend, backend_path = contents.backend
        self.pins.append(fetched.pin)
        self.builds.append(
            Build(
                name,
                origin=fetched.origin,
                declared=declared_by(fetched) if fetched.pin.source == "path" else None,
                kernels=kernels,
                archs=archs,
                imports=options.imports,
                env=options.env,
                compiles=contents.compiles or kernels == "built",
                uses_torch=uses_torch,
                gib_per_job=packages.get(name).build.gib_per_job,
                backend=backend,
                backend_path=backend_path,
                pins=tools,
            )
        )

    def _kernels(self, name: str, fetched: Fetched | None) -> KernelsKind:
        return self.options(name).kernels or (
            fetched.contents.kernels if fetched and fetched.contents else "none"
        )

    def _archs(self, name: str, version: str) -> tuple[str, ...]:
        """Without those that the package cannot run on. For a CPU build, none."""
        if has_cpu_ops_only(self.cell):
            return ()
        versions = {name: "9999" if version == UNVERSIONED else version}
        archs = wanted_archs(self.cell.targets, self.cell.torch, self.cuda)
        refused = {arch: packages.refusing(versions, arch.removesuffix("+PTX")).get(name) for arch in archs}
        usable = tuple(arch for arch in archs if not refused[arch])
        if archs and not usable:
            raise CellFailure(f"{name} {version} runs on none of the cell's GPUs: {refused[archs[0]]}")
        return usable

    def _takes_wheel(self, file: PackageFile, has_kernels: bool) -> bool:
        is_wheel = file.filename.endswith(".whl")
        if not is_wheel and (not self.cuda or (has_kernels and compiles_anyway(self.cell))):
            return False
        archs = self._archs(file.name, file.version) if has_kernels else ()
        own = [(file, "index")] if is_wheel and self.platform.suits_label(file.version) else []
        if is_wheel and not own:
            self.notes.append(f"{file.filename} is for another torch or CUDA")
        others = prebuilt.offered(
            self.platform, file.name, Version(file.version).public, self.pages, self.mirror, self.notes
        )
        for candidate, kind in (each for offers in (own, others) for each in offers):
            fetched = sources.of_index(candidate, kind)
            binaries = prebuilt.read_binaries(fetched.path)
            if reason := self.platform.misfit(binaries, archs, bool(self.cell.targets)):
                self.notes.append(f"{candidate.filename} {reason}, so it is not used")
                continue
            self._add_wheel(fetched, binaries)
            return True
        return False

    def _add_wheel(self, fetched: Fetched, binaries: prebuilt.Binaries) -> None:
        options = self.options(fetched.pin.name)
        self.links_cudart |= bool(binaries.cudart)
        self.pins.append(fetched.pin)
        kernels: KernelsKind = options.kernels or ("built" if binaries.archs else "none")
        declared = declared_by(fetched) if fetched.pin.source == "path" else None
        self.builds.append(
            Build(fetched.pin.name, fetched.origin, declared, kernels, binaries.archs, options.imports)
        )

    def _requirements(self, fetched: Fetched, options: BuildOptions) -> tuple[list[str], bool]:
        """What its build needs, and whether torch too. That is little, so that many cells share the wheel."""
        assert fetched.contents
        metadata, python = fetched.metadata, self.cell.python
        declared = [need for need in metadata.build_requires if applies(need, python) and not need.source]
        imported = metadata.setup_imports - sys.stdlib_module_names
        names = {_TOOLS.get(each) or _MODULES.get(each) or canonicalize_name(each) for each in imported}
        if imported & fetched.contents.modules:  # It imports itself, and so all that it depends on.
            names |= {need.name for _, need in metadata.requires.needs if applies(need, python)}
        uses_torch = not {*names, *(need.name for need in declared)}.isdisjoint(_PROVIDED[:3])
        uses_torch |= "torch" in {parse_need(line).name for line in options.build_requires}
        names |= {"numpy", "packaging"} if uses_torch else set()
        names |= {"numpy"} if any(need.name == "oldest-supported-numpy" for need in declared) else set()
        names |= {"cython"} if any(name.endswith(".pyx") for name in fetched.contents.names) else set()
        public = {
            name
            for name, file in self.files.items()
            if file.filename.endswith(".whl") and not file.is_foreign
        }
        usable = {name for name in names if name in _TOOLS.values() or name in public}
        # numpy's version is the cell's, whatever the source asks for: it decides the binary interface.
        lines = [
            need.name if need.name == "numpy" else f"{need.name}{_extras(need.extras)}{need.versions}"
            for need in declared
            if need.name not in _PROVIDED
        ]
        limits = ["setuptools<81"] if "pkg_resources" in imported else []
        wanted = {
            "setuptools",
            "wheel",
            *usable.difference(_PROVIDED),
            *lines,
            *limits,
            *constraints.additions({fetched.pin.name: fetched.pin.version}, build=True),
            *(line for line in options.build_requires if parse_need(line).name not in _PROVIDED),
        }
        return sorted(wanted), uses_torch


def _extras(extras: tuple[str, ...]) -> str:
    return f"[{','.join(extras)}]" if extras else ""


@dataclass(frozen=True)
class Chosen:
    """The wheel or sdist of a package that has a hook. It is chosen first, as its requirements are needed."""

    file: PackageFile
    source: str
    requirements: tuple[str, ...]
    ops: OpsKind | None
    archs: tuple[str, ...] = ()
    links_cudart: bool = False
    notes: tuple[str, ...] = ()


def choose(
    cell: Cell, extension: Extension, cuda: str | None, resolver: Resolver, indexes: Indexes
) -> Chosen:
    """Its publisher's wheel where that is wanted and fits, and otherwise its source."""
    name, ops, notes = extension.name, extension.ops, list[str]()
    distribution = packages.get(name).distribution(extension.version)
    if ops == "prebuilt":
        try:
            found = _published(cell, extension, Platform(resolver.target, cell.torch, cuda or ""), indexes)
        except HostError as error:
            fix = " ".join(filter(None, (error.fix, f'With {name}_ops = "source" it is compiled instead.')))
            raise type(error)(error.message, fix, error.excerpt) from None
        if isinstance(found, Chosen):
            return found
        if not extension.fallback:
            raise CellFailure(found, f'Set {name}_ops = "auto" to compile it instead.')
        notes.append(f"{found}, so it is compiled")
    if ops in ("prebuilt", "source"):
        ops = "cpu" if cuda == "cpu" else "source"
    archs = wanted_archs(cell.targets, cell.torch, cuda) if ops == "source" else ()
    if ops == "source":
        _check_nvcc(cell, cuda, name, archs)
    file = resolver.look_up([f"{distribution}=={extension.version}"], [distribution], sdist=True)[
        distribution
    ]
    return replace(_chosen(cell, file, "pypi", ops), archs=archs, notes=tuple(notes))


def _published(cell: Cell, extension: Extension, platform: Platform, indexes: Indexes) -> Chosen | str:
    """The publisher's wheel, or why it will not do."""
    name, version, cuda = extension.name, extension.version, platform.cuda
    if not cuda:
        return f"the CUDA of torch {cell.torch} is unknown, so no prebuilt {name} can be matched to it"
    compiled = packages.compiled()[name]
    index, page = compiled.wheels, compiled.wheels.page_for(cell.torch, cuda)
    url = f"{index.root(indexes)}/{page}/index.html"
    file = wheels.find_wheel(url, packages.get(name).distribution(version), version, None, platform.target)
    if not file:
        return f"{index.publisher} has no wheel of {name} {version} for Python {cell.python} under {page}"
    path, where = wheels.fetch(file)[0], f"{file.filename} under {page}"
    with zipfile.ZipFile(path) as wheel:
        stem = compiled.extension.replace(".", "/")
        if not any(each.startswith(f"{stem}.") and each.endswith(".so") for each in wheel.namelist()):
            return f"{where} has no compiled ops"
    binaries = prebuilt.read_binaries(path)
    archs = () if cuda == "cpu" else wanted_archs(cell.targets, cell.torch, cuda)
    if cuda != "cpu" and not binaries.archs:
        return f"{where} has no CUDA ops"
    if reason := platform.misfit(binaries, archs, bool(cell.targets)):
        return f"{where} {reason}"
    # With no `gpus`, nobody has asked for what it lacks, and compiling for all of torch's takes hours.
    gap = platform.misfit(binaries, archs, is_asked=True)
    note = f"{where} {gap}, which torch has; name such a GPU under `gpus` to have {name} compiled for it"
    chosen = _chosen(cell, file, f"{index.index}:{page}", "prebuilt")
    return replace(
        chosen, archs=binaries.archs, links_cudart=bool(binaries.cudart), notes=(note,) if gap else ()
    )


def _chosen(cell: Cell, file: PackageFile, source: str, ops: OpsKind | None) -> Chosen:
    fetched = sources.of_index(file, source)
    needs = (str(need) for _, need in fetched.metadata.requires.needs if applies(need, cell.python))
    return Chosen(replace(file, sha256=fetched.pin.sha256), source, tuple(needs), ops)


def _check_nvcc(cell: Cell, cuda: str | None, name: str, archs: tuple[str, ...]) -> None:
    if not cuda or not archs:
        raise NotRunnable(
            f"nothing says which CUDA and GPUs torch {cell.torch} was built for",
            f"Set `cuda` and `gpus`, so that {name}'s ops can be compiled to match.",
        )
    if numbers(cuda) < (12,) and not cell.nvcc_image:
        raise NotRunnable(
            f"compiling {name} for CUDA {cuda} needs an image with that nvcc, which NVIDIA has withdrawn",
            'Name one as devel_image, or set ops = "cpu".',
        )


def compiler_specs(torch: str, cuda: str | None, with_nvcc: bool) -> tuple[str, ...]:
    """conda-forge's compilers for a build. With ``cuda``, a gcc that its nvcc accepts."""
    # nvcc before 12.3 cannot read torch's pybind11 under gcc 12, and gcc 13 refuses old torch headers.
    gcc = 11 if numbers(torch) < (2, 5) else 13
    if toolkit := facts.toolkit(cuda):
        gcc = min(gcc, toolkit.max_gcc)
    # The old C library makes a wheel that also loads outside the image. Python.h before 3.9 needs crypt.h.
    specs = (f"gxx_impl_linux-64 {gcc}.*", "sysroot_linux-64 2.17.*", "libxcrypt")
    return (*specs, "cuda-nvcc-impl", "cuda-cccl", f"cuda-version {cuda}.*") if with_nvcc else specs
