"""Whether `compare` finds real silent changes, how often it raises a false alarm, and what it costs.

It works in a copy of benchmarks/upgrades/ with the folder backend, which needs about 30 GB. Name parts to run
only those. With --busy, a second process keeps one core busy.
"""

import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from knowngood.backends.folder.backend import path_of
from knowngood.evidence import comparison

OLD, NEW = "*transformers4.30.2*", "*transformers4.31.0*"
# The two cells, the check, the kind of difference, and words that say where it began.
CASES = [
    ("*torch1.13.1*", "*torch2.1.2*", "adam", "value", "the optimizer's update of parameter 2, at step 2"),
    ("*torch1.13.1*", "*torch2.1.2*", "multinomial", "random", "torch.multinomial"),
    ("*torch2.1.2*", "*torch2.13.0-cu130", "multinomial", "random", "torch.multinomial"),
    ("*torch2.1.2*", "*torch2.13.0-cu130", "resize", "value", "the output of Resize"),
    ("*torch2.1.2*", "*torch2.13.0-cu130", "namespace", "outcome", "UnpicklingError"),
    ("*torch1.13.1*", "*torch2.1.2*", "train", "random", "the output of Sequential.7"),  # Its dropout.
    (OLD, NEW, "bert", "outcome", "embeddings.position_ids"),
    ("*transformers4.57.1*", "*transformers5.0.0*", "tokenizer", "time", "seconds"),
]
AGREEING = [(OLD, NEW), (OLD, "*torch1.13.1*")]
REPEATS, PLANTED = 20, 10


def compare(folder: Path, baseline: str, candidate: str, check: str, *more: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "knowngood", "compare", baseline, candidate, f"--check={check}", *more]
    began = time.monotonic()
    done = subprocess.run(
        [*command, "--backend=folder", "--json"], cwd=folder, capture_output=True, text=True
    )
    if not done.stdout:
        raise RuntimeError(done.stderr)
    answer = json.loads(done.stdout) | {"status": done.returncode, "seconds": time.monotonic() - began}
    shown = {key: answer[key] for key in ("status", "differences", "undecided", "checks", "seconds")}
    print(check, baseline, candidate, json.dumps(shown), file=sys.stderr, flush=True)
    return dict(answer)


def cases(folder: Path) -> dict[str, float]:
    found = 0
    for baseline, candidate, check, kind, words in CASES:
        differences = compare(folder, baseline, candidate, check)["differences"]
        found += any(each["kind"] == kind and words in json.dumps(each) for each in differences)
    return {"compare_cases_found": found, "compare_cases": len(CASES)}


def agreeing(folder: Path) -> dict[str, float]:
    """Their time and memory may really differ, so only outcomes and values count."""
    answers = [compare(folder, *pair, "train", "--kind=value") for pair in AGREEING]
    return {"compare_agreeing_alarms": sum(each["status"] != 0 for each in answers)}


def itself(folder: Path) -> dict[str, float]:
    answers = [compare(folder, OLD, OLD, "train") for _ in range(REPEATS)]
    return {
        "compare_self_alarms": sum(each["status"] != 0 for each in answers),
        "compare_self_too_noisy": sum(bool(each["undecided"]) for each in answers),
        "compare_self_runs": statistics.median(each["checks"][0]["runs"] for each in answers),
    }


def planted(folder: Path) -> dict[str, float]:
    answers = [compare(folder, OLD, NEW, "planted") for _ in range(PLANTED)]
    found = [any(it["kind"] == "time" and it["ratio"] > 1 for it in each["differences"]) for each in answers]
    called_same = [not has and not each["undecided"] for has, each in zip(found, answers, strict=True)]
    return {"compare_planted_found": sum(found), "compare_planted_called_same": sum(called_same)}


def overhead(folder: Path) -> dict[str, float]:
    """A whole comparison, over as many bare runs of the script, timed before and after it."""
    compare(folder, OLD, OLD, "train", "--kind=outcome")
    python = path_of(comparison.load(folder / "results")[-1].baseline.content or "") / "bin/python"

    def bare() -> float:
        began = time.monotonic()
        subprocess.run([python, "train.py"], cwd=folder, check=True, capture_output=True)
        return time.monotonic() - began

    shares = []
    for _ in range(3):
        before, answer = [bare() for _ in range(3)], compare(folder, OLD, OLD, "train", "--budget=0")
        seconds = statistics.fmean([*before, *(bare() for _ in range(3))])
        print(f"a bare run takes {seconds:.2f} s", file=sys.stderr)
        shares.append(100 * (answer["seconds"] / (answer["checks"][0]["runs"] * seconds) - 1))
    return {"compare_overhead_percent": statistics.median(shares)}


PARTS = {each.__name__: each for each in (cases, agreeing, itself, planted, overhead)}


@contextlib.contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def measure(parts: tuple[str, ...] = tuple(PARTS)) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as top:
        folder = Path(shutil.copytree(Path(__file__).with_name("upgrades"), os.path.join(top, "upgrades")))
        shutil.copytree(Path(__file__).parents[1] / "catalogue/checks", folder / "checks")
        return {name: value for part in parts for name, value in PARTS[part](folder).items()}


if __name__ == "__main__":
    with busy_core() if "--busy" in sys.argv else contextlib.nullcontext():
        print(
            json.dumps(measure(tuple(it for it in sys.argv[1:] if it != "--busy") or tuple(PARTS)), indent=2)
        )
