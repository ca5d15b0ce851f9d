"""The table's formats."""

import csv
import io
import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import click
import msgspec

from knowngood.core.model import LEVELS
from knowngood.core.text import one_line
from knowngood.evidence.model import Table
from knowngood.publish.table.markdown import to_markdown
from knowngood.publish.table.summary import gpus_passed, is_simulated
from knowngood.publish.table.terminal import to_text

__all__ = ["FORMATS", "csv_text", "print_table", "to_csv", "to_json", "to_markdown", "to_text"]

FORMATS = ("text", "markdown", "json", "csv", "html")


def print_table(table: Table, format: str = "text", folder: Path = Path()) -> None:
    """``folder`` holds the matrix file, so that the paths of logs can be opened from here."""
    if format == "text":
        terminal = sys.stdout.isatty()
        colour = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        width = shutil.get_terminal_size().columns if terminal else None
        encoding = sys.stdout.encoding or "utf-8"
        if folder.is_relative_to(Path.cwd()):
            folder = folder.relative_to(Path.cwd())
        text = to_text(table, width=width, colour=colour, folder=folder)
        click.echo(text.encode(encoding, "replace").decode(encoding), nl=False, color=True)
    elif format == "html":
        from knowngood.publish.page import render_page

        click.echo(render_page(table).encode(), nl=False)
    else:
        writers = {"markdown": to_markdown, "json": to_json, "csv": to_csv}
        click.echo(writers[format](table).encode(), nl=False)


def to_json(table: Table) -> str:
    """A line for each cell: valid JSON that also suits grep and diff."""
    cells = b",\n".join(map(msgspec.json.encode, table.cells)).decode()
    return f'{{"format":{table.format},"cells":[\n{cells}\n]}}\n'


def to_csv(table: Table) -> str:
    header = ("id", "python", "torch", "torchvision", "cuda", "mmcv", "mmcv_ops", "packages", "status")
    rows = (
        (
            *(row.id, row.python, row.torch, row.torchvision, row.cuda, row.mmcv, row.mmcv_ops),
            " ".join(f"{name}=={version}" for name, version in row.packages.items()),
            row.status,
            *(row.levels.get(level) for level in LEVELS),
            " ".join(level for level in LEVELS if is_simulated(row, level)),
            "; ".join(gpus_passed(row)),
            "; ".join(sorted({check.name for check in row.checks if check.status == "failed"})),
            *(row.reason, row.image),
        )
        for row in table.cells
    )
    return csv_text([(*header, *LEVELS, "simulated", "gpus", "failed_checks", "reason", "image"), *rows])


def csv_text(rows: Iterable[Sequence[str | None]]) -> str:
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows([_inert(field) for field in row] for row in rows)
    return stream.getvalue()


def _inert(field: str | None) -> str:
    """A spreadsheet takes a leading apostrophe to mean text."""
    text = one_line(field or "")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
