"""How many real repositories import, lock and pass at the cpu level, with no edit to the matrix.

    python benchmarks/repositories.py CHECKOUTS [--run] [--only NAME]... [--out tally.json]

CHECKOUTS holds one git checkout for each repository. Each is copied first, and is left as it is.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

KNOWNGOOD = [sys.executable, "-m", "knowngood"]


def call(arguments: list[str], folder: Path, output: Path, errors: Path, limit: int) -> int | None:
    """The exit status, or ``None`` if time ran out."""
    with output.open("ab") as out, errors.open("ab") as err:
        process = subprocess.Popen(
            [*KNOWNGOOD, *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            start_new_session=True,
        )
        try:
            return process.wait(limit)
        except subprocess.TimeoutExpired:
            return None
        finally:
            stop(process)


def stop(process: subprocess.Popen[bytes]) -> None:
    """An interrupt first, so that knowngood ends the programs that it started."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGINT)
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def reason(log: Path) -> str:
    """From the first line that names a failure, or else the end of the log."""
    lines = [line.strip() for line in log.read_text(errors="replace").splitlines() if line.strip()]
    starts = ("failed:", "error:", "impossible:", "not-run:")
    first = next((index for index, line in enumerate(lines) if line.lower().startswith(starts)), -8)
    return " ".join(lines[first:][:8])[:800]


def why_not_passed(folder: Path) -> str | None:
    """From the table, since the exit status of ``run`` speaks of every level, and not of a cell left out."""
    done = subprocess.run(
        [*KNOWNGOOD, "table", "--format", "json"], cwd=folder, capture_output=True, text=True
    )
    if not done.stdout:
        return done.stderr.strip()
    cell = json.loads(done.stdout)["cells"][0]
    if cell["levels"].get("cpu") == "passed":
        return None
    return f"{cell['status']}: {cell['reason'] or cell['level_reasons'].get('cpu')}"


def measure(checkout: Path, work: Path, options: argparse.Namespace) -> dict[str, object]:
    copy = work / checkout.name
    shutil.copytree(checkout, copy, symlinks=True)
    for earlier in copy.glob("dockerfiles/*/lock.json"):
        earlier.unlink()
    stages = {
        "import": (["import", ".", *([] if options.own_builds else ["--pypi-builds"])], 120),
        "lock": (["render"], options.lock_limit),
    }
    if options.run:
        stages["run"] = (["run", "--backend", "folder", "--drop"], options.run_limit)
    (copy / "matrix.toml").write_bytes(b"")
    passed: list[str] = []
    seconds: dict[str, float] = {}
    result: dict[str, object] = {"passed": passed, "seconds": seconds}
    for stage, (arguments, limit) in stages.items():
        log, start = work / f"{checkout.name}.{stage}.log", time.monotonic()
        status = call(arguments, copy, copy / "matrix.toml" if stage == "import" else log, log, limit)
        seconds[stage] = round(time.monotonic() - start, 1)
        if status is None:
            why = f"no end after {limit} seconds"
        elif stage == "run":
            why = why_not_passed(copy)
        else:
            is_unlocked = stage == "lock" and not any(copy.glob("dockerfiles/*/lock.json"))
            why = reason(log) if status or is_unlocked else None
        if why is not None:
            return result | {"failed": stage, "reason": why}
        passed.append(stage)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkouts", type=Path)
    parser.add_argument("--run", action="store_true", help="also install each in a folder, and test it")
    parser.add_argument("--only", action="append", metavar="NAME", help="only this checkout")
    parser.add_argument("--own-builds", action="store_true", help="import without --pypi-builds")
    parser.add_argument("--lock-limit", type=int, default=300, metavar="SECONDS")
    parser.add_argument("--run-limit", type=int, default=1800, metavar="SECONDS")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="keep the copies and logs in this new folder"
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="write the tally here after each repository")
    options = parser.parse_args()
    found = {path.name: path for path in sorted(options.checkouts.glob("[!.]*")) if path.is_dir()}
    if not found or set(options.only or ()) - found.keys():
        parser.error(f"{options.checkouts} holds these checkouts: {', '.join(found) or 'none'}")
    if options.keep:
        options.keep.mkdir(parents=True)
    results: dict[str, dict[str, object]] = {}
    totals = dict.fromkeys(("repositories", "import", "lock", *(["run"] if options.run else [])), 0)
    for name in options.only or found:
        with tempfile.TemporaryDirectory() as scratch:
            results[name] = result = measure(found[name], (options.keep or Path(scratch)).resolve(), options)
        for stage in totals:
            totals[stage] += stage == "repositories" or stage in result["passed"]
        print(
            f"{name}: {result.get('failed', 'nothing')} failed. {result.get('reason', '')}", file=sys.stderr
        )
        tally = json.dumps({"totals": totals, "repositories": results}, indent=2)
        if options.out:
            options.out.write_text(tally + "\n")
    print(tally)


if __name__ == "__main__":
    main()
