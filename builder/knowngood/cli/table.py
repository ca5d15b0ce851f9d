"""``knowngood table``."""

import os
import shutil
import sys
from pathlib import Path

import click
from msgspec.structs import replace

from knowngood.backends.held import as_named_here
from knowngood.cli.options import include_option, matrix_options, note, package_option, visited_option
from knowngood.core.errors import HostError, InputError, NegativeAnswer
from knowngood.core.model import Plan
from knowngood.core.text import counted, one_line
from knowngood.evidence.found import read_reports
from knowngood.evidence.model import Table
from knowngood.evidence.table import load_table
from knowngood.explain.table import with_causes
from knowngood.matrix.plan import load_plan_or_found
from knowngood.pick.versions import parse_package
from knowngood.publish.bounds import Bound, find_bounds
from knowngood.publish.table.changes import compare, format_changes
from knowngood.publish.table.files import read_table
from knowngood.publish.table.formats import json_parts, to_csv
from knowngood.publish.table.markdown import to_markdown
from knowngood.publish.table.terminal import to_text

FORMATS = ("text", "markdown", "json", "csv", "html")


@click.command("table")
@matrix_options
@visited_option
@include_option
@package_option
@click.option("--format", type=click.Choice(FORMATS, case_sensitive=False), default="text", show_default=True)
@click.option(
    "--all", "unfolded", is_flag=True, help="List every cell and every test that differs, however many."
)
@click.option(
    "--since",
    metavar="TABLE",
    help="List regressions and fixes since this table.json (a path or URL). Exits with 1 on a regression, "
    "2 if no cell was compared, and 3 if an error kept a former pass from being tested.",
)
def command(
    file: Path,
    only: tuple[str, ...],
    visited: bool,
    include: tuple[Path, ...],
    package: tuple[str, ...],
    format: str,
    unfolded: bool,
    since: str | None,
) -> int:
    """Print the compatibility table."""
    if since is not None and format == "html":
        raise InputError("--since has no html format", "Use text, markdown, json or csv.")
    plan = as_named_here(load_plan_or_found(file, only, visited))
    after = load_table(plan, included=read_reports(include))
    if ranges := [each for text in package for each in parse_package(text)]:
        after = replace(after, cells=[row for row in after.cells if all(it.admits(row) for it in ranges)])
        if not after.cells:
            raise NegativeAnswer(
                one_line(f"no cell has {' and '.join(package)}"), "Only a locked cell has its dependencies."
            )
    if since is None:
        print_table(after, format, plan, fold=not unfolded)
        return 0
    before = read_table(since)
    if (
        not only
        and not package
        and (gone := {row.id for row in before.cells} - {row.id for row in after.cells})
    ):
        note(f"not compared: {counted(len(gone), 'cell')} that {file} no longer has, such as {min(gone)!r}")
    comparison = compare(before, after)
    click.echo(format_changes(comparison.changes, format, fold=not unfolded).encode(), nl=False)
    if any(change.change == "regression" for change in comparison.changes):
        return 1
    if comparison.blocked:
        first = comparison.blocked[0]
        raise HostError(
            one_line(f"{first.cell} passed before, and could not be tested: {first.reason}"),
            "Mend that, run again, and compare again.",
        )
    if not comparison.compared:
        raise InputError(
            "no cell was compared: the earlier table has no test of any of these cells",
            "Make that table from the results of a run, with the same cells.",
        )
    return 0


def print_table(table: Table, format: str, plan: Plan, *, fold: bool = True) -> None:
    if format == "csv":
        click.echo(to_csv(table).encode(), nl=False)
        return
    table = with_causes(table)
    if format == "json":
        for part in json_parts(table):
            click.echo(part, nl=False)
        return
    bounds = find_bounds(plan, table.cells)
    if format == "text":
        _print_text(table, bounds, plan.folder, fold)
    elif format == "html":
        from knowngood.publish.comparisons import current
        from knowngood.publish.page import render_page  # Jinja is slow to import.

        click.echo(render_page(table, bounds, current(plan, table)).encode(), nl=False)
    else:
        click.echo(to_markdown(table, bounds, fold=fold).encode(), nl=False)


def _print_text(table: Table, bounds: list[Bound], folder: Path, fold: bool) -> None:
    """``folder`` holds the matrix file, so that the paths of logs can be opened from here."""
    terminal = sys.stdout.isatty()
    colour = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    width = shutil.get_terminal_size().columns if terminal else None
    if folder.is_relative_to(Path.cwd()):
        folder = folder.relative_to(Path.cwd())
    text = to_text(table, bounds, width=width, colour=colour, folder=folder, fold=fold)
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, "replace").decode(encoding), nl=False, color=True)
