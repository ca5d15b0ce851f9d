"""Time and memory of ``table`` and ``pick`` over 10,000 and 100,000 results, and of ``publish`` over 10,000.

The results are made up: 20 for each cell, which is built, pushed, and tested at every level on two hosts
with four GPUs. Almost none is superseded, which is the costly case, and one cell in twenty has failed.
An argument takes the place of the 10,000, as a multiple of 400. The 100,000 take 1.3 GB of disk, and the
JSON table half as much again.
"""

import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from knowngood.core.model import LEVELS, Cell, Plan, is_gpu_level
from knowngood.evidence import store
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.record import Attempt, BinaryKernels, CheckRun, Host, Image, Rank, Result, Static
from knowngood.matrix.plan import load_plan
from knowngood.recipe.lock.model import Lock, Pin
from knowngood.recipe.stored import recipe_hash, stored_files

RESULTS = 10_000
RUNS, LARGE_RUNS = 5, 3
MATRIX = """
[[matrix]]
python = ["3.8", "3.9", "3.10", "3.11"]
torch = ["2.0.1", "2.1.0", "2.1.1", "2.1.2", "2.2.2"]
cuda = "11.8"
mmcv = "2.1.0"
packages = {{ einops = {versions} }}
"""
GPUS = {
    "a": [("Tesla V100", "7.0"), ("Tesla T4", "7.5")],
    "b": [("NVIDIA A100", "8.0"), ("NVIDIA H100", "9.0")],
}
COMMANDS = {
    "table_text": ["table"],
    "table_json": ["table", "--format", "json"],
    "pick": ["pick", "--torch", ">=2.0", "--mmcv", "2.*", "--gpu", "A100", "--level", "multi-gpu"],
}
TRACEBACK = "Traceback (most recent call last):\n{}RuntimeError: CUDA error: an illegal memory access at {}"


def measure(results: int = RESULTS) -> dict[str, float]:
    """For each command, the medians of wall seconds, of CPU seconds as ``_cpu`` and of MB as ``_peak_mb``.

    The names for ten times as many results have that number in them, as ``pick_100000_cpu``.
    """
    figures: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder), results)
        for name, arguments in COMMANDS.items():
            figures |= _medians(name, arguments, folder, RUNS)
        figures |= _medians("publish", ["publish", "--out", "site"], folder, 1)
        figures["table_json_mb"] = round(Path(folder, "site", "table.json").stat().st_size / 1e6)
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder), 10 * results)
        for name, arguments in COMMANDS.items():
            figures |= _medians(f"{name}_{10 * results}", arguments, folder, LARGE_RUNS)
    return figures


