"""Which types an operator has on this torch and device."""

import re
from typing import Callable, List, Tuple

from knowngood_smoke.context import Run
from knowngood_smoke.lazy import torch

# Whether a row of a table applies, given the name of a type.
Where = Callable[[Run, str], bool]

_NAMES_IN_ERRORS = {"float16": "Half", "bfloat16": "BFloat16"}
# The second form is that of the kernels which old releases kept from Torch7.
_NO_KERNEL = r"\"[^\"]+\" not implemented for '{0}'|_th\w+ not supported on \w+Type for {0}$"
_NO_BACKEND = re.compile(r"No available kernel\. +Aborting execution|No viable backend for scaled_dot")


def capability(run: Run) -> Tuple[int, int]:
    major, minor = torch.cuda.get_device_capability(run.device)
    return major, minor


def half_types(run: Run, small: bool) -> List[str]:
    if run.on_gpu:
        has_bfloat16 = run.has("torch>=1.10") and run.has("cuda>=11") and capability(run) >= (8, 0)
        return ["float16", "bfloat16"] if has_bfloat16 else ["float16"]
    if run.has("torch>=2.3"):
        return ["float16", "bfloat16"]
    # CPU autocast came with 1.10, for bfloat16 alone. Until 2.3 some of its kernels keep their sums in
    # bfloat16, which leaves too little of a long sum to compare.
    return ["bfloat16"] if small and run.has("torch>=1.10") else []


def is_refusal(run: Run, error: Exception, dtype: str, optional_backend: bool) -> bool:
    """Whether the error is torch saying that it has no such kernel for this half type."""
    if dtype == "float32" or not isinstance(error, RuntimeError):
        return False
    if optional_backend and _NO_BACKEND.match(str(error)):
        return True
    if dtype == "float16" and run.on_gpu and run.has("torch>=2.0"):
        return False  # These have every float16 kernel that the tables ask for.
    return bool(re.match(_NO_KERNEL.format(_NAMES_IN_ERRORS[dtype]), str(error)))


def everywhere(run: Run, dtype: str) -> bool:
    return True


def only_float32(run: Run, dtype: str) -> bool:
    return dtype == "float32"


def since(version: str) -> Where:
    return lambda run, dtype: run.has(f"torch>={version}")


def since_on(*, gpu: str, cpu: str) -> Where:
    return lambda run, dtype: run.has(f"torch>={gpu if run.on_gpu else cpu}")


def cpu_halves_since(version: str) -> Where:
    return lambda run, dtype: run.on_gpu or dtype == "float32" or run.has(f"torch>={version}")


def uses_onednn(run: Run, dtype: str) -> bool:
    """For what a CPU hands to oneDNN, which before torch 2.3 may fail in bfloat16 without AVX-512."""
    return cpu_halves_since("2.3")(run, dtype)


def no_cpu_halves(run: Run, dtype: str) -> bool:
    return run.on_gpu or dtype == "float32"


def both(one: Where, other: Where) -> Where:
    return lambda run, dtype: one(run, dtype) and other(run, dtype)
