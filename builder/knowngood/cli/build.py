from pathlib import Path
from typing import Any

import click

from knowngood.backends.building.tags import plain_tag
from knowngood.cli.backends import opener
from knowngood.cli.options import backend_option, host_option
from knowngood.cli.stage_options import (
    in_shard,
    rebuild_option,
    report_problems,
    shard_option,
    stage_options,
    without_existing,
)
from knowngood.flow import images, tags, work_on_cells
from knowngood.flow.journal import Journal
from knowngood.flow.session import Options, Session
from knowngood.flow.shards import Shard
from knowngood.matrix.plan import load_plan
from knowngood.trials.backend import Backend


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
    plan = without_existing(in_shard(load_plan(file, only), shard), "there is nothing to build")
    built: list[str] = []

    def build(session: Session, engine: Backend, journal: Journal) -> None:
        made = images.provide(session, engine, journal, session.recipe(journal))
        assert made and made.image
        # The plain tag may be on an earlier image that passed, and what is printed must name this one.
        has_plain_tag = tags.update(session, engine, journal, made)
        built.append(plain_tag(journal.cell.id) if has_plain_tag else made.image.tag)

    journals = work_on_cells(plan, Options(named=bool(only), **flags), opener(backend, host), build)
    for tag in sorted(built):
        click.echo(tag)
    return report_problems(journals)
