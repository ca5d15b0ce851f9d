"""``knowngood fix``."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click
import msgspec

from knowngood.cli.options import note
from knowngood.cli.search_options import Place, max_builds_option, search_options
from knowngood.core.errors import HostError, KnowngoodError, NegativeAnswer
from knowngood.core.model import Cell, Level, SmokeSettings, is_gpu_level
from knowngood.core.redact import hide
from knowngood.core.text import counted, headline, printable
from knowngood.evidence.hardware import why_no_gpu
from knowngood.facts.gpus import gpu_mismatches
from knowngood.pick.report import asked
from knowngood.search.choices import newest_first
from knowngood.search.descent import Failure, OutOfBuilds
from knowngood.search.edits import Change, MatrixText
from knowngood.search.find import Goal
from knowngood.search.fix import Fixer, NeedsInstall
from knowngood.search.repair import MOST_ROUNDS, Changes, Repair, repair
from knowngood.search.space import SearchSpace


@click.command("fix")
@click.option("--write", is_flag=True, help="Keep the edits in the matrix file.")
@max_builds_option
@search_options
def command(write: bool, **options: Any) -> None:
    """Find the least edit of the matrix with which your checks pass, and show it as a diff.

    It never edits your code. With --gpu it first moves to the nearest torch that serves that GPU.

    \b
    knowngood fix --write
    knowngood fix --gpu 5090
    """
    fix(write, **options)


def fix(
    write: bool,
    max_builds: int | None,
    file: Path,
    only: tuple[str, ...],
    level: Level | None,
    as_json: bool,
    **where: Any,
) -> None:
    place, matrix, space = Place(**where), MatrixText(file), SearchSpace(file)
    starts = newest_first(space.of_matrix(only))
    goal = _goal(place, level, max_builds, space.plan.smoke, starts[0].cell)
    gpu = place.gpu or _unserved_gpu(goal, starts[0].cell)
    with place.prober(space.plan, named=bool(only or place.gpu)) as prober:
        fixers = [Fixer(space, prober, goal, matrix, start, gpu) for start in starts]
        fixer, changes, cell = fixers[0], Changes(), None
        error: KnowngoodError | None = None
        try:
            fixer, found = _search(fixers, gpu)
            changes = found.changes
            if found.failure:
                error = _no_answer(fixer, found, found.failure, goal)
            else:
                cell = fixer.cell(changes)
        except OutOfBuilds:
            changes = fixer.for_gpu() or ()
            error = NegativeAnswer(f"nothing passes within {counted(max_builds or 0, 'build')}")
        except NeedsInstall as need:
            changes = need.changes
            if write and changes:
                matrix.write(fixer.text(changes))
            error = NegativeAnswer(
                "the project needs a system package, and a folder takes those from the host",
                f"Run `sudo apt-get install {need.names}`, and then `knowngood fix` again.",
            )
        tested, doubt = len(prober.tested), cell and fixer.cpu_only_ops(changes)
        optional = fixer.optional_failures(changes) if cell else []
        if cell and changes and write:
            cell, failure = fixer.write(changes)
            if failure:
                cell, error = None, NegativeAnswer(f"{file} was written, and then failed: {failure.reason}")
        prober.tidy()

    edits = fixer.net(changes)
    if as_json:
        answer = {"id": cell and cell.id, "edits": [*map(_as_json, edits)], "tested": tested}
        click.echo(hide(msgspec.json.encode(answer).decode()))
    elif changes:
        click.echo(hide(printable("\n".join([*matrix.diff(fixer.text(changes)), "", *_reasons(edits), ""]))))
    if error or not cell:
        raise error or NegativeAnswer("nothing passes")
    say = note if as_json else click.echo
    made = counted(len(edits), "edit") if changes else "no edit"
    is_on_gpu = is_gpu_level(goal.want.proof_level)
    proof = asked(goal.want) if is_on_gpu else f"level {goal.want.proof_level}"
    say(f"{cell.id} passes at {proof} with {made}, after {counted(tested, 'build')}.")
    if not any(check.required for check in space.plan.smoke.checks):
        say("The matrix has no [[smoke.check]], so none of your own code has run.")
    if optional:
        say(f"These fail, and are not required: {', '.join(optional)}. To mend one, set required = true.")
    if place.gpu and not is_on_gpu:
        say(
            f"Unproven: nothing has run on the {place.gpu}. torch has kernels for it"
            + (f", but {doubt}" if doubt else "")
            + ". Run `knowngood run` on that GPU for the proof."
        )
    if changes:
        say(f"The edits are in {file}." if write else "Pass --write to keep the edits.")


def _goal(
    place: Place, level: Level | None, max_builds: int | None, smoke: SmokeSettings, cell: Cell
) -> Goal:
    """Unless a level is named, the CPU gives the proof if the GPU is absent or the cell cannot use one."""
    on_cpu = [each for each in smoke.levels if not is_gpu_level(each)]
    goal = place.goal(level, max_builds, smoke)
    if level is None and on_cpu and (goal.cannot_test or (why_no_gpu(cell) and not place.gpu)):
        want = msgspec.structs.replace(goal.want, sms=(), driver=None, level=on_cpu[0])
        goal = Goal(want, None, max_builds, None)
    if goal.cannot_test:
        raise HostError(
            str(place.lack(goal.want.proof_level, smoke)), "Pass --level cpu, or run it elsewhere."
        )
    return goal


def _unserved_gpu(goal: Goal, cell: Cell) -> str | None:
    """This host's GPU, if the cell's torch has no kernels for it."""
    return next((sm for sm in goal.want.sms if gpu_mismatches(cell.torch, cell.cuda, sm=sm)), None)


def _search(fixers: list[Fixer], gpu: str | None) -> tuple[Fixer, Repair]:
    """A cell that passes as it is needs no edit. Otherwise the newest is mended."""
    for fixer in fixers if len(fixers) > 1 else ():
        if fixer.for_gpu() == () and fixer.test(()) is None:
            return fixer, Repair((), None)
    if (start := fixers[0].for_gpu()) is None:
        raise NegativeAnswer(f"no torch that knowngood knows has kernels for {gpu}")
    return fixers[0], repair(start, fixers[0])


def _no_answer(fixer: Fixer, found: Repair, failure: Failure, goal: Goal) -> KnowngoodError:
    reading = fixer.reading(found.changes, failure)
    where = f"the check {failure.check}" if failure.check else f"the {failure.stage}"
    shown = f"{where} fails{' even with the edits above, which were not written' if found.changes else ''}"
    excerpt = printable("\n".join([f"{shown}:", f"  {headline(reading.line, 400)}"]))
    if reading.is_hosts_fault:
        return HostError("the host is at fault, which no edit mends", reading.findings[0].fix, excerpt)
    if found.is_cut_short and goal.max_builds is not None:
        said = f"nothing passes within {counted(goal.max_builds, 'build')}"
        return NegativeAnswer(said, "Run it again to go on from here.", excerpt)
    said = (
        f"nothing passes within {MOST_ROUNDS} rounds"
        if found.is_cut_short
        else "no edit of the matrix passes"
    )
    return NegativeAnswer(said, printable("\n".join(reading.advice())), excerpt)


def _as_json(change: Change) -> dict[str, str | None]:
    ((key, before, after),) = change.edits
    said = {"reason": change.reason, "line": change.line or None}
    return {"key": ".".join(key), "before": before, "after": after, **said}


def _reasons(changes: Iterable[Change]) -> Iterator[str]:
    for change in changes:
        ((key, before, after),) = change.edits
        yield f"{'.'.join(key)}: {f'{before} -> ' if before else 'add '}{after}"
        yield f"  why: {change.reason}"
        if change.line:
            yield f"  log: {change.line}"
