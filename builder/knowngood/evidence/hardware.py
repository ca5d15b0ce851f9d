"""Whether an image can run on a GPU and a driver at all. None of this is evidence that it works."""

import re
from typing import Literal

from knowngood import facts
from knowngood.core.model import Cell
from knowngood.core.versions import numbers
from knowngood.evidence.model import Row
from knowngood.evidence.record import Host, Interconnect
from knowngood.facts.gpus import first_driver, gpu_mismatches, gpu_name, serves

CPU_BUILD = "its torch is a CPU build"
CPU_OPS = "its {} has CPU ops only"
LEFT_OUT = "its {} was left out, as it has only CUDA ops and the cell is built with CPU ops"

_CAPABILITY = re.compile(r"\d+\.\d+", re.ASCII)


def cpu_ops_reason(cell: Cell | Row) -> str | None:
    """The sentence that names a package whose CUDA ops the cell lacks, if there is one."""
    names = [each.name for each in cell.extensions if each.ops == "cpu"]
    if isinstance(cell, Row) and (
        absent := [it for it in names if it in cell.ops and not cell.version_of(it)]
    ):
        return LEFT_OUT.format(absent[0])
    return CPU_OPS.format(names[0]) if names else None


def why_no_gpu(cell: Cell | Row) -> str | None:
    """Why no GPU level can pass, whatever the host. ``None`` if one can."""
    return CPU_BUILD if cell.cuda == "cpu" else cpu_ops_reason(cell)


def kernels_for(row: Row, sm: str) -> tuple[Literal["native", "ptx"] | None, str]:
    """How the image's binaries serve a compute capability, if they do, and the same in words."""
    if reason := why_no_gpu(row):
        return None, reason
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
    compiled = ["torch", *(each.name for each in row.extensions if each.ops)]
    if unknown := [name for name in compiled if name not in served]:
        return None, f"not known whether {' or '.join(unknown)} has {code} kernels"
    if "ptx" in served.values():
        return "ptx", f"has PTX that {code} can compile"
    return "native", f"has {code} kernels"


def without_kernels(row: Row, sm: str) -> list[str]:
    """The packages that are known to hold no code for a compute capability. Unknown ones are left out."""
    libraries = {}
    for name, kernels in row.kernels.items():
        # A letter, as in 9.0a, marks code that uses one GPU's own features. It is code for that GPU too.
        native, ptx = ([code.rstrip("af") for code in codes] for codes in (kernels.sm, kernels.ptx))
        libraries[name] = facts.Kernels(_capabilities(native), _capabilities(ptx))
    known = {name: code for name, code in libraries.items() if code.sm or code.ptx}
    lacking = [each.package for each in gpu_mismatches(row.torch, row.cuda, sm=sm, kernels=known)]
    # If torch's binaries were read and held no GPU code, nothing is known of it.
    return [name for name in lacking if name in known or name not in libraries]


def why_it_cannot_run(row: Row, sm: str) -> str | None:
    """Why no test on this compute capability could pass. ``None`` if one could, or if that is not known."""
    if any(item.sm == sm and item.status == "passed" for item in row.evidence):
        return None
    if lacking := without_kernels(row, sm):
        return f"no {gpu_name(None, sm)} kernels in {' or '.join(lacking)}"
    return why_no_gpu(row)


def oldest_driver(row: Row, sm: str | None, passed_on: str | None) -> str | None:
    """The driver that NVIDIA asks for this CUDA, or the one that the image passed on if that is older."""
    needed = facts.required_driver(row.cuda)
    if sm and kernels_for(row, sm)[0] == "ptx" and (toolkit := facts.toolkit(row.cuda)):
        needed = toolkit.min_driver  # Minor version compatibility does not cover compiling PTX.
    if needed and sm:
        needed = max(needed, first_driver(sm) or "", key=numbers)
    # A driver with no readable version would sort first, and then any driver would do.
    readable = [driver for driver in (needed, passed_on) if driver and numbers(driver)]
    return min(readable, key=numbers, default=None)


def slow_path(level: str, host: Host, measured: Interconnect | None) -> str | None:
    """A warning if NCCL used sockets although the host has a faster link. Simulated nodes are meant to."""
    if measured is None or "NET/Socket" not in measured.transport:
        return None
    said = f"the ranks went over sockets, at {measured.bus_bandwidth:g} GB/s, although the host has"
    if level == "multi-node-gpu" and host.machines > 1 and "infiniband" in host.interconnects:
        return (
            f"{said} InfiniBand: the image may lack libibverbs1 and ibverbs-providers, the container may "
            "lack /dev/infiniband, or NCCL_IB_DISABLE is set"
        )
    if level == "multi-gpu" and "nvlink" in host.interconnects:
        return f"{said} NVLink: NCCL_P2P_DISABLE may be set, or these GPUs may have no link between them"
    return None


def is_same_driver(asked: str, found: str) -> bool:
    """``535`` stands for the whole branch."""
    wanted = numbers(asked)
    return numbers(found)[: len(wanted)] == wanted


def _capabilities(codes: list[str]) -> tuple[str, ...]:
    return tuple(code for code in codes if _CAPABILITY.fullmatch(code))
