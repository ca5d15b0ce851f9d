from pathlib import Path
from typing import Any

import click

from knowngood.cli.stage_options import report_problems, stage_options, without_existing
from knowngood.flow import render_cells
from knowngood.flow.session import Options
from knowngood.matrix.plan import load_plan


@click.command("render")
@stage_options
def command(file: Path, only: tuple[str, ...], **flags: Any) -> int:
    """Lock the cells and write their Dockerfiles. Prints the folders."""
    plan = without_existing(load_plan(file, only), "it has no lock and no Dockerfile")
    journals = render_cells(plan, Options(named=bool(only), **flags))
    for cell in sorted(journal.cell.id for journal in journals if not journal.problem):
        click.echo(plan.recipes_dir / cell)
    return report_problems(journals)
