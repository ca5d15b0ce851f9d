"""Joining results folders. A record is named after its bytes, so copying it twice changes nothing."""

import filecmp
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from msgspec import Struct, field

from knowngood.core.errors import InputError
from knowngood.core.files import write_atomically
from knowngood.core.text import warn
from knowngood.evidence.archive import keep_recipe, kept_recipe
from knowngood.evidence.record import Result
from knowngood.evidence.store import LOGS, Damaged, encode, outputs_of, path_of, scan


class MergeCounts(Struct):
    added: int = 0
    present: int = 0
    cells: set[str] = field(default_factory=set)


def results_folder(given: Path) -> Path:
    """A results folder, or the folder that holds one."""
    if not given.is_dir():
        raise InputError(f"{given} is not a folder or a file", "Name another host's results folder.")
    return given / "results" if (given / "results").is_dir() else given


def add(results: Iterable[Result], results_dir: Path) -> MergeCounts:
    merged = MergeCounts()
    for result in results:
        _copy(result, encode(result), results_dir, merged)
    return merged


def merge(source: Path, results_dir: Path, cells: frozenset[str] | None = None) -> MergeCounts:
    """Copies the records of these cells, or of all, with their logs, outputs and recipes."""
    merged = MergeCounts()
    recipes: set[str | None] = set()
    for result, data in scan(source, cells):
        if isinstance(result, Damaged):
            _copy_damaged(result, data, source, results_dir)
            continue
        if cells is not None and result.cell not in cells:
            continue
        if result.log and _copy_log(result.log, source, results_dir):
            for path in outputs_of(source / result.log).rglob("*"):
                if path.is_file():
                    _copy_log(str(path.relative_to(source)), source, results_dir)
        if result.recipe not in recipes:
            recipes.add(result.recipe)
            if files := kept_recipe(source, result.recipe):
                keep_recipe(results_dir, files)
        _copy(result, data, results_dir, merged)
    return merged


def _copy(result: Result, data: bytes, results_dir: Path, merged: MergeCounts) -> None:
    merged.cells.add(result.cell)
    path = path_of(results_dir, result, data)
    if path.is_file() and path.read_bytes() == data:
        merged.present += 1
    else:
        write_atomically(path, data)
        merged.added += 1


def _copy_damaged(damaged: Damaged, data: bytes, source: Path, results_dir: Path) -> None:
    """It may have been a failure, so it must withhold earlier passes here too."""
    target = results_dir / damaged.path.relative_to(source)
    if not target.exists():
        write_atomically(target, data)


def _copy_log(name: str, source: Path, results_dir: Path) -> bool:
    """Copies a file of ``logs/``. Returns whether there is such a file."""
    parts = PurePosixPath(name).parts
    origin, target = source.joinpath(*parts), results_dir.joinpath(*parts)
    plain = parts[:1] == (LOGS,) and ".." not in parts and name.isprintable()
    if not plain or not origin.resolve().is_relative_to(source.resolve() / LOGS):
        warn(f"skipped the log {name}: it does not lie under {source / LOGS}")
        return False
    if not origin.is_file():
        return False
    if not target.exists():
        write_atomically(target, origin.read_bytes())
    elif not filecmp.cmp(origin, target, shallow=False):
        warn(f"skipped {origin}: {target} is another log of that name")
    return True
