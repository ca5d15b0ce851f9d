"""A recipe on disk: the files of ``dockerfiles/<cell id>/`` and the hash that identifies them."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

import msgspec

from knowngood.errors import InputError
from knowngood.lock.model import FILE_NAME, FORMAT, Lock
from knowngood.model import Cell


class _Header(msgspec.Struct):
    format: int
    inputs: str = ""


class Recipe(msgspec.Struct, frozen=True):
    cell: Cell
    lock: Lock
    files: dict[str, bytes]

    @property
    def hash(self) -> str:
        return recipe_hash(self.files)


def recipe_hash(files: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256()
    for name in sorted(files):
        digest.update(b"%s\0%d\0%s" % (name.encode(), len(files[name]), files[name]))
    return digest.hexdigest()


def read_files(folder: Path) -> dict[str, bytes]:
    """The recipe's files. Hidden ones, which editors and file managers leave, are not part of it."""
    files = {}
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_file() and not entry.name.startswith("."):
                    with open(entry.path, "rb", buffering=0) as stream:
                        files[entry.name] = stream.read()
    except (FileNotFoundError, NotADirectoryError):
        return {}
    return files


def current_recipe(recipes_dir: Path, cell: Cell) -> str | None:
    """The hash of the cell's recipe, or ``None`` if there is none for the spec as it now stands."""
    files = read_files(recipes_dir / cell.id)
    try:
        header = msgspec.json.decode(files.get(FILE_NAME, b""), type=_Header)
    except msgspec.DecodeError:
        return None
    return recipe_hash(files) if header.inputs == cell.inputs() else None


def read_lock(recipes_dir: Path, cell: Cell) -> Lock | None:
    """The cell's lock, or ``None`` if there is none for the spec as it now stands."""
    path = recipes_dir / cell.id / FILE_NAME
    try:
        data = path.read_bytes()
        header = msgspec.json.decode(data, type=_Header)
        if header.format > FORMAT:
            raise InputError(
                f"{path} has lock format {header.format}, and this knowngood reads up to {FORMAT}",
                "Upgrade knowngood.",
            )
        return msgspec.json.decode(data, type=Lock) if header.inputs == cell.inputs() else None
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise InputError(
            f"{path} is damaged: {error}", "Restore it from version control, or pass --relock."
        ) from None
