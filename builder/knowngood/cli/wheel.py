import shutil
import tempfile
from pathlib import Path

import click

from knowngood.cli.options import note
from knowngood.cli.stage_options import report_problems, stage_options
from knowngood.core.errors import NegativeAnswer
from knowngood.core.files import scratch_dir
from knowngood.flow.journal import Halt, Journal
from knowngood.flow.local import session
from knowngood.flow.schedule import work_through
from knowngood.flow.stages import Options
from knowngood.matrix.plan import load_plan


@click.command("wheel")
@stage_options
@click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The folder to fill."
)
def command(file: Path, only: tuple[str, ...], jobs: int, relock: bool, retest: bool, out: Path) -> int:
    """Export the mmcv wheels that the cells compile, as OUT/<cell id>/*.whl. Prints their paths."""
    plan = load_plan(file, only)
    cells = [cell for cell in plan.cells if cell.status == "possible" and cell.mmcv]
    exported: list[str] = []

    def export(journal: Journal) -> None:
        try:
            if stages.waits_for_gpu(journal):
                return None
            recipe = stages.recipe(journal)
            if recipe.lock.mmcv_ops == "prebuilt":
                return note(f"{journal.cell.id} uses OpenMMLab's wheel, and compiles none")
            stages.image(journal, recipe)
            with tempfile.TemporaryDirectory(dir=scratch_dir()) as folder:
                stages.builder.export_wheel(recipe, Path(folder), journal.show, lambda _: None)
                (out / journal.cell.id).mkdir(parents=True, exist_ok=True)
                exported.extend(
                    shutil.copy(str(w), str(out / journal.cell.id)) for w in Path(folder).glob("*.whl")
                )
        except Halt:
            pass

    with session(plan, Options(jobs, relock, retest, bool(only)), True, len(cells)) as (stages, display):
        journals = work_through(cells, stages, display, jobs, export)
    for path in sorted(exported):
        click.echo(path)
    status = report_problems(journals)
    if not exported and not status:
        raise NegativeAnswer("no cell compiled an mmcv wheel")
    return status
