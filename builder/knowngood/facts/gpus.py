"""Which compiled code runs on which GPU and driver."""

from collections.abc import Mapping
from functools import cache
from typing import Literal, NamedTuple

from knowngood.core.versions import numbers
from knowngood.facts import packages
from knowngood.facts.cuda import is_driver_too_old, oldest_target, required_driver, toolkit
from knowngood.facts.gpu_names import (
    NO_ARM,
    NO_ROCM,
    GpuModel,
    check_gpu,
    find_gpu,
    gpu_name,
    is_amd,
    unambiguous_cards,
    why_unsupported,
)
from knowngood.facts.pytorch import Kernels, torch_kernels
from knowngood.facts.tables import rows

__all__ = [
    "NO_ARM",
    "NO_ROCM",
    "GpuMismatch",
    "GpuModel",
    "check_gpu",
    "compile_targets",
    "cuda_can_target",
    "driver_predates",
    "find_gpu",
    "first_driver",
    "gpu_mismatches",
    "gpu_name",
    "is_amd",
    "may_serve",
    "runs_on",
    "serves",
    "torch_may_serve",
    "unambiguous_cards",
    "why_unsupported",
]

# nvcc lists these too, but torch's extension builder knows few of them, and no card for x86_64 is one.
_EMBEDDED = ("3.2", "5.3", "6.2", "7.2", "8.7", "8.8", "10.1", "11.0")


def runs_on(code: str, sm: str) -> bool:
    """Machine code runs on its own compute capability and on later minors of the same major."""
    return numbers(code)[0] == numbers(sm)[0] and numbers(code) <= numbers(sm)


def serves(kernels: Kernels, sm: str) -> Literal["native", "ptx"] | None:
    if any(runs_on(code, sm) for code in kernels.sm):
        return "native"
    return "ptx" if any(numbers(code) <= numbers(sm) for code in kernels.ptx) else None


def may_serve(kernels: Kernels, sm: str) -> bool:
    """Like ``serves``, but PTX that the data says nothing about counts as there."""
    if serves(kernels, sm):
        return True
    return not kernels.ptx_known and any(numbers(code) <= numbers(sm) for code in kernels.sm)


def cuda_can_target(cuda: str | None, sm: str) -> bool:
    """Whether this CUDA's nvcc makes machine code that runs on the GPU. True if the data cannot tell."""
    if kit := toolkit(cuda):
        return any(runs_on(code, sm) for code in kit.all_sm)
    return numbers(oldest_target(cuda) or "0") <= numbers(sm)


def torch_may_serve(torch: str, cuda: str | None, sm: str) -> bool:
    """False if this build of torch is known not to run on the GPU. Needs no row of kernel data.

    Where the CUDA cannot target the GPU, only PTX that is known to be in the wheel counts.
    """
    kernels = torch_kernels(torch, cuda)
    if kernels and serves(kernels, sm):
        return True
    return cuda_can_target(cuda, sm) and (not kernels or may_serve(kernels, sm))


@cache
def first_driver(sm: str) -> str | None:
    """The first branch of the driver that knows such a GPU, as ``570``. ``None``: no limit is known."""
    return next((row["min_driver"] for row in rows("gpu_drivers") if row["compute_capability"] == sm), None)


def driver_predates(driver: str, gpu: GpuModel) -> str | None:
    """The sentence that says so, if the driver is older than the GPU."""
    if not numbers(driver) or not is_driver_too_old(driver, needed := first_driver(gpu.sm)):
        return None
    return f"driver {driver} predates {gpu_name(gpu.name, gpu.sm)}, which needs {needed} or later"


class GpuMismatch(NamedTuple):
    """One reason why a build cannot run on a GPU or a driver."""

    kind: Literal["driver", "gpu_driver", "kernels", "toolkit", "min_sm"]
    """``driver``: it is too old for the CUDA. ``gpu_driver``: it is older than the GPU.
    ``kernels``: the package has no code for the GPU.
    ``toolkit``: the CUDA cannot target the GPU, and the wheel is not known to have PTX for it.
    ``min_sm``: the package does not support the GPU, which is too old or too new.
    """
    package: str
    detail: str = ""
    """The oldest driver that would do, or the reason for the package's ``min_sm``."""


def gpu_mismatches(
    torch: str,
    cuda: str | None,
    *,
    sm: str | None = None,
    driver: str | None = None,
    versions: Mapping[str, str] = {},
    kernels: Mapping[str, Kernels] = {},
) -> list[GpuMismatch]:
    """Every known reason why a build cannot run on this compute capability and driver.

    ``versions`` holds the build's other packages, and ``kernels`` the GPU code of those that are compiled.
    An entry for torch there takes the place of our data on its wheel. What is unknown is never a reason.
    """
    found = []
    if driver and (needed := required_driver(cuda)) and is_driver_too_old(driver, needed):
        found.append(GpuMismatch("driver", "torch", needed))
    if not sm:
        return found
    if driver and driver_predates(driver, GpuModel(None, sm)):
        found.append(GpuMismatch("gpu_driver", "torch", str(first_driver(sm))))
    if "torch" not in kernels and not torch_may_serve(torch, cuda, sm):
        listed = torch_kernels(torch, cuda)
        found.append(GpuMismatch("kernels" if listed and not may_serve(listed, sm) else "toolkit", "torch"))
    found += [GpuMismatch("min_sm", *each) for each in packages.refusing(versions, sm).items()]
    return found + [GpuMismatch("kernels", name) for name, code in kernels.items() if not may_serve(code, sm)]


@cache
def compile_targets(torch: str, cuda: str | None, gpus: tuple[GpuModel, ...]) -> tuple[str, ...]:
    """For each GPU that torch can serve, the closest architecture that this CUDA's nvcc can compile for."""
    kernels, kit = torch_kernels(torch, cuda), toolkit(cuda)
    needs_ptx: dict[str, bool] = {}
    for gpu in gpus:
        if kernels and not may_serve(kernels, gpu.sm):
            continue
        targets = [sm for sm in kit.all_sm if sm == gpu.sm or sm not in _EMBEDDED] if kit else [gpu.sm]
        if older := [sm for sm in targets if numbers(sm) <= numbers(gpu.sm)]:
            native = runs_on(older[-1], gpu.sm) and (not kernels or serves(kernels, gpu.sm) == "native")
            needs_ptx[older[-1]] = needs_ptx.get(older[-1], False) or not native
    return tuple(f"{sm}+PTX" if needs_ptx[sm] else sm for sm in sorted(needs_ptx, key=numbers))
