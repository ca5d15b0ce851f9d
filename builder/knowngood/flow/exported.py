"""The folder that ``export`` writes and ``run --images`` reads: all that a host with no network needs.

It is a project of its own, with the matrix file, the checks' files, ``dockerfiles/``, the records of the
builds in ``results/``, and the images in ``images/``.
"""

import posixpath
import shutil
from pathlib import Path

from knowngood.core.errors import InputError
from knowngood.core.files import OUTPUT_MARK
from knowngood.core.model import Cell, Plan
from knowngood.evidence import merge, store
from knowngood.evidence.archive import keep_recipe, kept_recipe
from knowngood.evidence.record import Result
from knowngood.evidence.requirements import files_of
from knowngood.project.tree import read_tree
from knowngood.recipe.stored import Recipe, read_lock, stored_files, write_recipe


def layout(folder: Path) -> Path:
    return folder / "images"


def write_project(plan: Plan, folder: Path) -> None:
    """Copies the matrix file, its requirements and sources, and the files that its checks name."""
    if folder.resolve() == plan.folder.resolve():
        raise InputError(f"--out {folder} is the matrix file's own folder", "Name a folder of its own.")
    if folder.is_dir() and any(folder.iterdir()) and not (layout(folder) / OUTPUT_MARK).exists():
        raise InputError(f"{folder} holds other files", "Name a new folder, or that of an earlier export.")
    names = [name for check in plan.smoke.checks for name in (check.script, *check.files) if name]
    sources = _source_files(plan)
    layout(folder).mkdir(parents=True, exist_ok=True)
    for own in (folder, layout(folder)):
        (own / OUTPUT_MARK).touch()
    files = {path for name in (*names, *plan.files) for path in files_of(plan.folder, name)}
    for name in {each.split("/")[0] for each in sources}.difference(["results", "dockerfiles", "images"]):
        shutil.rmtree(
            folder / name, ignore_errors=True
        )  # A file that a source has lost would change its hash.
    for path in (path for path in files if path.is_file() or path.is_symlink()):
        target = folder / path.relative_to(plan.folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        shutil.copy(path, target, follow_symlinks=path.is_file())
    for name in sources:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).unlink(missing_ok=True)
        shutil.copy(plan.folder / name, folder / name, follow_symlinks=False)
    shutil.copyfile(plan.file, folder / "matrix.toml")


def _source_files(plan: Plan) -> set[str]:
    """The files of the packages that come from a path. Their hash is how a cell knows its image."""
    names = set()
    places = {need.source for cell in plan.cells if cell.project for need in cell.project.needs}
    for path, exclude in {(place.path, place.exclude) for place in places if place and place.path}:
        if path.startswith(("/", "..")):
            raise InputError(
                f"the source {path} is outside the project's folder", "Move it there to export it."
            )
        whole = plan.folder / path
        files = [""] if whole.is_file() else read_tree(whole, exclude, plan.file).files
        names |= {posixpath.normpath(f"{path}/{name}") for name in files}
    return names


def write_cell(plan: Plan, recipe: Recipe, made: Result, stored: list[Result], folder: Path) -> None:
    """Writes the recipe, and the records that say which image was built from it and where that is pushed."""
    write_recipe(folder / "dockerfiles" / recipe.cell.id, recipe.files)
    records = [each for each in stored if each.content == made.content and each.stage != "smoke"]
    merge.add(records or [each for each in stored if each.id == made.id], folder / "results")
    if files := kept_recipe(plan.results_dir, made.recipe):
        keep_recipe(folder / "results", files)


def take_over(folder: Path, plan: Plan) -> None:
    """Gives the project the folder's records, and its recipe for each cell that has none here."""
    if not (layout(folder) / "index.json").is_file():
        raise InputError(f"--images {folder} holds no images", "Name a folder that `knowngood export` wrote.")
    if folder.resolve() == plan.folder.resolve():
        return
    for cell in (cell for cell in plan.cells if cell.status == "possible"):
        if not read_lock(plan.recipes_dir, cell) and read_lock(folder / "dockerfiles", cell):
            write_recipe(plan.recipes_dir / cell.id, stored_files(folder / "dockerfiles", cell))
    merge.merge(folder / "results", plan.results_dir, frozenset(id for cell in plan.cells for id in cell.ids))


def contents(folder: Path, cell: Cell) -> list[str]:
    """The cell's images that the folder has records of, newest first."""
    results = reversed(store.load(folder / "results", cell.ids))
    return list(dict.fromkeys(each.content for each in results if each.content and each.subject == "image"))
