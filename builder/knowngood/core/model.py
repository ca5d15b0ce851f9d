"""The frozen values that the stages share: a parsed matrix file, and the cells planned from it."""

import hashlib
from collections.abc import Container
from pathlib import Path
from typing import Literal, get_args

import msgspec
from msgspec import Struct

Level = Literal["cpu", "multi-cpu", "multi-node-cpu", "gpu", "multi-gpu", "multi-node-gpu", "shared-gpu"]
ALL_LEVELS: tuple[Level, ...] = get_args(Level)
SHARED_GPU: Level = "shared-gpu"
"""Two ranks on one GPU. It stands in for no other level, and a table lists it only once it has run."""
LEVELS = tuple(level for level in ALL_LEVELS if level != SHARED_GPU)
SubjectKind = Literal["image", "folder", "found"]
"""What was tested: a cell's image, its lock in a folder, or an environment that knowngood did not make."""
Status = Literal["passed", "failed", "cpu-only", "flaky", "impossible", "error", "not-run", "stale"]
OpsKind = Literal["prebuilt", "source", "cpu"]
Pairs = tuple[tuple[str, str], ...]
KernelsKind = Literal["built", "at-run-time", "none"]
"""When a package's CUDA kernels are compiled: with its wheel, as it runs, or never."""

DEFAULT_BASE_IMAGE = "debian:bookworm-slim"
FOUND = "found-"
"""Starts the id of a row for an environment that knowngood did not make."""
UNKNOWN = "unknown"
"""Stands for the Python or the torch of an environment that has not been read, or has none."""
VISITED = "visited"
"""The folder in ``results/`` that lists the cells which searches have made."""
LABEL = "dev.knowngood"
"""The prefix of every label, and by itself the mark on all that knowngood makes."""


def is_gpu_level(level: str) -> bool:
    return level.endswith("gpu")


def is_sif(image: str) -> bool:
    """Whether an ``image`` of the matrix file is the path of a file in Apptainer's format."""
    return image.lower().endswith((".sif", ".simg"))


def suite_level(level: str) -> str:
    """The level that the suite is asked for. Ranks that share a GPU pose as two nodes."""
    return "multi-node-gpu" if level == SHARED_GPU else level


def fingerprint(value: object) -> str:
    """A SHA-256 of any JSON-like value that is the same on every machine."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


class Indexes(Struct, frozen=True):
    """The ``[indexes]`` table. ``None`` is the client's default. URLs may hold passwords."""

    pypi: str | None = None
    torch: str | None = None
    conda: str | None = None
    openmmlab: str | None = None
    debian: str | None = None
    wheels: str | None = None
    """One page of links that stands in for the makers of prebuilt wheels, other than OpenMMLab."""


class UserCheck(Struct, frozen=True):
    """One ``[[smoke.check]]``. Exactly one of ``script``, ``command`` and ``pytest`` is set."""

    name: str
    script: str | None = None
    """A Python file, relative to the matrix file, started on every rank by torch's launcher."""
    command: tuple[str, ...] = ()
    """An argument list, run once on every node with no shell."""
    args: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    """Further files and folders, relative to the matrix file, to mount read-only."""
    levels: tuple[Level, ...] = LEVELS
    required: bool = True
    timeout: int | None = None
    matrix_file: str = "matrix.toml"
    """The name of the file that declares it, which is never one of its ``files``."""
    pytest: tuple[str, ...] | None = None
    """pytest's arguments, which may be none."""
    start: bool = False
    """Stop once the imports have loaded, at the argument parser or the first real work."""
    steps: int | None = None
    """Stop after so many optimizer steps."""
    metrics: Pairs = ()
    """Names, each with a regular expression whose one group matches a number in the output."""
    data: Pairs = ()
    """Places in the check's folder, each with the host's path as the matrix file writes it."""
    models: tuple[str, ...] = ()
    """Repositories on the Hugging Face hub."""
    tolerance: tuple[tuple[str, float], ...] = ()
    """For a comparison, the relative change that counts as none, by kind or by metric."""
    only_with: tuple[str, ...] = ()
    """Packages that the matrix names. It is no check of a cell that lacks one of them."""
    about: str = ""
    """A line on what it does, for the page."""

    def applies_to(self, packages: Container[str]) -> bool:
        return all(name in packages for name in self.only_with)


