"""What runs inside a job: ``python -m knowngood.backends.slurm STEP FOLDER``.

The step ``lead`` is the batch script. It runs one trial and leaves the result in the job's folder. For
several nodes it starts ``describe``, ``look`` and then ``node`` on each of them, with srun.
"""

import os
import pickle
import re
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from knowngood.backends import network
from knowngood.backends.local.runner import jit_cache, test_here, tidy_on_interrupt
from knowngood.backends.local.sandbox import Sandbox, run_node
from knowngood.backends.nodes import data_of, require_mounts, require_same_data
from knowngood.core import processes
from knowngood.core.errors import HostError, KnowngoodError
from knowngood.core.files import write_atomically
from knowngood.core.model import SmokeSettings
from knowngood.core.versions import numbers
from knowngood.evidence.record import Problem, Result
from knowngood.trials.backend import MountMissing
from knowngood.trials.job import Job, Node
from knowngood.trials.machine import Machine, detect
from knowngood.trials.output import NodeOutput, append
from knowngood.trials.plan import Subject, Trial, plan_trials, shape
from knowngood.trials.run import run_trial

ORDER, RESULT, LOG = "order", "result", "log"
_NO_GPU = Problem("not-run", "the job was given no GPU: ask for one in --slurm, as with --gres=gpu:1")
_STEP = (sys.executable, "-m", "knowngood.backends.slurm")


class Order(Struct, frozen=True):
    """What the login node asks of a job."""

    sandbox: Sandbox
    subject: Subject
    trial: Trial
    smoke: SmokeSettings
    project: Path


class AllocatedNode(Struct, frozen=True):
    """One node of the job."""

    machine: Machine
    boot: str
    address: str
    port: int


def write(path: Path, value: object) -> None:
    """Both sides run the same installation, and only the user can write to the job's folder."""
    write_atomically(path, pickle.dumps(value))


def read(path: Path) -> Any:
    return pickle.loads(path.read_bytes())


def batch_command(folder: Path) -> list[str]:
    return [*_STEP, "lead", str(folder)]


def _machine() -> Machine:
    """With only the GPUs of the job. A cluster that does not confine devices shows all of a node's."""
    if not os.environ.get("CUDA_VISIBLE_DEVICES", "").replace("NoDevFiles", ""):
        return Machine("", no_gpu=_NO_GPU)
    return detect()


def _planned(order: Order, machine: Machine) -> Trial:
    """The order's trial, now that the GPUs are known."""
    asked = order.trial
    trials = plan_trials(order.subject, machine, replace(order.smoke, levels=(asked.level,)))
    trial = min(
        trials, key=lambda each: each.blocked is not None, default=replace(asked, blocked=machine.no_gpu)
    )
    is_same = (trial.host.gpu, trial.host.driver) == (asked.host.gpu, asked.host.driver)
    host = replace(trial.host, id=asked.host.id, request=asked.host.request)
    return replace(trial, host=host, only=asked.only if is_same else None, fail_fast=asked.fail_fast)


def lead(folder: Path) -> None:
    order: Order = read(folder / ORDER)
    subject, smoke, log = order.subject, order.smoke, folder / LOG
    if order.trial.level.startswith("multi-node"):
        result = _across_nodes(order, folder)
    else:
        trial = _planned(order, _machine())
        # Slurm has given these GPUs to the job alone.
        result = test_here(
            lambda: order.sandbox, subject, trial, replace(smoke, share_gpus=True), order.project, log, print
        )
    write(folder / RESULT, result)


