"""Bringing a lock up to date with an edited source, and with nothing else."""

from pathlib import Path

from msgspec.structs import replace

from knowngood.core.model import Cell
from knowngood.recipe.lock import sources
from knowngood.recipe.lock.builds import declared_by
from knowngood.recipe.lock.model import Lock
from knowngood.recipe.lock.request import satisfies


def refreshed(lock: Lock, cell: Cell, matrix_file: Path) -> Lock | None:
    """``None`` if more has changed than the code of the cell's sources, so that it must be resolved again."""
    if not cell.project or not cell.trees:
        return None
    builds, pins = {build.name: build for build in lock.builds}, {}
    for need in (each for each in cell.project.needs if each.source and each.source.path):
        fetched = sources.fetch(need, matrix_file, lambda _: None)
        build = builds.get(fetched.pin.name)
        if not build or not fetched.contents or build.declared != declared_by(fetched):
            return None
        pins[build.name] = fetched.pin
    new = tuple(pins.get(pin.name, pin) if pin.layer == "own" else pin for pin in lock.pins)
    lock = replace(lock, inputs=cell.inputs(), pins=new)
    return lock if satisfies(lock, cell) else None
