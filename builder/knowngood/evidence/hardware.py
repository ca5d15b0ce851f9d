"""Whether an image can run on a GPU and a driver at all. None of this is evidence that it works."""

import re
from typing import Literal

from knowngood import facts
from knowngood.evidence.findings import CPU_BUILD, CPU_OPS
from knowngood.evidence.model import Row
from knowngood.evidence.versions import has_cpu_ops
from knowngood.facts.gpus import serves

_CAPABILITY = re.compile(r"\d+\.\d+", re.ASCII)


def gpu_name(gpu: str | None, sm: str | None) -> str:
    code = f"sm_{sm.replace('.', '')}" if sm else None
    return f"{gpu} ({code})" if gpu and code else gpu or code or "an unknown GPU"


def kernels_for(row: Row, sm: str) -> tuple[Literal["native", "ptx"] | None, str]:
    """How the image's binaries serve a compute capability, and the same in words."""
    if row.cuda == "cpu":
        return None, CPU_BUILD
    if has_cpu_ops(row):
        return None, CPU_OPS
    code = gpu_name(None, sm)
    libraries = {
        name: facts.Kernels(_capabilities(kernels.sm), _capabilities(kernels.ptx))
        for name, kernels in row.kernels.items()
    }
    if "torch" not in libraries and (listed := facts.torch_kernels(row.torch, row.cuda)):
        libraries["torch"] = listed
    served = {name: serves(kernels, sm) for name, kernels in libraries.items()}
    if lacking := [name for name, how in served.items() if how is None]:
        return None, f"no {code} kernels in {' or '.join(lacking)}"
    owed = ("torch", "mmcv") if row.mmcv_ops else ("torch",)
    if unknown := [name for name in owed if name not in served]:
        return None, f"not known whether {' or '.join(unknown)} has {code} kernels"
    if "ptx" in served.values():
        return "ptx", f"has PTX that {code} can compile"
    return "native", f"has {code} kernels"


def oldest_driver(row: Row, sm: str | None, passed_on: str | None) -> str | None:
    """What NVIDIA asks for this CUDA, or the driver that it passed on if that is older."""
    needed = facts.required_driver(row.cuda)
    if sm and kernels_for(row, sm)[0] == "ptx" and (toolkit := facts.toolkit(row.cuda)):
        needed = toolkit.min_driver  # Minor version compatibility does not cover compiling PTX.
    return min((driver for driver in (needed, passed_on) if driver), key=_numbers, default=None)


def is_new_enough(driver: str, needed: str) -> bool:
    """``525`` stands for the whole branch."""
    given = _numbers(driver)
    return given >= _numbers(needed)[: len(given)]


def _numbers(driver: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d{1,9}", driver)] or [10**9]


def _capabilities(codes: list[str]) -> tuple[str, ...]:
    return tuple(code for code in codes if _CAPABILITY.fullmatch(code))
