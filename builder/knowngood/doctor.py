"""Looks at what a run needs from this host, and gives the fix for whatever is lacking."""

import contextlib
import ctypes
import json
import platform
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from knowngood import facts
from knowngood.backends.apptainer import sif
from knowngood.backends.docker import storage
from knowngood.backends.docker.client import connect, engine_errors
from knowngood.backends.docker.images.buildx import find_buildx
from knowngood.backends.docker.machine import engine_machine
from knowngood.backends.folder.install import check_host
from knowngood.backends.podman.engine import podman
from knowngood.backends.slurm.queue import cluster_name
from knowngood.core import processes
from knowngood.core.errors import HostError
from knowngood.core.faults import GENERATE_CDI, OLD_CDI
from knowngood.core.files import cache_dir
from knowngood.core.model import Cell, Indexes
from knowngood.core.text import headline
from knowngood.core.versions import numbers
from knowngood.facts.gpus import NO_ARM, NO_ROCM
from knowngood.recipe.lock.reach import probe_indexes
from knowngood.trials import system
from knowngood.trials.machine import Machine, detect

_CDI = (Path("/etc/cdi"), Path("/var/run/cdi"))
AMD_GPU = Path("/dev/kfd")
_INTERCONNECTS = {"infiniband": "InfiniBand", "nvlink": "NVLink"}
_OLDEST_API = (1, 41)
_ENOUGH_GB, _TOO_LITTLE_GB = 30, 5
_OPTIONAL_INDEXES = {
    "torch": "Only builds of torch that PyPI lacks need it.",
    "openmmlab": "Only prebuilt mmcv wheels need it.",
}


class HostCheck(Struct, frozen=True):
    topic: str
    status: Literal["ok", "absent", "warning", "problem"]
    """A warning keeps some cells or levels from running, and a problem all of them."""
    detail: str
    fix: str | None = None


def examine(indexes: Indexes, cells: Sequence[Cell], backend: str = "docker") -> Iterator[HostCheck]:
    """Only what keeps ``backend`` from working is a problem. Any other backend is ``ok`` or ``absent``."""
    yield from unsupported_hardware()
    if backend == "docker":
        yield from _docker(cells)
    else:
        yield driver(detect(), cells)
    for name, look in _BACKENDS.items():
        if name != "docker" or backend != "docker":
            try:
                yield HostCheck(name, "ok", look())
            except HostError as error:
                yield HostCheck(
                    name,
                    "problem" if name == backend else "absent",
                    error.message,
                    error.fix if name == backend else None,
                )
    try:
        yield disk("cache disk", cache_dir())
    except OSError as error:
        yield HostCheck("cache disk", "problem", str(error), "Set KNOWNGOOD_CACHE_DIR to a writable folder.")
    if backend == "folder":
        yield from (HostCheck("system", "warning", *lack) for lack in _system_lacks())
    for name, problem in probe_indexes(indexes).items():
        yield _index(name, problem, is_needed=backend != "apptainer")


def offered() -> list[str]:
    """The backends that can work on this host, and ``slurm`` if it answers."""
    names = []
    for name, look in _BACKENDS.items():
        with contextlib.suppress(HostError):
            look()
            names.append(name)
    return names


def unsupported_hardware() -> Iterator[HostCheck]:
    if platform.machine().lower().startswith(("aarch", "arm")):
        yield HostCheck("host", "problem", NO_ARM, "`plan`, `table`, `explain` and `import` work anywhere.")
    if AMD_GPU.exists():
        yield HostCheck("host", "warning", f"it has an AMD GPU. {NO_ROCM}")


def _docker(cells: Sequence[Cell]) -> Iterator[HostCheck]:
    try:
        client = connect()
        with engine_errors("describe itself"):
            version = client.version()
        yield _engine(version)
    except HostError as error:
        client = None
        denied = "permission denied" in error.excerpt.lower()
        fix = (
            "Join the docker group (`sudo usermod -aG docker $USER`) and log in, or use --backend folder."
            if denied
            else None
        )
        yield HostCheck("engine", "problem", error.message, fix or error.fix)
    yield _buildkit()
    machine = engine_machine(client) if client else detect()
    yield driver(machine, cells)
    if client:
        yield runtime(machine)
        yield disk("image disk", storage.folder(client))


def _engine(version: dict[str, Any]) -> HostCheck:
    detail = f"Docker {version['Version']}, API {version['ApiVersion']}"
    if numbers(version["ApiVersion"]) < _OLDEST_API:
        return HostCheck("engine", "problem", detail, "Upgrade to Docker Engine 20.10 or later.")
    if (version.get("Os"), version.get("Arch")) != ("linux", "amd64"):
        kind = f"{version.get('Os')}/{version.get('Arch')}"
        return HostCheck("engine", "problem", f"{detail}, on {kind}", "Use an engine on linux/amd64.")
    return HostCheck("engine", "ok", detail)


def _buildkit() -> HostCheck:
    if command := find_buildx():
        return HostCheck("BuildKit", "ok", " ".join(command))
    return HostCheck(
        "BuildKit", "ok", "no buildx here: the first build fetches it from conda-forge, into the cache"
    )


