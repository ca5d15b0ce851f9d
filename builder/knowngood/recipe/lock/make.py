"""Making a cell's lock."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from knowngood import facts
from knowngood.core.errors import CellFailure, NotRunnable
from knowngood.core.model import DEFAULT_BASE_IMAGE, Cell, Indexes, Project
from knowngood.core.versions import numbers
from knowngood.facts import packages
from knowngood.recipe.lock import conda, constraints, needs, prebuilt, private, sources, torch, wheels
from knowngood.recipe.lock.builds import Builds, choose, compiler_specs
from knowngood.recipe.lock.dating import Dating
from knowngood.recipe.lock.model import HOOKED, VERBS, Layer, Lock, Pin, ProjectLock
from knowngood.recipe.lock.prebuilt import Platform
from knowngood.recipe.lock.private import ProjectResolver
from knowngood.recipe.lock.resolver import Answers, Resolver
from knowngood.recipe.lock.wheels import PackageFile, Target
from knowngood_smoke.versions import without_checks

_INSTALLERS = ("pip", "setuptools")
# knowngood adds these to builds that do not ask for them, so a project's own index need not have them.
_BUILD_TOOLS = ("setuptools", "wheel", "numpy", "packaging", "cython", "pybind11", "psutil")


def make_lock(
    cell: Cell,
    indexes: Indexes,
    log: Callable[[str], object],
    matrix_file: Path = Path("matrix.toml"),
    answers: Answers | None = None,
) -> Lock:
    """Resolves in turn torch with NVIDIA's libraries, the whole cell, and what each build needs.

    Each is dated by its own pins alone, so that cells share all the layers that they can.
    """
    with private.blaming_indexes():
        locking = _Locking(cell, indexes, log, matrix_file, answers or Answers())
        files = locking.resolve()
        if "torchaudio" in files and "torchaudio" not in locking.own.versions:
            # Some package depends on it, and it must come from where torch does.
            locking.choose_torch(torch.torchaudio_for(cell.torch))
            files = locking.resolve()
        files = locking.date_libraries_by_torch(files)
    return locking.lock(files)


class _Locking:
    def __init__(
        self, cell: Cell, indexes: Indexes, log: Callable[[str], object], matrix_file: Path, answers: Answers
    ) -> None:
        self.cell, self.indexes, self.matrix_file = cell, indexes, matrix_file
        self.project = cell.project or Project()
        self.python = conda.solve(conda.python_specs(cell.python), "python", indexes.conda)
        interpreter = conda.install_on_host(self.python, indexes.conda) / "bin/python"
        target = Target(cell.python, glibc=36 if cell.base_image == DEFAULT_BASE_IMAGE else 28)
        # Only where these are the same is a release without a wheel sure to have none again.
        day = cell.inputs() if cell.resolve_as_of == "era" else cell.resolve_as_of
        alike = target, day, self.project.indexes, self.project.find_links
        described = answers.described[alike] = dict(answers.described.get(alike, {}))
        self.plain = Resolver(target, interpreter, indexes.pypi, log, described=described, answers=answers)
        for page in self.project.find_links:
            private.expanded(page)
        self.with_indexes = ProjectResolver.of(self.project, self.plain, ())
        self.needs = needs.gather(cell, self.with_indexes, matrix_file, indexes.wheels)
        self.pages = tuple(sources.pages(self.project, matrix_file))
        self.excluded = (*self.needs.fetched, *self.needs.left_out)
        named = [need.name for need in (*self.needs.of_index, *self.project.constraints)]
        named += [*dict(cell.packages), *self.with_indexes.index_of]
        self.resolver = self._resolver_for(named, self.excluded)
        self.tool_files: list[PackageFile] = []
        wants_audio = any(need.name == "torchaudio" for need in self.needs.of_index)
        self.choose_torch(torch.torchaudio_for(cell.torch) if wants_audio else None)
        # A lock has room for one package with a hook.
        self.extension = cell.extensions[0] if cell.extensions else None
        self.chosen = self.extension and choose(cell, self.extension, self.cuda, self.plain, indexes)

    def _resolver_for(self, named: Iterable[str], excluded: tuple[str, ...] = ()) -> ProjectResolver:
        """One for which the project asks for these names. torch and its own pins never count."""
        asked = frozenset(name for name in named if not private.keeps_its_source(name))
        base = dataclasses.replace(self.with_indexes.base, pages=self.pages, excluded=excluded)
        return dataclasses.replace(self.with_indexes, base=base, asked=asked)

    def choose_torch(self, torchaudio: str | None) -> None:
        cell = self.cell
        self.own = own = torch.choose(cell, self.plain, self.indexes.torch, torchaudio)
        elsewhere = {*own.versions, *self.excluded}
        extra = {name: version for name, version in cell.packages if name not in elsewhere}
        self.pinned = own.versions | extra | {each.name: each.version for each in cell.extensions}
        self.dating = Dating(cell, self.pinned, own, self.resolver)
        self.named = [f"{name}=={version}" for name, version in extra.items()]
        overrides = [
            requirement for requirement in self.named if requirement.startswith(("nvidia-", "triton"))
        ]
        if self.project.indexes:
            overrides = [each for each in overrides if private.name_in(each) not in self.resolver.asked]
        self.roots, day = [*own.requirements.values(), *overrides], self.dating.of(own.versions)
        first = self.dating.resolve(self.plain, self.roots, constraints.limits(own.versions), day)
        self.heavy = _heavy(first)
        self.resolver = dataclasses.replace(self.resolver, asked=self.resolver.asked.difference(self.heavy))
        self.cuda = cell.cuda or torch.cuda_of(first)

    @property
    def fixed(self) -> list[str]:
        return [f"{name}=={it.version}" for name, it in self.heavy.items() if name not in self.own.versions]

    def date_libraries_by_torch(self, files: dict[str, PackageFile]) -> dict[str, PackageFile]:
        """The cell's files, with NVIDIA's libraries no later than torch's own day if only torch needs them.

        torch leaves one of them unpinned, and each release of that would cost gigabytes for a new layer.
        """
        day, as_dated = self.dating.of_torch(self.heavy), self.heavy
        if all((file.uploaded or "") <= day for file in as_dated.values() if _layer(file) == "nvidia"):
            return files
        with contextlib.suppress(CellFailure):
            earlier = _heavy(self.plain.resolve(self.roots, constraints.limits(self.own.versions), day))
            changed = {name for name, file in as_dated.items() if earlier.get(name) != file}
            if changed.isdisjoint([*self.own.versions, *self._without_torch(files)]):
                self.heavy = earlier
                return self.resolve()
        self.heavy = as_dated
        return files

    def _without_torch(self, files: Mapping[str, PackageFile]) -> dict[str, PackageFile]:
        """What the cell's other packages need."""
        base = dataclasses.replace(self.resolver.base, excluded=(*self.excluded, *self.own.versions))
        wanted = [line for line in self.wanted if line not in self.own.requirements.values()]
        limits = [f"{name}=={file.version}" for name, file in files.items()]
        return self.dating.resolve(dataclasses.replace(self.resolver, base=base), wanted, limits, self.date)

    def resolve(self) -> dict[str, PackageFile]:
        """The whole cell. Rules also apply to the versions that a project or a source brings."""
        of_index = [need for need in self.needs.of_index if need.name not in self.own.versions]
        pins = self.needs.pins() | self.pinned
        day = self.dating.of(self.pinned, of_index)
        self.date = self.dating.kept or day
        wanted = [*self.own.requirements.values(), *_INSTALLERS, "numpy", *self.named, *map(str, of_index)]
        wanted += [*constraints.additions(pins), *(self.chosen.requirements if self.chosen else ())]
        limits = [
            *self.fixed,
            *constraints.limits(pins),
            *(f"{it.name}{it.versions}" for it in self.project.constraints),
        ]
        while True:
            try:
                files = self.dating.resolve(self.resolver, wanted, limits, day)
            except CellFailure:
                if not self.project.constraints:
                    raise
                # A constraint may be later than the day. Only those on packages that the cell gets count.
                used = self.resolver.resolve(wanted, limits, None).keys() - self.pinned.keys()
                day = self.dating.of(
                    self.pinned, [*of_index, *(it for it in self.project.constraints if it.name in used)]
                )
                self.date = self.dating.kept or day
                files = self.dating.resolve(self.resolver, wanted, limits, day)
            resolved = {name: file.version for name, file in files.items()}
            resolved |= {name: each.pin.version for name, each in self.needs.fetched.items()}
            additions, further = constraints.of_resolved(resolved, pins)
            is_settled = additions <= set(wanted) and further <= set(limits)
            if is_settled or not (self.cell.project or self.needs.fetched):
                break
            wanted, limits = (
                [*wanted, *sorted(additions - set(wanted))],
                [*limits, *sorted(further - set(limits))],
            )
        self._check(files)
        self.wanted = wanted
        return files

    def _check(self, files: Mapping[str, PackageFile]) -> None:
        for name, package in packages.compiled().items():
            if name not in self.pinned and files.keys() & {name, *package.distributions}:
                raise CellFailure(
                    f"one of the cell's packages needs {name}, and the cell has none", f"Set `{name}`."
                )
        for need in self.needs.of_index:
            file = files.get(need.name)
            if need.hashes and file and _pin("packages", file, "pypi").sha256 not in need.hashes:
                raise CellFailure(f"{file.filename} has none of the hashes that the requirements name for it")
        versions = {name: file.version.partition("+")[0] for name, file in files.items()}
        versions |= {"python": self.cell.python, **({"cuda": self.cuda} if self.cuda else {})}
        if unmet := "; ".join(packages.unmet(versions | self.pinned)):
            raise CellFailure(unmet, "Name a release of it that fits under `packages`.")

    def light(self, files: Mapping[str, PackageFile]) -> dict[str, PackageFile]:
        """Those that belong to neither torch's layers nor that of the package with a hook."""
        elsewhere = {*self.heavy, *(packages.compiled_distributions() if self.extension else ())}
        return {name: file for name, file in files.items() if name not in elsewhere}

    def lock(self, files: Mapping[str, PackageFile]) -> Lock:
        cell, chosen, own = self.cell, self.chosen, self.own
        pins = list(self.python)
        for name, file in self.heavy.items():
            pins.append(
                _pin(_layer(file), own.files.get(name, file), own.source if name in own.files else "pypi")
            )
        builds = Builds(
            cell,
            self.cuda,
            Platform(self.plain.target, cell.torch, self.cuda or ""),
            self.matrix_file,
            list(self.pages),
            self.indexes.wheels,
            files,
            lambda wanted, with_torch: self._tools(wanted, with_torch, files),
            self.plain.log,
        )
        for file in self.light(files).values():
            if file.filename.endswith(".whl") and not file.is_foreign:
                pins.append(self._for_its_cuda(file))
            else:
                builds.add_file(file)
        for fetched in self.needs.fetched.values():
            builds.add(fetched)
        part, compilers = self._own_part(builds, files)
        pins += [*builds.pins, *compilers, *self._hook_pins()]
        links_cudart = builds.links_cudart or (chosen and chosen.links_cudart)
        if (
            links_cudart
            and self.cuda
            and not any(name.startswith("nvidia-cuda-runtime") for name in self.heavy)
        ):
            pins += _cudart(self.cuda, self.indexes)
        notes = [*(chosen.notes if chosen else ()), *self.needs.notes, *builds.notes]
        notes += [f"{name} is left out, since it has no CPU ops" for name in part.left_out]
        notes += self.dating.notes([*files.values(), *self.tool_files])
        from_pypi = {pin.name for pin in pins if pin.source == "pypi"}
        chosen_files = [*(files[name] for name in files.keys() & from_pypi), *self.tool_files]
        if fallen := ", ".join(sorted({file.name for file in chosen_files if file.is_fallback})):
            notes.append(f"these come from PyPI, and not from the project's own indexes or pages: {fallen}")
        return Lock(
            inputs=cell.inputs(),
            date=self.date,
            cuda=self.cuda,
            mmcv_ops=chosen.ops if chosen else None,
            archs=chosen.archs if chosen else (),
            devel_image=cell.nvcc_image if chosen and chosen.ops == "source" else None,
            archs_asked=cell.archs,
            apt=system_packages(cell),
            notes=tuple(dict.fromkeys(notes)),
            own=part,
            pins=tuple(sorted(pins)),
        )

    def _for_its_cuda(self, file: PackageFile) -> Pin:
        """PyPI's wheel, or the one of PyTorch's index if PyPI's is for another major release of CUDA."""
        cuda = self.cuda
        if not packages.get(file.name).build.on_torch_index or not cuda or cuda == "cpu":
            return _pin("packages", file, "pypi")
        linked = prebuilt.read_binaries(wheels.fetch(file)[0]).cudart
        if linked in (None, prebuilt.cudart_version(cuda)):
            return _pin("packages", file, "pypi")
        path = facts.variant(cuda)
        if other := torch.find(self.indexes.torch, path, file.name, file.version, self.plain.target):
            return _pin("packages", other, f"torch:{path}")
        raise CellFailure(
            f"PyPI's {file.name} {file.version} is linked to CUDA {linked}, "
            f"and PyTorch's index has no {path} wheel of it",
            f"Choose another `cuda`, or build it from its source in [package.{file.name}].",
        )

    def _own_part(
        self, builds: Builds, files: Mapping[str, PackageFile]
    ) -> tuple[ProjectLock, tuple[Pin, ...]]:
        """With the pins of the compilers, if anything is compiled."""
        cell, held = self.cell, {*files, *self.needs.fetched}.difference(builds.left_out)
        keeps = any(builds.options(name).kernels == "at-run-time" for name in held)
        keeps |= any(each.kernels == "at-run-time" for each in builds.builds)
        has_nvcc = numbers(self.cuda or "") >= (12,) or bool(cell.nvcc_image)
        for_gpu = any(each.archs and each.compiles for each in builds.builds)
        for_gpu |= keeps and has_nvcc and not needs.has_cpu_ops_only(cell)
        if keeps and not has_nvcc and not needs.has_cpu_ops_only(cell):
            builds.notes.append("it has no nvcc for what compiles at run time: name a devel_image")
        image = cell.nvcc_image if for_gpu else None
        specs = compiler_specs(cell.torch, self.cuda if for_gpu else None, for_gpu and not image)
        compiles = keeps or any(each.compiles for each in builds.builds)
        named = {need.name for need in self.project.needs} | set(self.needs.fetched)
        named |= {each.name for each in builds.builds if each.kernels == "built" or each.imports}
        imports = {
            name: options.imports
            for name, options in self.project.options
            if options.imports and name in held
        }
        for name in imports.keys() - self.needs.fetched.keys():
            if not without_checks({name: "0"}):
                raise NotRunnable(
                    f"{name} has checks in place of `imports`", "Import them in a [[smoke.check]]."
                )
        part = ProjectLock(
            imports={
                name: it for name, it in imports.items() if all(each.name != name for each in builds.builds)
            },
            asked=cell.asked(),
            targets=cell.targets if any(each.archs for each in builds.builds) else (),
            named=tuple(sorted(named & held)),
            apt=self.project.apt,
            nvcc_image=image,
            keeps_compilers=keeps,
            left_out=tuple(sorted({*self.needs.left_out, *builds.left_out})),
            builds=tuple(sorted(builds.builds, key=lambda each: each.name)),
        )
        return part, conda.solve(
            (*specs, "ninja", "ccache"), "compilers", self.indexes.conda
        ) if compiles else ()

    def _tools(
        self, wanted: list[str], with_torch: bool, files: Mapping[str, PackageFile]
    ) -> tuple[Pin, ...]:
        """A build's environment. It has the cell's versions, and tools of the cell's day, wherever it can."""
        wanted = [*wanted, self.own.requirements["torch"]] if with_torch else wanted
        limits = [*self.fixed, *constraints.limits(self.own.versions, build=True)]
        same = {name: f"{name}=={file.version}" for name, file in self.light(files).items()}
        numpy = [same["numpy"]] if "numpy" in same else []
        limits = [limit for limit in limits if not (numpy and limit.startswith("numpy"))]
        public = {name for name, file in files.items() if not file.is_foreign}
        public |= {*_BUILD_TOOLS} - files.keys()
        resolver = self._resolver_for(
            {*map(private.name_in, wanted)} - public | {*self.with_indexes.index_of}
        )
        for pins, date in ((list(same.values()), self.date), (numpy, self.date), (numpy, None)):
            try:
                found = self.dating.resolve(resolver, wanted, [*limits, *pins], date, only_wheels=True)
            except CellFailure as error:
                failure = error
                continue
            tools = [file for name, file in found.items() if name not in self.heavy]
            self.tool_files += tools
            return tuple(_pin("build", file, "index" if file.is_foreign else "pypi") for file in tools)
        with private.blaming_indexes():
            raise failure

    def _hook_pins(self) -> list[Pin]:
        if not self.extension or not self.chosen:
            return []
        pins = [_pin(HOOKED, self.chosen.file, self.chosen.source)]
        if self.chosen.ops == "prebuilt":
            return pins
        inputs = self.own.versions | {self.extension.name: self.extension.version}
        wanted = [self.own.requirements["torch"], *_INSTALLERS, *constraints.additions(inputs, build=True)]
        limits = [*self.fixed, *constraints.limits(inputs, build=True)]
        tools = self.light(self.dating.resolve(self.plain, wanted, limits, self.dating.of(inputs)))
        self.tool_files += tools.values()
        pins += [_pin("build", file, "pypi") for file in tools.values()]
        if not (self.chosen.ops == "source" and self.cell.nvcc_image):
            cuda = self.cuda if self.chosen.archs else None
            pins += conda.solve(
                compiler_specs(self.cell.torch, cuda, bool(cuda)), "toolchain", self.indexes.conda
            )
        return pins


