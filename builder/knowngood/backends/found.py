"""Finds the interpreter that has torch, in an image or an environment that no lock describes."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Sequence

import docker
import msgspec

from knowngood.backends.docker.client import image_content, inspect_image
from knowngood.backends.docker.sandbox import run_sandboxed
from knowngood.backends.process import run_process
from knowngood.core.errors import CellFailure, HostError, InputError
from knowngood.evidence.record import Image
from knowngood.trials.job import Node
from knowngood.trials.output import Capture, Ending
from knowngood.trials.plan import Subject

_SECONDS = 120
_REFERENCE = re.compile(r"[\w\[][\w./:@\[\]-]*", re.ASCII)

# It does not import torch: a torch that cannot be imported is for the suite to report.
_PROBE = """
import importlib.util, json, os, runpy, sys
torch = importlib.util.find_spec("torch")
if torch is None or not os.path.isfile(torch.origin or ""):
    sys.exit("no module named torch")
found = {"python": "%d.%d" % sys.version_info[:2]}
try:
    built = runpy.run_path(os.path.join(os.path.dirname(torch.origin), "version.py"))
    found.update(torch=built["__version__"].split("+")[0], cuda=built["cuda"] or "cpu")
except Exception:
    pass
print(json.dumps(found))
"""


def of_image(client: docker.DockerClient, reference: str, python: str | None) -> Subject:
    try:
        attributes = inspect_image(client, reference) if _REFERENCE.fullmatch(reference) else None
    except HostError as error:
        if "invalid reference format" not in error.message:
            raise
        attributes = None
    if attributes is None:
        raise InputError(
            f"the engine has no image {reference!r}", "`docker images` lists them; `docker pull` fetches one."
        )
    image = Image(reference, attributes["Id"], image_content(attributes), attributes.get("Size", 0))
    candidates: list[tuple[str, ...]] = [(python,)] if python else [("python",), ("python3",)]
    # Some images activate their environment there.
    if entrypoint := (attributes.get("Config") or {}).get("Entrypoint"):
        candidates.append((*entrypoint, python or "python"))
    return _first_with_torch(
        candidates,
        lambda command: run_sandboxed(client, image.id, command, Node(), {}, {}, _SECONDS, Capture(None)),
        image,
        "Name the interpreter with --python. The tests do not run as root, so it cannot lie under /root.",
    )


def of_environment(python: str | None) -> Subject:
    if python is None:
        paths = [sys.executable, shutil.which("python"), shutil.which("python3")]
    elif path := shutil.which(python):
        paths = [path]
    else:
        raise InputError(f"--python {python}: no such program", "Name an interpreter, as .venv/bin/python.")
    return _first_with_torch(
        # Not resolved: a virtual environment's interpreter is a link to one that lacks its packages.
        [(path,) for path in dict.fromkeys(os.path.abspath(path) for path in paths if path)],
        lambda command: run_process(command, {}, _SECONDS, Capture(None)),
        None,
        "Activate the environment that has torch, or name its interpreter with --python.",
    )


def _first_with_torch(
    candidates: Sequence[tuple[str, ...]],
    run: Callable[[Sequence[str]], Ending],
    image: Image | None,
    fix: str,
) -> Subject:
    answers = []
    for python in candidates:
        ending = run([*python, "-c", _PROBE])
        try:
            versions = msgspec.json.decode(ending.last_line, type=dict[str, str])
        except (msgspec.DecodeError, UnicodeDecodeError):
            versions = {}
        if "python" in versions:
            return Subject("check", "", None, image, versions, None, foreign=True, python=python)
        said = ending.exit.stopped or ending.excerpt.rpartition("\n")[2] or f"exit status {ending.exit.code}"
        answers.append(f"{' '.join(python)}: {said}")
    raise CellFailure("found no Python with torch", fix, "\n".join(answers))
