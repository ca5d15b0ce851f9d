"""For a failed cell, the cells that are one version away and pass where it fails."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct

from knowngood.core.versions import distance
from knowngood.evidence.model import EXTENSIONS, Row

_CPU_OPS = " (CPU ops)"


class Neighbour(Struct, frozen=True):
    id: str
    name: str
    """The one thing that differs."""
    old: str | None
    new: str | None


def find_neighbours(rows: Sequence[Row]) -> dict[str, list[Neighbour]]:
    """For each failed cell, the nearest working version on every axis that has one. The best is first."""
    rows = [row for row in rows if row.subject != "found" and not row.existing]
    failed = [row for row in rows if row.status == "failed"]
    if not failed:
        return {}
    axes = axes_of(rows)
    working: defaultdict[object, list[tuple[Row, str | None]]] = defaultdict(list)
    for row in rows:
        if row.status in ("passed", "cpu-only"):
            for key, _, version in _keys(row, axes):
                working[key].append((row, version))

    found = {}
    for row in failed:
        nearest = []
        for key, axis, old in _keys(row, axes):
            options = [
                Neighbour(other.id, axis, old, new)
                for other, new in working.get(key, ())
                if new != old and _passes_where_it_fails(other, row)
            ]
            if options:
                nearest.append(min(options, key=_distance))
        found[row.id] = sorted(nearest, key=_gives_something_up)
    return found


def axes_of(rows: Sequence[Row]) -> list[str]:
    """The names whose versions a matrix sets."""
    packages = sorted({name for row in rows for name in row.packages})
    return ["torch", *EXTENSIONS, "torchvision", *packages, "CUDA", "Python"]


def version_on(row: Row, axis: str) -> str | None:
    """The cell's version, in which a package with only CPU ops differs from the same with CUDA ops."""
    version = row.version_of(axis.lower())
    has_cpu_ops = any(each.name == axis and each.ops == "cpu" for each in row.extensions)
    return version + _CPU_OPS if version and has_cpu_ops else version


def _keys(row: Row, axes: Sequence[str]) -> Iterator[tuple[object, str, str | None]]:
    """For each axis: a key shared by all the cells that differ on it alone, its name, and this version."""
    versions = {axis: version_on(row, axis) for axis in axes}
    for axis in axes:
        rest = {**versions, axis: None}
        if axis == "torch" and row.torchvision:
            rest["torchvision"] = "any"  # It has to change with torch.
        yield (axis, *rest.values()), axis, versions[axis]


def _passes_where_it_fails(other: Row, row: Row) -> bool:
    passes = {(e.level, e.sm) for e in other.evidence if e.status == "passed"}
    return all((e.level, e.sm) in passes for e in row.evidence if e.status == "failed")


def _gives_something_up(neighbour: Neighbour) -> bool:
    """Whether it works only by leaving out the package, or CUDA."""
    return neighbour.new in (None, "cpu")


def _distance(neighbour: Neighbour) -> tuple[bool, tuple[int, ...]]:
    old, new = ((version or "").removesuffix(_CPU_OPS) for version in (neighbour.old, neighbour.new))
    return _gives_something_up(neighbour), distance(old, new)
