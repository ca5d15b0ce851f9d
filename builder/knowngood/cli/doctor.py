"""``knowngood doctor``: is this host ready?"""

from pathlib import Path

import click
from click.core import ParameterSource

from knowngood.cli.options import backend_option, matrix_options
from knowngood.core.model import Plan
from knowngood.core.redact import hide
from knowngood.core.text import one_line
from knowngood.doctor import examine
from knowngood.matrix.parse.indexes import indexes_from_env
from knowngood.matrix.plan import load_plan

_COLOURS = {"ok": "green", "absent": None, "warning": "yellow", "problem": "red"}


@click.command("doctor")
@matrix_options
@backend_option("The backend that must work.")
@click.pass_context
def command(context: click.Context, file: Path, only: tuple[str, ...], backend: str) -> int:
    """Check each backend, the driver, the disk and the indexes, and say how to fix each.

    The matrix file is optional. It supplies the indexes, and the CUDA versions that the driver must run.
    """
    named = context.get_parameter_source("file") is not ParameterSource.DEFAULT
    plan = (
        load_plan(file, only)
        if named or only or file.exists()
        else Plan(file, (), indexes=indexes_from_env())
    )
    status = 0
    for found in examine(plan.indexes, plan.cells, backend):
        word = click.style(f"{found.status:<9}", fg=_COLOURS[found.status])
        click.echo(f"{word}{found.topic:<17}{one_line(hide(found.detail))}")
        if found.fix:
            click.echo(f"{'':<26}fix: {found.fix}")
        if found.status == "problem":
            status = 3
    return status
