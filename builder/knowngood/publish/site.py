"""The files of the static site."""

import zipfile
from pathlib import Path

import msgspec

from knowngood.core.errors import InputError
from knowngood.core.model import Cell, Plan
from knowngood.core.release import VERSION
from knowngood.evidence.archive import kept_recipe
from knowngood.evidence.model import Row, Table
from knowngood.evidence.redaction import redact
from knowngood.publish import comparisons, sbom
from knowngood.publish.badge import render_badge, render_range_badge
from knowngood.publish.bounds import find_bounds
from knowngood.publish.commands import pip_command
from knowngood.publish.page import Site, render_index
from knowngood.publish.recipes import for_others
from knowngood.publish.table.formats import to_csv, to_json
from knowngood.publish.table.markdown import to_markdown
from knowngood.recipe.lock.model import FILE_NAME, Lock
from knowngood.recipe.stored import location, read_lock, recipe_hash, stored_files

_SCHEMA_DIALECT = "https://json-schema.org/draft/2020-12/schema"
MOST_RECIPES = 5_000
"""The site is put together in memory, where a fully tested cell takes about 0.5 MB."""


def check_size(plan: Plan) -> None:
    count = sum((plan.recipes_dir / cell.id).is_dir() for cell in plan.cells)
    if count > MOST_RECIPES:
        raise InputError(
            f"{count:,} cells have a recipe, and one site holds at most {MOST_RECIPES:,}",
            "Publish the matrix in parts, each with --only and a folder of its own.",
        )


def check_wheel(wheel: Path) -> None:
    """Another release might not read this one's locks, or give them other hashes."""
    if wheel.name != f"knowngood-{VERSION}-py3-none-any.whl" or not zipfile.is_zipfile(wheel):
        raise InputError(
            f"--wheel {wheel} is not the wheel of knowngood {VERSION}",
            "`pip wheel --no-deps .` makes it in a clone of knowngood. Keep the file's name.",
        )


def site_files(plan: Plan, table: Table, wheel: Path | None = None) -> dict[str, bytes]:
    """Every file by its path in the site. The same table, recipes and wheel give the same bytes."""
    compared, table = comparisons.current(plan, table), redact(table, plan)
    rows = {row.id: row for row in table.cells}
    cells, pip = {}, {}
    for cell in plan.cells:
        if cell.status == "possible" and (lock := read_lock(plan.recipes_dir, cell)):
            cells[cell.id] = _cell_files(plan, cell, lock, rows[cell.id])
            pip[cell.id] = pip_command(cell, lock)
    bounds = find_bounds(plan, table.cells)
    paths = {cell: list(files) for cell, files in cells.items()}
    site = Site(paths, pip, plan.smoke.checks, wheel.name if wheel else None)
    texts = {
        "index.html": render_index(table, site, bounds, compared),
        "table.md": to_markdown(table, bounds),
        "table.csv": to_csv(table),
        "badge.svg": render_badge(table),
        **{f"badge-{bound.name}.svg": render_range_badge(bound) for bound in bounds},
        # Keeps GitHub Pages from reading log text as a Jekyll template.
        ".nojekyll": "",
    }
    return {
        **{name: text.encode() for name, text in texts.items()},
        "table.json": to_json(table),
        **({wheel.name: wheel.read_bytes()} if wheel else {}),
        **({"comparisons.json": _json(compared)} if compared else {}),
        "table.schema.json": _json({"$schema": _SCHEMA_DIALECT, **msgspec.json.schema(Table)}),
        **{f"cells/{path}": data for files in cells.values() for path, data in files.items()},
    }


def _cell_files(plan: Plan, cell: Cell, lock: Lock, row: Row) -> dict[str, bytes]:
    """The recipe that built the row's image, by path below ``cells/``.

    If that recipe is lost, only the lock is given, so that no untested Dockerfile is published.
    """
    files = stored_files(plan.recipes_dir, cell)
    digest = row.recipe or recipe_hash(files)
    if digest != recipe_hash(files):
        files = kept_recipe(plan.results_dir, digest) or {FILE_NAME: files[FILE_NAME]}
    files = for_others(plan, cell, lock, files)
    # A Dockerfile names its folder, so one that was rendered under the cell's former id goes there.
    dockerfile = files.get("Dockerfile", b"")
    folder = next((name for name in cell.ids if f"source={name}/".encode() in dockerfile), cell.id)
    recipe = {location(folder, name): files[name] for name in sorted(files)}
    return recipe | {f"{cell.id}/{sbom.FILE_NAME}": _json(sbom.make_sbom(cell, lock, digest))}


def _json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"
