"""Runs the suite with an interpreter of this machine, with no container."""

import contextlib
import os
import selectors
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from knowngood.core.errors import InputError
from knowngood.core.model import SmokeSettings
from knowngood.evidence.record import Problem, Result
from knowngood.trials.backend import Runner, Say
from knowngood.trials.found import PROBE_SECONDS, first_with_torch
from knowngood.trials.job import SUITE, Job, Node, suite_snapshot
from knowngood.trials.machine import Machine, detect
from knowngood.trials.nvidia import Gpu, busy_error, busy_gpus
from knowngood.trials.output import Capture, Exit, NodeOutput
from knowngood.trials.plan import Subject, Trial, plan_trials
from knowngood.trials.run import run_trial

_NEEDS_IMAGE = Problem("not-run", "nodes are containers, so it needs --image")


class ProcessRunner(Runner):
    @cached_property
    def machine(self) -> Machine:
        return detect()

    def plan(self, subject: Subject, smoke: SmokeSettings) -> list[Trial]:
        return [
            replace(trial, blocked=trial.blocked or _NEEDS_IMAGE) if trial.host.nodes > 1 else trial
            for trial in plan_trials(subject, self.machine, smoke)
        ]

    def test(
        self, subject: Subject, trial: Trial, smoke: SmokeSettings, folder: Path, log: Path, show: Say
    ) -> Result:
        gpus: list[Gpu] = []

        def launch(job: Job) -> list[tuple[Node, NodeOutput]]:
            if len(gpus) < trial.host.gpu_count:
                busy = {} if smoke.share_gpus else busy_gpus()
                gpus.extend([gpu for gpu in trial.candidates if gpu.uuid not in busy][: trial.host.gpu_count])
                if len(gpus) < trial.host.gpu_count:
                    raise busy_error(trial.candidates, busy)
            node = Node(gpus=tuple(gpus))
            # By index, because torch 1.13 counts no devices when it is given UUIDs.
            visible = ",".join(gpu.uuid if gpu.is_slice else str(gpu.index) for gpu in gpus)
            env = job.env | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": visible}
            show(f"testing {trial.level}")
            return [(node, run_process(job.command(node), env, job.limit, Capture(log)))]

        return run_trial(subject, trial, smoke, folder, log, launch)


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
        lambda command: run_process(command, {}, PROBE_SECONDS, Capture(None)),
        None,
        "Activate the environment that has torch, or name its interpreter with --python.",
    )


def run_process(command: Sequence[str], env: Mapping[str, str], limit: float, capture: Capture) -> NodeOutput:
    with tempfile.TemporaryDirectory(prefix="knowngood-", ignore_cleanup_errors=True) as scratch:
        # A copy, since the folder that holds the suite also holds knowngood's own dependencies.
        for name, content in suite_snapshot()[1].items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).write_bytes(content)
        inherited = [os.path.abspath(each) for each in os.environ.get("PYTHONPATH", "").split(":") if each]
        process = subprocess.Popen(
            command,
            cwd=scratch,
            env={**os.environ, **env, "PYTHONPATH": ":".join([f"{scratch}/{SUITE}", *inherited])},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        with process:
            try:
                stopped = _follow(process, capture, limit)
            finally:
                _end(process)
    return capture.finish(Exit(process.returncode, stopped=stopped))


def _follow(process: "subprocess.Popen[bytes]", capture: Capture, limit: float) -> str | None:
    reason_to_stop = capture.watch(limit)
    with selectors.DefaultSelector() as selector:
        for pipe in filter(None, (process.stdout, process.stderr)):
            selector.register(pipe, selectors.EVENT_READ)
        while not (reason := reason_to_stop()):
            ended = process.poll() is not None
            ready = selector.select(0 if ended else 0.1)
            if ended and not ready:
                return None
            for key, _ in ready:
                if not (data := os.read(key.fd, 1 << 16)):
                    selector.unregister(key.fileobj)
                elif key.fileobj is process.stdout:
                    capture.feed(data, b"")
                else:
                    capture.feed(b"", data)
    return reason


def _end(process: "subprocess.Popen[bytes]") -> None:
    """SIGTERM comes first, because only the suite can end workers that have left its process group."""
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(5)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
