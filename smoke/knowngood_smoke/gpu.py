"""Makes a rank's GPU ready, or raises the Problem that keeps it from being tested.

The host program also judges the driver's age and its own faults, but from tables and reports. The tests here
ask the driver and the binaries, so they hold for any environment and when the suite runs by itself.
"""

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
_BUSY = re.compile(r"busy or unavailable|uncorrectable ECC")
_FULL = re.compile(r"out of memory|ALLOC_FAILED")
_MIN_FREE_BYTES = 256 << 20


def inspect(index: int, count: int, expected_cuda: str, arch_flags: Optional[str]) -> Dict[str, Any]:
    """The ``name``, ``sm`` and ``jit`` of GPU ``index``, of ``count`` on this node. Raises Problem."""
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
    jit = needs_jit(gpu, found.cuda, _pair(torch.version.cuda), static.kernels(arch_flags))
    return {"name": gpu.name, "sm": gpu.sm, "jit": jit}


def initialize(index: int) -> None:
    """Select the GPU and run a first kernel, which may make the driver compile PTX. Raises Problem."""
    gpu = driver.query().gpus[index]
    try:
        torch.cuda.set_device(index)
        torch.ones(_MIN_FREE_BYTES // 4, device="cuda")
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


def needs_jit(
    gpu: driver.Gpu, supported: Tuple[int, int], toolkit: Tuple[int, int], kernels: Mapping[str, Kernels]
) -> bool:
    """Whether the driver will have to compile PTX for this GPU. Raises Problem if it cannot run at all."""
    too_old = "the driver is too old: it supports CUDA {}.{} and torch is built for {}.{}".format(
        *supported, *toolkit
    )
    # From CUDA 11 on, a driver runs the binaries of any toolkit of its major version, but not newer PTX.
    if supported[0] < toolkit[0] or (toolkit[0] < 11 and supported < toolkit):
        raise Problem("not-run", too_old)
    wanted, jit = _pair(gpu.sm), False
    for package, has in kernels.items():
        # A binary runs on GPUs of its own major version, from its minor version on.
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
    """The Problem behind a CUDA error that is the host's fault, or None if it may be the environment's."""
    if _OLD_DRIVER.search(text):
        return Problem("not-run", f"the driver is too old for CUDA {torch.version.cuda}", text)
    if _BUSY.search(text):
        return Problem("error", "the GPU is busy or unavailable", text)
    if _FULL.search(text) and not _has_free_memory():
        return Problem("error", "the GPU's memory is full", text)
    return None


def warm_up() -> None:
    """Load cuBLAS and cuDNN, which can take minutes, before any check's clock runs."""
    square = torch.ones(8, 8, device="cuda")
    torch.mm(square, square)
    functional.conv2d(square.view(1, 1, 8, 8), torch.ones(1, 1, 3, 3, device="cuda"))
    torch.cuda.synchronize()


def _has_free_memory() -> bool:
    """Tells a full GPU from a broken operator that has asked for an absurd amount of memory."""
    try:
        torch.empty(_MIN_FREE_BYTES, dtype=torch.uint8, device="cuda")
        torch.cuda.empty_cache()
    except RuntimeError as error:
        return "out of memory" not in str(error)
    return True


def _pair(version: str) -> Tuple[int, int]:
    major, minor = version.split(".")[:2]
    return int(major), int(minor)


def _describe(gpu: driver.Gpu) -> str:
    return f"{gpu.name} (sm_{gpu.sm.replace('.', '')})"