class SmokeSettings(Struct, frozen=True):
    """The ``[smoke]`` table."""

    require: tuple[str, ...] = ()
    env: Pairs = ()
    gpu_count: int | None = None
    timeout: int | None = None
    """Seconds for each check, in place of the check's own limit."""
    levels: tuple[Level, ...] = ALL_LEVELS
    share_gpus: bool = False
    checks: tuple[UserCheck, ...] = ()


class Extension(Struct, frozen=True):
    """A package whose compiled ops must match the cell's torch and CUDA."""

    name: str
    version: str
    ops: OpsKind | None
    """``None`` for a release that has no ops."""
    archs: tuple[str, ...]
    """The architectures of its CUDA ops, as ``Cell.archs`` or ``Lock.archs``."""
    fallback: bool = False
    """Whether it is compiled if the prebuilt wheel does not fit. Never in a lock, which has decided."""


class Source(Struct, frozen=True, omit_defaults=True):
    """Where a package comes from, if not from an index. One of ``path``, ``git`` and ``url`` is set."""

    path: str | None = None
    """A folder, a wheel or an sdist, relative to the matrix file."""
    git: str | None = None
    rev: str | None = None
    url: str | None = None
    subdirectory: str | None = None
    exclude: tuple[str, ...] = ()
    """Globs on the files that stay out of its tree."""


class BuildOptions(Struct, frozen=True, omit_defaults=True):
    """How a package's wheel is built. The matrix file and a package's folder use the same keys."""

    env: Pairs = ()
    build_requires: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    kernels: KernelsKind | None = None
    """``None``: its source says."""


class Dependency(Struct, frozen=True, omit_defaults=True):
    """One line of a requirements file, a range under ``packages``, or a ``[package.NAME]``."""

    name: str
    """Canonical. For a source that the line does not name, a guess that the source's metadata corrects."""
    versions: str = ""
    extras: tuple[str, ...] = ()
    marker: str | None = None
    source: Source | None = None
    hashes: tuple[str, ...] = ()
    """SHA-256s, of which the locked file must have one."""

    def __str__(self) -> str:
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        return f"{self.name}{extras}{self.versions}" + (f"; {self.marker}" if self.marker else "")


class Project(Struct, frozen=True, omit_defaults=True):
    """What a cell installs besides its exact versions. None of it shows in the cell's id."""

    needs: tuple[Dependency, ...] = ()
    constraints: tuple[Dependency, ...] = ()
    ranged: tuple[str, ...] = ()
    """The packages for which the block gives a range, which wins over what any file asks for."""
    without: tuple[str, ...] = ()
    """The packages that the block sets to ``none``."""
    options: tuple[tuple[str, BuildOptions], ...] = ()
    apt: tuple[str, ...] = ()
    indexes: tuple[str, ...] = ()
    """Further indexes, in the form of PyPI's. URLs may hold passwords, or ``${NAME}``."""
    find_links: tuple[str, ...] = ()
    """Pages that link to wheels, and folders that hold them."""
    replaces_pypi: bool = False
    """Whether ``indexes`` replace PyPI, as with ``--index-url``. With none, that is ``--no-index``."""
    index_of: tuple[tuple[str, int | None], ...] = ()
    """Each package that has an index of its own, with its position in ``indexes``. ``None`` is PyPI."""


