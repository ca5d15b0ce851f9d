"""The folder that ``export`` writes and ``run --images`` reads: all that a host with no network needs.

It is a project of its own, with the matrix file, the checks' files, ``dockerfiles/``, the records of the
builds in ``results/``, and the images and the checks' models in ``images/``.
"""

import os
from pathlib import Path

from knowngood.core import hub
from knowngood.core.errors import InputError
from knowngood.core.faults import host_fault
from knowngood.core.files import OUTPUT_MARK
from knowngood.core.model import Cell, Plan
from knowngood.evidence import merge, store
from knowngood.evidence.archive import keep_recipe, kept_recipe
from knowngood.evidence.record import Result
from knowngood.flow import exported_files
from knowngood.project import manifest
from knowngood.recipe.stored import Recipe, read_lock, stored_files, write_recipe

_OTHER_LAYOUT = "knowngood-images"
_MODELS = "models"


def layout(folder: Path) -> Path:
    """``images/``, unless the project has a folder of that name."""
    return folder / (_OTHER_LAYOUT if (folder / _OTHER_LAYOUT / OUTPUT_MARK).exists() else "images")


def write_project(plan: Plan, folder: Path) -> None:
    """Copies the project's files, and makes a place for the images."""
    if folder.resolve() == plan.folder.resolve():
        raise InputError(f"--out {folder} is the matrix file's own folder", "Name a folder of its own.")
    is_export = any(path.exists() for path in (layout(folder) / OUTPUT_MARK, folder / manifest.FILE_NAME))
    if folder.is_dir() and any(folder.iterdir()) and not is_export:
        raise InputError(f"{folder} holds other files", "Name a new folder, or that of an earlier export.")
    try:
        exported_files.write(exported_files.gather(plan), folder)
    except OSError as error:
        raise host_fault(str(error), str(error), "error") or InputError(f"cannot export: {error}") from None
    images = layout(folder)
    if os.path.lexists(images) and not (images / OUTPUT_MARK).exists():
        images = folder / _OTHER_LAYOUT
    images.mkdir(exist_ok=True)
    for own in (folder, images):
        (own / OUTPUT_MARK).touch()
    for model in (model for check in plan.smoke.checks for model in check.models):
        pin = hub.lock(model, plan.folder)
        hub.export(model, pin, images / _MODELS)
        hub.add_to_lock(folder, {model: pin})


def write_cell(plan: Plan, recipe: Recipe | None, made: Result, stored: list[Result], folder: Path) -> None:
    """Writes the recipe, and the records that say which image was built from it and where that is pushed."""
    if recipe:
        write_recipe(folder / "dockerfiles" / recipe.cell.id, recipe.files)
    records = [each for each in stored if each.content == made.content and each.stage != "smoke"]
    merge.add(records or [each for each in stored if each.id == made.id], folder / "results")
    if files := kept_recipe(plan.results_dir, made.recipe):
        keep_recipe(folder / "results", files)


def take_over(folder: Path, plan: Plan) -> None:
    """Gives the project the folder's records, and its recipe for each cell that has none here."""
    if not (layout(folder) / "index.json").is_file():
        raise InputError(f"--images {folder} holds no images", "Name a folder that `knowngood export` wrote.")
    hub.use_exported(layout(folder) / _MODELS)
    if folder.resolve() == plan.folder.resolve():
        return
    locked = hub.read_lock(plan.folder)
    hub.add_to_lock(
        plan.folder, {name: pin for name, pin in hub.read_lock(folder).items() if name not in locked}
    )
    for cell in (cell for cell in plan.cells if cell.status == "possible"):
        if not read_lock(plan.recipes_dir, cell) and read_lock(folder / "dockerfiles", cell):
            write_recipe(plan.recipes_dir / cell.id, stored_files(folder / "dockerfiles", cell))
    merge.merge(folder / "results", plan.results_dir, frozenset(id for cell in plan.cells for id in cell.ids))


def contents(folder: Path, cell: Cell) -> list[str]:
    """The cell's images that the folder has records of, newest first."""
    results = reversed(store.load(folder / "results", cell.ids))
    return list(dict.fromkeys(each.content for each in results if each.content and each.subject == "image"))
