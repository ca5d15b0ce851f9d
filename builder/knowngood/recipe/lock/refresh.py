"""Bringing a lock up to date with an edited source, and with nothing else."""

from pathlib import Path

from msgspec.structs import replace

from knowngood.core.errors import CellFailure
from knowngood.core.model import Cell, Dependency
from knowngood.recipe.lock import sources
from knowngood.recipe.lock.builds import declared_by
from knowngood.recipe.lock.model import Lock
from knowngood.recipe.lock.request import satisfies


def refreshed(lock: Lock, cell: Cell, matrix_file: Path) -> Lock | None:
    """``None`` if more has changed than the code of the cell's sources, so that it must be resolved again."""
    if not cell.project or not cell.trees:
        return None
    extras, pins = {need.source: need.extras for need in cell.project.needs}, {}
    for build in lock.builds:
        if not build.origin or not build.origin.path:
            continue
        try:
            need = Dependency(build.name, extras=extras.get(build.origin, ()), source=build.origin)
            fetched = sources.fetch(need, matrix_file, lambda _: None)
        except CellFailure:
            return None
        if not fetched.contents or build.declared != declared_by(fetched):
            return None
        pins[build.name] = fetched.pin
    new = tuple(pins.get(pin.name, pin) if pin.layer == "own" else pin for pin in lock.pins)
    lock = replace(lock, inputs=cell.inputs(), pins=new)
    return lock if satisfies(lock, cell) else None
