"""``knowngood export``."""

from pathlib import Path
from typing import Any

import click

from knowngood.backends.docker.backend import DockerBackend
from knowngood.backends.oci import Layout
from knowngood.backends.podman.backend import PodmanBackend
from knowngood.cli.backends import opener
from knowngood.cli.options import backend_option, note
from knowngood.cli.stage_options import report_problems, stage_options
from knowngood.core.errors import NegativeAnswer
from knowngood.core.model import is_sif
from knowngood.core.text import counted
from knowngood.flow import exported, images, work_on_cells
from knowngood.flow.journal import Journal
from knowngood.flow.session import Options, Session
from knowngood.matrix import withheld
from knowngood.matrix.plan import load_plan
from knowngood.trials.backend import Backend


@click.command("export")
@stage_options
@backend_option("The engine that builds.", ("docker", "podman"))
@click.option(
    "--out",
    required=True,
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to fill.",
)
def command(file: Path, only: tuple[str, ...], backend: str, out: Path, **flags: Any) -> int:
    """Build the images, and write them to a folder with all that `run --images` needs. Prints their tags."""
    plan, tags = load_plan(file, only), []
    exported.write_project(plan, out)

    def export(session: Session, engine: Backend, journal: Journal) -> None:
        assert isinstance(engine, DockerBackend | PodmanBackend)
        if is_sif(journal.cell.image or ""):
            note(f"{journal.cell.image} is not exported: copy the file, and test it without --images")
            return
        recipe, made = images.prepare(session, engine, journal)
        assert made and made.image
        if not Layout(exported.layout(out)).holds(made.image.content):
            journal.show("exporting")
            engine.save(made.image, exported.layout(out))
        exported.write_cell(plan, recipe, made, journal.results, out)
        tags.append(journal.cell.image or made.image.tag)

    # Cells that need a GPU are built too: they are meant for a host that has one.
    status = report_problems(work_on_cells(plan, Options(named=True, **flags), opener(backend), export))
    for tag in sorted(tags):
        click.echo(tag)
    if not tags and not status:
        raise NegativeAnswer("no cell has an image to export")
    if needed := withheld.needed_variables(plan.smoke):
        note(f"Secrets and paths of data were left out. On the other host, set: {', '.join(needed)}")
    note(
        f"{out} holds {counted(len(tags), 'image')}. In it, run: knowngood run --backend apptainer --images ."
    )
    return status
