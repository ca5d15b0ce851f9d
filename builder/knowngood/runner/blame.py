"""Tells the failures that are the host's fault, and so say nothing about the image."""

import re
from collections.abc import Iterator

from knowngood.errors import KnowngoodError
from knowngood.results.record import Attempt, Problem
from knowngood.runner.trials import NO_RUNTIME

_NO_SPACE = re.compile(r"no space left on device|disk quota exceeded|insufficient shared memory", re.I)
_GPU_TAKEN = re.compile(r"busy or unavailable|uncorrectable ECC error|fallen off the bus")
_HANG = re.compile(r"\b(hung|hangs?|timed out|time limit)\b", re.I)


def _complaints(attempt: Attempt) -> Iterator[tuple[str | None, str]]:
    if attempt.problem:
        yield None, f"{attempt.problem.reason}\n{attempt.problem.excerpt}"
    for check in attempt.checks:
        yield from ((check.name, rank.detail) for rank in check.ranks if rank.status == "failed")


def host_fault(attempt: Attempt) -> Problem | None:
    if attempt.problem and attempt.problem.status != "failed":
        return None
    for name, text in _complaints(attempt):
        if _NO_SPACE.search(text):
            return Problem("error", f"{name or 'the suite'} ran out of disk space or shared memory", text)
        # Not "out of memory": a broken operator can ask for too much, and only the suite can tell.
        if _GPU_TAKEN.search(text):
            return Problem("error", "the GPU is busy or unavailable", text)
    return None


def has_hung(attempt: Attempt) -> bool:
    return any(_HANG.search(text) for _, text in _complaints(attempt))


def as_problem(error: KnowngoodError | OSError) -> Problem:
    if isinstance(error, OSError):
        said = Problem("error", str(error))
    else:
        said = Problem(error.status, error.message, "\n".join(filter(None, (error.excerpt, error.fix))))
    if "could not select device driver" in said.reason:
        return Problem("not-run", NO_RUNTIME, said.reason)
    if found := re.search(r"unsatisfied condition: cuda>=([\d.]+)", said.reason):
        return Problem("not-run", f"the driver is too old: the image asks for CUDA {found[1]}", said.reason)
    if _NO_SPACE.search(said.reason):
        return Problem("error", "the disk is full", said.reason)
    return said
