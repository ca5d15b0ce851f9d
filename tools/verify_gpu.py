"""``make verify-gpu``: tests one cell under each backend that this host offers, and writes one file.

The file is a report, as ``knowngood check --report`` writes it, of the first backend that ran a test. Under
``backends`` it has the report of each backend. The tests run in a copy of the matrix, so the file holds no
earlier result, and the project's own results stay as they are.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from knowngood import doctor
from knowngood.core.files import write_atomically
from knowngood.core.model import LEVELS, Plan
from knowngood.evidence import store
from knowngood.evidence.criteria import PassCriteria
from knowngood.matrix.plan import load_plan
from knowngood.trials.machine import detect
from knowngood.trials.summary import Summary, shareable, summarise


def prove(plan: Plan, options: list[str]) -> dict[str, Any]:
    """The report of one ``knowngood run`` with these options, and its exit status."""
    with tempfile.TemporaryDirectory(prefix=".verify-gpu-", dir=plan.folder) as name:  # Slurm's nodes see it.
        copy = Path(shutil.copy(plan.file, name))
        if plan.recipes_dir.exists():
            shutil.copytree(plan.recipes_dir, copy.parent / plan.recipes_dir.name)
        command = [sys.executable, "-m", "knowngood", "run", f"--file={copy}", *options]
        status = subprocess.run(command, stdout=sys.stderr).returncode
        results = store.load(copy.parent / plan.results_dir.name)
    if tests := [each for each in results if each.stage == "smoke"]:
        summary = summarise(tests, PassCriteria.of(plan.smoke, plan.folder), detect())
    else:
        reason = next((each.problem.reason for each in results if each.problem), "nothing ran")
        summary = Summary(status="error", reason=reason, levels=dict.fromkeys(LEVELS, "not-run"))
    return dict(json.loads(shareable(summary, tests, plan.folder))) | {"exit_status": status}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cell")
    parser.add_argument("--file", type=Path, default=Path("matrix.toml"))
    parser.add_argument("--report", type=Path, default=Path("gpu-report.json"))
    parser.add_argument("--backend", action="append", help="only this backend; may be repeated")
    parser.add_argument("--slurm", metavar="OPTIONS", help="submit the tests as jobs, with these options")
    parser.add_argument("--level", default="gpu", help="the level that must pass")
    given = parser.parse_args()

    if "gpu" in given.level and given.slurm is None and (no_gpu := detect().no_gpu):
        sys.exit(f"{no_gpu.reason}. On a cluster, pass --slurm='--partition=gpu --gres=gpu:2'.")
    able = ("apptainer", "folder") if given.slurm is not None else ("docker", "podman", "apptainer", "folder")
    options = [f"--only={given.cell}", f"--require-level={given.level}"]
    options += [] if given.slurm is None else [f"--slurm={given.slurm}"]
    plan, reports = load_plan(given.file, (given.cell,)), {}
    for backend in given.backend or [name for name in doctor.offered() if name in able]:
        print(f"== {backend}", file=sys.stderr)
        reports[backend] = prove(plan, [f"--backend={backend}", *options])
        first = min(reports.values(), key=lambda report: not report["results"])
        write_atomically(given.report, json.dumps(first | {"backends": reports}, indent=2).encode() + b"\n")
    if not reports:
        sys.exit("no backend works on this host: `knowngood doctor` says why")
    for backend, report in reports.items():
        print(f"{backend:<11}{report['status']}{': ' + report['reason'] if report['reason'] else ''}")
    print(f"wrote {given.report}")
    return int(any(report["exit_status"] for report in reports.values()))


if __name__ == "__main__":
    sys.exit(main())
