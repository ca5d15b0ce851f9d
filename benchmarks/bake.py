"""The baseline: the benchmark's images, built by `docker buildx bake` from empty caches."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import docker
from disk import engine_bytes

from knowngood.backends.docker.client import connect
from knowngood.backends.docker.images.buildx import ensure_buildx
from knowngood.core import net
from knowngood.core.model import Indexes
from knowngood.recipe.lock import conda
from knowngood.recipe.lock.model import Lock
from knowngood.recipe.render.installers import script


@contextlib.contextmanager
def tidying(client: docker.DockerClient) -> Iterator[None]:
    """Removes the baseline's images, and the build cache that the block added."""

    def records() -> set[str]:
        return {record["ID"] for record in client.df()["BuildCache"] or ()}

    before = records()
    try:
        yield
    finally:
        for image in client.images.list("knowngood-bench"):
            client.images.remove(image.id, force=True)
        if added := records() - before:
            filters: Any = {"id": "|".join(added)}
            client.api.prune_builds(filters=filters, all=True)


def write_context(folder: Path, locks: Mapping[str, Lock]) -> None:
    shutil.copytree(Path(__file__).parent / "baseline", folder, dirs_exist_ok=True)
    for name in ("bytecode.py", "conda_install.py", "tools.txt"):
        (folder / name).write_bytes(script(name).data)
    for python, lock in locks.items():
        (folder / f"python-{python}.txt").write_text(conda.listing(lock.layer("python")))
        layers = ("build", "nvidia", "torch", "packages")
        pins = {pin.name: f"{pin.name}=={pin.version}\n" for layer in layers for pin in lock.layer(layer)}
        (folder / f"versions-{python}.txt").write_text("".join(pins.values()))


def bake(folder: Path, variables: Mapping[str, str]) -> tuple[float, str]:
    """Its wall time and its log."""
    allow = ["--allow=network.host", f"--allow=fs.read={net.ca_bundle()}"]
    command = [*ensure_buildx(Indexes()), "bake", "--load", "--progress=plain", *allow]
    env = {**os.environ, **variables, "CA": str(net.ca_bundle())}
    start = time.monotonic()
    done = subprocess.run(command, cwd=folder, env=env, stderr=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr[-4000:])
    return time.monotonic() - start, done.stderr


def measure(base: str, locks: Mapping[str, Lock], installer: str) -> dict[str, float]:
    client, variables = connect(), {"BASE": base, "INSTALLER": installer, "RUN_ID": uuid.uuid4().hex}
    with tempfile.TemporaryDirectory() as name, tidying(client):
        write_context(folder := Path(name), locks)
        before = engine_bytes(client)
        cold, log = bake(folder, variables | {"PYTHONS": "3.9,3.10", "STAGES": "torch,mmcv"})
        compiles = [sum(map(float, times)) for times in re.findall(r"seconds: ([\d.]+) ([\d.]+)", log)]
        figures = {"cold_build": cold, "mmcv_compile": min(compiles), "disk": engine_bytes(client) - before}
        return figures | {"add_cell": bake(folder, variables | {"PYTHONS": "3.11", "STAGES": "mmcv"})[0]}
