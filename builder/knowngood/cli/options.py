"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def matrix_options(function: F) -> F:
    """Adds ``file`` and ``only``, the arguments of ``knowngood.matrix.plan.load_plan``."""
    function = click.option(
        "--only", multiple=True, metavar="GLOB", help="Only the cells whose id matches. May be repeated."
    )(function)
    return click.option(
        "-f",
        "--file",
        type=click.Path(path_type=Path),
        default="matrix.toml",
        show_default=True,
        help="The matrix file.",
    )(function)


def note(message: str) -> None:
    """Tell the user something that is not the command's data."""
    click.echo(message, err=True)
