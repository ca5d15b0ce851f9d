"""Turning a cell and its lock into a recipe. Equal arguments give equal bytes."""

import re
from functools import partial

import msgspec

from knowngood.core.errors import InputError
from knowngood.core.model import Cell
from knowngood.recipe import carried
from knowngood.recipe.lock.model import FILE_NAME, Lock, ProjectLock
from knowngood.recipe.lock.secrets import withheld
from knowngood.recipe.render.dockerfile import dockerfile
from knowngood.recipe.render.stages import build_stages
from knowngood.recipe.render.steps import File, Run
from knowngood.recipe.stored import location, shared_name, write_recipe

__all__ = ["build_stages", "lock_json", "refuse_syntax", "render", "write_recipe"]

# Nothing that a shell, a Dockerfile or a requirements file gives a meaning to.
_WORD = re.compile(r"\w[\w.+!@:/-]*", re.ASCII)
_PIN = re.compile(rb'\{\n *"layer": [^}]*"sha256": "\w*"\n *\}')


def render(cell: Cell, lock: Lock) -> dict[str, bytes]:
    """The recipe's files by name, with the shared ones that it uses."""
    refuse_syntax(lock, cell.id, cell.base_image)
    stages = list(build_stages(cell, lock))
    runs = [step for stage in stages for step in stage.steps if isinstance(step, Run)]
    files = {_name(file): file.data for run in runs for file in run.files if not file.is_carried}
    text = dockerfile(cell.id, stages, partial(_location, cell.id))
    return files | {FILE_NAME: lock_json(lock), "Dockerfile": text.encode()}


def _location(cell_id: str, file: File) -> str:
    return (
        carried.location(file.data.decode(), file.name) if file.is_carried else location(cell_id, _name(file))
    )


def _name(file: File) -> str:
    return shared_name(file.name, file.data) if file.is_shared else file.name


def lock_json(lock: Lock) -> bytes:
    """The lock with one pin on each line, so that a diff shows what changed."""
    fields = msgspec.structs.asdict(lock)
    if lock.own == ProjectLock():
        del fields["own"]
    text = msgspec.json.format(msgspec.json.encode(fields))
    return _PIN.sub(lambda found: msgspec.json.format(found[0], indent=0), text) + b"\n"


def refuse_syntax(lock: Lock, name: str, *further: str) -> None:
    """The matrix is checked where it is read, but a lock is a file that anyone may have edited."""
    words = [name, *further, lock.devel_image, lock.date, lock.cuda, *lock.archs, *lock.apt]
    words += [
        *lock.own.apt,
        lock.own.nvcc_image,
        *(it for each in lock.builds for it in (each.name, *each.archs)),
    ]
    words += [secret for each in lock.builds for secret in withheld(each).values()]
    words += [word for name, modules in lock.marks().items() for word in (name, *modules)]
    pins = [*lock.pins, *(pin for build in lock.builds for pin in build.pins)]
    words += [word for pin in pins for word in msgspec.structs.astuple(pin)]
    paths = [it for pin in lock.layer("own") for it in (pin.name, pin.file, pin.sha256) if "/" in it]
    for word in words:
        if word is not None and (word in paths or not _WORD.fullmatch(word)):
            raise InputError(
                f"the lock of {name} holds {word!r}, which is no name or version", "Pass --relock."
            )
