"""Time and memory of `knowngood plan --json`, start-up included, at 10,000 and 100,000 cells."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from knowngood import facts
from knowngood.facts import packages

RUNS = 3
_TORCHES = [release.version for release in facts.torch_releases()][10:35]


def _wide(cells: int) -> str:
    """Every axis in use, with impossible cells, their nearest ones, and exclusions to test against."""
    return f"""
        gpus = ["V100", "A100"]
        [[matrix]]
        python = ["3.8", "3.9", "3.10", "3.11", "3.12"]
        torch = {json.dumps(_TORCHES)}
        cuda = ["11.3", "11.8", "12.1", "cpu"]
        mmcv = ["1.7.2", "2.0.1", "2.1.0", "2.2.0", "none"]
        packages.mmdet = ["2.28.2", "3.3.0"]
        packages.numpy = {json.dumps([f"1.{minor}.0" for minor in range(cells // 5000)])}
        [[exclude]]
        python = "3.8"
        torch = "3.*"
    """


def _unshared(cells: int) -> str:
    """The worst case for the planner's caches: no two cells have the same packages."""
    return f"""
        [[matrix]]
        torch = "2.1.2"
        mmcv = {json.dumps(list(packages.get("mmcv").releases)[-50:])}
        packages.mmdet = {json.dumps(list(packages.get("mmdet").releases)[-20:])}
        packages.mmsegmentation = {json.dumps(list(packages.get("mmsegmentation").releases)[-10:])}
        packages.numpy = {json.dumps([f"1.{minor}.0" for minor in range(cells // 10000)])}
    """


def _run(file: Path, output: Path) -> tuple[float, float, float]:
    start = time.monotonic()
    with output.open("wb") as stream:
        command = [sys.executable, "-m", "knowngood", "plan", "--json", "-f", str(file)]
        process = subprocess.Popen(command, stdout=stream)
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"plan ended with status {process.returncode}")
    return time.monotonic() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def measure() -> dict[str, float]:
    """Each figure is the median of three runs."""
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        file, output = Path(folder, "matrix.toml"), Path(folder, "plan.json")
        for prefix, matrix in (("plan", _wide), ("plan_unshared", _unshared)):
            for cells in (10_000, 100_000):
                file.write_text(matrix(cells))
                runs = [_run(file, output) for _ in range(RUNS)]
                # Counted line by line: a child's peak memory includes what this process holds at the fork.
                with output.open("rb") as stream:
                    planned = sum(line.lstrip().startswith(b'"id":') for line in stream)
                if planned != cells:
                    raise SystemExit(f"planned {planned} cells, not {cells}")
                for unit, values in zip(
                    ("seconds", "cpu_seconds", "mb"), zip(*runs, strict=True), strict=True
                ):
                    figures[f"{prefix}_{cells}_{unit}"] = round(sorted(values)[RUNS // 2], 2)
    return figures


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
