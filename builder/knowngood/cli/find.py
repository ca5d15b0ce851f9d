"""``knowngood find``."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec.structs import replace

from knowngood.cli.answer import answer_for, first_available
from knowngood.cli.search_options import Place, max_builds_option, search_options, searched_name
from knowngood.core.errors import InputError, NegativeAnswer
from knowngood.core.model import Level
from knowngood.core.redact import hide
from knowngood.core.text import counted, headline
from knowngood.matrix.parse import read_text
from knowngood.pick.report import asked
from knowngood.search import blocks
from knowngood.search.choices import Candidates
from knowngood.search.descent import OutOfBuilds, Tried, descend
from knowngood.search.find import Finder, Goal
from knowngood.search.space import Candidate, SearchSpace


@click.command("find")
@click.option(
    "--vary", multiple=True, metavar="PACKAGE", help="Try each release in its range. May be repeated."
)
@max_builds_option
@search_options
def command(
    vary: tuple[str, ...],
    max_builds: int | None,
    file: Path,
    only: tuple[str, ...],
    level: Level | None,
    as_json: bool,
    **where: Any,
) -> None:
    """Try the matrix's cells, newest first, until one passes all that is required.

    After a failure with a known remedy, it tries the cell with that remedy next.

    \b
    knowngood find --vary transformers
    """
    read_text(file)  # Unlike bisect, it has no defaults.
    place, space = Place(**where), SearchSpace(file)
    choices = Candidates(space, only, _varied(vary), place.gpu)
    goal = place.goal(level, max_builds, space.plan.smoke)
    tried: list[Tried] = []
    found: Candidate | None = None
    is_cut_short = False
    with place.prober(space.plan, named=bool(only)) as prober:
        prober.say(f"looking for the newest cell that passes at {asked(goal.want)}")
        finder = Finder(space, choices, prober, goal)
        try:
            for candidate, step in descend(choices.in_order(), finder):
                if step.reason is None:
                    found = candidate
                    break
                tried.append(step._replace(reason=hide(headline(step.reason, 400))))
                if step.built:
                    limit = f" of {max_builds}" if max_builds else ""
                    prober.say(f"passed over {step.id}; builds so far: {len(prober.tested)}{limit}")
        except OutOfBuilds:
            is_cut_short = True

    search = {"tested": len(prober.tested), "tried": [step._asdict() for step in tried]}
    choice, backend = finder.proven[0] if found else None, place.backend
    if found and backend != "folder":
        choice, backend, gone = first_available(finder.proven, file, backend)
        tried += [Tried(each.row.id, "; ".join(each.lacks), True) for each in gone]
    if found is None or choice is None:
        if as_json:
            click.echo(msgspec.json.encode({"image": None, "id": None} | search))
        raise _no_answer(goal, tried, is_cut_short)

    answer = answer_for(choice, goal.want, replace(space.plan, cells=(found.cell,)), None, backend, backend)
    kept = blocks.with_version(found.block, "python", found.cell.python)
    block = blocks.as_toml(kept, space.spec)
    if as_json:
        click.echo(msgspec.json.encode(answer.document | {"block": block} | search))
        return
    if tried:
        click.echo("\n".join(["Tried first:", *_lines(tried), ""]))
    click.echo("\n".join([f"Found, with {counted(len(prober.tested), 'build')}:", *answer.description]))
    click.echo(f"\nTo keep it, put this in {file}:\n\n{block}\n\n{answer.text}")


def _varied(typed: Sequence[str]) -> list[str]:
    """Without torch, whose range is an axis as it stands."""
    names = [name for name in dict.fromkeys(map(searched_name, typed)) if name != "torch"]
    for name in names:
        if name in ("torchvision", "torchaudio"):
            raise InputError(f"--vary {name}: each is made for one torch", 'Give torch a range, as ">=2.1".')
        if name in blocks.RUNTIME:
            raise InputError(f"--vary {name}: it has no range", "List its versions in the matrix file.")
    return names


def _lines(tried: Sequence[Tried]) -> Iterator[str]:
    """A run of cells that were ruled out for one reason, but for its numbers, takes one entry."""
    for _, run in groupby(tried, lambda it: it.id if it.built else re.sub(r"\d[\w.]*", "", it.reason or "")):
        first, *more = run
        yield f"  {first.id}" + (f" and {len(more)} more, down to {more[-1].id}" if more else "")
        yield f"    {'' if first.built else 'not built: '}{first.reason}"


def _no_answer(goal: Goal, tried: Sequence[Tried], is_cut_short: bool) -> NegativeAnswer:
    said, fix = f"no cell passes at {asked(goal.want)}", "Widen a range, or let a package move with --vary."
    if is_cut_short:
        said += f" within {counted(goal.max_builds or 0, 'build')}"
        fix = "Run it again to go on from here, with as many builds more as --max-builds says."
    elif goal.cannot_test:
        fix = "Search where that level can run, or pass --level cpu to accept a pass on the CPU."
    return NegativeAnswer(said, fix, "\n".join(_lines(tried)))
