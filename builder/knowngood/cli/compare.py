"""``knowngood compare``."""

import shutil
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import click
import msgspec

from knowngood.cli.options import F, backend_option, file_option, host_option
from knowngood.cli.search_options import Place, gpu_option, level_option
from knowngood.compare import report
from knowngood.compare.cells import BUDGET, KINDS, Question, compare_cells
from knowngood.core.errors import InputError
from knowngood.core.model import Cell, Level, Plan, UserCheck
from knowngood.core.redact import hide
from knowngood.core.text import counted
from knowngood.evidence.comparison import Kind
from knowngood.facts.gpus import find_gpu
from knowngood.matrix.parse.reader import show, suggest
from knowngood.matrix.plan import load_plan, select
from knowngood.publish.wording import listed
from knowngood.search.choices import pins


def comparison_options(function: F) -> F:
    """Adds ``kind`` and ``budget``."""
    function = click.option(
        "--budget",
        type=click.IntRange(min=0),
        default=BUDGET,
        show_default=True,
        metavar="SECONDS",
        help="How long to repeat a check while its time is too noisy to say.",
    )(function)
    return click.option(
        "--kind",
        multiple=True,
        type=click.Choice(["outcome", "value", "time", "memory"], case_sensitive=False),
        help="Compare only this, and the outcome. May be repeated.",
    )(function)


def kinds_of(asked: Collection[str]) -> list[Kind]:
    wanted = {"outcome", *asked, *(["random"] if "value" in asked else [])}
    return [kind for kind in KINDS if kind in wanted or not asked]


@click.command("compare")
@click.argument("cells", nargs=2, metavar="A B")
@click.option(
    "--check", multiple=True, metavar="NAME", help="Only this check of the matrix file. May be repeated."
)
@file_option
@comparison_options
@level_option
@gpu_option
@backend_option("Where both cells are provided and run.")
@host_option
@click.option("--json", "as_json", is_flag=True, help="Print the answer as JSON.")
def command(
    cells: tuple[str, str],
    check: tuple[str, ...],
    file: Path,
    kind: tuple[str, ...],
    budget: int,
    level: Level | None,
    as_json: bool,
    **where: Any,
) -> int:
    """Say whether your checks give other results, or take other time or memory, in cell B than in cell A.

    Each is a cell's id, or a glob that matches one, and is built if need be. Exits with 1 if anything
    differs, or if it cannot be decided whether the values do.

    \b
    knowngood compare '*torch1.13.1*' '*torch2.1.2*' --check train
    """
    plan, place = load_plan(file, visited=True), Place(slurm=None, retest=False, **where)
    own = load_plan(file).cells
    baseline, candidate = (_cell(glob, own, plan) for glob in cells)
    if lack := place.lack(level or "gpu", plan.smoke) if level or place.gpu else None:
        raise InputError(f"the cells cannot be compared here: {lack}")
    sm = find_gpu(place.gpu).sm if place.gpu else None
    checks = own_checks(check, plan)
    of_either = [it for it in checks if any(it.applies_to(_packages(cell)) for cell in (baseline, candidate))]
    question = Question(checks if check else of_either or checks, kinds_of(kind), level, sm, budget)
    with place.prober(plan, named=True) as prober:
        found = compare_cells(prober, baseline, candidate, question)
    if as_json:
        click.echo(hide(msgspec.json.encode(report.document(found)).decode()))
    else:
        click.echo(hide("\n".join(report.to_text(found, shutil.get_terminal_size((110, 0)).columns))))
    return int(any(each.is_alarming for each in found.checks))


def own_checks(names: Sequence[str], plan: Plan) -> list[UserCheck]:
    known = {each.name: each for each in plan.smoke.checks}
    if not known:
        raise InputError(
            f"{plan.file} has no check of your own to compare",
            'Add a [[smoke.check]], such as one with name = "train", script = "train.py" and steps = 20.',
        )
    asked = list(dict.fromkeys(name.strip().lower() for name in names))
    for name in asked:
        if name not in known:
            raise InputError(
                f"--check {show(name)} is not a [[smoke.check]] of {plan.file}", suggest(name, known)
            )
    return [known[name] for name in asked or known]


def _packages(cell: Cell) -> set[str]:
    return {*pins(cell), *(["torchvision"] if cell.torchvision else [])}


def _cell(glob: str, own: Sequence[Cell], plan: Plan) -> Cell:
    """The matrix's own cells come before those that a search has visited."""
    try:
        matched = select(plan.cells, [glob], plan.file)
    except InputError as error:
        raise InputError(error.message.removeprefix("--only "), error.fix) from None
    ids = {cell.id for cell in own}
    possible = [cell for cell in matched if cell.status == "possible"]
    chosen = [cell for cell in possible if cell.id in ids] or possible
    if not chosen:
        raise InputError(f"{matched[0].id} is impossible: {matched[0].reason}")
    if len(chosen) > 1:
        names = listed([cell.id for cell in chosen], 5)
        raise InputError(f"{show(glob)} matches {counted(len(chosen), 'cell')}: {names}", "Name one of them.")
    return chosen[0]
