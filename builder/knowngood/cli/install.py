"""``knowngood install``."""

import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

import click

from knowngood.backends.folder.install import install
from knowngood.backends.folder.tools import Tools
from knowngood.cli.options import note
from knowngood.core import net, processes
from knowngood.core.errors import InputError
from knowngood.core.files import OUTPUT_MARK
from knowngood.core.model import Project
from knowngood.core.redact import hide
from knowngood.matrix.parse import indexes_from_env
from knowngood.matrix.plan import load_plan
from knowngood.recipe import carried
from knowngood.recipe.lock import secrets
from knowngood.recipe.lock.model import FILE_NAME, Lock
from knowngood.recipe.render import refuse_syntax
from knowngood.recipe.stored import decode_lock
from knowngood.trials.backend import Progress
from knowngood.trials.system import missing_packages

_OWN = (
    *("python", "python.lock", "compilers", "compilers.lock", "toolkit"),
    *("bin", "etc", "include", "lib", "lib64", "man", "share"),
    *("pyvenv.cfg", "CACHEDIR.TAG", ".gitignore", ".lock", OUTPUT_MARK),
)
"""What `install` puts in the folder. Anything else that appears there meanwhile is the user's."""


@click.command("install")
@click.argument("recipe", metavar="RECIPE")
@click.option("--into", required=True, metavar="DIR", type=click.Path(path_type=Path), help="A new folder.")
@click.option("--expect", metavar="HASH", help="Refuse a lock whose content hash does not start so.")
@click.option(
    "-f", "--file", type=click.Path(path_type=Path), help="A matrix file whose indexes and paths to use."
)
def command(recipe: str, into: Path, expect: str | None, file: Path | None) -> None:
    """Install a cell's lock as a virtual environment, with no root and no engine. Prints its Python.

    RECIPE is a cell's folder in dockerfiles/, or its URL on a published site. `pick --install` prints this
    command for a lock that is proven.
    """
    plan = load_plan(file, visited=True) if file else None
    indexes = plan.indexes if plan else indexes_from_env()
    lock, venv = read_lock(recipe), Path(os.path.realpath(into))
    if ":" in str(venv):
        raise InputError(
            f"{venv} has a colon in it, which PATH cannot hold", "Name another folder with --into."
        )
    if expect is not None and not re.fullmatch(r"[0-9a-f]{8,64}", expect):
        raise InputError("--expect takes at least 8 hexadecimal digits of a hash")
    cells = [cell for cell in plan.cells if cell.has_project(lock.own.asked)] if plan else []
    lock = secrets.with_plain_values(lock, (cells and cells[0].project) or Project())
    if expect and not lock.content().startswith(expect):
        raise InputError(
            f"the lock in {hide(recipe)} is no longer the one that was proven", "Ask `pick --install` again."
        )
    if venv.exists() and (not venv.is_dir() or any(venv.iterdir())):
        raise InputError(f"{into} exists", "Remove it, or name a new folder with --into.")
    files = carried.gather(
        lock, cells[0] if cells else None, file or Path("matrix.toml"), indexes, lambda _: None
    )
    if missing := missing_packages(lock.own.apt):
        note(f"Its matrix also names system packages, which this does not install: {missing}")
    # It has its own Python and files, so changing it changes no test, and `clean` leaves it whole.
    with _filling(venv):
        install(Tools(indexes, Progress(show=note)), lock, files, venv, is_alone=True)
    note(f"To use it: source {shlex.quote(str(into / 'bin/activate'))}")
    click.echo(venv / "bin/python")


@contextlib.contextmanager
def _filling(venv: Path) -> Iterator[None]:
    """Makes the folder if need be. After a failure, it leaves things as they were."""
    made = [folder for folder in (venv, *venv.parents) if not folder.exists()]
    venv.mkdir(parents=True, exist_ok=True)
    (venv / OUTPUT_MARK).touch(exist_ok=False)  # If it is there, another `install` has just taken the folder.
    try:
        yield
    except BaseException:
        processes.stop_all()
        for path in (venv / name for name in _OWN):
            if path.is_symlink() or path.is_file():
                path.unlink()
            else:
                shutil.rmtree(path, ignore_errors=True)
        for folder in made:
            with contextlib.suppress(OSError):
                folder.rmdir()
        raise


def read_lock(recipe: str) -> Lock:
    source = recipe if recipe.endswith(FILE_NAME) else f"{recipe.rstrip('/')}/{FILE_NAME}"
    if re.match("https?://", source, re.IGNORECASE):
        data = net.get(source)
    else:
        data = Path(source).read_bytes() if Path(source).is_file() else None
    if data is None:
        raise InputError(
            f"there is no {hide(source)}", "Name a cell's folder in dockerfiles/, or in a site's cells/."
        )
    lock = decode_lock(data, hide(source))
    refuse_syntax(lock, "RECIPE")
    if not lock.layer("python") or not lock.layer("torch"):
        raise InputError(f"{hide(source)} is damaged: it has no pin for Python or torch")
    return lock
