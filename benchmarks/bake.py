"""The baseline: the benchmark's images, built by `docker buildx bake` from empty caches."""

import os
import re
import shutil
import subprocess
import tempfile
import time
import uuid
from importlib import resources
from pathlib import Path

from disk import layer_bytes

from knowngood.backends.building.base import ensure_base
from knowngood.backends.docker.client import connect
from knowngood.backends.docker.images.buildx import ensure_buildx
from knowngood.backends.docker.images.engine import DockerEngine
from knowngood.core import net
from knowngood.core.model import DEFAULT_BASE_IMAGE, Indexes
from knowngood.recipe.lock import conda


def measure() -> dict[str, float]:
    client = connect()
    settings = {
        "BASE": ensure_base(DockerEngine(client, Indexes()), DEFAULT_BASE_IMAGE, Indexes(), print),
        "CA": str(net.ca_bundle()),
        "RUN_ID": uuid.uuid4().hex,
    }
    allow = ["--allow=network.host", f"--allow=fs.read={settings['CA']}"]
    command = [*ensure_buildx(Indexes()), "bake", "--load", "--progress=plain", *allow]
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(Path(__file__).parent / "baseline", folder, dirs_exist_ok=True)
        shutil.copy(str(resources.files("knowngood.recipe.render") / "scripts" / "conda_install.py"), folder)
        for python in ("3.9", "3.10", "3.11"):
            pins = conda.solve(conda.python_specs(python), "python", None)
            Path(folder, f"python-{python}.txt").write_text(conda.listing(pins))

        def bake(pythons: str, stages: str) -> tuple[float, str]:
            env = os.environ | settings | {"PYTHONS": pythons, "STAGES": stages}
            log = Path(folder, ".log")
            start = time.monotonic()
            with log.open("w") as stream:
                done = subprocess.run(command, cwd=folder, env=env, stderr=stream, check=False)
            if done.returncode:
                raise SystemExit(log.read_text()[-4000:])
            return time.monotonic() - start, log.read_text()

        cold, log = bake("3.9,3.10", "torch,mmcv")
        compiles = [
            float(user) + float(system) for user, system in re.findall(r"seconds: ([\d.]+) ([\d.]+)", log)
        ]
        tags = [
            f"knowngood-bench:py{python}-{stage}" for python in ("3.9", "3.10") for stage in ("torch", "mmcv")
        ]
        figures = {"cold_build": cold, "mmcv_compile": min(compiles), "disk": layer_bytes(client, tags)}
        print(figures, flush=True)
        return figures | {"add_cell": bake("3.11", "mmcv")[0]}
