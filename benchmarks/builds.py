"""knowngood's side of the build benchmark: the same images as bake.py, from empty caches."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from disk import layer_bytes

from knowngood.backends.building.base import BOOTSTRAPPED, ensure_base
from knowngood.backends.docker.client import connect, inspect_image
from knowngood.backends.docker.images import cache
from knowngood.backends.docker.images.buildx import ensure_buildx
from knowngood.backends.docker.images.engine import DockerEngine
from knowngood.core.model import DEFAULT_BASE_IMAGE, Indexes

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


def require_empty_caches() -> None:
    """Old engines hold on to some records until they restart. None can match a base that is made afresh."""
    client = connect()
    may_pull = os.environ.get("KNOWNGOOD_PULL") != "never"
    has_base = any(inspect_image(client, name) for name in (DEFAULT_BASE_IMAGE, BOOTSTRAPPED))
    if cache.own_records(client) and (may_pull or has_base):
        raise SystemExit("The engine still holds some of knowngood's build cache. Restart it, and try again.")


def measure() -> dict[str, float]:
    require_empty_caches()
    client = connect()
    # Neither side is charged for the base image or for buildx.
    ensure_base(DockerEngine(client, Indexes()), DEFAULT_BASE_IMAGE, Indexes(), print)
    ensure_buildx(Indexes())
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "matrix.toml")
        file.write_text(FOUR)
        cold, tags = knowngood("build", "-f", str(file))
        logs = "".join(log.read_text() for log in Path(folder).glob("results/logs/*/*-build.log"))
        first = max(map(float, re.findall(r"mmcv cpu seconds: ([\d.]+)", logs)))
        disk = layer_bytes(client, tags.split())
        file.write_text(FOUR + FIFTH)
        added, _ = knowngood("build", "-f", str(file))
    return {"cold_build": cold, "mmcv_compile": first, "disk": disk, "add_cell": added}
