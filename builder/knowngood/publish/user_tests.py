"""The project's own tests across cells: which differ, and from which version each fails."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise, product

from msgspec import Struct

from knowngood.core.model import ALL_LEVELS, Level, is_gpu_level
from knowngood.core.text import counted
from knowngood.core.versions import parsed
from knowngood.evidence.model import Row
from knowngood.evidence.record import TestOutcomes
from knowngood.publish.neighbours import axes_of, version_on
from knowngood.publish.wording import listed, natural, place_name

MISSING = "missing"
"""The outcome of a test that a cell did not collect, or never reached."""
_VERBS = {"failed": "fails", "passed": "passes", "skipped": "is skipped", MISSING: "is missing"}
_WITH_TORCH = ("torchvision", "torchaudio", "triton", "CUDA")
"""Each release of torch brings its own builds of these."""
_MOST_NAMED = 3


class Group(Struct, frozen=True):
    """Tests that have the same outcome as each other in every cell."""

    finding: str
    outcomes: tuple[str, ...]
    """In the order of the grid's cells."""
    tests: list[str]


class Grid(Struct, frozen=True):
    """The tests of one check, at one level and on one kind of GPU."""

    check: str
    level: Level
    sm: str | None
    title: str
    summary: str
    cells: list[str]
    labels: list[str]
    """A short name for each cell, made of the versions in which the cells differ."""
    groups: list[Group]
    """The tests that differ between cells, or fail in all. Those that fail somewhere are first."""


def find_grids(rows: Sequence[Row]) -> list[Grid]:
    """A cell in which the check failed before any test ran has a column too, in which all are missing."""
    places: dict[tuple[str, Level, str | None], list[tuple[Row, TestOutcomes]]] = defaultdict(list)
    for row in rows:
        for check in row.checks:
            if check.user and (check.tests or check.status == "failed"):
                places[check.name, check.level, check.sm].append((row, check.tests))
    in_order = sorted(places, key=lambda place: (place[0], ALL_LEVELS.index(place[1]), parsed(place[2])))
    return [_grid(*place, places[place]) for place in in_order if any(tests for _, tests in places[place])]


def _grid(check: str, level: Level, sm: str | None, runs: list[tuple[Row, TestOutcomes]]) -> Grid:
    axes = axes_of([row for row, _ in runs])
    runs = sorted(runs, key=lambda run: [parsed(run[0].version_of(axis.lower())) for axis in axes])
    cells = _Cells([row for row, _ in runs], axes, is_gpu_level(level))
    alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for test in dict.fromkeys(test for _, tests in runs for test in tests):
        alike[tuple(tests.get(test, MISSING) for _, tests in runs)].append(test)

    groups = [
        Group(cells.finding(outcomes), outcomes, sorted(tests, key=natural))
        for outcomes, tests in alike.items()
        if len(set(outcomes)) > 1 or "failed" in outcomes
    ]
    groups.sort(key=lambda it: ("failed" not in it.outcomes, len(set(it.outcomes)) == 1, -len(it.tests)))
    total = sum(map(len, alike.values()))
    same = {
        outcome: len(alike.get((outcome,) * len(runs), ())) for outcome in ("passed", "failed", "skipped")
    }
    if len(runs) == 1:
        counts = [f"{count:,} {outcome}" for outcome, count in same.items() if count]
    else:
        counts = [f"{count:,} {outcome} in all" for outcome, count in same.items() if count]
        counts.insert(0, f"{total - sum(same.values()):,} with different outcomes")
    summary = f"{counted(total, 'test')} in {counted(len(runs), 'cell')}: {', '.join(counts)}"
    title = f"{check} at {place_name(level, sm)}"
    return Grid(check, level, sm, title, summary, [row.id for row in cells.rows], cells.labels, groups)


