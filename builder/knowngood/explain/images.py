"""The verified image, or the catalogue's cell, that is nearest to the environment of a log."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from knowngood.backends.held import LocalImages, as_named_here
from knowngood.core.errors import HostError, InputError
from knowngood.evidence.hardware import cpu_ops_reason
from knowngood.evidence.model import EXTENSIONS, Table
from knowngood.evidence.table import load_table
from knowngood.explain import fit
from knowngood.facts.causes import Finding
from knowngood.facts.gpus import find_gpu, gpu_mismatches
from knowngood.importer.reports.environment import Environment
from knowngood.matrix.plan import load_plan
from knowngood.pick.choose import Choice, nearest_verified
from knowngood.publish import offers

# These checks pass on a CPU whether or not the fault is there.
_SHOWN_ONLY_ON_GPU = ("randperm-large",)


class Suggestion(Struct, frozen=True):
    image: str
    cell: str
    level: str
    free_of_fault: bool
    """A check that shows the fault has passed on this image, on hardware where it would have failed."""
    note: str


def suggest(
    file: Path, only: tuple[str, ...], findings: Sequence[Finding], found_in: Environment
) -> Suggestion | None:
    return nearest_image(load_table(as_named_here(load_plan(file, only))), findings, found_in, LocalImages())


def nearest_image(
    table: Table, findings: Sequence[Finding], environment: Environment, local: LocalImages | None = None
) -> Suggestion | None:
    """The image that has every finding's fix and suits the log's other packages, if there is one.

    Proof on the log's GPU comes first, and a deleted image is skipped.
    """
    finding, gpu, fix = findings[0], _capability(environment.gpu), fit.fix_ranges(findings)
    ranges, near = fix + fit.stack_ranges(environment, fix), _versions(environment)
    rows = [
        it
        for it in table.cells
        if fit.satisfies(it, ranges)
        and not gpu_mismatches(it.torch, it.cuda, sm=gpu, driver=environment.driver)
    ]
    for sm in dict.fromkeys((gpu, None)):
        left = rows
        while choice := nearest_verified(Table(cells=left), finding.check, near, sm):
            if _is_available(choice, local):
                return _suggestion(choice, finding, sm, fix)
            left = [row for row in left if row is not choice.row]
    return None


def nearest_offer(findings: Sequence[Finding], environment: Environment) -> offers.Offer | None:
    """A cell of the catalogue that holds every version that the fix wants, and passed the fault's check."""
    finding, gpu, fix = findings[0], _capability(environment.gpu), fit.fix_ranges(findings)
    if not fix:
        return None
    ranges, sms = fix + fit.stack_ranges(environment, fix), [gpu] if gpu else []
    rows = [
        row
        for row in offers.summary().cells
        if fit.satisfies(row, ranges)
        and all(row.version_of(name) for name, _ in fix)
        and offers.can_serve(row, sms, environment.driver)
    ]
    # Cells that bring a library which the log lacks are the last resort.
    named = [row for row in rows if offers.libraries(row) <= {*dict(ranges), *environment.packages}]
    choice = nearest_verified(
        Table(cells=named or rows), finding.check, _versions(environment), None, "folder"
    )
    return offers.Offer.of(choice.row, sms) if choice else None


def _versions(environment: Environment) -> dict[str, str | None]:
    return {name: getattr(environment, name) for name in ("python", "torch", *EXTENSIONS)}


def _is_proof(finding: Finding, sm: str | None) -> bool:
    return finding.check is not None and (sm is not None or finding.check not in _SHOWN_ONLY_ON_GPU)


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


def _suggestion(choice: Choice, finding: Finding, sm: str | None, fix: fit.Ranges) -> Suggestion:
    proven = _is_proof(finding, sm)
    where = f"on compute capability {sm}" if sm else "on CPU only"
    if proven:
        note = f"free of this fault: {finding.check} passed {where}"
    elif finding.check:
        note = f"passed {where}; {finding.check} shows this fault only on a GPU, so it may still be there"
    else:
        note = f"passed the core checks {where}; no check is known to show this very fault"
    if absent := [name + versions for name, versions in fix if not choice.row.version_of(name)]:
        note += f"; it lacks {' and '.join(absent)}, to be installed on top"
    if cpu_ops := cpu_ops_reason(choice.row):
        note += f"; {cpu_ops}"
    return Suggestion(choice.image, choice.row.id, choice.evidence[0].level, proven, note)
