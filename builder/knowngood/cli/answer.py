"""What ``pick`` and ``find`` hand out for a proven cell: an image, or the command that installs a lock."""

import functools
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from knowngood.backends import launch
from knowngood.backends.held import LocalImages, as_tested, reference
from knowngood.core.errors import InputError
from knowngood.core.model import Plan
from knowngood.core.text import one_line
from knowngood.matrix.parse import indexes_from_env
from knowngood.pick import report
from knowngood.pick.choose import Choice, Miss, Want
from knowngood.pick.earlier import proven_interpreter
from knowngood.publish.table.files import site_of
from knowngood.trials.machine import infiniband_devices

_JSON_FIELDS = (
    *("id", "python", "torch", "torchvision", "cuda", "mmcv"),
    *("packages", "mmcv_ops", "status", "levels"),
)


class Answer(NamedTuple):
    text: str
    description: list[str]
    document: dict[str, object]
    """For ``--json``."""


def answer_for(
    choice: Choice, want: Want, plan: Plan | None, source: str | None, backend: str | None, backend_here: str
) -> Answer:
    """``source`` is a published table, and ``backend`` the one that the user named, if any."""
    if want.subject == "folder":
        words = _install_command(choice, plan, source)
        text, image, commands = shlex.join(words), None, {"run": None, "install": words}
    else:
        options = as_tested(choice, want)
        options = replace(
            options, terminal=True, devices=infiniband_devices() if plan and options.gpus else ()
        )
        if backend_here == "apptainer" and choice.row.interpreter:  # It runs no entry point by itself.
            python = proven_interpreter(choice, plan) if plan else None
            options = replace(options, argv=python.command if python else [choice.row.interpreter])
        words = launch.command(backend_here, reference(choice, backend_here), options).argv
        # Without --backend it is always the name that `docker run` takes.
        text = image = reference(choice, backend or "docker")
        commands = {"run": words}
    fields = {name: getattr(choice.row, name) for name in _JSON_FIELDS}
    description = [*map(safe_line, report.describe(choice, want, words))]
    return Answer(text, description, {"image": image, **fields, "evidence": choice.evidence, **commands})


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


def safe_line(text: str) -> str:
    """A line that is safe to print, although it may quote someone else's table."""
    return text if text.isprintable() else f"  {one_line(text)}"


def run_again(file: Path, backend: str | None, cell_id: str) -> str:
    options = [] if file == Path("matrix.toml") else ["-f", str(file)]
    options += ["--backend", backend] if backend else []
    return shlex.join(["knowngood", "run", *options, "--only", cell_id])


def first_available(
    choices: list[Choice], file: Path, backend: str | None, for_editor: bool = False
) -> tuple[Choice | None, str, list[Miss]]:
    """The first image that a registry or this host holds, what runs it here, and the cells passed over."""
    stores = functools.cache(LocalImages)
    gone: dict[str, Miss] = {}
    for choice in choices:
        tested_under = choice.evidence[0].backend
        if for_editor and tested_under == "apptainer":
            tested_under = "docker"
        # Evidence from a cluster may have been merged on a host that has only Docker.
        usable = [tested_under] if tested_under != "docker" and shutil.which(tested_under) else []
        lack = None
        for name in [backend] if backend else [*usable, "docker"]:
            if name == "docker" and usable and not shutil.which("docker"):
                break
            if choice.pushed or (lack := stores(name).lack(choice)) is None:
                gone.pop(choice.row.id, None)
                return choice, name, list(gone.values())
        redo = run_again(file, backend or next(iter(usable), None), choice.row.id)
        does = "tests what its name stands for now" if choice.row.existing else "rebuilds and retests it"
        gone[choice.row.id] = Miss(choice.row, [str(lack), f"`{redo}` {does}"], 0)
    return None, "docker", list(gone.values())
