"""``knowngood table``."""

from pathlib import Path

import click

from knowngood.cli.options import matrix_options, note
from knowngood.core.errors import InputError
from knowngood.core.text import counted
from knowngood.evidence.table import load_table
from knowngood.matrix.plan import load_plan
from knowngood.publish.table.changes import compare, format_changes
from knowngood.publish.table.files import read_table
from knowngood.publish.table.formats import FORMATS, print_table


@click.command("table")
@matrix_options
@click.option("--format", type=click.Choice(FORMATS, case_sensitive=False), default="text", show_default=True)
@click.option(
    "--since",
    metavar="TABLE",
    help="List regressions and fixes since this table.json (a path or URL), and exit 1 on a regression.",
)
def command(file: Path, only: tuple[str, ...], format: str, since: str | None) -> int:
    """Print the compatibility table."""
    if since is not None and format == "html":
        raise InputError("--since has no html format", "Use text, markdown, json or csv.")
    plan = load_plan(file, only)
    if since is None:
        print_table(load_table(plan, causes=format != "csv"), format, plan.folder)
        return 0
    before, after = read_table(since), load_table(plan, causes=False)
    if not only and (gone := {row.id for row in before.cells} - {row.id for row in after.cells}):
        note(f"not compared: {counted(len(gone), 'cell')} that {file} no longer has, such as {min(gone)!r}")
    changes = compare(before, after)
    click.echo(format_changes(changes, format).encode(), nl=False)
    return int(any(change.change == "regression" for change in changes))
