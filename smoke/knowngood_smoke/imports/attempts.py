"""Runs the probe in a new process, and turns its events, its crash or its hang into failures."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from typing import Dict, List, NamedTuple, Optional, Set

from knowngood_smoke.imports import probe
from knowngood_smoke.processes import describe_status

IMPORT_LIMIT = 180.0
"""Seconds for one import."""

# With these, a package may wait for the other ranks as it is imported.
_LAUNCHER = re.compile(r"(LOCAL_|GROUP_|ROLE_)?(RANK|WORLD_SIZE)$|MASTER_(ADDR|PORT)$|TORCHELASTIC_")


class Failure(NamedTuple):
    messages: List[str]
    """The error, then those that led to it."""
    absent: Optional[str] = None
    """The top-level module that it could not find."""
    unasked: bool = False
    """It is a compiled module, and the packages above it imported without asking for it."""
    hung: bool = False


class Results(NamedTuple):
    outcomes: Dict[str, Optional[Failure]]
    """By target; None if it loaded. Targets that were not reached are left out."""
    loaded: Set[str]
    """The real paths of the binaries that loaded."""
    refused: Dict[str, Failure]
    """By real path, the binaries that failed to load, even where the package caught the error."""
    output: str
    """The end of what the process printed."""


def attempt(
    first: List[str], then: List[str], paths: Dict[str, str], folder: str, deadline: float
) -> Results:
    """Tries the targets as ``probe`` describes. ``deadline`` is on the clock of ``time.monotonic``."""
    folder = tempfile.mkdtemp(dir=folder)
    plan, events, output = (os.path.join(folder, name) for name in ("plan", "events", "output"))
    with open(plan, "w") as stream, open(events, "w"):
        json.dump({"first": first, "then": then, "paths": paths}, stream)
    with open(output, "wb") as log:
        process = subprocess.Popen(
            [sys.executable, os.path.abspath(probe.__file__), plan, events],
            cwd=folder,
            env=_environment(folder),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        hang = _wait(process, events, deadline)
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    results = Results({}, set(), {}, _tail(output))
    running: Optional[str] = [*first, *then][0]
    for event in probe.read_events(events):
        if "target" in event:
            results.outcomes[event["target"]] = Failure(**event["error"]) if event["error"] else None
            for path, error in event["loads"].items():
                if error is None:
                    results.loaded.add(path)
                elif path != event["target"]:
                    results.refused[path] = Failure(**error)
        elif "code" in event and running:
            results.outcomes[running] = Failure([describe_status(event["code"])])
        running = event.get("started")
    if running:
        crash = Failure([describe_status(process.returncode) + _last_line(results.output)])
        results.outcomes[running] = hang or crash
    return results


def _wait(process: "subprocess.Popen[bytes]", events: str, deadline: float) -> Optional[Failure]:
    """Waits for the process to end. Gives a failure if an import, or the whole check, runs out of time."""
    size, since = 0, time.monotonic()
    while process.poll() is None:
        time.sleep(0.02)
        now, written = time.monotonic(), os.path.getsize(events)
        if written != size:
            size, since = written, now
        if now - since > IMPORT_LIMIT:
            return Failure([f"still running after {now - since:.0f} s"], hung=True)
        if now > deadline:
            message = f"still running after {now - since:.0f} s, when the check's time ran out"
            return Failure([message], hung=True)
    return None


def _environment(folder: str) -> Dict[str, str]:
    env = {name: value for name, value in os.environ.items() if not _LAUNCHER.match(name)}
    if env.get("PYTHONPATH"):
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, env["PYTHONPATH"].split(os.pathsep)))
    if not os.access(os.path.expanduser("~"), os.W_OK):
        env["HOME"] = folder  # Many packages make a cache as they are imported.
    return env


def _last_line(output: str) -> str:
    """The last line before faulthandler's dump, such as the message of a C++ exception."""
    lines = output.partition("Fatal Python error: ")[0].strip().splitlines()
    return f" after printing: {lines[-1].strip()}" if lines else ""


def _tail(path: str) -> str:
    with open(path, "rb") as stream:
        stream.seek(max(0, os.path.getsize(path) - 16384))
        return stream.read().decode(errors="replace")
