import importlib.util
from pathlib import Path

import click

from knowngood.backends.docker.registry import check_repository
from knowngood.cli.options import note
from knowngood.cli.shard_option import in_shard, shard_option
from knowngood.cli.stage_options import rebuild_option, stage_options
from knowngood.cli.table import print_table
from knowngood.core.errors import HostError, InputError
from knowngood.core.model import LEVELS, Level, Plan
from knowngood.evidence.levels import judge
from knowngood.evidence.requirements import Requirements
from knowngood.evidence.table import load_table
from knowngood.evidence.verdict import Ask, verdict
from knowngood.flow.journal import Journal
from knowngood.flow.local import run_locally
from knowngood.flow.shards import Shard
from knowngood.flow.stages import Options
from knowngood.matrix.plan import load_plan


@click.command("run")
@stage_options
@rebuild_option
@click.option(
    "--require-level",
    type=click.Choice(LEVELS, case_sensitive=False),
    multiple=True,
    help="Exit 1 unless every possible cell has passed at this level. May be repeated.",
)
@click.option("--registry", metavar="REPO", help="Push each image that passes to this repository.")
@click.option(
    "--drop", is_flag=True, help="Work on one cell at a time, and remove each image when it is done."
)
@shard_option
@click.option(
    "--ray", metavar="ADDRESS", help="Build and test on the Ray cluster with this head. Needs --registry."
)
def command(
    file: Path,
    only: tuple[str, ...],
    jobs: int,
    relock: bool,
    retest: bool,
    rebuild: bool,
    require_level: tuple[Level, ...],
    registry: str | None,
    drop: bool,
    shard: Shard | None,
    ray: str | None,
) -> int:
    """Plan, lock, render, build and test, redoing only what changed, and print the table."""
    whole = load_plan(file, only)
    if registry is not None:
        check_repository(registry)
    plan, options = in_shard(whole, shard), Options(jobs, relock, retest, bool(only), registry, drop, rebuild)
    journals = run_locally(plan, options, "smoke") if ray is None else _run_on_cluster(plan, options, ray)
    table = load_table(plan)
    print_table(table, "text", plan.folder)

    # The table keeps older evidence in front of an error, so errors are counted from this run's own records.
    requirements = Requirements.of(plan.smoke, plan.folder)
    errors = {
        f"{result.cell}: {found.reason}"
        for journal in journals
        for result in journal.added
        if (found := judge(result, requirements)).status == "error"
    }
    for error in sorted(errors):
        note(f"error: {error}")
    lacking = [
        f"{row.id} has no pass at {level}: it is {answer.status}"
        for row in table.cells
        for level in require_level
        if row.status != "impossible" and not (answer := verdict(row, Ask(level=level))).works
    ]
    if require_level and not any(cell.status == "possible" for cell in whole.cells):
        lacking.append("no cell is possible, so none has passed")
    for line in lacking:
        note(line)
    return 3 if errors else 1 if lacking else 0


def _run_on_cluster(plan: Plan, options: Options, address: str) -> list[Journal]:
    if not options.registry:
        raise InputError(
            "--ray needs --registry: images travel from node to node through it",
            "Name a repository that every node can push to and pull from.",
        )
    if not importlib.util.find_spec("ray"):
        raise HostError("--ray needs Ray, which is not installed", "Install the extra: knowngood[ray].")
    from knowngood.backends.ray.run import run_on_cluster  # A local run never imports Ray.

    return run_on_cluster(plan, options, address)
