"""The verified image nearest to the environment of a log."""

from pathlib import Path

from msgspec import Struct
from packaging.specifiers import SpecifierSet

from knowngood.backends.held import LocalImages
from knowngood.core.errors import HostError, InputError
from knowngood.core.versions import parsed
from knowngood.diagnose.logs.scan import Finding
from knowngood.diagnose.reports.environment import Environment
from knowngood.evidence.choose import Choice, nearest_verified
from knowngood.evidence.hardware import cpu_ops_reason
from knowngood.evidence.model import EXTENSIONS, Row, Table
from knowngood.evidence.table import load_table
from knowngood.facts.gpus import find_gpu
from knowngood.matrix.plan import load_plan

# These checks pass on a CPU whether or not the fault is there.
_SHOWN_ONLY_ON_GPU = ("randperm-large",)


class Suggestion(Struct, frozen=True):
    image: str
    cell: str
    level: str
    free_of_fault: bool
    """A check that shows the fault has passed on this image, on hardware where it would have failed."""
    note: str


def suggest(file: Path, only: tuple[str, ...], finding: Finding, found_in: Environment) -> Suggestion | None:
    return nearest_image(load_table(load_plan(file, only)), finding, found_in, LocalImages())


def nearest_image(
    table: Table, finding: Finding, environment: Environment, local: LocalImages | None = None
) -> Suggestion | None:
    """The image to suggest, if any. Proof on the log's GPU comes first, and a deleted image is skipped."""
    near = {name: getattr(environment, name) for name in ("python", "torch", *EXTENSIONS)}
    # If a check can prove that the fault is gone, an image need not have the versions that the fix names.
    rows = [row for row in table.cells if _is_proof(finding, None) or _follows_fix(row, finding)]
    for sm in dict.fromkeys((_capability(environment.gpu), None)):
        left = rows
        while choice := nearest_verified(Table(cells=left), finding.check, near, sm):
            if _is_available(choice, local):
                return _suggestion(choice, finding, sm)
            left = [row for row in left if row is not choice.row]
    return None


def _is_proof(finding: Finding, sm: str | None) -> bool:
    return finding.check is not None and (sm is not None or finding.check not in _SHOWN_ONLY_ON_GPU)


def _follows_fix(row: Row, finding: Finding) -> bool:
    for name, spec in finding.wants.items():
        version = row.version_of(name)
        if version is None and name in EXTENSIONS:
            return False
        if version and not SpecifierSet(spec).contains(parsed(version), prereleases=True):
            return False
    return True


def _capability(gpu: str | None) -> str | None:
    try:
        return find_gpu(gpu).sm if gpu else None
    except InputError:
        return None


def _is_available(choice: Choice, local: LocalImages | None) -> bool:
    try:
        return choice.pushed or local is None or local.lack(choice) is None
    except HostError:
        return True  # With no engine to ask, the name is still worth having.


def _suggestion(choice: Choice, finding: Finding, sm: str | None) -> Suggestion:
    proven = _is_proof(finding, sm)
    where = f"on compute capability {sm}" if sm else "on CPU only"
    if proven:
        note = f"free of this fault: {finding.check} passed {where}"
    elif finding.check:
        note = f"passed {where}; {finding.check} shows this fault only on a GPU, so it may still be there"
    else:
        note = f"passed the core checks {where}; no check is known to show this very fault"
    if cpu_ops := cpu_ops_reason(choice.row):
        note += f"; {cpu_ops}"
    return Suggestion(choice.image, choice.row.id, choice.evidence[0].level, proven, note)
