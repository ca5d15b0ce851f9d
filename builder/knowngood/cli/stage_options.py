"""What ``run``, ``render``, ``build`` and ``wheel`` have in common."""

import os
import re
from collections.abc import Sequence

import click
from msgspec.structs import replace

from knowngood.cli.options import F, matrix_options, note
from knowngood.core.model import Plan
from knowngood.core.text import printable
from knowngood.flow.journal import Journal
from knowngood.flow.shards import Shard, take


def stage_options(function: F) -> F:
    """Adds ``file`` and ``only``, and the fields ``jobs``, ``relock`` and ``retest`` of ``Options``."""
    options = (
        click.option(
            "--retest", is_flag=True, help="Try failed locks and builds again, and repeat every test."
        ),
        click.option("--relock", is_flag=True, help="Resolve again, although the cell has not changed."),
        click.option(
            "-j",
            "--jobs",
            type=click.IntRange(min=1),
            default=max(3, min(8, (os.cpu_count() or 1) // 4)),
            help="Cells to lock and build at once.  [default: 3 to 8, by cores]",
        ),
    )
    for option in options:
        function = option(function)
    return matrix_options(function)


rebuild_option = click.option(
    "--rebuild", is_flag=True, help="Build a new image, even if one stands. The old one keeps its evidence."
)


def report_problems(journals: Sequence[Journal]) -> int:
    """Shows why cells stopped short, and returns the exit status."""
    for journal in journals:
        if problem := journal.problem:
            lines = (f"{journal.cell.id}: {problem.status}: {problem.reason}", problem.excerpt)
            note(printable("\n".join(filter(None, (*lines, f"log: {journal.log}" if journal.log else "")))))
    return 3 if any(journal.problem and journal.problem.status == "error" for journal in journals) else 0


def _parse_shard(_context: click.Context, _parameter: click.Parameter, text: str | None) -> Shard | None:
    if text is None:
        return None
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise click.BadParameter(f"{text!r} is not I/N with I from 1 to N, such as 2/4")
    return Shard(int(found[1]), int(found[2]))


shard_option = click.option(
    "--shard",
    metavar="I/N",
    callback=_parse_shard,
    help="Only the I-th of N parts of the matrix, counted from 1.",
)


def without_existing(plan: Plan, why: str) -> Plan:
    """For a command that has nothing to do for an existing image, and says so."""
    for cell in (cell for cell in plan.cells if cell.image):
        note(f"{cell.image} is an existing image: {why}")
    return replace(plan, cells=tuple(cell for cell in plan.cells if not cell.image))


def in_shard(plan: Plan, shard: Shard | None) -> Plan:
    if shard is None:
        return plan
    part = take(plan, shard)
    note(f"shard {shard.number}/{shard.of} has {len(part.cells)} of the {len(plan.cells)} cells")
    return part
