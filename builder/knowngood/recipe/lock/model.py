"""A lock: every file that goes into a cell's image, by name and hash, with no URL."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from knowngood.core.migration import FORMAT
from knowngood.core.model import Cell, Extension, KernelsKind, OpsKind, Pairs, Source, fingerprint
from knowngood_smoke.packages import PACKAGES
from knowngood_smoke.versions import ANY

UNVERSIONED = "source"
"""The version in the pin of a source, which only its build can tell."""
FILE_NAME = "lock.json"
VERBS = ("ibverbs-providers", "libibverbs1")
"""The Debian packages without which NCCL falls back from InfiniBand and RoCE to TCP, with no warning."""

Layer = Literal[
    "python", "nvidia", "torch", "packages", "cudart", "mmcv", "toolchain", "build", "own", "compilers"
]
"""``own`` holds the packages that have a ``Build``, and ``compilers`` what compiles them."""
HOOKED: Layer = "mmcv"
"""The package that a hook builds. Its tools are in ``build``, and its compilers in ``toolchain``."""
BUILD_ONLY: tuple[Layer, ...] = ("toolchain", "build", "compilers")


class Pin(Struct, frozen=True, order=True):
    layer: Layer
    name: str
    version: str
    source: str
    """``pypi``, ``torch:cu118``, ``openmmlab:cu118/torch2.0.0`` or ``conda-forge:linux-64``.

    In the layer ``own`` also ``path``, ``git``, ``url``, ``index`` (one that the project names) or ``maker``.
    """
    file: str
    sha256: str

    @property
    def is_wheel(self) -> bool:
        return self.file.endswith(".whl")


class Build(Struct, frozen=True, omit_defaults=True):
    """How a package that is not a wheel of PyPI gets into the image. A wheel needs only six fields."""

    name: str
    origin: Source | None = None
    declared: str | None = None
    """For a path, a hash of its dependencies and of how it is built."""
    kernels: KernelsKind = "none"
    archs: tuple[str, ...] = ()
    """Empty although its kernels are ``built``: it has CPU ops only."""
    imports: tuple[str, ...] = ()
    env: Pairs = ()
    compiles: bool = False
    uses_torch: bool = False
    gib_per_job: float = 0.0
    backend: str = ""
    backend_path: tuple[str, ...] = ()
    pins: tuple[Pin, ...] = ()
    """What its build has besides Python and torch."""


class ProjectLock(Struct, frozen=True, omit_defaults=True):
    """The part of a lock that is about the user's project and about builds."""

    asked: str | None = None
    """``Cell.asked()`` at the time of locking."""
    targets: tuple[str, ...] = ()
    """``Cell.targets`` at the time of locking."""
    named: tuple[str, ...] = ()
    """The packages that the project names itself, which the suite imports."""
    apt: tuple[str, ...] = ()
    nvcc_image: str | None = None
    keeps_compilers: bool = False
    """Whether some package compiles as it runs."""
    left_out: tuple[str, ...] = ()
    """Packages with no CPU ops, in a cell that has no others."""
    builds: tuple[Build, ...] = ()
    imports: dict[str, tuple[str, ...]] = {}
    """The modules that the user names for wheels of PyPI."""


