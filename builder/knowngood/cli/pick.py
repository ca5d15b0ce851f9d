"""``knowngood pick``."""

import difflib
import re
import shlex
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import click
import msgspec
from click.core import ParameterSource

from knowngood.backends.docker.tested import LocalImages
from knowngood.cli.options import matrix_options, note
from knowngood.core.errors import InputError, NegativeAnswer
from knowngood.core.model import LEVELS, Indexes, Level, is_gpu_level
from knowngood.core.redact import redactor
from knowngood.core.text import one_line
from knowngood.evidence.choose import Choice, Miss, Want, choose
from knowngood.evidence.model import Row, Table
from knowngood.evidence.redaction import without_secrets
from knowngood.evidence.table import load_table
from knowngood.evidence.versions import parse_ranges
from knowngood.facts.gpus import find_gpu
from knowngood.matrix.plan import load_plan
from knowngood.publish import pick as report
from knowngood.publish.table.files import read_table
from knowngood.trials.machine import own_driver, own_gpus
from knowngood_smoke import catalogue

_JSON_FIELDS = (
    *("id", "python", "torch", "torchvision", "cuda", "mmcv"),
    *("packages", "mmcv_ops", "status", "levels"),
)
_DRIVER = re.compile(r"\d{3,4}(\.\d{1,4}){0,2}", re.ASCII)


@click.command("pick")
@matrix_options
@click.option("--torch", metavar="SPEC", help="A version or range, as 2.1, '2.*' or '>=2.0,<2.2'.")
@click.option("--mmcv", metavar="SPEC", help="A version or range, or none.")
@click.option("--python", metavar="SPEC", help="A version or range.")
@click.option("--cuda", metavar="SPEC", help="A version or range, as 12.1 or cu118, or cpu.")
@click.option("--gpu", metavar="NAME", help="As a100, 3090 or sm_86.  [default: this host's]")
@click.option("--driver", metavar="VERSION", help="As 535.104.05.  [default: this host's, if it has the GPU]")
@click.option(
    "--level",
    type=click.Choice(LEVELS, case_sensitive=False),
    help="The level that it must have passed.  [default: gpu, or cpu with no GPU]",
)
@click.option(
    "--needs", multiple=True, metavar="CHECK", help="A check that must have passed. May be repeated."
)
@click.option("--from", "source", metavar="TABLE", help="Pick from this table.json (a path or URL).")
@click.option("--json", "as_json", is_flag=True, help="Print the image with its versions and evidence.")
def command(
    file: Path,
    only: tuple[str, ...],
    gpu: str | None,
    driver: str | None,
    level: Level | None,
    needs: tuple[str, ...],
    source: str | None,
    as_json: bool,
    **specs: str | None,
) -> None:
    """Print the newest image that is proven to work.

    \b
    docker run --gpus all $(knowngood pick --torch '>=2.0' --gpu A100 --level multi-gpu)
    """
    context = click.get_current_context()
    if source is not None and context.get_parameter_source("file") is ParameterSource.COMMANDLINE:
        raise InputError("--from and --file name two different tables", "Give only one.")

    want = _want(specs, gpu, driver, level, needs)
    if source is None:
        plan = load_plan(file, only)
        table = load_table(plan)
        _check_names(needs, table, [check.name for check in plan.smoke.checks])
        choices, misses = choose(table, want)
        choice, gone = _first_available(choices, file)
    else:
        table = _published(source, only)
        _check_names(needs, table, [])
        choices, misses = choose(table, want)
        choice, gone = min(choices, key=lambda each: not each.pushed, default=None), []

    if choice is None:
        lines = [*report.nearest([*gone, *misses])]
        raise NegativeAnswer(
            one_line(f"no image is proven for {report.asked(want)}"),
            _hint(table, want, source),
            "\n".join(["The nearest, and what each lacks:", *map(_line, lines)]) if lines else "",
        )
    for line in report.nearest(gone):
        note(_line(f"passed over {line.lstrip()}"))
    for line in report.describe(choice, want):
        note(_line(line))
    if source is not None and not choice.pushed:
        note("  note:     the image was never pushed, so it is only on the host that built it")
    click.echo(msgspec.json.encode(_answer(choice, want)) if as_json else choice.image)


