"""Turns errors, and failures that are the host's fault, into problems that do not blame the cell."""

import traceback
from collections.abc import Iterator

from knowngood.core.errors import HostError, KnowngoodError
from knowngood.core.faults import host_fault
from knowngood.core.model import SHARED_GPU
from knowngood.core.redact import hide
from knowngood.evidence.record import Attempt, Problem


def complaints(attempt: Attempt) -> Iterator[tuple[str | None, str]]:
    """What each failure said, with the name of its check if it has one."""
    if attempt.problem:
        yield None, f"{attempt.problem.reason}\n{attempt.problem.excerpt}"
    for check in attempt.checks:
        yield from ((check.name, rank.detail) for rank in check.ranks if rank.status == "failed")


def host_problem(attempt: Attempt) -> Problem | None:
    """The host's fault, if one is why the attempt failed."""
    if attempt.problem and attempt.problem.status != "failed":
        return None
    for name, text in complaints(attempt):
        if fault := host_fault(text, text, "check"):
            return Problem("error", fault.message.replace("the suite", name or "the suite"), text)
    return None


def exclusive_gpu(level: str, attempt: Attempt) -> Problem | None:
    """A GPU in exclusive mode, as on many clusters, refuses a second process. That is nobody's fault."""
    if level == SHARED_GPU and any("busy or unavailable" in text for _, text in complaints(attempt)):
        return Problem("not-run", "the GPU takes one process at a time")
    return None


def as_problem(error: Exception) -> Problem:
    """What a result records of an error, without secrets."""
    if isinstance(error, OSError):
        error = HostError(str(error))
    if not isinstance(error, KnowngoodError):
        trace = "".join(traceback.format_exception(error, limit=-3))
        return Problem("error", hide(f"knowngood itself failed: {error!r}"), hide(trace))
    if isinstance(error, HostError):
        error = host_fault(error.message, error.message, "error") or error
    reason = f"{error.message}. {error.fix}" if error.fix else error.message
    return Problem(error.status, hide(reason), hide(error.excerpt))
