"""What every backend owes a node of a job: its mounts and devices, and no blame if it never started."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from knowngood.backends.launch import Mount
from knowngood.core.data import fingerprint_of
from knowngood.core.errors import HostError
from knowngood.core.faults import host_fault
from knowngood.trials.backend import MountMissing
from knowngood.trials.job import Job, Node
from knowngood.trials.machine import infiniband_devices
from knowngood.trials.output import NodeOutput

# What runc, crun, Docker's init and Apptainer say when they cannot start the program.
_NOT_STARTED = re.compile(
    r"^(exec \S+: |standard_init_linux\.go|\[FATAL tini|FATAL: )|exec container process", re.MULTILINE
)


def require_mounts(job: Job, rank: int) -> None:
    for path in job.mounts:
        if not os.access(path, os.R_OK, effective_ids=True):
            raise MountMissing(f"node {rank} does not have it", path)


def data_of(job: Job) -> dict[str, str | None]:
    """This machine's fingerprint of each path of data, of the kind that a copy elsewhere has too."""
    paths = {path for check in job.user_checks for path in check.get("data", {}).values()}
    return {path: found.portable if (found := fingerprint_of(path, Path("/"))) else None for path in paths}


def require_same_data(job: Job, expected: Mapping[str, str | None]) -> None:
    """For a node on another machine than the one whose data the result will name."""
    for path, found in data_of(job).items():
        if found != expected[path]:
            mount = next(each for each in job.mounts if Path(path).is_relative_to(each))
            raise MountMissing("a node has other files there" if found else "a node does not have it", mount)


def mounts(job: Job) -> list[Mount]:
    """The checks' data and models, read-only, each at its own path."""
    return [Mount(Path(path), path) for path in job.mounts]


def devices(node: Node) -> list[str]:
    return infiniband_devices() if node.gpus else []


def if_started(output: NodeOutput) -> NodeOutput:
    """Raises if the runtime gave up before the suite ran, which says nothing about the subject."""
    code = output.exit.code
    gave_up = code in (125, 126, 127) or (code in (1, 255) and _NOT_STARTED.search(output.excerpt))
    if gave_up and not output.last_line.startswith(b"{") and not output.exit.stopped:
        said = output.excerpt.rpartition("\n")[2] or f"exit status {code}"
        fault = host_fault(output.excerpt, output.excerpt, "error")
        raise fault or HostError(f"the suite could not be started: {said}", None, output.excerpt)
    return output
