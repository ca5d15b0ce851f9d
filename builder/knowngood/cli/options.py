"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

BACKENDS = ("docker", "podman", "apptainer", "folder")
F = TypeVar("F", bound=Callable[..., Any])


file_option = click.option(
    "-f",
    "--file",
    type=click.Path(path_type=Path),
    default="matrix.toml",
    show_default=True,
    help="The matrix file.",
)


def matrix_options(function: F) -> F:
    """Adds ``file`` and ``only``, the arguments of ``knowngood.matrix.plan.load_plan``."""
    function = click.option(
        "--only", multiple=True, metavar="GLOB", help="Only the cells whose id matches. May be repeated."
    )(function)
    return file_option(function)


def backend_option(
    help: str, choices: tuple[str, ...] = BACKENDS, default: str | None = "docker"
) -> Callable[[F], F]:
    kind = click.Choice(choices, case_sensitive=False)
    return click.option("--backend", type=kind, default=default, show_default=True, help=help)


def _host(_context: click.Context, _parameter: click.Parameter, name: str | None) -> str | None:
    if name is not None and not name.strip():
        raise click.BadParameter("the name is empty")
    return name and name.strip()


host_option = click.option(
    "--host", metavar="NAME", callback=_host, help="One name for a host that is new each time, such as a pod."
)
package_option = click.option(
    "--package",
    multiple=True,
    metavar="SPEC",
    help="Only cells that have it, as timm or 'timm>=0.9'. May be repeated.",
)
slurm_option = click.option(
    "--slurm", metavar="OPTIONS", help="Submit each test as a job, with these options of sbatch."
)
visited_option = click.option(
    "--visited", is_flag=True, help="Also the cells that `bisect` and `find` have visited."
)
include_option = click.option(
    "--include",
    multiple=True,
    metavar="PATH",
    type=click.Path(path_type=Path),
    help="Also show a file of `check --report`, or a folder of them. May be repeated.",
)


def note(message: str) -> None:
    """Tell the user something that is not the command's data."""
    click.echo(message, err=True)
