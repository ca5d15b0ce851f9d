"""Makes the matrix for a report: its own cell, the nearest ones with the fix, and every assumption made."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from knowngood import facts
from knowngood.core.errors import InputError
from knowngood.core.text import one_line
from knowngood.facts import packages, pypi_cuda
from knowngood.facts.causes import Finding, causes
from knowngood.facts.gpus import find_gpu, is_amd, why_unsupported
from knowngood.importer.choose import intersection
from knowngood.importer.indexes import IndexKeys, index_keys
from knowngood.importer.reports.environment import Environment
from knowngood.importer.reports.neighbours import Neighbourhood, ops_for
from knowngood.importer.reports.reported import NO_VERSIONS_FIX, asked_range, reported_block
from knowngood.importer.write import CellBlock, gpus_line, matrix_file
from knowngood.matrix.write import table

_HEADING = "Made by `knowngood import`. Next: knowngood run && knowngood pick"


class ReportMatrix(Struct, frozen=True):
    text: str
    notes: list[str]
    """Also in the text, as comments."""


def write_matrix(environment: Environment, findings: Sequence[Finding], *, pypi_builds: bool) -> ReportMatrix:
    notes = list(environment.doubts)
    remedy = remedy_for(findings, environment.driver_cuda, notes)
    wants, has_fix = dict(remedy.wants), bool(remedy.wants)
    reported = reported_block(environment, wants, notes)
    if not environment.torch and (asked := asked_range(environment, "torch")):
        wants.setdefault("torch", SpecifierSet(asked))
    gpus = () if environment.is_rocm else _gpus(environment.gpu, notes)
    nearby = Neighbourhood(
        reported=reported,
        wants=wants,
        gpus=() if pypi_builds else gpus,
        driver=environment.driver,
        pypi_builds=pypi_builds,
    )
    neighbours = nearby.neighbours() or replace(nearby, gpus=(), driver=None).neighbours()
    if has_fix and not neighbours:
        notes.append(f"No possible cell has both the reported packages and the fix: {shown(remedy.wants)}.")
    if has_fix and not environment.names_packages():
        if not neighbours:
            raise InputError("the report names no versions, and no cell has its fix", NO_VERSIONS_FIX)
        notes.append("The report names no packages, so there is no reported cell: every cell has the fix.")
        blocks = [replace(block, comments=("A cell with the fix.",)) for block in neighbours]
    else:
        if pypi_builds:
            reported = _from_pypi(reported, neighbours, notes)
        blocks = _distinct(reported, neighbours, has_fix, notes)

    # `gpus` may rule out the reported cell, which explains its error. It must not rule out a neighbour.
    needed = blocks if pypi_builds else blocks[1:] or blocks
    if gpus and not all(block.is_possible(gpus) for block in needed if block.is_possible()):
        notes.append(f"Left out gpus = {json.dumps(gpus)}: not all of these builds have kernels for it.")
        gpus = ()

    checks = remedy.checks
    if remedy.is_unchecked and (fixed := neighbours and neighbours[0].planned(gpus)):
        notes.append(
            "No check is known to show this error, so a cell without the fix may pass too. "
            f"For the nearest cell with the fix: knowngood pick --only {fixed.id}"
        )
    indexes = _indexes(environment, blocks)
    notes += dict.fromkeys(map(one_line, indexes.notes))
    tables = [*(block.text() for block in blocks), table("[smoke]", {"require": checks}) if checks else ""]
    return ReportMatrix(matrix_file([_HEADING, *notes], [gpus_line(gpus)], indexes, tables), notes)


def _indexes(environment: Environment, blocks: list[CellBlock]) -> IndexKeys:
    """If a report lists only well-known packages, an index that it sets for all is taken for a mirror."""
    further = {need.name for block in blocks for need in block.further}
    has_unknown = bool(further - packages.known().keys())
    uses = [
        dataclasses.replace(use, is_for_all=use.is_for_all and has_unknown)
        for use in environment.survey.index_uses
    ]
    return index_keys(uses, further.union(*(block.packages for block in blocks)))


def _gpus(name: str | None, notes: list[str]) -> tuple[str, ...]:
    if not name:
        return ()
    try:
        gpu = find_gpu(name)
    except InputError as error:
        unknown = f'The GPU {name} is unknown here: give its compute capability, as gpus = ["sm_86"].'
        notes.append(f"{error.message}." if is_amd(name) else unknown)
        return ()
    if reason := why_unsupported(gpu):
        notes.append(f"{reason}.")
    return () if reason else (gpu.name or name,)


def _from_pypi(reported: CellBlock, neighbours: list[CellBlock], notes: list[str]) -> CellBlock:
    release = facts.torch_release(reported.torch)
    if release and release.index_path:
        notes.append(f"Swapped: torch {reported.torch} is not on PyPI, so the reported cell is left out.")
        return neighbours[0] if neighbours else reported
    for torch in dict.fromkeys(block.torch for block in (reported, *neighbours)):
        if reported.cuda and pypi_cuda(torch) != reported.cuda:
            old, new = (_build(cuda) for cuda in (reported.cuda, pypi_cuda(torch)))
            notes.append(f"Swapped: torch {torch} is PyPI's {new}, in place of the reported {old}.")
    swapped = replace(reported, cuda=pypi_cuda(reported.torch), mmcv_ops=ops_for(reported.mmcv, True))
    if any(block.mmcv_ops for block in (swapped, *neighbours)):
        notes.append(
            "Swapped: mmcv is compiled with CPU ops only, in place of a build with CUDA ops, "
            "so no GPU level can pass."
        )
    return swapped


def _build(cuda: str | None) -> str:
    return "own build" if cuda is None else "CPU build" if cuda == "cpu" else f"CUDA {cuda} build"


def _distinct(
    reported: CellBlock, neighbours: list[CellBlock], has_fix: bool, notes: list[str]
) -> list[CellBlock]:
    blocks = []
    own = reported.planned()
    if own is None:
        notes.append("The reported cell is left out: its versions are not ones that a matrix can hold.")
    else:
        reason = (f"It is impossible: {own.reason}.",) if own.reason else ()
        blocks.append(replace(reported, comments=("The reported environment.", *reason)))
    seen = {own and own.id}
    for block in neighbours:
        cell = block.planned()
        if cell and cell.id not in seen:
            seen.add(cell.id)
            title = "A neighbour that the fix points to" if has_fix else "A neighbour"
            blocks.append(replace(block, comments=(f"{title}: {_changes(reported, block)}.",)))
    if not blocks:
        raise InputError("no possible cell lies near the reported versions", "Check them with --json.")
    return blocks


def _changes(reported: CellBlock, block: CellBlock) -> str:
    old, new = (
        {"Python": each.python, "torch": each.torch, "CUDA": each.cuda, "mmcv": each.mmcv, **each.packages}
        for each in (reported, block)
    )
    changed = {name: version for name, version in new.items() if version and version != old.get(name)}
    changes = [f"{name} {version}" for name, version in changed.items() if version != "*"]
    changes += [f"no pin on {name}" for name in old if new.get(name, "*") == "*"]
    return ", ".join(changes) or "the torchvision that goes with this torch"


@dataclass
class CombinedFix:
    wants: dict[str, SpecifierSet] = field(default_factory=dict)
    """The range of each package, of Python or of CUDA."""
    checks: list[str] = field(default_factory=list)
    is_unchecked: bool = False
    """Whether some error that versions cure has no check that shows it."""

    def narrow(self, ranges: Mapping[str, str]) -> bool:
        """Adds all of the ranges, or none if one contradicts what is already wanted."""
        both = {name: intersection(str(self.wants.get(name, "")), it) for name, it in ranges.items()}
        if None in both.values():
            return False
        self.wants |= {name: SpecifierSet(it or "") for name, it in both.items()}
        return True


def remedy_for(findings: Sequence[Finding], driver_cuda: str | None, notes: list[str]) -> CombinedFix:
    """Of two fixes that contradict each other, that of the likelier cause is followed."""
    remedy = CombinedFix()
    followed = []
    for finding in findings:
        helps = (
            "" if finding.blame == "environment" else f" The {finding.blame} is to blame, not the versions."
        )
        notes.append(f"Known error: {finding.cause}.{helps} {finding.fix}")
        if remedy.narrow(finding.wants):
            followed.append(finding)
        else:
            notes.append(f"Not followed, as it contradicts the fix of another error: {shown(finding.wants)}.")
    if driver_cuda and not remedy.narrow({"cuda": _cuda_limit(driver_cuda)}):
        notes.append(f"The fix needs a newer driver: the reported one stops at CUDA {driver_cuda}.")
    for finding in followed:
        # With no network, only a release that the cause names can stand for a range of most packages.
        remedy.narrow(causes()[finding.id].nearest)
    remedy.checks = list(dict.fromkeys(finding.check for finding in followed if finding.check))
    remedy.is_unchecked = any(finding.wants and not finding.check for finding in followed)
    return remedy


def shown(wants: Mapping[str, object]) -> str:
    return " ".join(f"{name}{versions}" for name, versions in wants.items())


def _cuda_limit(driver_cuda: str) -> str:
    """The CUDA versions that a driver runs. From CUDA 11 on, that is every minor version of its major."""
    major = Version(driver_cuda).major
    return f"<{major + 1}" if major >= 11 else f"<={driver_cuda}"
