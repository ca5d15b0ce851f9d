"""What a machine has to test with."""

import os
import shutil
from typing import Any

import docker
from msgspec import Struct

from knowngood.backends.docker.client import engine_errors
from knowngood.backends.docker.leftovers import machine_id
from knowngood.core.errors import HostError, NotRunnable
from knowngood.core.model import fingerprint
from knowngood.evidence.record import Problem
from knowngood.trials.nvidia import Gpu, find_gpus, visible
from knowngood_smoke.versions import release


class Machine(Struct, frozen=True):
    id: str
    gpus: tuple[Gpu, ...] = ()
    """Those that ``CUDA_VISIBLE_DEVICES`` leaves."""
    driver: str | None = None
    runtime: bool = True
    """Whether the engine can hand a GPU to a container."""
    no_gpu: Problem | None = None
    """Why ``gpus`` is empty."""


def has_gpu_runtime(info: dict[str, Any]) -> bool:
    """Whether ``--gpus`` is worth trying on the engine that ``docker info`` describes so."""
    if "nvidia" in (info.get("Runtimes") or {}) or "Docker Desktop" in info.get("OperatingSystem", ""):
        return True
    # `--gpus` needs only this hook, with no runtime registered.
    if shutil.which("nvidia-container-runtime-hook"):
        return True
    # From 29.2 CDI alone will do. The engine's list tells of it where the hook is not on our own PATH.
    listed = any(each.get("ID", "").startswith("nvidia.com/") for each in info.get("DiscoveredDevices") or ())
    has_cdi = listed or shutil.which("nvidia-cdi-hook") is not None
    return has_cdi and release(info.get("ServerVersion", "")) >= (29, 2)


def detect(client: docker.DockerClient | None) -> Machine:
    """With no client, for tests that run outside containers."""
    identity, runtime = machine_id(), True
    if client is not None:
        with engine_errors("describe itself"):
            info = client.info()
        # The engine's name and not ours: knowngood may itself be in one of its containers.
        identity = fingerprint([info.get("ID"), info.get("Name")])[:12]
        runtime = has_gpu_runtime(info)
    try:
        found, driver = find_gpus()
    except (NotRunnable, HostError) as error:
        return Machine(identity, runtime=runtime, no_gpu=Problem(error.status, error.message))
    gpus = tuple(visible(found, os.environ.get("CUDA_VISIBLE_DEVICES")))
    hidden = Problem("not-run", "no GPU: CUDA_VISIBLE_DEVICES leaves none of this host's")
    return Machine(identity, gpus, driver, runtime, None if gpus else hidden)
