from pathlib import Path

import click

from knowngood.cli.stage_options import report_problems, stage_options
from knowngood.flow.local import run_locally
from knowngood.flow.stages import Options
from knowngood.matrix.plan import load_plan


@click.command("render")
@stage_options
def command(file: Path, only: tuple[str, ...], jobs: int, relock: bool, retest: bool) -> int:
    """Lock the cells and write their Dockerfiles. Prints the folders."""
    plan = load_plan(file, only)
    journals = run_locally(plan, Options(jobs, relock, retest, named=bool(only)), "render")
    for cell in sorted(journal.cell.id for journal in journals if not journal.problem):
        click.echo(plan.recipes_dir / cell)
    return report_problems(journals)
