"""Whether the versions that a project declares are those on which its checks pass."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Literal

from msgspec import Struct
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from knowngood import facts
from knowngood.core.errors import InputError
from knowngood.core.model import Dependency, Plan
from knowngood.core.text import counted
from knowngood.core.versions import numbers, parsed
from knowngood.evidence.model import EXTENSIONS, WORKING, Row
from knowngood.project.metadata import read_metadata
from knowngood.project.requirements import applies, reader
from knowngood.publish.wording import listed

Outcome = Literal["passed", "failed", "mixed", "unproven"]
"""Of a cell, or of all with one version. ``unproven``: no pass, and no failure of the project's checks."""


class Bound(Struct, frozen=True):
    """What the project declares of one package, or of Python, and what was proven."""

    name: str
    finding: str
    """As ``declares torch>=1.9; passes from 1.11.0 to 2.0.1; fails on 1.10.2; ...``."""
    is_false: bool
    """Some version passes, and another that the project allows fails in all its cells."""
    proven: list[list[str]]
    """The versions that passed, in runs. A run ends at a failure, and at a minor release that is untested."""
    is_cpu_only: bool
    """Some pass is that of a CUDA build which never ran on a GPU."""


class _Declared(Struct, frozen=True):
    needs: list[Dependency]
    """Python is among them."""
    extras: tuple[str, ...] = ()
    is_complete: bool = True

    def of(self, name: str, python: str) -> list[Dependency]:
        return [need for need in self.needs if need.name == name and applies(need, python, self.extras)]

    def versions(self, name: str, python: str) -> SpecifierSet:
        return SpecifierSet(",".join(need.versions for need in self.of(name, python)), prereleases=True)

    def allows(self, name: str, row: Row) -> bool:
        # A cell names only Python's minor version, and gets a late patch release of it.
        version = f"{row.python}.99" if name == "python" else row.version_of(name)
        return version in (None, "*") or parsed(version) in self.versions(name, row.python)


def find_bounds(plan: Plan, rows: Sequence[Row]) -> list[Bound]:
    """One for torch, and one for each other version that the matrix varies.

    There are none unless the project has a pytest check, or has other checks and declares torch.
    """
    rows = [row for row in rows if row.status != "impossible" and row.subject != "found" and not row.existing]
    if not rows or not plan.smoke.checks:
        return []
    declared = _declared(plan)
    suites = {check.name for check in plan.smoke.checks if check.pytest is not None}
    if not suites and not any(need.name == "torch" for need in declared.needs):
        return []
    ran = {check.name for row in rows for check in row.checks if check.user}
    deciding = suites & ran if suites else ran
    outcomes = {row.id: _outcome(row, deciding, suites) for row in rows}
    bounds = [_bound("torch", rows, outcomes, declared)]

    # A failure with a torch that never passes says nothing about the cell's other versions.
    working = {row.torch for row in rows if outcomes[row.id] == "passed"}
    outcomes |= {row.id: "unproven" for row in rows if row.torch not in working}
    for name in (*EXTENSIONS, *sorted({name for row in rows for name in row.packages}), "python"):
        having = [row for row in rows if row.version_of(name)]
        if len({row.version_of(name) for row in having}) > 1:
            bounds.append(_bound(name, having, outcomes, declared))
    return bounds


def _declared(plan: Plan) -> _Declared:
    """The needs of the package beside the matrix file, or else of the only one that comes from a path."""
    extras: dict[Path, set[str]] = defaultdict(set)
    for need in {need for cell in plan.cells if cell.project for need in cell.project.needs}:
        if need.source and need.source.path:
            extras[plan.folder / need.source.path / (need.source.subdirectory or "")].update(need.extras)
    try:
        for folder in (plan.folder, *(extras if len(extras) == 1 else ())):
            wanted = tuple(sorted(extras.get(folder, ())))
            found = read_metadata(reader(folder), extras=wanted)
            if found.name or found.requires.needs or not found.is_complete:
                break
    except InputError:
        return _Declared([], is_complete=False)
    needs = [need for _, need in found.requires.needs]
    # Old projects write ranges that pip no longer reads, such as ">=3.6.*".
    python = re.sub(r"([<>]=?\s*[\d.]*\d)\.\*", r"\1", found.python or "")
    with contextlib.suppress(InvalidSpecifier):
        needs.append(Dependency("python", str(SpecifierSet(python))))
    return _Declared(needs, wanted, found.is_complete)


def _outcome(row: Row, deciding: set[str], suites: set[str]) -> Outcome:
    own = [check for check in row.checks if check.user]
    has_failed = any(it.status == "failed" and (it.required or it.name in deciding) for it in own)
    if has_failed:
        return "unproven" if row.status == "flaky" else "failed"
    passed = {
        check.name
        for check in own
        if check.status == "passed" and (check.name not in suites or "passed" in check.tests.values())
    }
    return "passed" if row.status in WORKING and deciding and deciding <= passed else "unproven"


