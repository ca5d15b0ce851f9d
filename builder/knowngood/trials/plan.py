"""Which levels a machine offers for an image, and why not the others. Pure."""

import re

from msgspec import Struct

from knowngood import facts
from knowngood.core.model import LEVELS, Level, OpsKind, SmokeSettings, is_gpu_level
from knowngood.evidence.record import Host, Image, Problem
from knowngood.facts.gpus import may_serve, serves
from knowngood.trials.machine import Machine
from knowngood.trials.nvidia import Gpu

NO_RUNTIME = "Docker has no NVIDIA runtime on this host: install the NVIDIA Container Toolkit, restart Docker"
CPU_OPS_ONLY = "its mmcv has CPU ops only"


class Subject(Struct, frozen=True):
    """What is tested."""

    cell: str
    inputs: str
    recipe: str | None
    image: Image | None
    versions: dict[str, str]
    mmcv_ops: OpsKind | None
    foreign: bool = False
    """Not built from a lock: nothing is promised about it, and our data on wheels may not describe it."""
    python: tuple[str, ...] = ("python",)
    mmcv_archs: tuple[str, ...] = ()
    """What its mmcv has kernels for, as the lock says it: ``8.0`` or ``8.6+PTX``."""
    environment: str | None = None


class Trial(Struct, frozen=True):
    """One level on one kind of GPU."""

    level: Level
    host: Host
    blocked: Problem | None = None
    nproc: int = 1
    """Ranks on each of ``host.nodes``."""
    candidates: tuple[Gpu, ...] = ()
    """The GPUs from which it takes ``host.gpu_count``."""
    only: tuple[str, ...] | None = None
    """The checks to run, if not all."""


def shape(level: Level, smoke: SmokeSettings) -> tuple[int, int]:
    """The number of nodes, and of ranks on each."""
    several = max(2, smoke.gpu_count or 2) if is_gpu_level(level) else 2
    if level.startswith("multi-node"):
        return 2, several // 2
    return 1, several if level.startswith("multi") else 1


def plan_trials(subject: Subject, machine: Machine, smoke: SmokeSettings) -> list[Trial]:
    kinds: dict[tuple[str, str | None], list[Gpu]] = {}
    for gpu in machine.gpus:
        kinds.setdefault((gpu.name, gpu.sm), []).append(gpu)

    trials = []
    for level in (each for each in LEVELS if each in smoke.levels):
        nodes, nproc = shape(level, smoke)
        plain = Host(machine.id, nodes=nodes)
        if not is_gpu_level(level):
            trials.append(Trial(level, plain, nproc=nproc))
        elif subject.versions.get("cuda") == "cpu":
            trials.append(Trial(level, plain, Problem("not-run", "its torch is a CPU build")))
        elif not kinds:
            trials.append(Trial(level, plain, machine.no_gpu or Problem("not-run", "no GPU on this host")))
        else:
            for (name, sm), gpus in kinds.items():
                reason = _unfit(subject, machine, gpus[0]) or _too_few(machine, gpus, nodes * nproc)
                host = Host(machine.id, name, sm, 0 if reason else nodes * nproc, machine.driver, nodes)
                blocked = Problem("not-run", reason) if reason else None
                trials.append(Trial(level, host, blocked, nproc, tuple(gpus)))
    return trials


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]


def is_driver_too_old(driver: str, cuda: str) -> bool:
    needed = facts.required_driver(cuda)
    return needed is not None and [] < _numbers(driver) < _numbers(needed)


def _unfit(subject: Subject, machine: Machine, gpu: Gpu) -> str | None:
    if subject.mmcv_ops == "cpu":
        return CPU_OPS_ONLY
    if not machine.runtime:
        return NO_RUNTIME
    torch, cuda = subject.versions.get("torch"), subject.versions.get("cuda")
    if subject.foreign or not torch or not cuda:
        return None  # The suite reads the same from the binaries.
    if machine.driver and is_driver_too_old(machine.driver, cuda):
        return f"driver {machine.driver} is too old: CUDA {cuda} needs {facts.required_driver(cuda)} or later"
    kernels = facts.torch_kernels(torch, cuda)
    if gpu.sm and kernels and kernels.sm and not may_serve(kernels, gpu.sm):
        return f"torch {torch} with CUDA {cuda} has no kernels for {gpu.name} (compute capability {gpu.sm})"
    if gpu.sm and subject.mmcv_archs and not serves(_mmcv_kernels(subject), gpu.sm):
        return (
            f"its mmcv has no kernels for {gpu.name} (compute capability {gpu.sm}): "
            "name this GPU under `gpus` in the matrix file, so that mmcv is compiled for it"
        )
    return None


def _mmcv_kernels(subject: Subject) -> facts.Kernels:
    archs = [arch.partition("+") for arch in subject.mmcv_archs]
    return facts.Kernels(tuple(sm for sm, _, _ in archs), tuple(sm for sm, _, ptx in archs if ptx))


def compiles_ptx(subject: Subject, host: Host) -> bool:
    """Whether torch or mmcv is known to lack machine code for this GPU, so that the driver must make it."""
    torch = facts.torch_kernels(subject.versions.get("torch", ""), subject.versions.get("cuda"))
    known = [kernels for kernels in (torch, _mmcv_kernels(subject)) if kernels and kernels.sm]
    return host.sm is not None and any(serves(kernels, host.sm) != "native" for kernels in known)


def _too_few(machine: Machine, gpus: list[Gpu], needed: int) -> str | None:
    if needed > 1 and gpus[0].is_slice:
        return "NCCL cannot join MIG instances"
    if len(gpus) >= needed:
        return None
    kind = "" if len(gpus) == len(machine.gpus) else " of one kind"
    return f"it needs {needed} GPUs{kind}, and this host has {len(gpus)}"
