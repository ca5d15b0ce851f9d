"""``knowngood pick``."""

import difflib
import functools
import re
import shlex
import shutil
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import click
import msgspec
from click.core import ParameterSource

from knowngood.backends.held import LocalImages, reference
from knowngood.cli.options import backend_option, matrix_options, note, package_option
from knowngood.core.errors import InputError, NegativeAnswer
from knowngood.core.model import ALL_LEVELS, Indexes, Level, Plan, is_gpu_level
from knowngood.core.redact import redactor
from knowngood.core.text import one_line
from knowngood.evidence.choose import Choice, Miss, Want, choose
from knowngood.evidence.model import Row, Table
from knowngood.evidence.redaction import without_secrets
from knowngood.evidence.table import load_table
from knowngood.evidence.versions import parse_package, parse_ranges
from knowngood.facts.gpus import find_gpu
from knowngood.matrix.parse import indexes_from_env
from knowngood.matrix.plan import load_plan
from knowngood.publish import pick as report
from knowngood.publish.table.files import read_table, site_of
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
    docker run --gpus all $(knowngood pick --torch '>=2.0' --gpu A100 --level multi-gpu)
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
    plan = load_plan(file, only) if source is None else None
    table = load_table(plan) if plan else _published(str(source), only)
    _check_names(needs, table, [check.name for check in plan.smoke.checks] if plan else [])
    choices, misses = choose(table, want)
    gone: list[Miss] = []
    if plan and not install:
        choice, backend_here, gone = _first_available(choices, file, backend)
    else:
        choice = min(choices, key=lambda each: not each.pushed, default=None)
        backend_here = backend or "docker"

    if choice is None:
        lines = [*report.nearest([*gone, *misses])]
        raise NegativeAnswer(
            one_line(f"no {'lock' if install else 'image'} is proven for {report.asked(want)}"),
            _hint(table, want, source),
            "\n".join(["The nearest, and what each lacks:", *map(_line, lines)]) if lines else "",
        )
    if install:
        words = _install_command(choice, plan, source)
        answer = shlex.join(words)
    else:
        words = report.run_command(choice, want, backend_here, reference(choice, backend_here))
        # Without --backend it is always the name that `docker run` takes.
        answer = reference(choice, backend or "docker")
    for line in report.nearest(gone):
        note(_line(f"passed over {line.lstrip()}"))
    for line in report.describe(choice, want, words):
        note(_line(line))
    if source is not None and not install and not choice.pushed:
        note("  note:     the image was never pushed, so it is only on the host that built it")
    if as_json:
        document = {
            "image": None if install else answer,
            **{name: getattr(choice.row, name) for name in _JSON_FIELDS},
        }
        commands = {"run": None, "install": words} if install else {"run": words}
        click.echo(msgspec.json.encode(document | {"evidence": choice.evidence} | commands))
    else:
        click.echo(answer)


def _install_command(choice: Choice, plan: Plan | None, source: str | None) -> list[str]:
    cell = choice.row.id
    if not re.fullmatch(r"\w[\w.+-]*", cell, re.ASCII):
        raise InputError(one_line(f"the table's {cell!r} is not the id of a cell"))
    words = ["knowngood"] if shutil.which("knowngood") else [sys.executable, "-m", "knowngood"]
    recipe = str(plan.recipes_dir / cell) if plan else f"{site_of(str(source))}/cells/{cell}"
    words += ["install", recipe, "--expect", choice.image[:16], "--into", f"venv-{cell}"]
    has_project = plan and any(each.project for each in plan.cells if each.id == cell)
    return (
        [*words, "--file", str(plan.file)]
        if plan and (has_project or plan.indexes != indexes_from_env())
        else words
    )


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


def _first_available(
    choices: list[Choice], file: Path, backend: str | None
) -> tuple[Choice | None, str, list[Miss]]:
    """The first image that a registry or this host holds, what runs it here, and the cells passed over."""
    stores = functools.cache(LocalImages)
    gone: dict[str, Miss] = {}
    for choice in choices:
        tested_under = choice.evidence[0].backend
        # Evidence from a cluster may have been merged on a host that has only Docker.
        usable = [tested_under] if tested_under != "docker" and shutil.which(tested_under) else []
        lack = None
        for name in [backend] if backend else [*usable, "docker"]:
            if name == "docker" and usable and not shutil.which("docker"):
                break
            if choice.pushed or (lack := stores(name).lack(choice)) is None:
                gone.pop(choice.row.id, None)
                return choice, name, list(gone.values())
        options = [] if file == Path("matrix.toml") else ["-f", str(file)]
        options += ["--backend", backend] if backend else []
        redo = shlex.join(["knowngood", "run", *options, "--only", choice.row.id])
        gone[choice.row.id] = Miss(choice.row, [str(lack), f"`{redo}` rebuilds and retests it"], 0)
    return None, "docker", list(gone.values())


def _hint(table: Table, want: Want, source: str | None) -> str | None:
    if want.sms and want.level is None and choose(table, msgspec.structs.replace(want, level="cpu"))[0]:
        return (
            "--level cpu accepts an image that has the kernels, passed on CPU and has not failed on this GPU."
        )
    if want.subject == "image" and choose(table, msgspec.structs.replace(want, subject="folder"))[0]:
        return "A lock is proven for this, in a folder: --install prints the command that installs it."
    if source is None and want.subject == "folder":
        return "`knowngood run --backend folder` installs and tests the locks."
    if source is None and not any(row.evidence for row in table.cells):
        return "`knowngood run` builds and tests the matrix."
    return None
