"""The record that ``export`` leaves in its folder: which files it wrote, and what each stands for."""

import functools
import json
import os
from pathlib import Path

import msgspec

from knowngood.core.errors import InputError
from knowngood.core.files import OUTPUT_MARK, write_atomically
from knowngood.project import old_rule
from knowngood.project.outputs import Outputs

FILE_NAME = ".knowngood-export.json"


class Manifest(msgspec.Struct):
    written: dict[str, list[str]] = {}
    """Each file with its ``identity``, and while an export is at work, with the one before too."""
    sources: dict[str, list[str]] = {}
    """For each source's path, its files. The folder is no checkout, so git cannot tell."""
    checks: dict[str, dict[str, list[str]]] = {}
    """The same for each check, and each folder among its ``files``."""
    originals: dict[str, str] = {}
    """For the hash of a file that was written without its secrets, the hash that it had with them."""


def read(folder: Path) -> Manifest | None:
    try:
        return _decoded((folder / FILE_NAME).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError as error:
        raise InputError(f"{folder / FILE_NAME} is damaged: {error}", "Export to a new folder.") from None


def write(folder: Path, manifest: Manifest) -> None:
    # msgspec cannot write a file name that is not UTF-8.
    write_atomically(folder / FILE_NAME, json.dumps(msgspec.to_builtins(manifest), indent=1).encode())


@functools.lru_cache(maxsize=2)
def _decoded(data: bytes) -> Manifest:
    return msgspec.convert(json.loads(data), Manifest)


def originals(home: Path) -> dict[str, str]:
    return (read(home) or Manifest()).originals


def source_files(matrix_file: Path, folder: Path) -> list[str] | None:
    """``None`` unless the matrix file is that of an export, and the source was exported."""
    home = matrix_file.parent.resolve()
    if found := read(home):
        return _present(
            folder,
            next((it for path, it in found.sources.items() if (home / path).resolve() == folder), None),
        )
    names = _unrecorded(matrix_file, folder)
    return names and [name for name in names if not old_rule.left_out(folder, name)]


def check_files(matrix_file: Path, check: str, entry: str) -> list[str] | None:
    folder = matrix_file.parent / entry
    if found := read(matrix_file.parent):
        return _present(folder, found.checks.get(check, {}).get(entry))
    return _unrecorded(matrix_file, folder)


def _present(folder: Path, names: list[str] | None) -> list[str] | None:
    return names and [name for name in names if os.path.lexists(folder / name)]


def is_unrecorded_export(folder: Path) -> bool:
    """Version 0.2 wrote no manifest. In its exports, all files count."""
    return (folder / "images" / OUTPUT_MARK).exists() and not (folder / FILE_NAME).exists()


def _unrecorded(matrix_file: Path, folder: Path) -> list[str] | None:
    if not is_unrecorded_export(matrix_file.parent):
        return None
    folder = folder.resolve()
    outputs = Outputs(folder, matrix_file)
    paths = (path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
    names = (path.relative_to(folder) for path in paths if not outputs.hold(path))
    return sorted(str(name) for name in names if not {".git", "__pycache__"}.intersection(name.parts))