class Cell(Struct, frozen=True):
    """One combination of versions, with all that the matrix file says about how to build it."""

    id: str
    python: str
    torch: str
    torchvision: str | None = None
    """``None`` leaves it out. ``"auto"`` survives planning only for a torch newer than the data."""
    cuda: str | None = None
    """``"12.1"`` or ``"cpu"``. ``None`` is PyPI's wheel of a release whose CUDA the data lacks."""
    mmcv: str | None = None
    packages: Pairs = ()
    """Canonical names with exact versions, sorted by name."""
    torch_source: str | None = "pypi"
    """``pypi``, or a path of PyTorch's index as ``torch:cu118``. ``None``: the lock asks PyPI first."""
    mmcv_ops: OpsKind | None = None
    """``None`` without mmcv, and for an mmcv before 1.0."""
    mmcv_fallback: bool = False
    """Under ``auto``: compile from source if the prebuilt wheel is missing or lacks an architecture."""
    base_image: str = DEFAULT_BASE_IMAGE
    resolve_as_of: str = "era"
    """``era``, ``latest`` or a date as ``YYYY-MM-DD``."""

    project: Project | None = None
    project_without_secrets: Project | None = None
    """Hashed in place of a ``project`` that holds a secret, so that an export gets the same hashes."""
    trees: Pairs = ()
    """For each of the project's packages that comes from a path, the hash of what is there now."""
    ops: OpsKind | None = None
    """How compiled packages other than mmcv get their ops. ``None`` is ``auto``."""
    targets: tuple[str, ...] = ()
    """What CUDA ops must serve, as ``8.0`` or ``8.6+PTX``.

    Empty: whatever a prebuilt wheel holds or, if the ops are compiled, all that torch has.
    """
    nvcc_image: str | None = None
    """The image whose nvcc compiles CUDA ops. ``None`` takes nvcc from conda-forge (CUDA 12 and later)."""

    derived: tuple[str, ...] = ()
    """Which of ``torchvision``, ``mmcv_ops`` and ``devel_image`` the matrix file leaves to the planner."""
    former_id: str | None = None
    """The id that it had while its torch was newer than the data."""

    image: str | None = None
    """An existing image or SIF file, as the matrix file names it. Nothing is locked or built for it."""
    interpreter: str | None = None
    """That image's Python, if the matrix file names it."""
    content: str | None = None
    """What ``image`` names on this host, if that has been looked up."""

    needs_gpu: bool = False
    status: Literal["possible", "impossible"] = "possible"
    reason: str | None = None
    nearest: str | None = None
    """For an impossible cell, the id of the nearest possible one."""
    notes: tuple[str, ...] = ()

    def inputs(self) -> str:
        """A hash of all that a lock is made from. Stored locks and results hold it, so it must not change."""
        if self.image:
            return fingerprint([self.image, self.interpreter])
        further = [self.project_without_secrets or self.project, self.trees, self.ops]
        return fingerprint(
            [
                *(self.python, self.torch, self.torchvision, self.cuda, self.mmcv, self.packages),
                *(self.torch_source, self.mmcv_ops, self.mmcv_fallback, self.archs),
                *(self.base_image, self.devel_image, self.resolve_as_of),
                *([*further, self.targets, self.nvcc_image] if any(further) else ()),
            ]
        )

    def asked(self) -> str | None:
        """A hash of its project, which an edit of a source's code leaves as it is."""
        return fingerprint(self.project_without_secrets or self.project)[:16] if self.project else None

    def has_project(self, asked: str | None) -> bool:
        """Whether a lock's ``asked`` is of this cell's project. Version 0.2.0 hashed its secrets too."""
        return asked in (self.asked(), self.project and fingerprint(self.project)[:16])

    @property
    def archs(self) -> tuple[str, ...]:
        """The ``targets`` of its mmcv, which has none without CUDA ops."""
        return self.targets if self.mmcv_ops in ("prebuilt", "source") else ()

    @property
    def devel_image(self) -> str | None:
        """Its ``nvcc_image``, if its mmcv may have to be compiled for a GPU."""
        may_compile = self.mmcv_ops == "source" or self.mmcv_fallback
        return self.nvcc_image if may_compile and self.cuda != "cpu" else None

    @property
    def extensions(self) -> tuple[Extension, ...]:
        if self.mmcv is None:
            return ()
        return (Extension("mmcv", self.mmcv, self.mmcv_ops, self.archs, self.mmcv_fallback),)

    @property
    def ids(self) -> tuple[str, ...]:
        """The names under which its recipe and results may be stored."""
        return (self.id, self.former_id) if self.former_id else (self.id,)


class Plan(Struct, frozen=True):
    """A matrix file, expanded. Its recipes and results lie beside the file."""

    file: Path
    cells: tuple[Cell, ...]
    gpus: tuple[str, ...] = ()
    smoke: SmokeSettings = SmokeSettings()
    indexes: Indexes = Indexes()
    files: tuple[str, ...] = ()
    """The requirements files that it read, relative to the matrix file."""
    found: tuple[str, ...] = ("*",)
    """Globs on the ids of the ``found`` rows that its table shows."""

    @property
    def folder(self) -> Path:
        return self.file.parent

    @property
    def recipes_dir(self) -> Path:
        return self.folder / "dockerfiles"

    @property
    def results_dir(self) -> Path:
        return self.folder / "results"
