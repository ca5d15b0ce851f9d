"""How a node of a job is started in a subject, and running one."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from knowngood.backends import network, nodes
from knowngood.backends.launch import JIT_CACHE, USER, Command, Mount, RunOptions, jit_variables
from knowngood.backends.local.process import run_process
from knowngood.core import threads
from knowngood.trials.job import MOUNT, SUITE, Job, Node
from knowngood.trials.output import Capture, NodeOutput

RUNNING = threads.Activity()
"""Goes around each node, so that an interrupt lets it end its processes and remove its files."""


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


def in_container(job: Job, node: Node, env: Mapping[str, str], scratch: Scratch) -> RunOptions:
    """What the node gets under Podman and Apptainer."""
    mounts = [Mount(scratch.files, MOUNT), *nodes.mounts(job)]
    own = {"USER": USER, "LOGNAME": USER}
    if scratch.jit_cache:
        mounts.append(Mount(scratch.jit_cache, JIT_CACHE, writable=True))
        own |= jit_variables(JIT_CACHE)
    path = ":".join(filter(None, [f"{MOUNT}/{SUITE}", env.get("PYTHONPATH")]))
    return RunOptions(
        argv=job.command(node),
        hidden_env=own | dict(env) | ({} if job.is_found else {"PYTHONPATH": path}),
        gpus=node.gpus,
        devices=nodes.devices(node),
        mounts=mounts,
        workdir="/tmp",
        as_caller=bool(job.mounts),
    )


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
    nodes.require_mounts(job, node.rank)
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
        capture = Capture(log, f"[node {node.rank}] " if job.nodes > 1 else "", job.output_limit)
        capture.feed(b"", "".join(f"{line}\n" for line in sandbox.remarks(job)).encode())
        with sandbox.command(job, node, env, scratch) as made:
            output = run_process(made.argv, made.env, scratch.tmp, job.limit, capture, has_peer_ended)
    return nodes.if_started(output)
