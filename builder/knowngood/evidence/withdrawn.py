"""The images and passes of earlier releases that are no longer trusted. Images are in ``withdrawn.toml``."""

import functools
from collections.abc import Mapping
from importlib import resources

import msgspec
import tomli

from knowngood.core.migration import FIRST_VERSION
from knowngood.core.model import Cell
from knowngood.core.versions import numbers
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.record import Image, Result
from knowngood.facts.packages import Rule, is_in_range


class Withdrawal(Rule, frozen=True, kw_only=True):
    builder: str


@functools.cache
def withdrawals() -> list[Withdrawal]:
    document = tomli.loads((resources.files(__package__) / "withdrawn.toml").read_text(encoding="utf-8"))
    return msgspec.convert(document.get("withdrawn", []), list[Withdrawal])


def why_withdrawn(image: Image, versions: Mapping[str, str]) -> str | None:
    builder = image.builder or FIRST_VERSION
    for entry in withdrawals():
        if is_in_range(builder, entry.builder) and entry.applies(versions):
            return f"images that knowngood {builder} built are withdrawn: {entry.reason}"
    return None


def withdrawn_passes(result: Result, cell: Cell, criteria: PassCriteria) -> dict[str, str]:
    """The checks in the result that its release could pass wrongly, each with the reason."""
    release = result.knowngood or FIRST_VERSION
    if numbers(release) >= (0, 3):
        return {}
    runs = (run for attempt in result.attempts for run in attempt.checks)
    ran = {run.name for run in runs} if criteria.smoke.checks or result.subject == "folder" else set()
    faults = dict.fromkeys(ran & criteria.may_train, "passed a training whose loss was not finite")
    faults |= dict.fromkeys(ran & criteria.may_run_tests, "passed pytest or unittest when no test ran")
    project = cell.project
    if project and (project.options or any(need.source for need in project.needs)):
        faults["imports"] = "passed a package whose wheel held no code"
    if result.subject == "folder":
        faults = dict.fromkeys(ran, "let the host's programs and edited files into a folder")
    return {name: f"tested by knowngood {release}, which {fault}" for name, fault in faults.items()}
