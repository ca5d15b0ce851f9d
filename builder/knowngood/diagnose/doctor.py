"""Looks at what a run needs from this host, and gives the fix for whatever is lacking."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from knowngood import facts
from knowngood.backends.docker import storage
from knowngood.backends.docker.client import connect, engine_errors
from knowngood.backends.docker.images.buildx import find_buildx
from knowngood.backends.docker.machine import engine_machine
from knowngood.core.errors import HostError
from knowngood.core.files import cache_dir
from knowngood.core.model import Cell, Indexes
from knowngood.core.versions import numbers
from knowngood.diagnose import backends
from knowngood.recipe.lock.reach import probe_indexes
from knowngood.trials.machine import Machine, detect

_OLDEST_API = (1, 41)
_ENOUGH_GB, _TOO_LITTLE_GB = 30, 5
_OPTIONAL_INDEXES = {
    "torch": "Only builds of torch that PyPI lacks need it.",
    "openmmlab": "Only prebuilt mmcv wheels need it.",
}


class Diagnosis(Struct, frozen=True):
    topic: str
    status: Literal["ok", "absent", "warning", "problem"]
    """A warning keeps some cells or levels from running, and a problem all of them."""
    detail: str
    fix: str | None = None


def examine(indexes: Indexes, cells: Sequence[Cell], backend: str = "docker") -> Iterator[Diagnosis]:
    """Only what keeps ``backend`` from working is a problem. Any other backend is ``ok`` or ``absent``."""
    if backend == "docker":
        yield from _docker(cells)
    else:
        yield driver(detect(), cells)
    for name, look in backends.LOOKS.items():
        if name != "docker" or backend != "docker":
            try:
                yield Diagnosis(name, "ok", look())
            except HostError as error:
                yield Diagnosis(
                    name,
                    "problem" if name == backend else "absent",
                    error.message,
                    error.fix if name == backend else None,
                )
    try:
        yield disk("cache disk", cache_dir())
    except OSError as error:
        yield Diagnosis("cache disk", "problem", str(error), "Set KNOWNGOOD_CACHE_DIR to a writable folder.")
    if backend == "folder":
        yield from (Diagnosis("system", "warning", *lack) for lack in backends.system_lacks())
    for name, problem in probe_indexes(indexes).items():
        yield _index(name, problem, is_needed=backend != "apptainer")


def _docker(cells: Sequence[Cell]) -> Iterator[Diagnosis]:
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
        yield Diagnosis("engine", "problem", error.message, fix or error.fix)
    yield _buildkit()
    machine = engine_machine(client) if client else detect()
    yield driver(machine, cells)
    if client:
        yield runtime(machine)
        yield disk("image disk", storage.folder(client))


def _engine(version: dict[str, Any]) -> Diagnosis:
    detail = f"Docker {version['Version']}, API {version['ApiVersion']}"
    if numbers(version["ApiVersion"]) < _OLDEST_API:
        return Diagnosis("engine", "problem", detail, "Upgrade to Docker Engine 20.10 or later.")
    if (version.get("Os"), version.get("Arch")) != ("linux", "amd64"):
        kind = f"{version.get('Os')}/{version.get('Arch')}"
        return Diagnosis("engine", "problem", f"{detail}, on {kind}", "Use an engine on linux/amd64.")
    return Diagnosis("engine", "ok", detail)


def _buildkit() -> Diagnosis:
    if command := find_buildx():
        return Diagnosis("BuildKit", "ok", " ".join(command))
    return Diagnosis(
        "BuildKit", "ok", "no buildx here: the first build fetches it from conda-forge, into the cache"
    )


def driver(machine: Machine, cells: Sequence[Cell]) -> Diagnosis:
    if machine.no_gpu and machine.no_gpu.status == "error":
        fix = "Reboot if the driver was upgraded, or reinstall it, until `nvidia-smi` lists the GPUs."
        return Diagnosis("driver", "problem", machine.no_gpu.reason, fix)
    if machine.no_gpu or not machine.driver:
        reason = machine.no_gpu.reason if machine.no_gpu else "no GPU on this host"
        fix = "Unset CUDA_VISIBLE_DEVICES." if machine.driver else "If it has one, install NVIDIA's driver."
        return Diagnosis("driver", "warning", f"{reason}, so only CPU levels run", fix)
    names = [gpu.name for gpu in machine.gpus]
    gpus = ", ".join(f"{names.count(name)} x {name}" for name in dict.fromkeys(names))
    wanted = {cell.cuda for cell in cells if cell.cuda and cell.status == "possible"}
    too_new = (
        cuda for cuda in wanted if facts.is_driver_too_old(machine.driver, facts.required_driver(cuda))
    )
    if beyond := sorted(too_new, key=numbers):
        detail = f"{machine.driver} ({gpus}) is too old for CUDA {', '.join(beyond)}"
        return Diagnosis(
            "driver", "warning", detail, f"Install {facts.required_driver(beyond[-1])} or later."
        )
    return Diagnosis("driver", "ok", f"{machine.driver} ({gpus})")


def runtime(machine: Machine) -> Diagnosis:
    if machine.runtime:
        return Diagnosis("NVIDIA runtime", "ok", "installed")
    if not machine.driver:
        return Diagnosis("NVIDIA runtime", "ok", "not installed, and not needed without a GPU")
    return Diagnosis(
        "NVIDIA runtime",
        "warning",
        "not installed, so containers get no GPU",
        "Install the NVIDIA Container Toolkit, run `sudo nvidia-ctk runtime configure --runtime=docker`, "
        "and restart Docker.",
    )


def disk(topic: str, path: Path | None) -> Diagnosis:
    fix = f"See that the engine's machine has {_ENOUGH_GB} GB free."
    if path is None:
        return Diagnosis(topic, "warning", "cannot be measured from here", fix)
    try:
        free = shutil.disk_usage(path).free / 1e9
    except OSError as error:
        return Diagnosis(topic, "warning", f"cannot measure {path} from here: {error.strerror}", fix)
    detail = f"{free:.0f} GB free in {path}"
    if free >= _ENOUGH_GB:
        return Diagnosis(topic, "ok", detail)
    fix = "One CUDA image takes several GB. `knowngood clean` frees what knowngood made."
    return Diagnosis(topic, "problem" if free < _TOO_LITTLE_GB else "warning", detail, fix)


def _index(name: str, problem: str | None, is_needed: bool = True) -> Diagnosis:
    if problem is None:
        return Diagnosis(f"{name} index", "ok", "answers")
    fix = (
        f"Name a mirror with KNOWNGOOD_{name.upper()}_INDEX or in [indexes]; "
        "behind a proxy set HTTPS_PROXY, and for a private CA SSL_CERT_FILE."
    )
    if name in _OPTIONAL_INDEXES:
        return Diagnosis(f"{name} index", "warning", problem, f"{_OPTIONAL_INDEXES[name]} {fix}")
    if not is_needed:
        return Diagnosis(f"{name} index", "warning", problem, f"`run --images` needs no index. {fix}")
    return Diagnosis(f"{name} index", "problem", problem, fix)
