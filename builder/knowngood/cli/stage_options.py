"""What ``run``, ``render``, ``build`` and ``wheel`` have in common."""

import os
from collections.abc import Sequence

import click

from knowngood.cli.options import F, matrix_options, note
from knowngood.core.text import printable
from knowngood.flow.journal import Journal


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


def rebuild_option(function: F) -> F:
    text = "Build a new image although one stands. The earlier image keeps its evidence."
    return click.option("--rebuild", is_flag=True, help=text)(function)


def report_problems(journals: Sequence[Journal]) -> int:
    """Shows why cells stopped short, and returns the exit status."""
    for journal in journals:
        if problem := journal.problem:
            lines = (f"{journal.cell.id}: {problem.status}: {problem.reason}", problem.excerpt)
            note(printable("\n".join(filter(None, (*lines, f"log: {journal.log}" if journal.log else "")))))
    return 3 if any(journal.problem and journal.problem.status == "error" for journal in journals) else 0
