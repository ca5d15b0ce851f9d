"""``knowngood shell``."""

import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import click
from msgspec.structs import replace

from knowngood.backends.folder.backend import open_folder, path_of
from knowngood.backends.folder.seal import is_intact
from knowngood.backends.held import as_named_here, as_tested, reference
from knowngood.cli.answer import first_available, run_again, safe_line
from knowngood.cli.filters import check_names, filter_options, nothing_proven, want_of
from knowngood.cli.options import backend_option, note
from knowngood.core.errors import HostError, InputError
from knowngood.core.model import Plan, SubjectKind
from knowngood.evidence.table import load_table
from knowngood.matrix.plan import load_plan
from knowngood.pick import report
from knowngood.pick.choose import Choice, Miss, Want, choose
from knowngood.pick.earlier import earlier_tables, proven_interpreter, proven_lock
from knowngood.recipe import carried
from knowngood.recipe.lock.model import Lock
from knowngood.recipe.stored import Recipe
from knowngood.shell import session
from knowngood.shell.workspace import workspace
from knowngood.trials.backend import Progress


class _Picked(NamedTuple):
    choice: Choice
    lock: Lock | None
    backend: str


@click.command("shell", context_settings={"allow_interspersed_args": False})
@filter_options
@backend_option("What runs it.  [default: what it was tested under]", default=None)
@click.option(
    "-e",
    "--env",
    multiple=True,
    metavar="NAME[=VALUE]",
    help="Set a variable, or pass yours on. May be repeated.",
)
@click.argument("words", nargs=-1, metavar="[-- COMMAND...]")
def command(
    file: Path,
    only: tuple[str, ...],
    visited: bool,
    backend: str | None,
    env: tuple[str, ...],
    words: tuple[str, ...],
    **filters: Any,
) -> None:
    """Open a shell, or run a command, in the newest environment that is proven to work.

    \b
    knowngood shell --torch '>=2.0' -- python train.py
    """
    variables = dict(_variables(env))
    want, plan = want_of(**filters), as_named_here(load_plan(file, only, visited), backend)
    choice, lock, backend = _pick(file, plan, want, backend, filters["gpu"])
    subject = _folder(file, plan, choice, lock) if backend == "folder" else reference(choice, backend)
    space = workspace(plan, choice, lock, backend != "folder", _remark)
    if not words:
        words, variables = ("bash", "--norc"), {"PS1": rf"({choice.row.id}) \w\$ "} | variables
    tested = replace(as_tested(choice, want), gpus=None if choice.row.cuda == "cpu" else "all")
    python = proven_interpreter(choice, plan)
    status = session.run(backend, subject, tested, space, words, variables, _remark, python)
    click.get_current_context().exit(status)


def _remark(text: object) -> None:
    note(safe_line(f"  note:     {text}"))


def _variables(options: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    for name, has_value, value in (text.partition("=") for text in options):
        if not (name.isascii() and name.isidentifier()):
            raise InputError(
                f"--env {name!r} is not the name of a variable", "Write it as NAME or NAME=VALUE."
            )
        if not has_value and name not in os.environ:
            raise InputError(f"--env {name} is not set here", f"Export it, or write {name}=VALUE.")
        yield name, value if has_value else os.environ[name]


def _pick(file: Path, plan: Plan, want: Want, backend: str | None, gpu: str | None) -> _Picked:
    """What `pick` gives or, if the code has changed since anything passed, what it gave then."""
    subjects: list[SubjectKind] = (
        ["folder"] if backend == "folder" else ["image"] if backend else ["image", "folder"]
    )
    wants = [replace(want, subject=subject) for subject in subjects]
    table = load_table(plan)
    check_names(want.needs, table, plan)
    gone: list[Miss] = []
    for each, locks in chain([(table, None)], earlier_tables(plan)):
        for one in wants:
            choice, name = next(iter(choices := choose(each, one)[0]), None), "folder"
            if one.subject == "image":
                choice, name, passed_over = first_available(choices, file, backend)
                gone += passed_over
            if choice:
                _announce(choice, one, gone, is_earlier=locks is not None)
                return _Picked(choice, locks.get(choice.row.id) if locks else proven_lock(choice, plan), name)
        if gone:  # An older environment is no stand-in for one that must only be built again.
            break
    raise nothing_proven(table, wants[0], [*gone, *choose(table, wants[0])[1]], gpu)


def _announce(choice: Choice, want: Want, gone: list[Miss], is_earlier: bool) -> None:
    for line in report.nearest(gone):
        note(safe_line(f"passed over {line.lstrip()}"))
    note(choice.row.id)
    if is_earlier:
        day = choice.evidence[0].time[:10]
        _remark(f"this is the last environment that passed, on {day}. Your code has changed since")
        _remark("your edits count here, and have no pass until `knowngood run` gives them one")
    for caveat in report.caveats(choice, want):
        _remark(caveat)


def _folder(file: Path, plan: Plan, choice: Choice, lock: Lock | None) -> str:
    """The path of the lock's folder, which is installed again if it is gone or has been changed."""
    if lock and not is_intact(path_of(choice.image)):
        _remark("its folder is gone or has been changed, so it is installed again")
        cell = next(cell for cell in plan.cells if cell.id == choice.row.id)
        try:
            files = carried.gather(lock, cell, plan.file, plan.indexes, lambda _: None)
        except HostError as error:
            redo = run_again(file, "folder", cell.id)
            raise HostError(error.message, f"`{redo}` installs and tests it as it is now.") from None
        with open_folder(plan.indexes, note) as folders:
            folders.provide(Recipe(cell, lock, {}, files), None, Progress(show=note))
    return str(path_of(choice.image))
