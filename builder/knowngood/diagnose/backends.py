"""Whether each backend can work on this host. Each look gives a description, or raises ``HostError``."""

import ctypes
import json
import platform
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from knowngood.backends.apptainer import sif
from knowngood.backends.docker.client import connect, engine_errors
from knowngood.backends.folder.install import check_host
from knowngood.backends.podman.engine import podman
from knowngood.backends.slurm.queue import cluster_name
from knowngood.core import processes
from knowngood.core.errors import HostError
from knowngood.core.text import headline
from knowngood.trials import system

_CDI = (Path("/etc/cdi"), Path("/var/run/cdi"))


def _version(*command: str) -> str:
    done = processes.output_of(command)
    if done.returncode:
        raise HostError(f"{command[0]} does not work: {headline(done.stderr)}")
    return headline(done.stdout)


def _docker_version() -> str:
    with engine_errors("describe itself"):
        return f"Docker {connect().version()['Version']}"


def _podman() -> str:
    info = json.loads(podman("info", "--format=json"))
    has_gpus = any(
        "nvidia.com/gpu" in path.read_text(errors="replace") for folder in _CDI for path in folder.glob("*.*")
    )
    parts = [
        f"Podman {info['version']['Version']}",
        "rootless" if info["host"]["security"]["rootless"] else "as root",
    ]
    if info["store"]["graphDriverName"] == "vfs":
        parts.append("with slow vfs storage (see containers-storage.conf)")
    parts.append("with CDI devices" if has_gpus else "no GPUs until `nvidia-ctk cdi generate` has run")
    return ", ".join(parts)


def _folder() -> str:
    check_host()
    return f"ready, on glibc {platform.libc_ver()[1]}"


def _slurm() -> str:
    if not shutil.which("sbatch"):
        raise HostError("sbatch is not on PATH")
    name = cluster_name(seconds=15)
    return f"{_version('sbatch', '--version')}, cluster {name}"


LOOKS: dict[str, Callable[[], str]] = {
    "docker": _docker_version,
    "podman": _podman,
    "apptainer": lambda: _version(sif.program(), "--version"),
    "folder": _folder,
    "slurm": _slurm,
}


def system_lacks() -> Iterator[tuple[str, str | None]]:
    """What a folder would miss on this host, each with its fix."""
    for library in ("libGL.so.1", "libgthread-2.0.so.0"):
        try:
            ctypes.CDLL(library)
        except OSError as error:
            yield (f"OpenCV needs {library}", system.lack(str(error)))
    if not shutil.which("g++"):
        yield ("torch.compile needs g++", system.lack("No working C++ compiler"))
