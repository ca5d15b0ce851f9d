"""Makes a rank's GPU ready, or says why no check could give a fair verdict on it."""

import re
from typing import Any, Dict, Mapping, Optional, Tuple

from knowngood_smoke import driver, static
from knowngood_smoke.fatbin import Kernels
from knowngood_smoke.lazy import functional, torch
from knowngood_smoke.outcomes import Problem
from knowngood_smoke.packages import PACKAGES

_OLD_DRIVER = re.compile(
    r"driver on your system is too old|driver version is insufficient|unsupported toolchain|newer CUDA driver"
)
_TAKEN = re.compile(r"busy or unavailable|uncorrectable ECC")
_FULL = re.compile(r"out of memory|ALLOC_FAILED")
_ROOM = 256 << 20


def examine(index: int, count: int, expected_cuda: str, declared: Optional[str]) -> Dict[str, Any]:
    """The facts of GPU ``index`` of the ``count`` that this node needs. Raises Problem if it will not do."""
    if not torch.version.cuda:
        if expected_cuda != "cpu":
            raise Problem("failed", f"torch is a CPU build, expected CUDA {expected_cuda}")
        raise Problem("not-run", "this torch is built without CUDA")
    for name, package in PACKAGES.items():
        if static.ops(package) == "cpu":
            raise Problem("not-run", f"its {name} has CPU ops only")
    found = driver.query()
    if len(found.gpus) < count:
        raise Problem("not-run", f"it takes {count} GPUs on this node, and {len(found.gpus)} can be seen")
    gpu = found.gpus[index]
    jit = admit(gpu, found.cuda, _pair(torch.version.cuda), static.kernels(declared))
    return {"name": gpu.name, "sm": gpu.sm, "jit": jit}


def claim(index: int) -> None:
    """Select the GPU and run a first kernel, which may make the driver compile PTX. Raises Problem."""
    gpu = driver.query().gpus[index]
    try:
        torch.cuda.set_device(index)
        torch.ones(_ROOM // 4, device="cuda")
        torch.cuda.synchronize()
    except (RuntimeError, AssertionError) as error:
        text = str(error)
        if "no kernel image" in text:
            raise Problem("not-run", f"torch has no kernels for {_describe(gpu)}", text) from None
        raise host_problem(text) or Problem("failed", f"torch cannot use {_describe(gpu)}", text) from None
    torch.cuda.empty_cache()

    # TF32 rounds float32 inputs to 10 bits, from Ampere on.
    if hasattr(torch.backends.cudnn, "allow_tf32"):
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False


def admit(
    gpu: driver.Gpu, supported: Tuple[int, int], toolkit: Tuple[int, int], kernels: Mapping[str, Kernels]
) -> bool:
    """Whether the driver will have to compile PTX for this GPU. Raises Problem if it cannot be served."""
    too_old = "the driver is too old: it supports CUDA {}.{} and torch is built for {}.{}".format(
        *supported, *toolkit
    )
    # From CUDA 11 on, a driver runs the binaries of any toolkit of its major version, but not newer PTX.
    if supported[0] < toolkit[0] or (toolkit[0] < 11 and supported < toolkit):
        raise Problem("not-run", too_old)
    wanted, jit = _pair(gpu.sm), False
    for package, has in kernels.items():
        if any((wanted[0], 0) <= _pair(sm) <= wanted for sm in has["sm"]):
            continue
        if not any(_pair(ptx) <= wanted for ptx in has["ptx"]):
            reason = f"{package} has no kernels for {_describe(gpu)}; it has {', '.join(has['sm']) or 'none'}"
            raise Problem("not-run", reason)
        if supported < toolkit:
            raise Problem("not-run", f"{too_old}, and {package} has only PTX for {_describe(gpu)}")
        jit = True
    return jit


def host_problem(text: str) -> Optional[Problem]:
    """The host's share of the blame for a CUDA error, if it has one."""
    if _OLD_DRIVER.search(text):
        return Problem("not-run", f"the driver is too old for CUDA {torch.version.cuda}", text)
    if _TAKEN.search(text):
        return Problem("error", "the GPU is busy or unavailable", text)
    if _FULL.search(text) and not _has_room():
        return Problem("error", "the GPU's memory is full", text)
    return None


def warm_up() -> None:
    """Load cuBLAS and cuDNN, which can take minutes, before any check's clock runs."""
    square = torch.ones(8, 8, device="cuda")
    torch.mm(square, square)
    functional.conv2d(square.view(1, 1, 8, 8), torch.ones(1, 1, 3, 3, device="cuda"))
    torch.cuda.synchronize()


def _has_room() -> bool:
    """A broken operator can also run out of memory, by asking for an absurd amount."""
    try:
        torch.empty(_ROOM, dtype=torch.uint8, device="cuda")
        torch.cuda.empty_cache()
    except RuntimeError as error:
        return "out of memory" not in str(error)
    return True


def _pair(version: str) -> Tuple[int, int]:
    major, minor = version.split(".")[:2]
    return int(major), int(minor)


def _describe(gpu: driver.Gpu) -> str:
    return f"{gpu.name} (sm_{gpu.sm.replace('.', '')})"
