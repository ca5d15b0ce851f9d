"""``knowngood plan``."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from textwrap import fill

import click
import msgspec

from knowngood.cli.options import matrix_options, note
from knowngood.core.model import Cell
from knowngood.core.text import counted
from knowngood.matrix.plan import load_plan

_WIDEST_ALIGNED_ID = 64
_FIELDS = (
    *("id", "python", "torch", "torchvision", "cuda", "mmcv", "packages"),
    *("status", "reason", "nearest", "notes", "mmcv_ops", "needs_gpu"),
)


@click.command("plan")
@matrix_options
@click.option("--json", "as_json", is_flag=True, help="Print the cells as JSON.")
def command(file: Path, only: tuple[str, ...], as_json: bool) -> None:
    """List the cells, and rule out the impossible ones. Needs no engine or network."""
    cells = load_plan(file, only).cells
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode({"cells": [*map(_as_json, cells)]})))
        return
    click.echo("\n".join(_lines(cells)))
    impossible = sum(cell.status == "impossible" for cell in cells)
    note(f"\n{counted(len(cells), 'cell')}: {len(cells) - impossible:,} possible, {impossible:,} impossible")


def _as_json(cell: Cell) -> dict[str, object]:
    fields = {name: getattr(cell, name) for name in _FIELDS}
    torchvision = None if cell.torchvision == "auto" else cell.torchvision
    return fields | {"torchvision": torchvision, "packages": dict(cell.packages)}


def _lines(cells: Sequence[Cell]) -> Iterator[str]:
    """Plain columns: a rich table takes seconds for every thousand rows."""
    id_width = min(max(len(cell.id) for cell in cells), _WIDEST_ALIGNED_ID)
    columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    statuses = {"possible": "possible", "impossible": click.style("impossible", fg="red")}

    @cache
    def detail(text: str) -> str:
        if not columns:
            return f"    {text}"
        wrapped = fill(
            text, columns, initial_indent="    ", subsequent_indent="      ", break_on_hyphens=False
        )
        return click.style(wrapped, dim=True)

    yield click.style(f"{'cell':{id_width}}  torchvision  mmcv ops  status", bold=True)
    for cell in cells:
        possible = cell.status == "possible"
        status = statuses[cell.status] + (", needs a GPU" if cell.needs_gpu and possible else "")
        ops = cell.mmcv_ops if possible else None
        yield f"{cell.id:{id_width}}  {cell.torchvision or '-':11}  {ops or '-':8}  {status}"
        yield from map(detail, cell.notes if possible else (cell.reason, f"nearest: {cell.nearest}"))