def _bound(name: str, rows: Sequence[Row], outcomes: dict[str, Outcome], declared: _Declared) -> Bound:
    # A failure with another version that the project rules out says nothing about this one.
    others = {need.name for need in declared.needs} - {name}
    seen: dict[str, set[Outcome]] = defaultdict(set)
    for row in rows:
        is_excused = outcomes[row.id] == "failed" and not all(declared.allows(it, row) for it in others)
        seen[row.version_of(name) or ""].add("unproven" if is_excused else outcomes[row.id])
    line = {version: _joined(seen[version]) for version in sorted(seen, key=parsed)}
    passing = [row for row in rows if line[row.version_of(name) or ""] == outcomes[row.id] == "passed"]
    failing = [row for row in rows if line[row.version_of(name) or ""] == outcomes[row.id] == "failed"]
    is_false = bool(passing) and any(declared.allows(name, row) for row in failing)

    needs = dict.fromkeys(need for row in rows for need in declared.of(name, row.python) if need.versions)
    if needs:
        ranges = (name + it.versions + (f" (if {it.marker})" if it.marker else "") for it in needs)
        parts = [f"declares {listed(list(ranges))}"]
    elif declared.is_complete:
        parts = [f"declares no bound on {name}"]
    else:
        parts = [f"its bound on {name} cannot be read from its metadata"]
    parts += _results(name, line)
    if needs and is_false:
        parts.append("so the declared range is false")
    if needs and (minimum := _untested_minimum(name, line, rows, declared)):
        parts.append(f"the declared minimum, {minimum}, is not proven")
    if beyond := {row.version_of(name) or "" for row in passing if not declared.allows(name, row)}:
        parts.append(f"the declared range leaves out {listed(sorted(beyond, key=parsed))}")
    parts += _skips(name, passing, rows)
    if name == "torch" and (count := _failing_everywhere(rows)):
        parts.append(f"{counted(count, 'test')} failed in every cell")
    is_cpu_only = any(row.status == "cpu-only" for row in passing)
    return Bound(name, "; ".join(parts), bool(needs) and is_false, _runs(name, line), is_cpu_only)


def _joined(outcomes: set[Outcome]) -> Outcome:
    if "failed" in outcomes:
        return "mixed" if "passed" in outcomes else "failed"
    return "passed" if "passed" in outcomes else "unproven"


def _results(name: str, line: dict[str, Outcome]) -> Iterator[str]:
    """Only torch's releases are known, so only they are given as a range, with what it leaves untested."""
    runs = [list(run) for outcome, run in groupby(line, line.get) if outcome == "passed"]
    passed = [version for run in runs for version in run]
    if not passed:
        yield "no version is proven"
    elif name != "torch":
        yield f"passes on {listed(passed)}"
    elif len(line) > 1 and passed == [*line][-1:]:
        yield f"passes from {passed[0]}, the newest that was tested"
    else:
        spans = [f"from {run[0]} to {run[-1]}" if len(run) > 1 else f"on {run[0]}" for run in runs]
        gaps = [gap for run in runs for gap in _untested_series(run)]
        yield f"passes {listed(spans)}" + (f" ({listed(gaps)} not tested)" if gaps else "")
    for outcome, words in (("failed", "fails"), ("mixed", "fails in some cells"), ("unproven", "no verdict")):
        if versions := [version for version in line if line[version] == outcome]:
            yield f"{words} on {listed(versions)}"


def _untested_series(versions: Sequence[str]) -> list[str]:
    """The minor releases of torch between the first and the last of these that none of them belongs to."""
    tested = [numbers(version)[:2] for version in versions]
    known = {numbers(release.version)[:2] for release in facts.torch_releases()}
    known |= {(tested[-1][0], minor) for minor in range(tested[-1][1])}  # It may be newer than the data.
    gaps = sorted(series for series in known.difference(tested) if tested[0] < series < tested[-1])
    return [".".join(map(str, series)) for series in gaps]


def _runs(name: str, line: dict[str, Outcome]) -> list[list[str]]:
    runs: list[list[str]] = []
    previous = None
    for version, outcome in line.items():
        if outcome == "passed" and previous and name == "torch" and not _untested_series([previous, version]):
            runs[-1].append(version)
        elif outcome == "passed":
            runs.append([version])
        previous = version if outcome == "passed" else None
    return runs


def _untested_minimum(name: str, line: dict[str, Outcome], rows: Sequence[Row], declared: _Declared) -> str:
    """The oldest version that the project allows, if no cell has a verdict on it."""
    decided = [parsed(version) for version, outcome in line.items() if outcome != "unproven"]
    minimums = (_minimum(name, declared.versions(name, row.python)) for row in rows)
    oldest = min(filter(None, minimums), default=None)
    return str(oldest) if oldest and oldest not in decided else ""


def _minimum(name: str, versions: SpecifierSet) -> Version | None:
    floors = [
        parsed(it.version.removesuffix(".*")) for it in versions if it.operator not in ("<", "<=", "!=")
    ]
    if not floors:
        return None
    floor = max(floors)
    if name == "python":
        return Version(f"{floor.major}.{floor.minor}")
    releases = [parsed(release.version) for release in facts.torch_releases()] if name == "torch" else []
    if releases and floor >= releases[0]:  # The floor itself may be no release, or be excluded.
        return next((release for release in releases if release in versions), floor)
    return floor


def _skips(name: str, passing: Sequence[Row], rows: Sequence[Row]) -> Iterator[str]:
    """A version can pass by skipping tests, so say how many of those that pass elsewhere it did not run."""

    def passed(some: Sequence[Row]) -> set[tuple[str, str]]:
        checks = (check for row in some for check in row.checks)
        return {(check.name, test) for check in checks for test, it in check.tests.items() if it == "passed"}

    anywhere, lacking = passed(rows), defaultdict(list)
    for version in sorted({row.version_of(name) or "" for row in passing}, key=parsed):
        lacking[len(anywhere - passed([row for row in passing if row.version_of(name) == version]))].append(
            version
        )
    for count, versions in lacking.items():
        if count:
            yield f"{counted(count, 'test')} that passed elsewhere did not run on {listed(versions)}"


def _failing_everywhere(rows: Sequence[Row]) -> int:
    """How many tests fail in each cell that ran any, if several did."""
    failed = [
        {(check.name, test) for check in row.checks for test, it in check.tests.items() if it == "failed"}
        for row in rows
        if any(check.tests for check in row.checks)
    ]
    return len(set.intersection(*failed)) if len(failed) > 1 else 0
