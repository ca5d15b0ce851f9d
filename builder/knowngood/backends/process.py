"""Runs the suite with an interpreter of this machine, with no container."""

import contextlib
import os
import selectors
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from knowngood.backends.docker.containers import Exit
from knowngood.backends.docker.leases import busy_error
from knowngood.core.model import SmokeSettings
from knowngood.evidence.record import Result
from knowngood.trials.job import SUITE, Job, Node, suite_snapshot
from knowngood.trials.nvidia import Gpu, busy_gpus
from knowngood.trials.output import Capture, Ending
from knowngood.trials.plan import Subject, Trial
from knowngood.trials.run import conduct


def run_local_trial(subject: Subject, trial: Trial, smoke: SmokeSettings, log: Path) -> Result:
    """For levels of one node."""
    gpus: list[Gpu] = []

    def launch(job: Job) -> list[tuple[Node, Ending]]:
        if len(gpus) < trial.host.gpu_count:
            busy = {} if smoke.share_gpus else busy_gpus()
            gpus.extend([gpu for gpu in trial.candidates if gpu.uuid not in busy][: trial.host.gpu_count])
            if len(gpus) < trial.host.gpu_count:
                raise busy_error(trial.candidates, busy)
        node = Node(gpus=tuple(gpus))
        env = {
            **job.env,
            # By index, because torch 1.13 counts no devices when it is given UUIDs.
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            "CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid if gpu.is_slice else str(gpu.index) for gpu in gpus),
        }
        return [(node, run_process(job.command(node), env, job.limit, Capture(log)))]

    return conduct(subject, trial, smoke, Path(), log, launch)


def run_process(command: Sequence[str], env: Mapping[str, str], limit: float, capture: Capture) -> Ending:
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
    """Asks first: only the suite knows the workers that have left its process group."""
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(5)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