def _line(text: str) -> str:
    """A line that is safe to print, although it may quote someone else's table."""
    return text if text.isprintable() else f"  {one_line(text)}"


def _want(
    specs: dict[str, str | None],
    gpu: str | None,
    driver: str | None,
    level: Level | None,
    needs: tuple[str, ...],
) -> Want:
    versions = tuple(
        each for name, text in specs.items() if text is not None for each in parse_ranges(name, text)
    )
    if driver is not None and not _DRIVER.fullmatch(driver := driver.strip()):
        raise InputError(
            f"--driver {driver!r} is not a driver version",
            "Write it as nvidia-smi does after 'Driver Version', as 535.104.05.",
        )
    sms: tuple[str, ...] = ()
    if gpu is not None:
        sms = (find_gpu(gpu).sm,)
        driver = driver or own_driver(sms[0])
    elif not any(each.name == "cuda" and each.allowed is None for each in versions):
        sms, found = own_gpus()
        driver = driver or found
        if not sms and not (level and is_gpu_level(level)):
            note("No GPU on this host and no --gpu: picking on CPU evidence.")
    return Want(versions=versions, sms=sms, driver=driver, level=level, needs=needs)


def _published(source: str, only: tuple[str, ...]) -> Table:
    table = read_table(source)
    cells = [row for row in table.cells if not only or any(fnmatchcase(row.id, glob) for glob in only)]
    if only and not cells:
        raise InputError(f"no cell of the table matches --only {' '.join(only)}")
    return Table(cells=[_safe_to_show(row) for row in cells])


def _safe_to_show(row: Row) -> Row:
    """The JSON table of an older knowngood holds the values of secret variables."""
    env = {pair for item in row.evidence if item.settings for pair in item.settings.env.items()}
    return without_secrets(row, redactor(Indexes(), env)) if env else row


def _check_names(needs: tuple[str, ...], table: Table, own: list[str]) -> None:
    known = {*own, *(check.name for check in catalogue.CHECKS)}
    if not known.issuperset(needs):
        known.update(check.name for row in table.cells for check in row.checks)
    for name in needs:
        if name not in known:
            close = difflib.get_close_matches(name, sorted(known), n=1, cutoff=0)[0]
            raise InputError(f"--needs {name!r} is not a check", one_line(f"Did you mean {close}?"))


def _first_available(choices: list[Choice], file: Path) -> tuple[Choice | None, list[Miss]]:
    """The first image that a registry or this host still holds, and the cells passed over on the way."""
    images = LocalImages()
    gone: dict[str, Miss] = {}
    for choice in choices:
        if choice.pushed or (lack := images.lack(choice)) is None:
            gone.pop(choice.row.id, None)
            return choice, list(gone.values())
        matrix = [] if file == Path("matrix.toml") else ["-f", str(file)]
        redo = shlex.join(["knowngood", "run", *matrix, "--only", choice.row.id])
        gone[choice.row.id] = Miss(choice.row, [lack, f"`{redo}` rebuilds and retests it"], 0)
    return None, list(gone.values())


def _hint(table: Table, want: Want, source: str | None) -> str | None:
    if want.sms and want.level is None and choose(table, msgspec.structs.replace(want, level="cpu"))[0]:
        return (
            "--level cpu accepts an image that has the kernels, passed on CPU and has not failed on this GPU."
        )
    if source is None and not any(row.evidence for row in table.cells):
        return "`knowngood run` builds and tests the matrix."
    return None


def _answer(choice: Choice, want: Want) -> dict[str, Any]:
    row = choice.row
    return {
        "image": choice.image,
        **{name: getattr(row, name) for name in _JSON_FIELDS},
        "evidence": choice.evidence,
        "run": report.run_command(choice, want),
    }
