"""A lock: every file that goes into a cell's image, by name and hash, with no URL."""

from typing import Literal

from msgspec import Struct

from knowngood.model import MmcvOps

FORMAT = 1
FILE_NAME = "lock.json"

Layer = Literal["python", "nvidia", "torch", "packages", "mmcv", "toolchain", "build"]
BUILD_ONLY: tuple[Layer, ...] = ("toolchain", "build")


class Pin(Struct, frozen=True, order=True):
    layer: Layer
    name: str
    version: str
    source: str
    """``pypi``, ``torch:cu118``, ``openmmlab:cu118/torch2.0.0`` or ``conda-forge:linux-64``."""
    file: str
    sha256: str


class Lock(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    inputs: str
    """``Cell.inputs()`` at the time of locking."""
    date: str | None
    """Nothing on PyPI that was uploaded after this day is used. ``None`` is ``latest``."""
    cuda: str | None
    mmcv_ops: MmcvOps | None = None
    archs: tuple[str, ...] = ()
    """What mmcv's CUDA ops are compiled for, or what the prebuilt wheel holds."""
    devel_image: str | None = None
    notes: tuple[str, ...] = ()
    pins: tuple[Pin, ...]

    def layer(self, layer: Layer) -> tuple[Pin, ...]:
        return tuple(pin for pin in self.pins if pin.layer == layer)

    def installed(self) -> tuple[Pin, ...]:
        return tuple(pin for pin in self.pins if pin.layer not in BUILD_ONLY)
