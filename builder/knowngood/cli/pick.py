"""``knowngood pick``."""

import contextlib
import difflib
import re
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

import click
import msgspec
from click.core import ParameterSource

from knowngood.cli.answer import answer_for, first_available, safe_line
from knowngood.cli.options import backend_option, matrix_options, note, package_option, visited_option
from knowngood.core.errors import InputError, NegativeAnswer
from knowngood.core.model import ALL_LEVELS, Indexes, Level, is_gpu_level
from knowngood.core.redact import redactor
from knowngood.core.text import one_line
from knowngood.evidence.hardware import why_it_cannot_run
from knowngood.evidence.model import Row, Table
from knowngood.evidence.redaction import without_secrets
from knowngood.evidence.table import load_table
from knowngood.facts.gpus import find_gpu, gpu_name
from knowngood.matrix.plan import load_plan
from knowngood.pick import report
from knowngood.pick.choose import Miss, Want, choose
from knowngood.pick.versions import parse_package, parse_ranges
from knowngood.publish.table.files import read_table
from knowngood.publish.wording import for_visitors
from knowngood.trials.machine import own_driver, own_gpus
from knowngood_smoke import catalogue

_DRIVER = re.compile(r"\d{3,4}(\.\d{1,4}){0,2}", re.ASCII)


class _Pick(click.Command):
    """Prints ``false`` when it has no command to give, since ``eval "$(...)"`` of nothing would succeed."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Read from the words, because a mistake in another option ends the parsing.
        words = f" {' '.join(args)} "
        is_for_eval = re.search(" (--install|--backend[ =]folder) ", words, re.IGNORECASE)
        ctx.meta[__name__] = is_for_eval and "--json" not in args and not sys.stdout.isatty()
        with self._failing_aloud(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        with self._failing_aloud(ctx):
            return super().invoke(ctx)

    @contextlib.contextmanager
    def _failing_aloud(self, ctx: click.Context) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if ctx.meta[__name__] and not isinstance(error, click.exceptions.Exit):
                click.echo("false")  # Not `exit 1`, which would close the user's shell.
            raise


@click.command("pick", cls=_Pick)
@matrix_options
@visited_option
@click.option("--torch", metavar="SPEC", help="A version or range, as 2.1, '2.*' or '>=2.0,<2.2'.")
@click.option("--mmcv", metavar="SPEC", help="A version or range, or none.")
@click.option("--python", metavar="SPEC", help="A version or range.")
@click.option("--cuda", metavar="SPEC", help="A version or range, as 12.1 or cu118, or cpu.")
@package_option
@click.option("--gpu", metavar="NAME", help="As a100, 3090 or sm_86.  [default: this host's]")
@click.option("--driver", metavar="VERSION", help="As 535.104.05.  [default: this host's, if it has the GPU]")
@click.option(
    "--level",
    type=click.Choice(ALL_LEVELS, case_sensitive=False),
    help="The level that it must have passed.  [default: gpu, or cpu with no GPU]",
)
@click.option(
    "--needs", multiple=True, metavar="CHECK", help="A check that must have passed. May be repeated."
)
@click.option("--from", "source", metavar="TABLE", help="Pick from this table.json (a path or URL).")
@backend_option("What will run the image.  [default: what it was tested under]", default=None)
@click.option("--install", is_flag=True, help="Print the command that installs a proven lock, and no image.")
@click.option("--json", "as_json", is_flag=True, help="Print the image with its versions and evidence.")
def command(
    file: Path,
    only: tuple[str, ...],
    visited: bool,
    package: tuple[str, ...],
    gpu: str | None,
    driver: str | None,
    level: Level | None,
    needs: tuple[str, ...],
    source: str | None,
    backend: str | None,
    install: bool,
    as_json: bool,
    **specs: str | None,
) -> None:
    """Print the newest image that is proven to work.

    \b
    docker run --gpus all "$(knowngood pick --torch '>=2.0' --gpu A100 --level multi-gpu)"
    """
    context = click.get_current_context()
    if source is not None and context.get_parameter_source("file") is ParameterSource.COMMANDLINE:
        raise InputError("--from and --file name two different tables", "Give only one.")

    if install and backend not in (None, "folder"):
        raise InputError(f"--install gives a folder, and --backend {backend} an image", "Give only one.")

    want = _want(specs, gpu, driver, level, needs)
    packages = (each for text in package for each in parse_package(text))
    want = msgspec.structs.replace(want, versions=(*want.versions, *packages))
    if install := install or backend == "folder":
        want = msgspec.structs.replace(want, subject="folder")
    plan = load_plan(file, only, visited) if source is None else None
    table = load_table(plan) if plan else _published(str(source), only)
    _check_names(needs, table, [check.name for check in plan.smoke.checks] if plan else [])
    choices, misses = choose(table, want)
    gone: list[Miss] = []
    if plan and not install:
        choice, backend_here, gone = first_available(choices, file, backend)
    else:
        choice = min(choices, key=lambda each: not each.pushed, default=None)
        backend_here = backend or "docker"

    if choice is None:
        lines = [*report.nearest([*gone, *misses])]
        raise NegativeAnswer(
            one_line(f"no {'lock' if install else 'image'} is proven for {report.asked(want)}"),
            _hint(table, want, source),
            "\n".join(["The nearest, and what each lacks:", *map(safe_line, lines)]) if lines else "",
        )
    answer = answer_for(choice, want, plan, source, backend, backend_here)
    for line in report.nearest(gone):
        note(safe_line(f"passed over {line.lstrip()}"))
    for line in answer.description:
        note(line)
    if source is not None and not install and not choice.pushed:
        note("  note:     the image was never pushed, so it is only on the host that built it")
    click.echo(msgspec.json.encode(answer.document) if as_json else answer.text)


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
    return Table(cells=[for_visitors(_safe_to_show(row)) for row in cells])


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


def _hint(table: Table, want: Want, source: str | None) -> str | None:
    if want.sms and want.level is None and choose(table, msgspec.structs.replace(want, level="cpu"))[0]:
        return (
            "--level cpu accepts an image that has the kernels, passed on CPU and has not failed on this GPU."
        )
    wanted = [row for row in table.cells if row.subject != "found" and row.status != "impossible"]
    wanted = [row for row in wanted if all(each.admits(row) for each in want.versions)]
    for sm in want.sms:
        if wanted and all(why_it_cannot_run(row, sm) for row in wanted):
            which = "with these versions" if want.versions else "of this table"
            return f"No cell {which} can run on {gpu_name(None, sm)} as it is built."
    if want.subject == "image" and choose(table, msgspec.structs.replace(want, subject="folder"))[0]:
        return "A lock is proven for this, in a folder: --install prints the command that installs it."
    if source is None and want.subject == "folder":
        return "`knowngood run --backend folder` installs and tests the locks."
    if source is None and not any(row.evidence for row in table.cells):
        return "`knowngood run` builds and tests the matrix."
    return None
