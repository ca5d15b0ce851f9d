from pathlib import Path

import click

from knowngood.backends.docker.images.builder import REPOSITORY
from knowngood.cli.shard_option import in_shard, shard_option
from knowngood.cli.stage_options import rebuild_option, report_problems, stage_options
from knowngood.flow.local import run_locally
from knowngood.flow.shards import Shard
from knowngood.flow.stages import Options
from knowngood.matrix.plan import load_plan


@click.command("build")
@stage_options
@rebuild_option
@shard_option
def command(
    file: Path,
    only: tuple[str, ...],
    jobs: int,
    relock: bool,
    retest: bool,
    rebuild: bool,
    shard: Shard | None,
) -> int:
    """Build the images without testing them. Prints their tags."""
    plan = in_shard(load_plan(file, only), shard)
    journals = run_locally(plan, Options(jobs, relock, retest, named=bool(only), rebuild=rebuild), "build")
    for cell in sorted(journal.cell.id for journal in journals if not journal.problem):
        click.echo(f"{REPOSITORY}:{cell}")
    return report_problems(journals)
