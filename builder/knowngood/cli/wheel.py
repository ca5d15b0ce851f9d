import hashlib
import os
import tempfile
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from knowngood.backends.docker.backend import DockerBackend, open_docker
from knowngood.cli.options import note
from knowngood.cli.stage_options import report_problems, stage_options, without_existing
from knowngood.core.errors import InputError, NegativeAnswer
from knowngood.core.files import OUTPUT_MARK, scratch_dir, write_atomically
from knowngood.facts import packages
from knowngood.flow import images, work_on_cells
from knowngood.flow.journal import Journal
from knowngood.flow.session import Options, Session
from knowngood.matrix.plan import load_plan
from knowngood.project.tree import file_hash


@click.command("wheel")
@stage_options
@click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The folder to fill."
)
def command(file: Path, only: tuple[str, ...], out: Path, **flags: Any) -> int:
    """Export the wheels that the cells compile, as OUT/<cell id>/*.whl. Prints their paths."""
    plan = without_existing(load_plan(file, only), "no wheel is compiled for it")
    plan = replace(
        plan, cells=tuple(cell for cell in plan.cells if cell.extensions or cell.project or cell.packages)
    )
    exported: list[str] = []

    def export(session: Session, backend: DockerBackend, journal: Journal) -> None:
        recipe, target = session.recipe(journal), out / journal.cell.id
        prebuilt = [each.name for each in recipe.lock.extensions if each.ops == "prebuilt"]
        if len(prebuilt) == len(recipe.lock.extensions) and not any(it.compiles for it in recipe.lock.builds):
            for name in prebuilt:
                publisher = packages.compiled()[name].wheels.publisher
                note(f"{journal.cell.id} uses {publisher}'s wheel, and compiles none")
            return
        images.provide(session, backend, journal, recipe)
        with tempfile.TemporaryDirectory(dir=scratch_dir()) as folder:
            recipe = session.with_carried(recipe, lambda _: None)
            backend.builder.export_wheel(recipe, Path(folder), journal.show, lambda _: None)
            exported.extend(str(place_wheel(wheel, target)) for wheel in Path(folder).glob("*.whl"))

    journals = work_on_cells(plan, Options(named=bool(only), **flags), open_docker, export)
    for path in sorted(exported):
        click.echo(path)
    status = report_problems(journals)
    if not exported and not status:
        raise NegativeAnswer("no cell compiled a wheel")
    return status


def place_wheel(wheel: Path, folder: Path) -> Path:
    """Copies it into the folder. The mark there lists the hashes of the wheels that may be replaced."""
    data, target, mark = wheel.read_bytes(), folder / wheel.name, folder / OUTPUT_MARK
    own = {hashlib.sha256(data).hexdigest(), *(mark.read_text().split() if mark.exists() else ())}
    if os.path.lexists(target) and not (target.is_file() and file_hash(target) in own):
        raise InputError(
            f"{target} is not known to be knowngood's, and would be overwritten",
            "Move it away, or name another folder with --out.",
        )
    write_atomically(mark, "".join(f"{digest}\n" for digest in sorted(own)).encode())
    write_atomically(target, data)
    return target
