"""A Python environment of this machine that knowngood did not make, as a subject to test."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from knowngood.backends.launch import Command, gpu_variables
from knowngood.backends.local.process import run_process
from knowngood.backends.local.runner import LocalRunner
from knowngood.backends.local.sandbox import Sandbox, Scratch
from knowngood.core.errors import InputError
from knowngood.core.model import SmokeSettings
from knowngood.evidence.record import Problem
from knowngood.trials.backend import Progress
from knowngood.trials.found import PROBE_SECONDS, first_with_torch
from knowngood.trials.job import SUITE, Job, Node
from knowngood.trials.output import Capture
from knowngood.trials.plan import Subject, Trial

_NOT_NAMED = Problem("not-run", "it needs --image, or a --level that names it")


class AsFound(Sandbox):
    """Keeps the user's variables and home, which are part of the environment that is tested."""

    @contextlib.contextmanager
    def command(self, job: Job, node: Node, env: dict[str, str], scratch: Scratch) -> Iterator[Command]:
        env = _own_environment() | env | gpu_variables("folder", node.gpus)
        # A copy of the suite, since the folder that holds the original also holds knowngood's dependencies.
        env["PYTHONPATH"] = ":".join(filter(None, [str(scratch.files / SUITE), env.get("PYTHONPATH")]))
        # A check's command, such as `python` or `torchrun`, must be this environment's.
        env["PATH"] = f"{os.path.dirname(job.python[0])}:{env.get('PATH', os.defpath)}"
        yield Command(job.command(node, str(scratch.files)), env)


class FoundRunner(LocalRunner):
    """``named`` holds the levels that the user asked for. Simulated nodes run only if they are among them."""

    name = "process"

    def __init__(self, host: str | None, named: tuple[str, ...]) -> None:
        super().__init__(host)
        self._named = named

    def plan(self, subject: Subject, smoke: SmokeSettings) -> list[Trial]:
        return [
            replace(trial, blocked=trial.blocked or _NOT_NAMED)
            if trial.level.startswith("multi-node") and trial.level not in self._named
            else trial
            for trial in super().plan(subject, smoke)
        ]

    def sandbox(self, subject: Subject, progress: Progress) -> Sandbox:
        return AsFound()


def _own_environment() -> dict[str, str]:
    paths = [os.path.abspath(each) for each in os.environ.get("PYTHONPATH", "").split(":") if each]
    return os.environ | {"PYTHONPATH": ":".join(paths)}


def of_environment(python: str | None) -> Subject:
    if python is None:
        paths = [sys.executable, shutil.which("python"), shutil.which("python3")]
    elif path := shutil.which(python):
        paths = [path]
    else:
        raise InputError(f"--python {python}: no such program", "Name an interpreter, as .venv/bin/python.")
    return first_with_torch(
        # Not resolved: a virtual environment's interpreter is a link to one that lacks its packages.
        [(path,) for path in dict.fromkeys(os.path.abspath(path) for path in paths if path)],
        lambda command: run_process(command, _own_environment(), Path("/"), PROBE_SECONDS, Capture(None)),
        "Activate the environment that has torch, or name its interpreter with --python.",
    )
