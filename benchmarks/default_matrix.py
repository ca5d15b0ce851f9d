"""`make matrix` in a fresh clone, from empty caches and then with nothing changed."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from builds import knowngood, require_empty_caches

from knowngood.build.housekeeping import disk_usage
from knowngood.engine.client import connect
from knowngood.files import cache_dir

ROOT = Path(__file__).parents[1]


def engine_bytes() -> int:
    usage = disk_usage(connect())
    return int(
        usage["LayersSize"]
        + sum(record["Size"] for record in usage["BuildCache"] or () if not record["Shared"])
    )


def folder_bytes(*folders: Path) -> int:
    lines = subprocess.check_output(
        ["du", "--summarize", "--total", "--bytes", *folders], text=True
    ).splitlines()
    return int(lines[-1].split()[0])


def measure() -> dict[str, float]:
    require_empty_caches()
    before = engine_bytes()
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["git", "clone", "--quiet", ROOT, folder], check=True)

        def make(output: int | None) -> float:
            start = time.monotonic()
            subprocess.run(["make", "--silent", "-C", folder, "matrix"], stdout=output, check=True)
            return time.monotonic() - start

        cold = make(None)
        disk = engine_bytes() - before + folder_bytes(cache_dir(), Path(folder))
        again = statistics.median(make(subprocess.DEVNULL) for _ in range(5))
        # The images outlive the clone, and so should their evidence.
        knowngood("merge", "-f", str(ROOT / "matrix.toml"), f"{folder}/results")
    return {"matrix_cold": cold, "matrix_disk": disk, "matrix_rerun": again}
