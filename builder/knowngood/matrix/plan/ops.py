"""How a cell gets mmcv's compiled ops."""

import re
from functools import lru_cache

from msgspec import Struct

from knowngood import facts
from knowngood.core.model import OpsKind
from knowngood.core.versions import numbers
from knowngood.facts.gpus import Gpu, may_serve, runs_on, serves
from knowngood.matrix.parse.model import AUTO

# nvcc lists these too, but torch's extension builder knows few of them, and no card for x86_64 is one.
_EMBEDDED = ("3.2", "5.3", "6.2", "7.2", "8.7", "8.8", "10.1", "11.0")


class Ops(Struct, frozen=True):
    kind: OpsKind | None = None
    fallback: bool = False
    archs: tuple[str, ...] = ()
    devel_image: str | None = None
    own_devel_image: bool = False
    """The user's, and not the one that the planner would have chosen."""
    override: str | None = None
    """The end of the id, where the outcome is not what ``auto`` gives."""
    notes: tuple[str, ...] = ()


NO_OPS = Ops()


@lru_cache(maxsize=65536)
def choose(
    asked: str, mmcv: str, torch: str, cuda: str | None, gpus: tuple[Gpu, ...], devel_image: str | None
) -> Ops:
    if mmcv.startswith("0."):
        return Ops(notes=(f"mmcv {mmcv} has no mmcv.ops to compile",))
    listed = cuda is not None and facts.has_mmcv_wheel(mmcv, torch, cuda)
    return _choose(asked, listed, torch, cuda, gpus, devel_image)


@lru_cache(maxsize=4096)
def _choose(
    asked: str, listed: bool, torch: str, cuda: str | None, gpus: tuple[Gpu, ...], devel_image: str | None
) -> Ops:
    on_cpu = cuda == "cpu"
    if asked == "prebuilt":
        note = "mmcv: OpenMMLab's prebuilt wheel" + ("" if listed else ", though none is documented")
        archs = () if on_cpu else _archs(torch, cuda, gpus)
        return Ops("prebuilt", archs=archs, override="prebuilt", notes=(note,))
    if asked == "cpu" and not on_cpu:
        return Ops("cpu", override="cpuops", notes=("mmcv: CPU ops only, so no GPU level can pass",))

    fallback = listed and asked == AUTO
    override = "source" if listed and not fallback else None
    how = "mmcv: OpenMMLab's prebuilt wheel, or failing that compiled" if fallback else "mmcv: compiled"
    if on_cpu:
        notes = (f"{how} with CPU ops",)
        return Ops("prebuilt" if fallback else "cpu", fallback, override=override, notes=notes)
    usual = facts.devel_image(cuda) if cuda else None
    archs, image = _archs(torch, cuda, gpus), devel_image or usual
    targets = f"CUDA ops for {', '.join(archs) or 'all that torch serves'}"
    return Ops(
        kind="prebuilt" if fallback else "source",
        fallback=fallback,
        archs=archs,
        devel_image=image,
        own_devel_image=image != usual,
        override=override,
        notes=(f"{how} with {targets}{_compiler(cuda, image)}",),
    )


def _compiler(cuda: str | None, image: str | None) -> str:
    if image:
        tagged = re.search(r"nvidia/cuda:(\d+\.\d)", image)
        mismatch = f", whose CUDA is not the cell's {cuda}" if cuda and tagged and tagged[1] != cuda else ""
        return f" in {image}{mismatch}"
    if cuda and numbers(cuda) < (12,):
        return f", which is not run until devel_image names an image with CUDA {cuda}'s nvcc"
    return " by conda-forge's nvcc"


def _archs(torch: str, cuda: str | None, gpus: tuple[Gpu, ...]) -> tuple[str, ...]:
    """For each GPU that torch can serve, the closest that this nvcc can target."""
    kernels, toolkit = facts.torch_kernels(torch, cuda), facts.toolkit(cuda)
    with_ptx: dict[str, bool] = {}
    for gpu in gpus:
        if kernels and not may_serve(kernels, gpu.sm):
            continue
        targets = (
            [sm for sm in toolkit.all_sm if sm == gpu.sm or sm not in _EMBEDDED] if toolkit else [gpu.sm]
        )
        if older := [sm for sm in targets if numbers(sm) <= numbers(gpu.sm)]:
            native = runs_on(older[-1], gpu.sm) and (not kernels or serves(kernels, gpu.sm) == "native")
            with_ptx[older[-1]] = with_ptx.get(older[-1], False) or not native
    return tuple(sm + "+PTX" * with_ptx[sm] for sm in sorted(with_ptx, key=numbers))