def driver(machine: Machine, cells: Sequence[Cell]) -> HostCheck:
    if machine.no_gpu and machine.no_gpu.status == "error":
        fix = "Reboot if the driver was upgraded, or reinstall it, until `nvidia-smi` lists the GPUs."
        return HostCheck("driver", "problem", machine.no_gpu.reason, fix)
    if machine.no_gpu or not machine.driver:
        reason = machine.no_gpu.reason if machine.no_gpu else "no GPU on this host"
        fix = "Unset CUDA_VISIBLE_DEVICES." if machine.driver else "If it has one, install NVIDIA's driver."
        return HostCheck("driver", "warning", f"{reason}, so only CPU levels run", fix)
    names = [gpu.name for gpu in machine.gpus]
    gpus = ", ".join(f"{names.count(name)} x {name}" for name in dict.fromkeys(names))
    gpus += "".join(f", {_INTERCONNECTS[name]}" for name in machine.interconnects)
    wanted = {cell.cuda for cell in cells if cell.cuda and cell.status == "possible"}
    too_new = (
        cuda for cuda in wanted if facts.is_driver_too_old(machine.driver, facts.required_driver(cuda))
    )
    if beyond := sorted(too_new, key=numbers):
        detail = f"{machine.driver} ({gpus}) is too old for CUDA {', '.join(beyond)}"
        return HostCheck(
            "driver", "warning", detail, f"Install {facts.required_driver(beyond[-1])} or later."
        )
    return HostCheck("driver", "ok", f"{machine.driver} ({gpus})")


def runtime(machine: Machine) -> HostCheck:
    if machine.runtime:
        return HostCheck("NVIDIA runtime", "ok", "installed")
    if not machine.driver:
        return HostCheck("NVIDIA runtime", "ok", "not installed, and not needed without a GPU")
    return HostCheck(
        "NVIDIA runtime",
        "warning",
        "not installed, so containers get no GPU",
        "Install the NVIDIA Container Toolkit, run `sudo nvidia-ctk runtime configure --runtime=docker`, "
        "and restart Docker.",
    )


def disk(topic: str, path: Path | None) -> HostCheck:
    fix = f"See that the engine's machine has {_ENOUGH_GB} GB free."
    if path is None:
        return HostCheck(topic, "warning", "cannot be measured from here", fix)
    try:
        free = shutil.disk_usage(path).free / 1e9
    except OSError as error:
        return HostCheck(topic, "warning", f"cannot measure {path} from here: {error.strerror}", fix)
    detail = f"{free:.0f} GB free in {path}"
    if free >= _ENOUGH_GB:
        return HostCheck(topic, "ok", detail)
    fix = "One CUDA image takes several GB. `knowngood clean` frees what knowngood made."
    return HostCheck(topic, "problem" if free < _TOO_LITTLE_GB else "warning", detail, fix)


def _index(name: str, problem: str | None, is_needed: bool = True) -> HostCheck:
    if problem is None:
        return HostCheck(f"{name} index", "ok", "answers")
    fix = (
        f"Name a mirror with KNOWNGOOD_{name.upper()}_INDEX or in [indexes]; "
        "behind a proxy set HTTPS_PROXY, and for a private CA SSL_CERT_FILE."
    )
    if name in _OPTIONAL_INDEXES:
        return HostCheck(f"{name} index", "warning", problem, f"{_OPTIONAL_INDEXES[name]} {fix}")
    if not is_needed:
        return HostCheck(f"{name} index", "warning", problem, f"`run --images` needs no index. {fix}")
    return HostCheck(f"{name} index", "problem", problem, fix)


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
    parts = [
        f"Podman {info['version']['Version']}",
        "rootless" if info["host"]["security"]["rootless"] else "as root",
    ]
    if info["store"]["graphDriverName"] == "vfs":
        parts.append("with slow vfs storage (see containers-storage.conf)")
    files = [path.read_text(errors="replace") for folder in _CDI for path in folder.glob("*.*")]
    return ", ".join([*parts, cdi_devices(info["version"]["Version"], files)])


def cdi_devices(podman_version: str, files: Sequence[str]) -> str:
    """Podman passes over a CDI file that is too new for it, and then knows of no GPU."""
    versions = [re.search(r"cdiVersion\W+([\d.]+)", text) for text in files if "nvidia.com/gpu" in text]
    is_old = numbers(podman_version) < (5, 1)
    if any(found and not (is_old and numbers(found[1]) >= (0, 7)) for found in versions):
        return "with CDI devices"
    return f"no GPUs until `{GENERATE_CDI}{f' {OLD_CDI}' if is_old and versions else ''}` has run"


def _folder() -> str:
    check_host()
    return f"ready, on glibc {platform.libc_ver()[1]}"


def _slurm() -> str:
    if not shutil.which("sbatch"):
        raise HostError("sbatch is not on PATH")
    name = cluster_name(seconds=15)
    return f"{_version('sbatch', '--version')}, cluster {name}"


# Each describes its backend, or raises HostError if the backend cannot work on this host.
_BACKENDS: dict[str, Callable[[], str]] = {
    "docker": _docker_version,
    "podman": _podman,
    "apptainer": lambda: _version(sif.program(), "--version"),
    "folder": _folder,
    "slurm": _slurm,
}


def _system_lacks() -> Iterator[tuple[str, str | None]]:
    """What a folder would miss on this host, each with its fix."""
    for library in ("libGL.so.1", "libgthread-2.0.so.0"):
        try:
            ctypes.CDLL(library)
        except OSError as error:
            yield (f"OpenCV needs {library}", system.lack(str(error)))
    if not shutil.which("g++"):
        yield ("torch.compile needs g++", system.lack("No working C++ compiler"))