def system_packages(cell: Cell) -> tuple[str, ...]:
    """The image's Debian packages. OpenCV needs libGL and glib, and torch.compile a C++ compiler."""
    compiler = () if cell.torch.startswith(("0.", "1.")) else ("g++",)
    return ("ca-certificates", "libgl1", "libglib2.0-0", *compiler, *(() if cell.cuda == "cpu" else VERBS))


def _layer(file: PackageFile) -> Layer:
    if file.name in (*torch.OWN_PACKAGES, "triton"):
        return "torch"
    for_every_python = "py3-none-" in file.filename and not file.filename.endswith("-any.whl")
    return "nvidia" if file.name.startswith("nvidia-") and for_every_python else "packages"


def _heavy(files: Mapping[str, PackageFile]) -> dict[str, PackageFile]:
    return {name: file for name, file in files.items() if _layer(file) != "packages"}


def _pin(layer: Layer, file: PackageFile, source: str) -> Pin:
    return Pin(layer, file.name, file.version, source, file.filename, file.sha256 or wheels.fetch(file)[1])


def _cudart(cuda: str, indexes: Indexes) -> list[Pin]:
    name = "cudatoolkit" if int(cuda.partition(".")[0]) < 12 else "cuda-cudart"
    return [pin for pin in conda.solve((f"{name} {cuda}.*",), "cudart", indexes.conda) if pin.name == name]
