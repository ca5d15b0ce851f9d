from pathlib import Path
from typing import Any

import click

from knowngood.backends.building.builder import REPOSITORY
from knowngood.cli.backends import opener
from knowngood.cli.options import backend_option, host_option
from knowngood.cli.stage_options import in_shard, rebuild_option, report_problems, shard_option, stage_options
from knowngood.flow import build_cell, work_on_cells
from knowngood.flow.session import Options
from knowngood.flow.shards import Shard
from knowngood.matrix.plan import load_plan


@click.command("build")
@stage_options
@backend_option("The engine that builds.", ("docker", "podman"))
@host_option
@rebuild_option
@shard_option
def command(
    file: Path, only: tuple[str, ...], shard: Shard | None, backend: str, host: str | None, **flags: Any
) -> int:
    """Build the images without testing them. Prints their tags."""
    plan = in_shard(load_plan(file, only), shard)
    journals = work_on_cells(plan, Options(named=bool(only), **flags), opener(backend, host), build_cell)
    for cell in sorted(journal.cell.id for journal in journals if not journal.problem):
        click.echo(f"{REPOSITORY}:{cell}")
    return report_problems(journals)
