"""How a node of a job is started in a subject, and running one."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from knowngood.backends import network
from knowngood.backends.local.process import run_process
from knowngood.core import threads
from knowngood.core.errors import HostError
from knowngood.core.faults import host_fault
from knowngood.trials.job import Job, Node
from knowngood.trials.nvidia import Gpu
from knowngood.trials.output import Capture, NodeOutput

RUNNING = threads.Activity()
"""Goes around each node, so that an interrupt lets it end its processes and remove its files."""

Command = tuple[list[str], dict[str, str]]
"""The arguments, and the whole environment."""


@dataclass(frozen=True)
class Scratch:
    """One node's own folders on the host."""

    files: Path
    """Holds ``Job.files``."""
    home: Path
    tmp: Path
    jit_cache: Path | None
    """Keeps what the driver compiles from PTX, for the subject's later tests."""


class Sandbox(Protocol):
    """It is pickled to reach a Slurm job, so it holds plain values only."""

    def command(
        self, job: Job, node: Node, env: dict[str, str], scratch: Scratch
    ) -> contextlib.AbstractContextManager[Command]:
        """What starts the node with these variables. Leaving the block removes whatever it left running."""

    def remarks(self, job: Job) -> list[str]:
        """Lines for the log, on what the job asks for and does not get."""
        return []

    def did_not_start(self, output: NodeOutput) -> bool:
        """Whether the runtime gave up before the suite ran. That says nothing about the subject."""
        return output.exit.code in (126, 127)


def by_index(gpus: Sequence[Gpu]) -> dict[str, str]:
    """The variables that give a process of the host these GPUs and no others."""
    # By index, because torch 1.13 counts no devices when it is given UUIDs.
    visible = ",".join(gpu.uuid if gpu.is_slice else str(gpu.index) for gpu in gpus)
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": visible}


def jit_variables(path: object) -> dict[str, str]:
    # The size is the most that the driver accepts.
    return {"CUDA_CACHE_PATH": str(path), "CUDA_CACHE_MAXSIZE": str(4 << 30)}


def write_files(files: Mapping[str, bytes | Path], folder: Path) -> None:
    """Copies, readable by all, so that nothing which a check does can reach the user's own files."""
    for name, source in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(source, Path):
            shutil.copyfile(source, path)
        else:
            path.write_bytes(source)
        path.chmod(0o555 if isinstance(source, Path) and source.stat().st_mode & 0o100 else 0o444)
    for path in (folder, *filter(Path.is_dir, folder.rglob("*"))):
        path.chmod(0o755)


def run_node(
    sandbox: Sandbox,
    job: Job,
    node: Node,
    log: Path | None,
    jit_cache: Path | None = None,
    has_peer_ended: Callable[[], bool] | None = None,
) -> NodeOutput:
    env = job.environment(node)
    if job.nodes > 1:
        env = network.environment(network.address_towards(node.master_addr)) | env
    # Not in the cache, which on a cluster is on a network file system, where named pipes are unreliable.
    with (
        RUNNING.going_on(),
        tempfile.TemporaryDirectory(prefix="knowngood-", ignore_cleanup_errors=True) as top,
    ):
        wants_cache = job.compiles_ptx and "CUDA_CACHE_PATH" not in env
        scratch = Scratch(
            Path(top, "files"), Path(top, "home"), Path(top, "tmp"), jit_cache if wants_cache else None
        )
        for folder in filter(None, (scratch.home, scratch.tmp, scratch.jit_cache)):
            folder.mkdir(parents=True, exist_ok=True)
        write_files(job.files, scratch.files)
        capture = Capture(log, f"[node {node.rank}] " if job.nodes > 1 else "")
        capture.feed(b"", "".join(f"{line}\n" for line in sandbox.remarks(job)).encode())
        with sandbox.command(job, node, env, scratch) as (words, whole_env):
            output = run_process(words, whole_env, scratch.tmp, job.limit, capture, has_peer_ended)
    if not output.last_line.startswith(b"{") and not output.exit.stopped and sandbox.did_not_start(output):
        said = output.excerpt.rpartition("\n")[2] or f"exit status {output.exit.code}"
        fault = host_fault(output.excerpt, output.excerpt, "error")
        raise fault or HostError(f"the suite could not be started: {said}", None, output.excerpt)
    return output
