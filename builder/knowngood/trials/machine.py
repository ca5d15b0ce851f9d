"""What a machine has to test with."""

import os
import socket
from pathlib import Path

from msgspec import Struct

from knowngood.core.errors import HostError, InputError, NotRunnable
from knowngood.core.model import fingerprint
from knowngood.evidence.record import Problem
from knowngood.trials.nvidia import Gpu, find_gpus, has_nvlink, visible

INFINIBAND = Path("/dev/infiniband")
INFINIBAND_PORTS = Path("/sys/class/infiniband")


class Machine(Struct, frozen=True):
    id: str
    gpus: tuple[Gpu, ...] = ()
    """Those that ``CUDA_VISIBLE_DEVICES`` leaves."""
    driver: str | None = None
    runtime: bool = True
    """Whether the engine can hand a GPU to a container."""
    no_gpu: Problem | None = None
    """Why ``gpus`` is empty."""
    interconnects: tuple[str, ...] = ()
    """Those of ``infiniband`` and ``nvlink`` that its GPUs can use."""


def machine_id() -> str:
    """It covers the host name too, because cloned virtual machines often share ``/etc/machine-id``."""
    try:
        installed = Path("/etc/machine-id").read_text(errors="replace").strip()
    except OSError:
        installed = ""
    return fingerprint([installed, socket.gethostname()])[:12]


def host_id(backend: str, name: str | None) -> str:
    """The id of this machine, or of the host that the user has named, under one backend."""
    return fingerprint([backend, "named" if name else "machine", name or machine_id()])[:12]


def infiniband_devices() -> list[str]:
    """The devices through which NCCL reaches InfiniBand or RoCE. Without them it falls back to sockets."""
    return sorted(str(path) for name in ("uverbs*", "rdma_cm") for path in INFINIBAND.glob(name))


def _has_infiniband() -> bool:
    """Many Ethernet cards have such devices too, with no cable in their ports."""
    states = (path.read_text() for path in INFINIBAND_PORTS.glob("*/ports/*/state"))
    try:
        return any("ACTIVE" in state for state in states)
    except OSError:
        return False


def detect(identity: str | None = None, runtime: bool = True) -> Machine:
    """This machine. A backend that runs containers supplies its engine's identity and GPU runtime."""
    identity = identity or machine_id()
    try:
        found, driver = find_gpus()
    except (NotRunnable, HostError) as error:
        return Machine(identity, runtime=runtime, no_gpu=Problem(error.status, error.message))
    gpus = tuple(visible(found, os.environ.get("CUDA_VISIBLE_DEVICES")))
    hidden = Problem("not-run", "no GPU: CUDA_VISIBLE_DEVICES leaves none of this host's")
    links = {"infiniband": _has_infiniband(), "nvlink": has_nvlink(gpus)}
    interconnects = tuple(name for name, is_there in links.items() if is_there)
    return Machine(identity, gpus, driver, runtime, None if gpus else hidden, interconnects)


def own_gpus() -> tuple[tuple[str, ...], str | None]:
    """The compute capabilities and the driver. A broken driver is an error, and not a lack of GPUs."""
    machine = detect()
    if machine.no_gpu and machine.no_gpu.status == "error":
        raise HostError(machine.no_gpu.reason, "Name the GPU with --gpu and --driver.")
    for gpu in machine.gpus:
        if gpu.sm is None:
            raise InputError(f"the compute capability of {gpu.name} is unknown", "Give it as --gpu sm_86.")
    sms = tuple(dict.fromkeys(gpu.sm for gpu in machine.gpus if gpu.sm))
    return sms, machine.driver if sms else None


def own_driver(sm: str) -> str | None:
    """This host's driver, if it has such a GPU."""
    try:
        sms, driver = own_gpus()
    except (HostError, InputError):
        return None
    return driver if sm in sms else None
