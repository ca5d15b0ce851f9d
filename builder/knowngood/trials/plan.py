"""Which levels a machine offers for an image, and why it cannot run the others."""

from pathlib import Path

from msgspec import Struct, structs

from knowngood import facts
from knowngood.core.faults import NO_RUNTIME
from knowngood.core.model import LEVELS, SHARED_GPU, Level, SmokeSettings, SubjectKind, is_gpu_level
from knowngood.core.versions import numbers
from knowngood.evidence.carry import Offer
from knowngood.evidence.hardware import CPU_BUILD, CPU_OPS, LEFT_OUT
from knowngood.evidence.record import Host, Image, Problem, Result
from knowngood.facts.gpus import gpu_mismatches, serves
from knowngood.recipe.stored import Recipe
from knowngood.trials.machine import Machine
from knowngood.trials.nvidia import Gpu


class Subject(Struct, frozen=True):
    """What is tested."""

    cell: str
    inputs: str
    recipe: str | None
    image: Image | None
    versions: dict[str, str]
    extensions: dict[str, tuple[str, ...]] = {}
    """Its packages with compiled ops, and their architectures as ``8.0`` or ``8.6+PTX``. Empty: CPU only."""
    kind: SubjectKind = "image"
    backend: str = "docker"
    python: tuple[str, ...] = ("python",)
    environment: str | None = None
    apt: tuple[str, ...] = ()
    """The system packages that the matrix file names."""
    left_out: tuple[str, ...] = ()
    """Those of ``extensions`` that it does not hold, since they have only CUDA ops."""
    lacks_pytest: bool = False
    """Only an existing image can, since a lock gets pytest if a check needs it."""
    project: tuple[str, ...] = ()
    """Its packages from the user's own folders."""

    @property
    def is_found(self) -> bool:
        """knowngood did not build it, so no lock describes it, and our data on wheels may not either."""
        return self.kind == "found" or bool(self.image and self.image.is_existing)

    @classmethod
    def of(cls, recipe: Recipe, made: Result, backend: str = "docker") -> "Subject":
        """A cell's image or folder. ``made`` records its build, which may have used an earlier recipe."""
        cell, lock = recipe.cell, recipe.lock
        return cls(
            cell.id,
            cell.inputs(),
            made.recipe,
            made.image,
            lock.versions(cell),
            lock.kernels(),
            made.subject,
            backend,
            environment=recipe.environment,
            apt=lock.own.apt,
            left_out=lock.own.left_out,
            project=tuple(pin.name for pin in lock.from_paths()),
        )


class Observe(Struct, frozen=True):
    """What a run of a comparison is to trace. ``Request`` of the suite's hooks explains the first fields."""

    tensors: bool = False
    detail_from: int = 1
    jitter: tuple[int, int, int] | None = None
    pinned: tuple[str, ...] = ()
    replay: bytes | None = None
    baseline: Path | None = None
    """The host's folder that the check finds a copy of in ``KNOWNGOOD_BASELINE``."""
    keeps_all: bool = False
    """Its ``KNOWNGOOD_OUT`` is to become that folder, and so may be as large as a checkpoint."""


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
    other_drivers: tuple[str | None, ...] = ()
    """On a cluster, those of the other machines that it may be placed on."""
    observe: Observe | None = None
    """Set for a run of a comparison, which is never retried and is no test of the cell."""
    fail_fast: bool = False
    """The imports and the user's checks come first, and a failure that decides the level ends it."""
    offer: Offer | None = None
    """Outcomes from before an edit of the project, for the suite to accept if it finds that they hold."""

    @property
    def key(self) -> tuple[Level, str | None, str | None]:
        """The level, and the kind of GPU by its name and compute capability."""
        return self.level, self.host.gpu, self.host.sm


def shape(level: Level, smoke: SmokeSettings) -> tuple[int, int]:
    """The number of nodes, and of ranks on each."""
    if level == SHARED_GPU:
        return 2, 1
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
            trials.append(Trial(level, plain, Problem("not-run", CPU_BUILD)))
        elif not kinds:
            trials.append(Trial(level, plain, machine.no_gpu or Problem("not-run", "no GPU on this host")))
        else:
            for (name, sm), gpus in kinds.items():
                reason = _unfit(subject, machine, gpus[0]) or _too_few(machine, gpus, nodes * nproc)
                host = Host(machine.id, name, sm, 0 if reason else nodes * nproc, machine.driver, nodes)
                host = structs.replace(host, interconnects=machine.interconnects)
                blocked = Problem("not-run", reason) if reason else None
                trials.append(Trial(level, host, blocked, nproc, tuple(gpus)))
    for gpus in kinds.values():
        if wants_shared_gpu(subject, smoke, len(gpus)):
            reason = _unfit(subject, machine, gpus[0]) or _cannot_share(subject, gpus[0])
            host = Host(machine.id, gpus[0].name, gpus[0].sm, 0 if reason else 1, machine.driver, nodes=2)
            blocked = Problem("not-run", reason) if reason else None
            trials.append(Trial(SHARED_GPU, host, blocked, 1, tuple(gpus)))
    return trials


