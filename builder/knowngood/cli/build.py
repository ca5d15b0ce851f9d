from pathlib import Path

import click

from knowngood.build.builder import REPOSITORY
from knowngood.cli.stage_options import report_problems, stage_options
from knowngood.flow.local import run_locally
from knowngood.flow.stages import Options
from knowngood.plan import load_plan


@click.command("build")
@stage_options
def command(file: Path, only: tuple[str, ...], jobs: int, relock: bool, retest: bool) -> int:
    """Build the images without testing them. Prints their tags."""
    journals = run_locally(load_plan(file, only), Options(jobs, relock, retest, named=bool(only)), "build")
    for cell in sorted(journal.cell.id for journal in journals if not journal.problem):
        click.echo(f"{REPOSITORY}:{cell}")
    return report_problems(journals)
