"""How a cell gets mmcv's compiled ops."""

import re
from functools import lru_cache

from msgspec import Struct

from knowngood import facts
from knowngood.core.model import OpsKind
from knowngood.core.versions import numbers
from knowngood.facts.gpus import GpuModel, compile_targets
from knowngood.facts.packages.mmcv.pairing import has_wheel


class Ops(Struct, frozen=True):
    """What the planner makes of ``mmcv_ops``. The first two fields go into the ``Cell``."""

    kind: OpsKind | None = None
    fallback: bool = False
    devel_image: str | None = None
    own_devel_image: bool = False
    """Whether the devel image is the user's, and not the one that the planner would have chosen."""
    override: str | None = None
    """The end of the id, where the outcome is not what ``auto`` gives."""
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    """Why compiling is likely to fail."""


@lru_cache(maxsize=65536)
def choose(
    asked: str,
    mmcv: str | None,
    torch: str,
    cuda: str | None,
    gpus: tuple[GpuModel, ...],
    devel_image: str | None,
) -> Ops:
    if mmcv is None:
        return Ops()
    if mmcv.startswith("0."):
        return Ops(notes=(f"mmcv {mmcv} has no mmcv.ops to compile",))
    listed = cuda is not None and has_wheel(mmcv, torch, cuda)
    on_cpu = cuda == "cpu"
    if asked == "prebuilt":
        note = "mmcv: OpenMMLab's prebuilt wheel" + ("" if listed else ", though none is documented")
        return Ops("prebuilt", override="prebuilt", notes=(note,))
    if asked == "cpu" and not on_cpu:
        return Ops("cpu", override="cpuops", notes=("mmcv: CPU ops only, so no GPU level can pass",))

    fallback = listed and asked == "auto"
    override = "source" if listed and not fallback else None
    how = "mmcv: OpenMMLab's prebuilt wheel, or failing that compiled" if fallback else "mmcv: compiled"
    if on_cpu:
        notes = (f"{how} with CPU ops",)
        return Ops("prebuilt" if fallback else "cpu", fallback, override=override, notes=notes)
    usual = facts.devel_image(cuda) if cuda else None
    archs, image = compile_targets(torch, cuda, gpus), devel_image or usual
    targets = f"CUDA ops for {', '.join(archs) or 'all that torch serves'}"
    return Ops(
        kind="prebuilt" if fallback else "source",
        fallback=fallback,
        devel_image=image,
        own_devel_image=image != usual,
        override=override,
        notes=(f"{how} with {targets}{_compiler(cuda, image)}",),
        doubts=_doubts(mmcv, torch),
    )


def _doubts(mmcv: str, torch: str) -> tuple[str, ...]:
    if numbers(mmcv) < (1, 4, 6) and numbers(torch) >= (1, 11):
        return (
            f"mmcv {mmcv} is likely to fail: before 1.4.6 its CUDA ops include "
            "THC headers, which torch 1.11 removed",
        )
    return ()


def _compiler(cuda: str | None, image: str | None) -> str:
    if image:
        tagged = re.search(r"nvidia/cuda:(\d+\.\d)", image)
        mismatch = f", whose CUDA is not the cell's {cuda}" if cuda and tagged and tagged[1] != cuda else ""
        return f" in {image}{mismatch}"
    if cuda and numbers(cuda) < (12,):
        return f", which is not run until devel_image names an image with CUDA {cuda}'s nvcc"
    return " by conda-forge's nvcc"