class _Cells:
    """The cells of a grid, by their position, and what tells them apart."""

    def __init__(self, rows: list[Row], axes: list[str], is_on_gpu: bool) -> None:
        self.rows, self._is_on_gpu = rows, is_on_gpu
        locked = sorted({name for row in rows for name in row.installed} - {axis.lower() for axis in axes})
        every = {name: [version_on(row, name) for row in rows] for name in (*axes, *locked)}
        self._versions = {name: versions for name, versions in every.items() if len(set(versions)) > 1}
        self._axes = [axis for axis in axes if axis in self._versions]
        """The names that the matrix varies. The rest of ``_versions`` is what the locks chose."""
        self.labels = self._labels()

    def _labels(self) -> list[str]:
        for axes in ([axis for axis in self._axes if axis not in _WITH_TORCH], self._axes):
            labels = [
                ", ".join(f"{axis} {self._versions[axis][cell] or 'none'}" for axis in axes)
                for cell in range(len(self.rows))
            ]
            if axes and len(set(labels)) == len(labels):
                return labels
        return [row.id for row in self.rows]

    def finding(self, outcomes: tuple[str, ...]) -> str:
        """What these outcomes say. A version is blamed only if cells that differ in it alone show that."""
        if len(set(outcomes)) == 1:
            return "fails in every cell" if len(outcomes) > 1 else "fails"
        for name, versions in self._versions.items():
            by_version = dict(zip(versions, outcomes, strict=True))
            if tuple(by_version[version] for version in versions) != outcomes:
                continue
            line = sorted(by_version.items(), key=lambda item: parsed((item[0] or "").partition(" ")[0]))
            pairs = [(old, new) for (old, before), (new, after) in pairwise(line) if before != after]
            changes = [self._also_changed(name, old, new) for old, new in pairs]
            if None in changes:
                continue
            others = sorted({other for each in changes for other in each or ()})
            if not others:
                return _along(name, line)
            if name in self._axes:
                return f"{_along(name, line)} (these cells also differ in {listed(others, _MOST_NAMED)})"
        return f"{'; '.join(self._by_cell(outcomes))} (the cells isolate no one version)"

    def _also_changed(self, name: str, old: str | None, new: str | None) -> list[str] | None:
        """What else differs between the two most alike cells with these versions of ``name``.

        That is what the locks chose, and the matrix did not. ``None`` if no two cells are so alike.
        """
        follows = _WITH_TORCH if name == "torch" else ()
        fixed = [self._versions[axis] for axis in self._axes if axis != name and axis not in follows]
        free = {
            other: it for other, it in self._versions.items() if other not in (*self._axes, *follows, name)
        }
        if name == "torch" and self._is_on_gpu and "CUDA" in self._versions:
            free["CUDA"] = self._versions["CUDA"]
        sides = ([cell for cell, it in enumerate(self._versions[name]) if it == side] for side in (old, new))
        options = (
            # A package that only one side has is a dependency of the release that changed.
            [other for other, it in free.items() if it[a] != it[b] and it[a] and it[b]]
            for a, b in product(*sides)
            if all(it[a] == it[b] for it in fixed) and self.rows[a].ops == self.rows[b].ops
        )
        return min(options, key=len, default=None)

    def _by_cell(self, outcomes: tuple[str, ...]) -> Iterator[str]:
        for outcome, verb in _VERBS.items():
            labels = [f"[{label}]" for label, it in zip(self.labels, outcomes, strict=True) if it == outcome]
            if labels:
                yield f"{verb} in {listed(labels, _MOST_NAMED)}"


def _along(name: str, line: list[tuple[str | None, str]]) -> str:
    """The outcomes along one package's versions, oldest first, in words."""
    runs = [(outcome, [it or "none" for it, _ in run]) for outcome, run in groupby(line, lambda it: it[1])]
    order = [outcome for outcome, _ in runs]
    is_ordered = all(version and version[0].isdigit() for version, _ in line)
    phrases = {
        outcome: ("on", listed([version or "none" for version, found in line if found == outcome]))
        for outcome in _VERBS
        if outcome in order
    }
    turns_once = order.count("failed") == 1 and order[-2:] == ["passed", "failed"]
    if is_ordered and (turns_once or order == ["failed", "passed"]):
        phrases[order[-1]] = ("from", runs[-1][1][0])
    return "; ".join(
        f"{_VERBS[outcome]} {word} {versions if number else f'{name} {versions}'}"
        for number, (outcome, (word, versions)) in enumerate(phrases.items())
    )
