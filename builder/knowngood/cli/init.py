"""``knowngood init``."""

import os
from pathlib import Path
from typing import Any

import click

from knowngood.cli.fix import fix
from knowngood.cli.options import note
from knowngood.cli.search_options import max_builds_option, place_options
from knowngood.core.files import write_new
from knowngood.importer.repository.matrix import import_repository


@click.command("init")
@click.argument(
    "folder", metavar="[DIR]", default=".", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option(
    "--pypi-builds",
    is_flag=True,
    help="Use PyPI's CUDA variants of torch and compile only CPU ops, so that no other index is needed.",
)
@click.option("--write", is_flag=True, hidden=True, expose_value=False)
@max_builds_option
@place_options
def command(folder: Path, pypi_builds: bool, gpu: str | None, **options: Any) -> None:
    """Go from a repository to an environment in which it runs.

    It runs `import`, unless DIR has a matrix.toml already, and then `fix --write`.

    \b
    knowngood init && knowngood shell
    """
    file = folder / "matrix.toml"
    if not os.path.lexists(file):
        matrix = import_repository(folder, pypi_builds=pypi_builds, gpu=gpu)
        for line in matrix.notes:
            note(line)
        write_new(file, matrix.text.encode())
        note(f"wrote {file}")
    fix(True, file=file, only=(), gpu=gpu, **options)
