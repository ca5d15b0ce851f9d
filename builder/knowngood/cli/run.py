from pathlib import Path

import click

from knowngood.cli.options import note
from knowngood.cli.stage_options import stage_options
from knowngood.flow.local import run_locally
from knowngood.flow.stages import Options
from knowngood.model import LEVELS, Level
from knowngood.plan import load_plan
from knowngood.publish.registry import check_repository
from knowngood.results import store
from knowngood.results.demands import Demands
from knowngood.results.verdict import judge
from knowngood.table.build import build_table
from knowngood.table.formats import print_table


@click.command("run")
@stage_options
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
def command(
    file: Path,
    only: tuple[str, ...],
    jobs: int,
    relock: bool,
    retest: bool,
    require_level: tuple[Level, ...],
    registry: str | None,
    drop: bool,
) -> int:
    """Plan, lock, render, build and test, redoing only what changed, and print the table."""
    plan = load_plan(file, only)
    if registry:
        check_repository(registry)
    journals = run_locally(plan, Options(jobs, relock, retest, bool(only), registry, drop), "smoke")
    table = build_table(plan, store.load(plan.results_dir, [cell.id for cell in plan.cells]))
    print_table(table, "text")

    # The table keeps older evidence in front of an error, so errors are counted from this run's own records.
    demands = Demands.of(plan.smoke, plan.folder)
    errors = {
        f"{result.cell}: {verdict.reason}"
        for journal in journals
        for result in journal.added
        if (verdict := judge(result, demands)).status == "error"
    }
    for error in sorted(errors):
        note(f"error: {error}")
    lacking = [
        f"{row.id} has no pass at {level}: it is {row.levels[level]}"
        for row in table.cells
        for level in require_level
        if row.status != "impossible" and row.levels[level] != "passed"
    ]
    if require_level and not journals:
        lacking.append("no cell is possible, so none has passed")
    for line in lacking:
        note(line)
    return 3 if errors else 1 if lacking else 0
