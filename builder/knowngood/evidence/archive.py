"""The recipes that built the images, kept beside the results, since an upgrade rewrites ``dockerfiles/``."""

import re
from collections.abc import Mapping
from pathlib import Path

import msgspec

from knowngood.core.errors import InputError
from knowngood.core.files import write_atomically
from knowngood.evidence.store import RECIPES
from knowngood.recipe.lock.model import FILE_NAME
from knowngood.recipe.lock.secrets import without_secrets
from knowngood.recipe.stored import SHARED_NAME, decode_lock, recipe_hash

_PLAIN_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


def keep_recipe(results_dir: Path, files: Mapping[str, bytes]) -> None:
    digest = recipe_hash(files)
    if not kept_recipe(results_dir, digest) and not _holds_secret(files):
        texts = {name: data.decode() for name, data in files.items()}
        write_atomically(_path(results_dir, digest), msgspec.json.encode(texts, order="sorted") + b"\n")


def kept_recipe(results_dir: Path, digest: str | None) -> dict[str, bytes] | None:
    """The files of the recipe with this hash, or ``None`` if they are missing or damaged."""
    if digest is None or not _PLAIN_NAME.fullmatch(digest):
        return None
    try:
        texts = msgspec.json.decode(_path(results_dir, digest).read_bytes(), type=dict[str, str])
    except (FileNotFoundError, msgspec.DecodeError, UnicodeError):
        return None
    names = (name for name in texts if _PLAIN_NAME.fullmatch(name) or SHARED_NAME.fullmatch(name))
    files = {name: texts[name].encode() for name in names}
    return files if recipe_hash(files) == digest else None


def _holds_secret(files: Mapping[str, bytes]) -> bool:
    """A lock of version 0.2.0 may. Such a recipe is copied nowhere."""
    try:
        lock = decode_lock(files.get(FILE_NAME, b""), FILE_NAME)
    except InputError:
        return False
    return without_secrets(lock) != lock


def _path(results_dir: Path, digest: str) -> Path:
    return results_dir / RECIPES / f"{digest}.recipe"
