"""A recipe as the site has it: with no secret, and no path of the user's machine."""

import re

from msgspec.structs import replace

from knowngood.core.errors import InputError
from knowngood.core.model import Cell, Plan
from knowngood.core.redact import hide, redactor, variables
from knowngood.core.redact.public import PublicRedactor
from knowngood.core.redact.shapes import CONDA_TOKEN, URL_LOGIN
from knowngood.recipe.lock import secrets
from knowngood.recipe.lock.model import FILE_NAME, Build, Lock
from knowngood.recipe.render import lock_json, render
from knowngood.recipe.stored import decode_lock, location


def for_others(plan: Plan, cell: Cell, lock: Lock, files: dict[str, bytes]) -> dict[str, bytes]:
    """``files`` is the recipe to publish, and ``lock`` the cell's present one."""
    files = _with_clean_lock(plan, cell, files) if b'"builds"' in files[FILE_NAME] else files
    _refuse_secrets(plan, cell, lock, files)
    return files


def _with_clean_lock(plan: Plan, cell: Cell, files: dict[str, bytes]) -> dict[str, bytes]:
    """No build reads the lock, so it may be changed. If a step's file would have to be, it is given alone."""
    public = PublicRedactor(folder=plan.folder)

    def cleaned(build: Build) -> Build:
        env = tuple(
            (name, value if public.without_paths(value) == value else variables.digest(name, value))
            for name, value in build.env
        )
        return replace(build, env=env, origin=build.origin and secrets.without_path(build.origin))

    stored = decode_lock(files[FILE_NAME], f"the lock of {cell.id}")
    lock = secrets.for_cell(stored, cell)
    own = replace(lock.own, builds=tuple(map(cleaned, lock.builds)))
    lock = replace(lock, own=own, notes=tuple(public.without_paths(hide(note)) for note in lock.notes))
    if lock == stored:
        return files
    has_same_steps = [it.env for it in lock.builds] == [it.env for it in stored.builds]
    return (files if has_same_steps else {}) | {FILE_NAME: lock_json(lock)}


def _refuse_secrets(plan: Plan, cell: Cell, lock: Lock, files: dict[str, bytes]) -> None:
    """The other files say how the image was built, so they cannot be cleaned as a log is."""
    known = redactor(plan.indexes, plan.smoke.env)
    for name, data in files.items():
        text, path = data.decode(errors="replace"), plan.recipes_dir / location(cell.id, name)
        text = re.sub(r"ssh://[\w.-]+@|/t/withheld-", "", text)  # Neither is a secret.
        if ("@" in text and URL_LOGIN.search(text)) or CONDA_TOKEN.search(text):
            raise InputError(
                f"{path} holds a URL with a login, and is not published",
                "Take the login out. One under [indexes] reaches the build as a secret.",
            )
        # A password may happen to be a word of the template. What rendering itself writes is no leak.
        if (found := known.find(text)) and found - known.find(render(cell, lock).get(name, b"").decode()):
            raise InputError(
                f"{path} holds an index's URL or a secret of the matrix, and is not published",
                "Take it out. What is under [indexes] reaches the build as a secret.",
            )
