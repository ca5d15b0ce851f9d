"""``knowngood merge``."""

from pathlib import Path

import click

from knowngood.cli.options import matrix_options, note
from knowngood.core.model import FOUND
from knowngood.core.text import counted
from knowngood.evidence import comparison, store
from knowngood.evidence.found import read_report
from knowngood.evidence.merge import add, merge, results_folder
from knowngood.matrix.plan import load_plan
from knowngood.recipe.stored import stored_recipe


@click.command("merge")
@click.argument("folders", nargs=-1, required=True, metavar="PATH...", type=click.Path(path_type=Path))
@matrix_options
def command(folders: tuple[Path, ...], file: Path, only: tuple[str, ...]) -> None:
    """Add other hosts' results, and their logs, to this matrix's.

    Each PATH is a results folder, a folder that holds one, or a file that `check --report` wrote. Any
    order and any number of repeats give the same table. Nothing is changed or removed.
    """
    plan = load_plan(file, only)
    reports = {path: read_report(path) for path in folders if path.is_file()}
    sources = [results_folder(folder) for folder in folders if folder not in reports]
    for path, results in reports.items():
        added = add(results, plan.results_dir)
        new = counted(added.added, "result")
        note(f"{path}: added {new} to {results[0].cell}; {added.present} already here")
    ids = frozenset(name for cell in plan.cells for name in cell.ids)
    cells: set[str] = set()
    for source in sources:
        merged = merge(source, plan.results_dir, ids if only else None)
        cells |= merged.cells
        if merged.cells:
            note(f"{source}: added {counted(merged.added, 'result')}; {merged.present:,} already here")
        else:
            note(f"warning: {source} holds no results{' for these cells' if only else ''}")
        if compared := comparison.merge(source, plan.results_dir, ids if only else None):
            note(f"{source}: added {counted(compared, 'comparison')}")
    if strangers := {name for name in cells - ids if not name.startswith(FOUND)}:
        note(f"{file} lacks {counted(len(strangers), 'cell')} of these results, such as {min(strangers)}")
    bare = [
        cell.id
        for cell in plan.cells
        if cell.id in cells
        and not stored_recipe(plan.recipes_dir, cell)
        and any(result.recipe for result in store.load(plan.results_dir / cell.id))
    ]
    if bare:
        note(
            f"{plan.recipes_dir} has no recipe for {counted(len(bare), 'cell')} of these results, such as "
            f"{bare[0]}. Evidence is stale without one: copy the other host's dockerfiles/, or run "
            "`knowngood render`."
        )
