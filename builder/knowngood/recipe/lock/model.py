"""A lock: every file that goes into a cell's image, by name and hash, with no URL."""

from typing import Literal

from msgspec import Struct

from knowngood.core.model import Cell, Extension, OpsKind, fingerprint
from knowngood_smoke.packages import PACKAGES

FORMAT = 1
FILE_NAME = "lock.json"

Layer = Literal["python", "nvidia", "torch", "packages", "cudart", "mmcv", "toolchain", "build"]
BUILD_ONLY: tuple[Layer, ...] = ("toolchain", "build")


class Pin(Struct, frozen=True, order=True):
    layer: Layer
    name: str
    version: str
    source: str
    """``pypi``, ``torch:cu118``, ``openmmlab:cu118/torch2.0.0`` or ``conda-forge:linux-64``."""
    file: str
    sha256: str

    @property
    def is_wheel(self) -> bool:
        return self.file.endswith(".whl")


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
    """The image's Debian packages. Empty in a lock of the first release: use ``system_packages``."""
    notes: tuple[str, ...] = ()
    former_recipes: dict[str, str] = {}
    """The environment hash of each recipe of the first release, whose results hold only a recipe's hash."""
    pins: tuple[Pin, ...]

    @property
    def extensions(self) -> tuple[Extension, ...]:
        return tuple(Extension("mmcv", pin.version, self.mmcv_ops, self.archs) for pin in self.layer("mmcv"))

    def layer(self, layer: Layer) -> tuple[Pin, ...]:
        return tuple(pin for pin in self.pins if pin.layer == layer)

    def installed(self) -> tuple[Pin, ...]:
        return tuple(pin for pin in self.pins if pin.layer not in BUILD_ONLY)

    def has_cuda_runtime(self) -> bool:
        """Whether torch loads a libcudart that other extensions can link to."""
        return any(pin.name.startswith("nvidia-cuda-runtime") for pin in self.layer("nvidia"))

    def system_packages(self, cell: Cell) -> tuple[str, ...]:
        if self.apt:
            return self.apt
        # What the first release installed. This must not follow `lock.make.system_packages`.
        compiler = () if cell.torch.startswith(("0.", "1.")) else ("g++",)
        return ("ca-certificates", "libgl1", "libglib2.0-0", *compiler)

    def environment(self, cell: Cell) -> str:
        """A hash of what the image holds. Images with the same one are the same cell, however rendered.

        Parts that are empty are left out, so a part that is added later changes no existing hash.
        """
        parts = {
            "pins": sorted((pin.name, pin.version, pin.sha256) for pin in self.installed()),
            "mmcv_ops": self.mmcv_ops,
            "archs": sorted(self.archs),
            "devel_image": self.devel_image,
            "apt": sorted(self.system_packages(cell)),
            "base_image": cell.base_image,
        }
        return fingerprint({name: part for name, part in parts.items() if part})

    def content(self) -> str:
        """A hash of what a folder holds. Unlike ``environment``, it leaves out the system around it."""
        pins = sorted((pin.name, pin.version, pin.sha256) for pin in self.installed())
        return fingerprint(["folder", pins, self.mmcv_ops, sorted(self.archs)])

    def versions(self, cell: Cell) -> dict[str, str]:
        """What the image must hold: the cell's own versions, and those that decide which checks apply."""
        named = {*PACKAGES, *(name for name, _ in cell.packages)}
        versions = {"python": cell.python} | ({"cuda": self.cuda} if self.cuda else {})
        held = [(pin.name, pin.version) for pin in self.layer("torch") + self.layer("packages")]
        held += [(each.name, each.version) for each in self.extensions]
        return versions | {name: version.partition("+")[0] for name, version in held if name in named}