def fill(folder: Path, results: int = RESULTS) -> None:
    versions = [f"0.{minor}.0" for minor in range(results // 400)]
    (folder / "matrix.toml").write_text(MATRIX.format(versions=json.dumps(versions)))
    plan = load_plan(folder / "matrix.toml")
    criteria = PassCriteria.of(plan.smoke, folder)
    dice = random.Random(0)
    count = 0
    for number, cell in enumerate(plan.cells):
        for result in itertools.islice(_results(plan, cell, criteria, dice, number % 20 == 0), 20):
            data = msgspec.json.encode(result)
            path = store.path_of(plan.results_dir, result, data)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            count += 1
    if count != results or any(cell.status != "possible" for cell in plan.cells):
        raise RuntimeError(f"the matrix no longer gives {results} results of possible cells")


def _results(
    plan: Plan, cell: Cell, criteria: PassCriteria, dice: random.Random, fails: bool
) -> Iterator[Result]:
    recipe = plan.recipes_dir / cell.id
    recipe.mkdir(parents=True)
    layers = {"python": "python", "torch": "torch", "torchvision": "torch", "mmcv": "mmcv"}
    layers |= {f"package-{n}": "packages" for n in range(86)}
    pins = tuple(
        Pin(layer, name, "1.0", "pypi", "x" * 90 + ".whl", dice.randbytes(32).hex())
        for name, layer in layers.items()
    )
    lock = Lock(inputs=cell.inputs(), date=None, cuda=cell.cuda, pins=pins)
    (recipe / "lock.json").write_bytes(msgspec.json.encode(lock))
    (recipe / "Dockerfile").write_text("# a line of a Dockerfile\n" * 200)
    (recipe / "requirements.txt").write_bytes(msgspec.json.encode(pins[:40]))

    content = dice.randbytes(32).hex()
    image = Image(f"knowngood:{cell.id}-{content[:12]}", f"sha256:{content}", content, 6 << 30, content)
    named = {"python": f"{cell.python}.9", "cuda": cell.cuda, "torch": cell.torch, "mmcv": cell.mmcv}
    more = {"torchvision": cell.torchvision, "mmengine": "0.10.3", "numpy": "1.26.2", **dict(cell.packages)}
    versions = {name: version for name, version in {**named, **more}.items() if version}
    base = Result(
        cell=cell.id,
        inputs=cell.inputs(),
        recipe=recipe_hash(stored_files(plan.recipes_dir, cell)),
        stage="build",
        image=image,
        versions=versions,
    )

    def record(**fields: object) -> Result:
        fresh = Result(cell="", inputs="", recipe=None, stage="build")
        return msgspec.structs.replace(base, id=fresh.id, time=fresh.time, **fields)

    yield record(host=Host("a"))
    yield record(stage="push", image=msgspec.structs.replace(image, pushed=f"example.org/x@sha256:{content}"))
    kernels = BinaryKernels(["5.0", "6.0", "7.0", "7.5", "8.0", "8.6", "9.0"])
    static = Static(dict.fromkeys(("torch", "torchvision", "mmcv"), kernels), "cuda")
    for host, level in itertools.product(GPUS, LEVELS):
        size = 2 if level.startswith("multi") else 1
        for gpu, sm in GPUS[host] if is_gpu_level(level) else [(None, None)]:
            checks = [
                CheckRun(name, check.revision, check.core, [_passed(rank, dice) for rank in range(size)])
                for name, check in criteria.expected(level, versions).items()
            ]
            if fails and sm == "9.0":
                detail = TRACEBACK.format('  File "check.py", line 1, in check\n' * 12, content[:8])
                next(run for run in checks if run.core).ranks[0] = Rank(0, "failed", detail)
            yield record(
                stage="smoke",
                level=level,
                host=Host(host, gpu, sm, size if gpu else 0, gpu and "535.104.05", 1 + ("node" in level)),
                suite=criteria.suite,
                static=static,
                attempts=[Attempt(size, checks)] * (2 if fails and sm == "9.0" else 1),
                log=f"logs/{cell.id}/{level}.log",
            )


def _passed(rank: int, dice: random.Random) -> Rank:
    return Rank(rank, "passed", "", round(dice.random(), 3))


def _medians(name: str, arguments: list[str], folder: str, runs: int) -> dict[str, float]:
    columns = zip(*(_run(arguments, folder) for _ in range(runs)), strict=True)
    names = (name, f"{name}_cpu", f"{name}_peak_mb")
    return {each: round(statistics.median(column), 3) for each, column in zip(names, columns, strict=True)}


def _run(arguments: list[str], folder: str) -> tuple[float, float, int]:
    """Wall seconds, CPU seconds and peak MB."""
    command = [sys.executable, "-m", "knowngood", *arguments]
    answer = b"index.html" if arguments[0] == "publish" else b"py3.11-torch2.2.2"
    with tempfile.TemporaryFile() as output:
        began = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        # Read line by line: a child's peak memory includes what this process holds at the fork.
        output.seek(0)
        said = {word for line in output for word in (answer, b"warning") if word in line}
        if status or said != {answer}:
            output.seek(0)
            raise RuntimeError(f"{' '.join(arguments)} did not answer from the results: {output.read(500)!r}")
    return seconds, usage.ru_utime + usage.ru_stime, round(usage.ru_maxrss * 1024 / 1e6)


if __name__ == "__main__":
    print(json.dumps(measure(*map(int, sys.argv[1:2])), indent=2))
