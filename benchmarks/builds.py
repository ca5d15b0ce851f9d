"""Four images from empty caches, then a fifth: by knowngood, at the limit, and by bake with pip and uv."""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import bake
import limit
from cpu_profile import profiled
from disk import engine_bytes, folder_bytes
from empty import CAN_START_ENGINE, empty_cache, empty_engine, require_empty_build_cache, storage_driver
from figures import Figures

from knowngood.backends.docker.client import connect
from knowngood.core.files import cache_dir
from knowngood.matrix.plan import load_plan
from knowngood.recipe.lock.model import Lock
from knowngood.recipe.stored import read_lock

FOUR = """
[[matrix]]
python = ["3.9", "3.10"]
torch = "2.1.2"
mmcv = ["none", "2.1.0"]
mmcv_ops = "cpu"
"""
FIFTH = """
[[matrix]]
python = "3.11"
torch = "2.1.2"
mmcv = "2.1.0"
mmcv_ops = "cpu"
"""


def knowngood(*arguments: str) -> tuple[float, str]:
    start = time.monotonic()
    done = subprocess.run(
        [sys.executable, "-m", "knowngood", *arguments], stdout=subprocess.PIPE, text=True, check=True
    )
    return time.monotonic() - start, done.stdout


def ours(file: Path) -> dict[str, float]:
    client = connect()

    def disk() -> int:
        return engine_bytes(client) + folder_bytes(cache_dir())

    before = disk()
    file.write_text(FOUR)
    with profiled("cold_build_cpu") as cold_profile:
        cold, _ = knowngood("build", "-f", str(file))
    logs = "".join(log.read_text() for log in file.parent.glob("results/logs/*/*-build.log"))
    first = max(map(float, re.findall(r"mmcv cpu seconds: ([\d.]+)", logs)))
    figures = {"cold_build": cold, "mmcv_compile": first, "disk": disk() - before}
    file.write_text(FOUR + FIFTH)
    with profiled("add_cell_cpu") as add_profile:
        figures["add_cell"], _ = knowngood("build", "-f", str(file))
    return figures | cold_profile | add_profile


def measure() -> Figures:
    if not CAN_START_ENGINE:
        require_empty_build_cache()
    figures: dict[str, dict[str, float | str]] = {}

    def take(side: str, measured: dict[str, float]) -> None:
        print(side, measured, flush=True)
        for name, value in measured.items():
            figures.setdefault(name, {})[side] = value

    with empty_cache(), empty_engine(), tempfile.TemporaryDirectory() as folder:
        take("ours", ours(file := Path(folder, "matrix.toml")))
        locks, driver = mmcv_locks(file), storage_driver()
    take("limit", limit.measure(locks))
    for side, installer in (("baseline", "pip"), ("baseline_uv", "uv")):
        with empty_engine() as base:
            take(side, bake.measure(base, locks, installer))
    for name in ("cold_build", "add_cell", "disk"):
        figures[name]["driver"] = driver
    return figures


def mmcv_locks(file: Path) -> dict[str, Lock]:
    """By Python. They hold all that the cells without mmcv do."""
    plan = load_plan(file)
    return {it.python: lock for it in plan.cells if it.mmcv and (lock := read_lock(plan.recipes_dir, it))}
