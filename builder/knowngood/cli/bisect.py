"""``knowngood bisect``."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec
from click.core import ParameterSource
from msgspec.structs import replace

from knowngood.cli.compare import comparison_options, kinds_of, own_checks
from knowngood.cli.search_options import Place, search_options, searched_name
from knowngood.compare.cells import BUDGET, Question
from knowngood.core.errors import InputError, NegativeAnswer
from knowngood.core.model import LEVELS, SHARED_GPU, Cell, Level, SmokeSettings, is_gpu_level
from knowngood.core.redact import hide
from knowngood.core.text import counted, one_line
from knowngood.core.versions import parsed
from knowngood.evidence.hardware import why_no_gpu
from knowngood.facts.tables import minor
from knowngood.matrix.parse import read_text, versions
from knowngood.matrix.parse.model import is_range
from knowngood.matrix.parse.reader import show, suggest
from knowngood.search import choices
from knowngood.search.bisect import Bisection, BisectTarget
from knowngood.search.compared import ComparedBisection
from knowngood.search.halving import BisectResult
from knowngood.search.line import ReleaseRange
from knowngood.search.space import SearchSpace
from knowngood_smoke import catalogue


@click.command("bisect")
@click.argument("package")
@click.argument("ends", nargs=2, metavar="A B")
@click.option("--check", required=True, metavar="NAME", help="A built-in check, or one of the matrix file's.")
@click.option(
    "--compare", is_flag=True, help="Find the first release whose results, time or memory differ from A's."
)
@comparison_options
@search_options
def command(
    package: str,
    ends: tuple[str, str],
    check: str,
    compare: bool,
    kind: tuple[str, ...],
    budget: int,
    file: Path,
    only: tuple[str, ...],
    level: Level | None,
    as_json: bool,
    **where: Any,
) -> None:
    """Find the two neighbouring releases, from A to B, between which a check's outcome changes.

    PACKAGE is torch, python, cuda, mmcv or any package on the index. The rest of the cell comes from the
    matrix file, if there is one. The level defaults to the simplest at which the check runs, on a GPU if any.

    \b
    knowngood bisect torch 1.12.0 2.1.2 --check index-reduce-int64
    knowngood bisect transformers 4.30.2 4.36.0 --check train --compare
    """
    if not compare and (kind or budget != BUDGET):
        raise InputError("--kind and --budget go with --compare")
    if compare and where["slurm"] is not None:
        raise InputError(
            "--compare cannot be used with --slurm", "Run it inside a job, so that one host runs both cells."
        )
    if only or click.get_current_context().get_parameter_source("file") is ParameterSource.COMMANDLINE:
        read_text(file)  # A file that was named must exist.
    name, check, place, space = (
        searched_name(package),
        check.strip().lower(),
        Place(**where),
        SearchSpace(file),
    )
    first, last = (_version(name, end) for end in ends)
    if parsed(first) == parsed(last):
        raise InputError(f"both ends are {name} {first}", "Name two different releases.")
    smoke, line = space.plan.smoke, ReleaseRange(space, name, (first, last))
    compared = own_checks([check], space.plan) if compare else []
    levels = _levels(check, level, smoke, place)
    base = line.base(only, partial(_may_have, check, smoke), is_gpu_level(levels[0]))
    points = line.points(base)
    if compare and parsed(first) > parsed(last):
        points.reverse()  # A is the baseline, also if it is the later release.
    cells = [point.candidate.cell for point in points if point.candidate]
    has_gpu_ops = any(not why_no_gpu(cell) and cell.ops != "cpu" for cell in cells)
    level = next((each for each in levels if has_gpu_ops or not is_gpu_level(each)), levels[0])
    question = BisectTarget(
        name, check, level, next(iter(place.gpus()), None) if is_gpu_level(level) else None
    )

    # A check that is required gets a second try, which tells a flaky failure from a real one.
    plan = replace(space.plan, smoke=replace(smoke, require=(check,)))
    with place.prober(plan, named=True, all_checks=True) as prober:
        source = f"{base.cell.id} (--only chooses another)" if space.spec.blocks else "defaults"
        prober.say(f"{check} at {level}, over {len(points)} releases of {name}; the rest is from {source}")
        bisection = Bisection(space, prober, question, points)
        if compare:
            asked = Question(compared, kinds_of(kind), level, question.sm, budget)
            bisection = ComparedBisection(space, prober, question, points, asked)
        halved = bisection.run()

    if as_json:
        click.echo(hide(msgspec.json.encode(_document(bisection, halved, len(prober.tested))).decode()))
    if not halved.is_boundary:
        raise _no_answer(bisection, halved)
    if not as_json:
        click.echo("\n".join(one_line(hide(each)) for each in _text(bisection, halved, len(prober.tested))))


def _version(name: str, typed: str) -> str:
    if name in ("torchvision", "torchaudio"):
        raise InputError(f"each {name} is made for one torch", "Bisect torch, and it moves along.")
    if is_range(typed.strip()):
        raise InputError(f"{show(typed)} is not a release of {name}", "Name the two ends, as 1.12.0 2.1.2.")
    if name == "torch":
        build = versions.torch(typed)
        if build.cuda:
            raise InputError(f"{show(typed)} has a build label", "Name the CUDA in the matrix file.")
        return build.version
    found = {"python": versions.python, "cuda": versions.cuda}.get(name, partial(versions.package, name))(
        typed
    )
    if not found[0].isdigit():
        raise InputError(f"{show(typed)} is not a release of {name}")
    return minor(found) if name == "python" else found


def _levels(check: str, asked: Level | None, smoke: SmokeSettings, place: Place) -> list[Level]:
    """Those at which the check can run here, the best first."""
    known = {each.name: each.levels for each in catalogue.CHECKS} | {
        it.name: it.levels for it in smoke.checks
    }
    if check not in known:
        raise InputError(f"--check {show(check)} is not a check", suggest(check, known))
    own = [level for level in LEVELS if level in known[check]]
    if asked and asked not in own and not (asked == SHARED_GPU and "multi-node-gpu" in own):
        raise InputError(f"{check} does not run at {asked}", f"It runs at {', '.join(own)}.")
    if asked:
        wanted = [asked]
    elif place.gpu:
        wanted = [level for level in own if is_gpu_level(level)] or own
    else:
        wanted = sorted(own, key=lambda level: is_gpu_level(level) != bool(place.gpus()))
    if not (usable := [level for level in wanted if not place.lack(level, smoke)]):
        raise InputError(f"{check} cannot run here: {place.lack(wanted[0], smoke)}")
    return usable


def _may_have(check: str, smoke: SmokeSettings, cell: Cell) -> bool:
    """Whether the cell may have the packages that the check needs. Only its lock can tell for sure."""
    needs = {need.partition(">")[0] for each in catalogue.CHECKS if each.name == check for need in each.needs}
    needs.update(name for each in smoke.checks if each.name == check for name in each.only_with)
    return needs <= {"numpy", "torchvision", *choices.pins(cell)} or cell.project is not None


def _document(bisection: Bisection, halved: BisectResult, tested: int) -> dict[str, object]:
    def side(position: int) -> dict[str, str]:
        outcome = halved.outcomes[position]
        return {
            "version": bisection.points[position].version,
            "id": bisection.ids[position],
            "status": bisection.json_status(outcome),
            "reason": outcome.reason,
        }

    ends = halved.ends if halved.is_boundary else None
    return {
        "package": bisection.question.name,
        "check": bisection.question.check,
        "level": bisection.question.level,
        "before": ends and side(ends[0]),
        "after": ends and side(ends[1]),
        "changed": bisection.changed(*ends) if ends else {},
        "skipped": [bisection.points[position].version for position in halved.skipped],
        "tested": tested,
        **bisection.json_details(ends[1] if ends else None),
    }


def _text(bisection: Bisection, halved: BisectResult, tested: int) -> Iterator[str]:
    assert halved.ends
    (name, check, level, _), (low, high) = bisection.question, halved.ends
    before, after = (bisection.points[position].version for position in halved.ends)
    verb = bisection.what_happened(halved.outcomes[low], halved.outcomes[high])
    if high - low == 1:
        yield f"{check} {verb} in {name} {after}, at {level}."
    else:
        yield f"{check} {verb} after {name} {before} and by {after}, at {level}. Those between were skipped."
    for position in halved.ends:
        yield _outcome_line(bisection, halved, position)
        yield f"    {bisection.ids[position]}"
    yield from bisection.details(high)
    changed = bisection.changed(low, high)
    others = changed.keys() - {name}
    yield ""
    yield (
        f"The locks differ in {counted(len(others), 'other thing')}, which may be the cause:"
        if others
        else "The locks differ in nothing else:"
    )
    width = max(map(len, changed), default=0)
    yield from (f"  {each:{width}}  {old or '-'} -> {new or '-'}" for each, (old, new) in changed.items())
    if halved.skipped:
        yield from ("", "Skipped:", *(_outcome_line(bisection, halved, each) for each in halved.skipped))
    yield ""
    releases = len(bisection.points)
    yield f"{counted(tested, 'cell')} tested now, of {releases}. `knowngood table --visited` shows them."


def _outcome_line(bisection: Bisection, halved: BisectResult, position: int) -> str:
    return f"  {bisection.points[position].version}  {bisection.said_in_report(halved, position)}"


def _no_answer(bisection: Bisection, halved: BisectResult) -> NegativeAnswer:
    lines = "\n".join(one_line(_outcome_line(bisection, halved, each)) for each in sorted(halved.outcomes))
    return NegativeAnswer(*bisection.why_no_boundary(halved), lines)
