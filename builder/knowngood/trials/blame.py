"""Tells the failures that are the host's fault, and so say nothing about the image."""

import re
from collections.abc import Iterator

from knowngood.core.errors import KnowngoodError
from knowngood.evidence.record import Attempt, Problem
from knowngood.trials.plan import NO_RUNTIME

_NO_SPACE = re.compile(r"no space left on device|disk quota exceeded|insufficient shared memory", re.I)
_GPU_TAKEN = re.compile(r"busy or unavailable|uncorrectable ECC error|fallen off the bus")
# Docker's words for having no NVIDIA device driver. From 29.3 it then tries AMD's, which gives the last two.
_NO_DEVICE_DRIVER = re.compile(
    r"could not select device driver|failed to discover GPU vendor from CDI|AMD CDI spec not found"
)
_NOT_IN_CDI = (
    "Docker's CDI specification does not list this GPU: "
    "run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`"
)


def complaints(attempt: Attempt) -> Iterator[tuple[str | None, str]]:
    """What each failure said, with the name of its check if it has one."""
    if attempt.problem:
        yield None, f"{attempt.problem.reason}\n{attempt.problem.excerpt}"
    for check in attempt.checks:
        yield from ((check.name, rank.detail) for rank in check.ranks if rank.status == "failed")


def host_fault(attempt: Attempt) -> Problem | None:
    if attempt.problem and attempt.problem.status != "failed":
        return None
    for name, text in complaints(attempt):
        if _NO_SPACE.search(text):
            return Problem("error", f"{name or 'the suite'} ran out of disk space or shared memory", text)
        # Not "out of memory": a broken operator can ask for too much, and only the suite can tell.
        if _GPU_TAKEN.search(text):
            return Problem("error", "the GPU is busy or unavailable", text)
    return None


def as_problem(error: KnowngoodError | OSError) -> Problem:
    if isinstance(error, OSError):
        said = Problem("error", str(error))
    else:
        said = Problem(error.status, error.message, "\n".join(filter(None, (error.excerpt, error.fix))))
    if _NO_DEVICE_DRIVER.search(said.reason):
        return Problem("not-run", NO_RUNTIME, said.reason)
    if "unresolvable CDI devices" in said.reason:
        return Problem("not-run", _NOT_IN_CDI, said.reason)
    if found := re.search(r"unsatisfied condition: cuda>=([\d.]+)", said.reason):
        return Problem("not-run", f"the driver is too old: the image asks for CUDA {found[1]}", said.reason)
    if _NO_SPACE.search(said.reason):
        return Problem("error", "the disk is full", said.reason)
    return said
