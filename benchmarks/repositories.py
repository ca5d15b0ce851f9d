"""How many real repositories start their main script after `knowngood init`, with no edit by hand.

    python benchmarks/repositories.py CHECKOUTS WORK [--only NAME]... [--gpu NAME] [--script NAME=PATH]...

CHECKOUTS holds one git checkout for each repository. Each is copied into WORK, and is left as it is.
WORK also gets the logs, a cache of its own and tally.json. Run it again with the same WORK to go on.

After `init`, the script is started with --help in the picked environment, with none of knowngood's hooks.
The script is the one that the matrix's first `start` check names, unless --script names another.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import tomli

from knowngood.core.files import cache_dir, write_atomically

KNOWNGOOD = [sys.executable, "-m", "knowngood"]
START_SECONDS = 180
LEAST_FREE_BYTES = 20 * 10**9
# What keeps a script from starting in any environment on a host with no GPU and no internet.
APART = {
    "needs a GPU": r"Found no NVIDIA driver|No CUDA GPUs are available|libcuda\.so|0 active drivers"
    r"|imported without a GPU|Torch not compiled with CUDA|no CUDA-capable device",
    # --pypi-builds compiles none, and takes no wheel from a package's own site.
    "needs CUDA kernels": r"has no CPU ops|has no CPU-only build",
    "needs a download": r"URLError|ConnectionError|Max retries exceeded|LocalEntryNotFoundError"
    r"|couldn't connect to|Could not resolve host|is unreachable|without the network"
    r"|Hub either",
}
ASKS_FOR_APT = re.compile(r"apt-get install ([\w.+ -]+)`")
APT_INSTALL = ["apt-get", "install", "-qq", "--no-install-recommends"]
# An error in an import statement. One after the imports, such as a missing data set, is a start.
AT_IMPORT = re.compile(r"^(ImportError|ModuleNotFoundError|SyntaxError)\b|^ +(from \S+ )?import \S", re.M)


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


def apart(text: str) -> str | None:
    return next((kind for kind, pattern in APART.items() if re.search(pattern, text)), None)


def main_script(matrix: Path) -> list[str] | None:
    checks = tomli.loads(matrix.read_text()).get("smoke", {}).get("check", []) if matrix.exists() else []
    for check in (each for each in checks if each.get("start")):
        command = ["python", check["script"]] if "script" in check else check["command"]
        return shlex.split(command) if isinstance(command, str) else command
    return None


def start(command: list[str], copy: Path, log: Path) -> str:
    """The outcome of a repository whose cell is green."""
    shell = ["shell", "--backend", "folder", "--level", "cpu", "--"]
    shell += ["env", "QT_QPA_PLATFORM=offscreen"]  # This host has no display.
    if call([*shell, "python", "-c", "pass"], copy, log, log, 900) != 0:
        return "green, with no shell"
    log.write_bytes(b"")
    status = call([*shell, *command, "--help"], copy, log, log, START_SECONDS)
    text = log.read_text(errors="replace")
    last = text.rpartition("Traceback (most recent call last)")[2]
    has_crashed = status is not None and (status < 0 or status > 125)
    if status in (0, None) or not (has_crashed or AT_IMPORT.search(last)):
        return "starts"
    return apart(last) or "green, and does not start"


def measure(checkout: Path, options: argparse.Namespace) -> dict[str, Any]:
    work, name = options.work, checkout.name
    copy, answer, log = work / "copies" / name, work / f"{name}.json", work / f"{name}.init.log"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(checkout, copy, symlinks=True)
    log.write_bytes(b"")
    arguments = ["init", "--backend", "folder", "--level", "cpu", "--json"]
    arguments += [] if options.own_builds else ["--pypi-builds"]
    arguments += ["--gpu", options.gpu] if options.gpu else []
    began = time.monotonic()
    installed: list[str] = []
    while True:
        answer.write_bytes(b"")
        status = call(arguments, copy, answer, log, options.limit)
        asked = ASKS_FOR_APT.findall(log.read_text(errors="replace").rpartition("\nerror: ")[2])
        names = [each for each in " ".join(asked).split() if each not in installed]
        if not (status and names and options.apt):
            break
        subprocess.run([*APT_INSTALL, *names], check=True, stdout=subprocess.DEVNULL)
        installed += names
    minutes, text = round((time.monotonic() - began) / 60, 1), log.read_text(errors="replace")
    found = json.loads(answer.read_text() or "{}")
    result = {"minutes": minutes, "rounds": len(re.findall(r"^\[[\d:]+\] round \d", text, re.M))}
    result |= {"id": found.get("id"), "edits": [edit["key"] for edit in found.get("edits", ())]}
    result |= {"apt": installed}
    if status is None:
        return result | {"outcome": "no end in time"}
    if status != 0:
        reason = text.rpartition("\nerror: ")[2][-800:]
        return result | {"outcome": apart(reason) or "red", "reason": reason}
    scripts = dict(each.split("=", 1) for each in options.script)
    command = ["python", scripts[name]] if name in scripts else main_script(copy / "matrix.toml")
    if command is None:
        return result | {"outcome": "green, with no script"}
    return result | {"outcome": start(command, copy, work / f"{name}.start.log"), "script": command[-1]}


def free(cache: Path) -> None:
    """The downloads stay while there is room, so that the next repository need not fetch the same torch."""
    shutil.rmtree(cache_dir("folders"), ignore_errors=True)
    if cache.exists() and shutil.disk_usage(cache).free < LEAST_FREE_BYTES:
        shutil.rmtree(cache)


def totals(results: dict[str, dict[str, Any]]) -> dict[str, object]:
    counted = [each for each in results.values() if each["outcome"] not in APART]
    started = [each for each in counted if each["outcome"] == "starts"]
    medians = {
        f"median {key}": statistics.median(each[key] for each in started) if started else None
        for key in ("rounds", "minutes")
    }
    outcomes = Counter(each["outcome"] for each in results.values())
    return {"started": len(started), "of": len(counted), **medians, "outcomes": outcomes}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkouts", type=Path)
    parser.add_argument("work", type=lambda text: Path(text).resolve())
    parser.add_argument("--only", action="append", metavar="NAME", help="only this checkout, and again")
    parser.add_argument("--script", action="append", default=[], metavar="NAME=PATH", help="its main script")
    parser.add_argument("--gpu", metavar="NAME", help="pass it to init")
    parser.add_argument("--apt", action="store_true", help="install the Debian packages that init asks for")
    parser.add_argument("--own-builds", action="store_true", help="init without --pypi-builds")
    parser.add_argument("--limit", type=int, default=3600, metavar="SECONDS", help="for each init")
    options = parser.parse_args()
    found = {path.name: path for path in sorted(options.checkouts.glob("[!.]*")) if path.is_dir()}
    if not found or set(options.only or ()) - found.keys():
        parser.error(f"{options.checkouts} holds these checkouts: {', '.join(found) or 'none'}")
    tally, cache = options.work / "tally.json", options.work / "cache"
    if not tally.exists() and any(options.work.glob("*")):
        parser.error(f"{options.work} is neither empty nor the folder of an earlier run")
    results = json.loads(tally.read_text())["repositories"] if tally.exists() else {}
    os.environ["KNOWNGOOD_CACHE_DIR"] = str(cache)

    def save() -> None:
        document = {"totals": totals(results), "repositories": results}
        write_atomically(tally, json.dumps(document, indent=2).encode() + b"\n")

    save()
    for name in options.only or [each for each in found if each not in results]:
        try:
            results[name] = result = measure(found[name], options)
        finally:
            free(cache)
        print(f"{name}: {result['outcome']}, {result['rounds']} rounds, {result['minutes']} min", flush=True)
        save()
    print(json.dumps(totals(results), indent=2))


if __name__ == "__main__":
    main()
