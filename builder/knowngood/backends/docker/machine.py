"""The machine that a Docker engine runs on."""

import shutil
from typing import Any

import docker

from knowngood.backends.docker.client import engine_info
from knowngood.core.model import fingerprint
from knowngood.core.versions import numbers
from knowngood.trials.machine import Machine, detect


def has_gpu_runtime(info: dict[str, Any]) -> bool:
    """Whether ``--gpus`` is worth trying on an engine with this ``docker info``."""
    if "nvidia" in (info.get("Runtimes") or {}) or "Docker Desktop" in info.get("OperatingSystem", ""):
        return True
    # `--gpus` needs only this hook, with no runtime registered.
    if shutil.which("nvidia-container-runtime-hook"):
        return True
    # From 29.2 CDI alone will do. The engine's list tells of it where the hook is not on our own PATH.
    listed = any(each.get("ID", "").startswith("nvidia.com/") for each in info.get("DiscoveredDevices") or ())
    has_cdi = listed or shutil.which("nvidia-cdi-hook") is not None
    return has_cdi and numbers(info.get("ServerVersion", "")) >= (29, 2)


def engine_machine(client: docker.DockerClient) -> Machine:
    info = engine_info(client)
    # The engine's name and not ours: knowngood may itself be in one of its containers.
    return detect(fingerprint([info.get("ID"), info.get("Name")])[:12], has_gpu_runtime(info))
