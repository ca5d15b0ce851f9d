"""Runs users' checks in the real suite with this interpreter, whose torch is a stand-in."""

import json
import os
import subprocess
import sys
from pathlib import Path

from knowngood_smoke import transfer
from smoke.distributions import TORCH, install

PYTHON = sys.executable
SUITE = Path(transfer.__file__).parents[1]


def make_project(folder, files):
    install(folder / "site", "torch", TORCH)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def options(checks):
    return ["--json", f"--user-checks={json.dumps(checks)}", *(f"--only={check['name']}" for check in checks)]


def start(project, checks, *more, path=(), python=PYTHON, **env):
    env |= {
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # This environment's plugins take most of pytest's start.
        "PYTHONPATH": os.pathsep.join(map(str, [SUITE, project / "site", *path])),
        "PATH": os.pathsep.join([os.path.dirname(python), os.defpath]),
    }
    command = [python, "-m", "knowngood_smoke", *options(checks), *more]
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE)


def read(stdout):
    """Each check's entry by its name, with the contents of the ``files`` that it sent."""
    *lines, last = stdout.splitlines()
    report = json.loads(transfer.unpack(last))
    assert not report["problem"]
    entries = {check["name"]: check | {"files": {}} for check in report["checks"]}
    for piece in map(transfer.parse, lines):
        files = entries[piece.check]["files"]
        files[piece.path] = files.get(piece.path, b"") + piece.data
    return entries


def finish(process):
    return read(process.communicate()[0])


def outcome(entry):
    """The status and detail, which all ranks share."""
    (found,) = {(rank["status"], rank["detail"]) for rank in entry["ranks"]}
    return found
