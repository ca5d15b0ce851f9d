"""For a failed cell, the cells that are one version away and pass where it fails."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct
from packaging.version import InvalidVersion, Version

from knowngood.evidence.model import Row


class Neighbour(Struct, frozen=True):
    id: str
    name: str
    """The one thing that differs."""
    old: str | None
    new: str | None


def find_neighbours(rows: Sequence[Row]) -> dict[str, list[Neighbour]]:
    """For each failed cell, the nearest working version on every axis that has one. The best is first."""
    failed = [row for row in rows if row.status == "failed"]
    if not failed:
        return {}
    axes = ["torch", "mmcv", "torchvision", *sorted({name for row in rows for name in row.packages})]
    axes += ["CUDA", "Python"]
    lines: defaultdict[object, list[tuple[Row, str | None]]] = defaultdict(list)
    for row in rows:
        if row.status in ("passed", "cpu-only"):
            for line, _, version in _lines_through(row, axes):
                lines[line].append((row, version))

    found = {}
    for row in failed:
        nearest = []
        for line, axis, old in _lines_through(row, axes):
            options = [
                Neighbour(other.id, axis, old, new)
                for other, new in lines.get(line, ())
                if new != old and _passes_where_it_fails(other, row)
            ]
            if options:
                nearest.append(min(options, key=_distance))
        found[row.id] = sorted(nearest, key=_gives_something_up)
    return found


def _lines_through(row: Row, axes: Sequence[str]) -> Iterator[tuple[object, str, str | None]]:
    """For each axis: a key shared by all the cells that differ on it alone, its name, and this version."""
    mmcv = f"{row.mmcv} (CPU ops)" if row.mmcv and row.mmcv_ops == "cpu" else row.mmcv
    versions = {"torch": row.torch, "mmcv": mmcv, "torchvision": row.torchvision, **row.packages}
    versions |= {"CUDA": row.cuda, "Python": row.python}
    for axis in axes:
        rest = {**versions, axis: None}
        if axis == "torch" and row.torchvision:
            rest["torchvision"] = "torch's partner"
        yield (axis, *(rest.get(name) for name in axes)), axis, versions.get(axis)


def _passes_where_it_fails(other: Row, row: Row) -> bool:
    passes = {(e.level, e.sm) for e in other.evidence if e.status == "passed"}
    return all((e.level, e.sm) in passes for e in row.evidence if e.status == "failed")


def _gives_something_up(neighbour: Neighbour) -> bool:
    return neighbour.new in (None, "cpu")


def _distance(neighbour: Neighbour) -> tuple[bool, bool, tuple[int, ...]]:
    """The next version up, or failing that the next one down."""
    new = _release(neighbour.new)
    older = new < _release(neighbour.old)
    return _gives_something_up(neighbour), older, tuple(-part for part in new) if older else new


def _release(version: str | None) -> tuple[int, ...]:
    try:
        return (*Version((version or "").partition(" ")[0]).release, 0, 0, 0)[:4]
    except InvalidVersion:
        return (0, 0, 0, 0)
