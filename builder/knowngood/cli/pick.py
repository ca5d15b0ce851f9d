"""``knowngood pick``."""

import contextlib
import re
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import click
import msgspec
from click.core import ParameterSource

from knowngood.backends.held import as_named_here
from knowngood.cli.answer import answer_for, first_available, safe_line
from knowngood.cli.filters import check_names, filter_options, nothing_proven, want_of
from knowngood.cli.options import backend_option, note
from knowngood.core.errors import InputError
from knowngood.core.model import Indexes, Plan
from knowngood.core.redact import redactor
from knowngood.evidence.model import Row, Table
from knowngood.evidence.redaction import without_secrets
from knowngood.evidence.table import load_table
from knowngood.matrix.plan import load_plan, visited_file
from knowngood.pick import report
from knowngood.pick.choose import Choice, Miss, Want, choose
from knowngood.publish.table.files import read_table, site_of
from knowngood.publish.wording import for_visitors


class _Pick(click.Command):
    """Prints ``false`` when it has no command to give, since ``eval "$(...)"`` of nothing would succeed."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Read from the words, because a mistake in another option ends the parsing.
        words = f" {' '.join(args)} "
        is_for_eval = re.search(" (--install|--backend[ =]folder) ", words, re.IGNORECASE)
        is_a_document = re.search(" --(json |format[ =])", words)
        ctx.meta[__name__] = is_for_eval and not is_a_document and not sys.stdout.isatty()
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
@filter_options
@click.option("--from", "source", metavar="TABLE", help="Pick from this table.json (a path or URL).")
@backend_option("What will run the image.  [default: what it was tested under]", default=None)
@click.option("--install", is_flag=True, help="Print the command that installs a proven lock, and no image.")
@click.option("--json", "as_json", is_flag=True, help="Print the image with its versions and evidence.")
@click.option(
    "--format",
    "form",
    type=click.Choice(("devcontainer", "pylock"), case_sensitive=False),
    help="Print a devcontainer.json for an editor, or a pylock.toml for pip and uv.",
)
def command(
    file: Path,
    only: tuple[str, ...],
    visited: bool,
    source: str | None,
    backend: str | None,
    install: bool,
    as_json: bool,
    form: str | None,
    **filters: Any,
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
    if form and (install or as_json):
        raise InputError(
            f"--format and --{'install' if install else 'json'} both say what to print", "Give only one."
        )
    if form == "devcontainer" and backend in ("apptainer", "folder"):
        raise InputError(
            "a devcontainer needs Docker or Podman", f"Use `knowngood shell --backend {backend}`."
        )

    want = want_of(**filters)
    if source is None and context.get_parameter_source("file") is ParameterSource.DEFAULT and not only:
        _offer_if_there_is_no_matrix(file, visited, want)
    plan = as_named_here(load_plan(file, only, visited), backend) if source is None else None
    table = load_table(plan) if plan else _published(str(source), only)
    check_names(want.needs, table, plan)
    if form == "pylock" and any(row.existing for row in table.cells):
        table = Table(cells=[row for row in table.cells if not row.existing])
        if not table.cells:
            raise InputError(
                "an existing image has no lock to write as a pylock.toml", "Pick the image itself."
            )
    of_folder = msgspec.structs.replace(want, subject="folder")
    # An image holds the same wheels as a folder, so either proves a pylock.toml.
    takes_either = form == "pylock" and backend is None and not choose(table, want)[0]
    if install or backend == "folder" or (takes_either and choose(table, of_folder)[0]):
        want = of_folder
    choices, misses = choose(table, want)
    gone: list[Miss] = []
    needs_image = want.subject == "image" and form != "pylock"
    if plan and needs_image:
        choice, backend_here, gone = first_available(choices, file, backend, for_editor=bool(form))
    else:
        choice = min(choices, key=lambda each: needs_image and not each.pushed, default=None)
        backend_here = backend or "docker"
    if choice is None:
        raise nothing_proven(table, want, [*gone, *misses], filters["gpu"], source)

    for line in report.nearest(gone):
        note(safe_line(f"passed over {line.lstrip()}"))
    if form:
        description = [*map(safe_line, report.describe(choice, want))]
        text = _document(form, choice, want, plan, source, backend_here, description)
    else:
        answer = answer_for(choice, want, plan, source, backend, backend_here)
        description = answer.description
        text = msgspec.json.encode(answer.document).decode() if as_json else answer.text
    for line in description:
        note(line)
    if source is not None and needs_image and not choice.pushed:
        note("  note:     the image was never pushed, so it is only on the host that built it")
    click.echo(text)


def _offer_if_there_is_no_matrix(file: Path, visited: bool, want: Want) -> None:
    """Nothing is proven here, so it is still an error, and a script gets nothing to run."""
    if file.exists() or (visited and visited_file(file).exists()):
        return
    from knowngood.publish.offers import offer_for

    if offer := offer_for(want):
        raise InputError(
            f"{file}: no such file, so nothing is proven here",
            f"To prove it here, save that as {file} and run `knowngood run`. -f names another file.",
            f"{offer.cell} is {offer.note}:\n\n{offer.matrix}\n",
        )


def _document(
    form: str, choice: Choice, want: Want, plan: Plan | None, source: str | None, engine: str, said: list[str]
) -> str:
    """The file of ``--format``. What it cannot carry is added to ``said``."""
    # Imported here, so that a plain `pick` starts sooner.
    from knowngood.cli.install import read_lock
    from knowngood.matrix.parse import indexes_from_env
    from knowngood.pick.earlier import proven_lock
    from knowngood.pick.pylock import pylock
    from knowngood.shell.devcontainer import devcontainer

    notes: list[str] = []
    if form == "devcontainer":
        text = devcontainer(choice, want, plan, engine, notes.append)
    else:
        lock = (
            proven_lock(choice, plan) if plan else read_lock(f"{site_of(str(source))}/cells/{choice.row.id}")
        )
        text = pylock(choice, lock, plan, plan.indexes if plan else indexes_from_env(), notes.append)
    said += (safe_line(f"  note:     {each}") for each in notes)
    return text


def _published(source: str, only: tuple[str, ...]) -> Table:
    table = read_table(source)
    cells = [
        row
        for row in table.cells
        if not only or any(fnmatchcase(name, glob) for name in (row.id, row.existing or "") for glob in only)
    ]
    if only and not cells:
        raise InputError(f"no cell of the table matches --only {' '.join(only)}")
    return Table(cells=[for_visitors(_safe_to_show(row)) for row in cells])


def _safe_to_show(row: Row) -> Row:
    """The JSON table of an older knowngood holds the values of secret variables."""
    env = {pair for item in row.evidence if item.settings for pair in item.settings.env.items()}
    return without_secrets(row, redactor(Indexes(), env)) if env else row
