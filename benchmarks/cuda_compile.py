"""mmcv's CUDA ops for one architecture: its own build with ninja, against the hook, and then their kernels.

Both compile on the host, with the Python, torch and compilers of examples/mmcv-cuda.toml.
"""

import os
import re
import resource
import shutil
import subprocess
import tarfile
import time
import zipfile
from pathlib import Path

import kernels
from figures import Figures

from knowngood.backends.folder.build import sdist
from knowngood.backends.folder.install import VenvInstaller
from knowngood.backends.folder.tools import Tools, plain_environment
from knowngood.core.files import cache_dir
from knowngood.core.model import Indexes
from knowngood.facts import packages
from knowngood.matrix.plan import load_plan
from knowngood.recipe.lock import conda
from knowngood.recipe.lock.make import make_lock
from knowngood.recipe.render.actions import hook_build
from knowngood.trials.backend import Progress

EXAMPLE = Path(__file__).parents[1] / "examples" / "mmcv-cuda.toml"


def timed(command: list[object], folder: Path, env: dict[str, str]) -> tuple[float, float]:
    """CPU seconds and wall seconds. The command's output goes to `log` in the folder."""

    def clocks() -> tuple[float, float]:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.monotonic()

    cpu, wall = clocks()
    with (folder / "log").open("w") as log:
        done = subprocess.run(
            list(map(str, command)), cwd=folder, env=env, stdout=log, stderr=log, check=False
        )
    if done.returncode:
        raise SystemExit(f"The build failed: see {folder / 'log'}")
    return clocks()[0] - cpu, clocks()[1] - wall


def extension(folder: Path) -> Path:
    with zipfile.ZipFile(next(folder.glob("dist/*.whl"))) as wheel:
        (name,) = (name for name in wheel.namelist() if name.endswith(".so"))
        return Path(wheel.extract(name, folder / "unpacked"))


def measure() -> Figures:
    # Kept afterwards, for a look at the logs and the kernels.
    shutil.rmtree(cache_dir("bench-cuda"))
    work, tools = cache_dir("bench-cuda"), Tools(Indexes(), Progress())
    (cell,) = load_plan(EXAMPLE).cells
    lock, venv = make_lock(cell, Indexes(), lambda _: None), work / "venv"
    python, toolchain = tools.conda(lock.layer("python")), tools.conda(lock.layer("toolchain"))
    cuobjdump = tools.conda(
        conda.solve((f"cuda-cuobjdump {lock.cuda}.*", f"cuda-nvdisasm {lock.cuda}.*"), "toolchain", None)
    )
    tools.make_venv(venv, python)
    VenvInstaller(tools, lock, {}, venv).add_torch()
    tools.install(venv, lock.layer("build"))
    tools.uv("pip", "install", f"--python={venv}", "ninja", "psutil")
    source = sdist(tools, python, lock.layer("mmcv")[0])
    env = plain_environment(venv) | hook_build(lock, *lock.extensions).env(str(toolchain), str(toolchain))

    ours = work / "ours"
    (ours / "objects").mkdir(parents=True)
    hook = packages.get("mmcv").folder / "compile" / "mmcv_setup.py"
    command = [venv / "bin/python", "-B", hook, source, ours / "dist", ours / "objects"]
    our_cpu, our_wall = timed(command, ours, env | {"TMPDIR": str(ours)})
    our_longest = max(map(int, re.findall(r"compiled \S+ in (\d+) s", (ours / "log").read_text())))
    print(f"ours: {our_cpu:.0f} CPU seconds", flush=True)

    with tarfile.open(source) as archive:
        archive.extractall(work, filter="data")
    plain, target = work / "mmcv-2.1.0", toolchain / "targets/x86_64-linux"
    # What /usr/local/cuda would give it.
    headers = [target / "include", *sorted(venv.glob("lib/*/site-packages/nvidia/*/include"))]
    env |= {"CPATH": ":".join(map(str, headers)), "LIBRARY_PATH": str(target / "lib")}
    env["MAX_JOBS"] = str(len(os.sched_getaffinity(0)))
    cpu, wall = timed([venv / "bin/python", "setup.py", "bdist_wheel"], plain, env)
    steps = [line.split() for line in next(plain.glob("build/*/.ninja_log")).read_text().splitlines()[1:]]
    longest = max(int(end) - int(start) for start, end, *_ in steps) / 1000

    os.environ["NVDISASM_PATH"] = str(cuobjdump / "bin")
    found = (kernels.kernels(extension(it), str(cuobjdump / "bin/cuobjdump")) for it in (plain, ours))
    compared = kernels.compare(*found)
    for name in compared.different:
        print("differs:", name)
    return {
        "cuda_compile": {"ours": our_cpu, "baseline": cpu},
        "cuda_compile_wall": {"ours": our_wall, "baseline": wall},
        "cuda_longest_job": {"ours": our_longest, "baseline": longest},
        **{f"cuda_kernels_{kind}": len(names) for kind, names in compared._asdict().items()},
    }
