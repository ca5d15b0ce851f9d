import importlib.util
from functools import partial
from pathlib import Path
from typing import Any

import click

from knowngood.backends.docker.registry import check_repository
from knowngood.cli.backends import opener
from knowngood.cli.options import backend_option, host_option, note, slurm_option, visited_option
from knowngood.cli.stage_options import (
    in_shard,
    rebuild_option,
    shard_option,
    stage_options,
    without_existing,
)
from knowngood.cli.table import print_table
from knowngood.core.errors import HostError, InputError
from knowngood.core.model import ALL_LEVELS, Level, Plan, SubjectKind
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.levels import judge
from knowngood.evidence.table import load_table
from knowngood.evidence.verdict import Query, verdict
from knowngood.flow import exported, run_cell, work_on_cells
from knowngood.flow.journal import Journal
from knowngood.flow.session import Options
from knowngood.flow.shards import Shard
from knowngood.matrix.plan import load_plan


@click.command("run")
@stage_options
@visited_option
@backend_option("Where cells are provided and tested.")
@slurm_option
@click.option(
    "--images",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Take the images from a folder that `export` wrote, and build none.",
)
@host_option
@rebuild_option
@click.option(
    "--all-checks",
    is_flag=True,
    help="Run every check and level, also after a failure has decided the cell.",
)
@click.option(
    "--require-level",
    type=click.Choice(ALL_LEVELS, case_sensitive=False),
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
    visited: bool,
    require_level: tuple[Level, ...],
    shard: Shard | None,
    ray: str | None,
    backend: str,
    slurm: str | None,
    host: str | None,
    **flags: Any,
) -> int:
    """Plan, lock, render, build and test, redoing only what changed, and print the table."""
    whole, options = load_plan(file, only, visited), Options(named=bool(only) or slurm is not None, **flags)
    _refuse_contradictions(options, backend, ray, slurm, host)
    plan, open_backend = in_shard(whole, shard), opener(backend, host, slurm, whole.folder, options.jobs)
    if options.images:
        exported.take_over(options.images, plan)
    if options.registry and ray is None:
        without_existing(plan, "it is tested, and not pushed")
    if ray is None:
        journals = work_on_cells(plan, options, open_backend, run_cell)
    else:
        journals = _run_on_cluster(plan, options, ray)
    table = load_table(plan)
    print_table(table, "text", plan)

    # The table keeps older evidence in front of an error, so errors are counted from this run's own records.
    criteria = PassCriteria.of(plan.smoke, plan.folder)
    errors = {
        f"{result.cell}: {found.reason}"
        for journal in journals
        for result in journal.added
        if (found := judge(result, criteria)).status == "error"
    }
    for error in sorted(errors):
        note(f"error: {error}")
    subject: SubjectKind = "folder" if backend == "folder" else "image"
    lacking = [
        f"{row.id} has no pass at {level}: it is {answer.status}"
        for row in table.cells[: len(plan.cells)]
        for level in require_level
        if row.status != "impossible"
        and not (answer := verdict(row.cell_evidence, Query(level=level, subject=subject))).works
    ]
    if require_level and not any(cell.status == "possible" for cell in whole.cells):
        lacking.append("no cell is possible, so none has passed")
    for line in lacking:
        note(line)
    return 3 if errors else 1 if lacking else 0


def _refuse_contradictions(
    options: Options, backend: str, ray: str | None, slurm: str | None, host: str | None
) -> None:
    if options.registry is not None:
        check_repository(options.registry)
    if backend == "folder" and (options.registry or options.images):
        raise InputError("--registry and --images are for images, and --backend folder makes none")
    if ray is not None and (backend != "docker" or options.images or slurm is not None or host):
        raise InputError("--ray cannot be used with --backend, --slurm, --images or --host")
    if options.images and (options.relock or options.rebuild):
        raise InputError("--images takes finished images, so it cannot be used with --relock or --rebuild")


def _run_on_cluster(plan: Plan, options: Options, address: str) -> list[Journal]:
    if not options.registry:
        raise InputError(
            "--ray needs --registry: images travel from node to node through it",
            "Name a repository that every node can push to and pull from.",
        )
    if not importlib.util.find_spec("ray"):
        raise HostError("--ray needs Ray, which is not installed", "Install the extra: knowngood[ray].")
    from knowngood.backends.ray.connection import check_address, open_ray  # A local run never imports Ray.

    check_address(address)
    open_backend = partial(open_ray, address, options.registry, options.jobs, options.drop)
    return work_on_cells(plan, options, open_backend, run_cell)
