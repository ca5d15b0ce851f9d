"""Turning a cell and its lock into a recipe. Equal arguments give equal bytes."""

import re

import msgspec

from knowngood.core.errors import InputError
from knowngood.core.model import Cell
from knowngood.recipe.lock.model import FILE_NAME, Lock
from knowngood.recipe.render.dockerfile import dockerfile
from knowngood.recipe.render.stages import build_stages
from knowngood.recipe.render.steps import File, Run
from knowngood.recipe.stored import location, shared_name, write_recipe

__all__ = ["build_stages", "refuse_syntax", "render", "write_recipe"]

# Nothing that a shell, a Dockerfile or a requirements file gives a meaning to.
_WORD = re.compile(r"\w[\w.+!@:/-]*", re.ASCII)


def render(cell: Cell, lock: Lock) -> dict[str, bytes]:
    """The recipe's files by name, with the shared ones that it uses."""
    refuse_syntax(lock, cell.id, cell.base_image)
    stages = list(build_stages(cell, lock))
    runs = [step for stage in stages for step in stage.steps if isinstance(step, Run)]
    files = {_name(file): file.data for run in runs for file in run.files}
    text = dockerfile(cell.id, stages, lambda file: location(cell.id, _name(file)))
    return files | {FILE_NAME: _lock_json(lock), "Dockerfile": text.encode()}


def _name(file: File) -> str:
    return shared_name(file.name, file.data) if file.is_shared else file.name


def _lock_json(lock: Lock) -> bytes:
    """The lock with one pin on each line, so that a diff shows what changed."""
    head = msgspec.json.format(msgspec.json.encode(msgspec.structs.replace(lock, pins=())))
    pins = b",\n".join(b"    " + msgspec.json.format(msgspec.json.encode(pin), indent=0) for pin in lock.pins)
    return head.replace(b'"pins": []', b'"pins": [\n' + pins + b"\n  ]") + b"\n"


def refuse_syntax(lock: Lock, name: str, *further: str) -> None:
    """The matrix is checked where it is read, but a lock is a file that anyone may have edited."""
    words = [name, *further, lock.devel_image, lock.date, lock.cuda, *lock.archs, *lock.apt]
    words += [word for pin in lock.pins for word in msgspec.structs.astuple(pin)]
    for word in words:
        if word is not None and not _WORD.fullmatch(word):
            raise InputError(
                f"the lock of {name} holds {word!r}, which is no name or version", "Pass --relock."
            )