def _across_nodes(order: Order, folder: Path) -> Result:
    count, nproc = shape(order.trial.level, order.smoke)
    members: list[AllocatedNode] = _on_each_node("describe", folder, count)
    trial = _planned(order, _together([member.machine for member in members], nproc))
    trial = replace(trial, host=replace(trial.host, machines=len({member.boot for member in members})))

    def launch(job: Job) -> list[tuple[Node, NodeOutput]]:
        nodes = []
        for rank, member in enumerate(members):
            gpus = [gpu for gpu in member.machine.gpus if gpu.name == trial.host.gpu][:nproc]
            nodes.append(Node(rank, tuple(gpus), "host", members[0].address, members[0].port))
        write(folder / "launch", (job, nodes, data_of(job)))
        # Before any node starts, or the others would wait for the one that lacks a mount.
        for missing in filter(None, _on_each_node("look", folder, count) if job.mounts else ()):
            raise missing
        outputs = []
        for node, (output, logged) in zip(nodes, _on_each_node("node", folder, count), strict=True):
            append(folder / LOG, logged)
            if isinstance(output, KnowngoodError):
                raise output
            outputs.append((node, output))
        return outputs

    return run_trial(order.subject, trial, order.smoke, order.project, folder / LOG, launch)


def _together(machines: Sequence[Machine], nproc: int) -> Machine:
    """The nodes as one machine, with the GPUs that each can bring, and the oldest driver."""
    if lacking := next((machine for machine in machines if not machine.gpus), None):
        return lacking
    gpus = tuple(gpu for machine in machines for gpu in machine.gpus[:nproc])
    driver = min((machine.driver or "" for machine in machines), key=numbers)
    shared = (name for name in machines[0].interconnects if all(name in it.interconnects for it in machines))
    return Machine("", gpus, driver, interconnects=tuple(shared))


def _on_each_node(step: str, folder: Path, count: int) -> list[Any]:
    """What the step leaves on each node. They hand it over in files, since srun mixes long lines."""
    command = ["srun", f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1", "--cpu-bind=none"]
    command += ["--export=ALL", "--kill-on-bad-exit=1"]
    if cpus := os.environ.get("SLURM_CPUS_PER_TASK"):
        command.append(f"--cpus-per-task={cpus}")  # srun stopped inheriting it in Slurm 22.05.
    lines: list[str] = []
    if processes.run([*command, *_STEP, step, str(folder)], lines.append):
        raise HostError("srun could not run the test on every node", None, "".join(lines[-15:]))
    return [read(folder / f"{step}-{rank}") for rank in range(count)]


def describe(rank: int, _: Path) -> AllocatedNode:
    names = processes.output_of(["scontrol", "show", "hostnames"]).stdout.split()
    other = names[(rank + 1) % len(names)]
    # A node's name in Slurm need not resolve.
    listed = re.search(r"NodeAddr=(\S+)", processes.output_of(["scontrol", "show", "node", other]).stdout)
    address = network.address_towards(listed[1] if listed else other)
    return AllocatedNode(_machine(), network.boot_id(), address, network.free_port())


def look(rank: int, folder: Path) -> MountMissing | None:
    job, _, data = read(folder / "launch")
    try:
        require_mounts(job, rank)
        require_same_data(job, data)
    except MountMissing as error:
        return error
    return None


def node(rank: int, folder: Path) -> tuple[NodeOutput | KnowngoodError, bytes]:
    """How this node's part ended, and its log."""
    order: Order = read(folder / ORDER)
    job, nodes, _ = read(folder / "launch")
    job.learn_secrets()
    log = folder / f"{LOG}-{rank}"
    log.write_bytes(b"")
    try:
        return run_node(order.sandbox, job, nodes[rank], log, jit_cache(order.subject)), log.read_bytes()
    except KnowngoodError as error:
        return error, log.read_bytes()


def main(step: str, name: str) -> None:
    # Slurm ends a job with SIGTERM. What the suite reports after that must not be recorded.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder, rank = Path(name), int(os.environ.get("SLURM_NODEID", 0))
    with tidy_on_interrupt():
        if step == "lead":
            lead(folder)
        else:
            steps: dict[str, Callable[[int, Path], object]] = {
                "describe": describe,
                "look": look,
                "node": node,
            }
            write(folder / f"{step}-{rank}", steps[step](rank, folder))