class Lock(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    inputs: str
    """``Cell.inputs()`` at the time of locking."""
    date: str | None
    """Nothing on PyPI that was uploaded after this day is used. ``None`` is ``latest``."""
    cuda: str | None
    mmcv_ops: OpsKind | None = None
    archs: tuple[str, ...] = ()
    """What mmcv's CUDA ops are compiled for, or what the prebuilt wheel holds."""
    devel_image: str | None = None
    archs_asked: tuple[str, ...] | None = None
    """``Cell.archs`` at the time of locking."""
    apt: tuple[str, ...] = ()
    """The image's Debian packages."""
    notes: tuple[str, ...] = ()
    former_recipes: dict[str, str] = {}
    """The environment hash of each recipe of the first release, whose results hold only a recipe's hash."""
    own: ProjectLock = ProjectLock()
    pins: tuple[Pin, ...]

    @property
    def builds(self) -> tuple[Build, ...]:
        return self.own.builds

    def pin_of(self, build: Build) -> Pin:
        return next(pin for pin in self.layer("own") if pin.name == build.name)

    def from_paths(self) -> tuple[Pin, ...]:
        """The packages from the user's own folders, whose code changes with each edit."""
        return tuple(pin for pin in self.layer("own") if pin.source == "path")

    def marks(self) -> dict[str, tuple[str, ...]]:
        """The wheels from elsewhere that the suite must treat as it does built ones, with their modules."""
        wheels = (each for each in self.builds if self.pin_of(each).is_wheel and (each.imports or each.archs))
        return self.own.imports | {each.name: each.imports for each in wheels}

    def carried(self) -> tuple[Pin, ...]:
        """The files that the host must hand to a build."""
        tools = (pin for build in self.builds for pin in build.pins)
        return tuple(dict.fromkeys(pin for pin in (*self.layer("own"), *tools) if pin.source != "pypi"))

    def kernels(self) -> dict[str, tuple[str, ...]]:
        """Each package with compiled ops, and their architectures. Empty: no GPU can run it."""
        found = {each.name: each.archs for each in self.extensions if each.ops}
        found |= {build.name: build.archs for build in self.builds if build.kernels == "built"}
        return found | dict.fromkeys(self.own.left_out, ())

    def other_ops(self) -> dict[str, OpsKind]:
        """As ``mmcv_ops``, for each other package of ``kernels``."""
        wheels = {pin.name for pin in self.layer("own") if pin.is_wheel}
        hooked = {each.name for each in self.extensions}
        return {
            name: "cpu" if not archs else "prebuilt" if name in wheels else "source"
            for name, archs in self.kernels().items()
            if name not in hooked
        }

    def _how_built(self) -> list[object]:
        """What decides the content of the packages that it builds, besides their pins."""
        flags: list[object] = [
            (each.name, each.origin and each.origin.subdirectory, each.archs, each.imports, each.env)
            for each in self.builds
        ]
        return [
            *flags,
            *self.own.left_out,
            *sorted(self.own.imports.items()),
            *filter(None, [self.own.nvcc_image]),
        ]

    @property
    def extensions(self) -> tuple[Extension, ...]:
        return tuple(Extension(HOOKED, pin.version, self.mmcv_ops, self.archs) for pin in self.layer(HOOKED))

    def layer(self, layer: Layer) -> tuple[Pin, ...]:
        return tuple(pin for pin in self.pins if pin.layer == layer)

    def installed(self) -> tuple[Pin, ...]:
        return tuple(
            pin
            for pin in self.pins
            if pin.layer not in BUILD_ONLY or (pin.layer == "compilers" and self.own.keeps_compilers)
        )

    def has_nvcc(self) -> bool:
        return bool(self.own.nvcc_image) or any(
            pin.name == "cuda-nvcc-impl" for pin in self.layer("compilers")
        )

    def has_cuda_runtime(self) -> bool:
        """Whether torch loads a libcudart that other extensions can link to."""
        return any(pin.name.startswith("nvidia-cuda-runtime") for pin in self.layer("nvidia"))

    def environment(self, cell: Cell) -> str:
        """A hash of what the image holds. Images with the same one are the same cell, however rendered.

        Parts that are empty are left out, so a part that is added later changes no existing hash.
        """
        parts = {
            "pins": sorted((pin.name, pin.version, pin.sha256) for pin in self.installed()),
            "mmcv_ops": self.mmcv_ops,
            "archs": sorted(self.archs),
            "devel_image": self.devel_image,
            "apt": sorted({*self.apt, *self.own.apt}),
            "builds": self._how_built(),
            "base_image": cell.base_image,
        }
        return fingerprint({name: part for name, part in parts.items() if part})

    def content(self) -> str:
        """A hash of what a folder holds. Unlike ``environment``, it leaves out the system around it."""
        pins = sorted((pin.name, pin.version, pin.sha256) for pin in self.installed())
        return fingerprint(["folder", pins, self.mmcv_ops, sorted(self.archs), *self._how_built()])

    def content_but_for_edits(self) -> str:
        """As ``content``, but the same whatever the code in ``from_paths`` is."""
        edited = self.from_paths()
        return replace(
            self, pins=tuple(replace(it, sha256="") if it in edited else it for it in self.pins)
        ).content()

    def versions(self, cell: Cell) -> dict[str, str]:
        """What the image must hold: the cell's own versions, and those that decide which checks apply."""
        named = {*PACKAGES, *(name for name, _ in cell.packages), *self.own.named}
        versions = {"python": cell.python} | ({"cuda": self.cuda} if self.cuda else {})
        return versions | {name: version for name, version in self.packages().items() if name in named}

    def packages(self) -> dict[str, str]:
        """Every Python package but NVIDIA's, with its version."""
        held = [(pin.name, pin.version) for pin in self.pins if pin.layer in ("torch", "packages", "own")]
        held += [(each.name, each.version) for each in self.extensions]
        return {name: ANY if it == UNVERSIONED else it.partition("+")[0] for name, it in held}
