"""``knowngood plan``."""

import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from textwrap import fill

import click
import msgspec

from knowngood.cli.options import matrix_options, note
from knowngood.core.model import Cell
from knowngood.core.text import counted
from knowngood.matrix.fold import fold_impossible
from knowngood.matrix.plan import load_plan

_WIDEST_ALIGNED_ID = 64
_FIELDS = (
    *("id", "python", "torch", "torchvision", "cuda", "mmcv", "packages"),
    *("status", "reason", "nearest", "notes", "mmcv_ops", "needs_gpu", "image"),
)


@click.command("plan")
@matrix_options
@click.option("--all", "show_all", is_flag=True, help="List every impossible cell, however many there are.")
@click.option("--json", "as_json", is_flag=True, help="Print the cells as JSON.")
def command(file: Path, only: tuple[str, ...], show_all: bool, as_json: bool) -> None:
    """List the cells, and rule out the impossible ones. Needs no engine or network."""
    cells = load_plan(file, only).cells
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode({"cells": [*map(_as_json, cells)]})))
        return
    impossible = sum(cell.status == "impossible" for cell in cells)
    listed, groups = (
        (cells, []) if show_all else fold_impossible(cells, lambda cell: _kind(cell.reason or ""))
    )
    click.echo("\n".join(_lines(listed, groups)))
    total = f"{counted(len(cells), 'cell')}: {len(cells) - impossible:,} possible, {impossible:,} impossible"
    note(f"\n{total}" + (" (--all lists each of them)" if groups else ""))


def _as_json(cell: Cell) -> dict[str, object]:
    fields = {name: getattr(cell, name) for name in _FIELDS}
    if cell.image:
        fields |= {"python": None, "torch": None}
    torchvision = None if cell.torchvision == "auto" else cell.torchvision
    return fields | {"torchvision": torchvision, "packages": dict(cell.packages)}


def _lines(listed: Sequence[Cell], groups: list[list[Cell]]) -> Iterator[str]:
    """Plain columns: a rich table takes seconds for every thousand rows."""
    id_width = min(max((len(cell.id) for cell in listed), default=0), _WIDEST_ALIGNED_ID)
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

    if listed:
        yield click.style(f"{'cell':{id_width}}  torchvision  mmcv ops  status", bold=True)
    for cell in listed:
        possible = cell.status == "possible"
        status = statuses[cell.status] + (", needs a GPU" if cell.needs_gpu and possible else "")
        ops = cell.mmcv_ops if possible else None
        yield f"{cell.id:{id_width}}  {cell.torchvision or '-':11}  {ops or '-':8}  {status}"
        if cell.image:
            yield detail(f"the existing image {cell.image}, whose versions `run` reads")
        yield from map(detail, (*_why_impossible(cell), *cell.notes))
    if groups:
        yield from [""] if listed else []
        yield from _folded(groups, detail)


def _folded(groups: list[list[Cell]], detail: Callable[[str], str]) -> Iterator[str]:
    """One example of each kind of reason, commonest first. A cell counts under its first reason."""
    yield click.style(f"{sum(map(len, groups)):,} impossible cells, by kind of reason", bold=True)
    for found in groups:
        example = min(found, key=lambda cell: (cell.reason or "").count("; "))
        yield f"{counted(len(found), 'cell')} like {example.id}"
        yield from map(detail, _why_impossible(example))


def _why_impossible(cell: Cell) -> Iterator[str]:
    return filter(None, (cell.reason, cell.nearest and f"nearest: {cell.nearest}"))


@cache
def _kind(reason: str) -> str:
    """Its first clause without the versions, as "torch has no wheel for CUDA"."""
    return re.sub(r" [\d<>=!~]\S*", "", re.split(r"[,;:] ", reason, maxsplit=1)[0])