def without_gpu(subject: Subject) -> Problem | None:
    """Why no GPU level can run, whatever the machine."""
    if subject.versions.get("cuda") == "cpu":
        return Problem("not-run", CPU_BUILD)
    if subject.left_out:
        return Problem("not-run", LEFT_OUT.format(subject.left_out[0]))
    name = next((name for name, archs in subject.extensions.items() if not archs), None)
    return Problem("not-run", CPU_OPS.format(name)) if name else None


def wants_shared_gpu(subject: Subject, smoke: SmokeSettings, gpu_count: int) -> bool:
    """Whether to run two ranks on one GPU: where no test on several GPUs will do better."""
    has_better = gpu_count > 1 and "multi-gpu" in smoke.levels
    return SHARED_GPU in smoke.levels and not has_better and not without_gpu(subject)


def _cannot_share(subject: Subject, gpu: Gpu) -> str | None:
    if numbers(subject.versions.get("torch", "")) < (1, 8):
        return "two ranks share a GPU only from torch 1.8 on, whose NCCL reads NCCL_HOSTID"
    if gpu.is_slice:
        return "NCCL cannot join MIG instances"
    # Each rank's NCCL kernel waits for the other's, so the GPU must be able to interrupt a kernel.
    return "two ranks can share a GPU only from Pascal on" if numbers(gpu.sm or "") < (6,) else None


def _unfit(subject: Subject, machine: Machine, gpu: Gpu) -> str | None:
    """Why the image cannot run on this GPU, if that is known beforehand."""
    if problem := without_gpu(subject):
        return problem.reason
    if not machine.runtime:
        return NO_RUNTIME
    torch, cuda = subject.versions.get("torch"), subject.versions.get("cuda")
    if subject.is_found or not torch or not cuda:
        return None  # The suite will find out from the binaries.
    kernels = {name: _kernels(archs) for name, archs in subject.extensions.items()}
    where = f"{gpu.name} (compute capability {gpu.sm})"
    for kind, name, detail in gpu_mismatches(
        torch, cuda, sm=gpu.sm, driver=machine.driver, versions=subject.versions, kernels=kernels
    ):
        if kind == "driver":
            return f"driver {machine.driver} is too old: CUDA {cuda} needs {detail} or later"
        if kind == "min_sm":
            return f"its {name} does not run on {where}: {detail}"
        if kind == "kernels" and name == "torch":
            return f"torch {torch} with CUDA {cuda} has no kernels for {where}"
        if kind == "kernels":
            return (
                f"its {name} has no kernels for {where}: "
                f"name this GPU under `gpus` in the matrix file, so that {name} is compiled for it"
            )
    return None  # A "toolkit" mismatch is left to the suite, which reads the wheel's binaries.


def _kernels(archs: tuple[str, ...]) -> facts.Kernels:
    parts = [arch.partition("+") for arch in archs]
    return facts.Kernels(tuple(sm for sm, _, _ in parts), tuple(sm for sm, _, ptx in parts if ptx))


def compiles_ptx(subject: Subject, host: Host) -> bool:
    """Whether torch or an extension lacks machine code for this GPU, so that the driver must make it."""
    torch = facts.torch_kernels(subject.versions.get("torch", ""), subject.versions.get("cuda"))
    libraries = [torch, *map(_kernels, subject.extensions.values())]
    known = [kernels for kernels in libraries if kernels and kernels.sm]
    return host.sm is not None and any(serves(kernels, host.sm) != "native" for kernels in known)


def _too_few(machine: Machine, gpus: list[Gpu], needed: int) -> str | None:
    if needed > 1 and gpus[0].is_slice:
        return "NCCL cannot join MIG instances"
    if len(gpus) >= needed:
        return None
    kind = "" if len(gpus) == len(machine.gpus) else " of one kind"
    return f"it needs {needed} GPUs{kind}, and this host has {len(gpus)}"
