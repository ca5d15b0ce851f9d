"""A recipe on disk: the files of ``dockerfiles/<cell id>/`` and the hash that identifies them."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from knowngood.core.errors import InputError
from knowngood.core.model import Cell
from knowngood.recipe.lock.model import FILE_NAME, FORMAT, Lock
from knowngood.recipe.lock.request import satisfies

# Every file that any release has rendered for a build step. No file of another name is ever removed.
_STEP_FILES = (
    *("network.sh", "conda_install.py", "sdist_download.py"),
    *("mmcv_setup.py", "mmcv_compile.py", "mmcv_units.py"),
    *("tools.txt", "python.txt", "any-python.txt", "toolchain.txt", "cudart.txt", "nvidia.txt"),
    *("torch.txt", "torch-index.txt", "packages.txt", "sdists.txt", "mmcv.txt", "build.txt"),
)
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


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

    @property
    def environment(self) -> str:
        return self.lock.environment(self.cell)


def recipe_hash(files: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256()
    for name in sorted(files):
        digest.update(b"%s\0%d\0%s" % (name.encode(), len(files[name]), files[name]))
    return digest.hexdigest()


def named_files(instructions: str) -> set[str]:
    """Those of knowngood's files that a Dockerfile, or a part of one, names."""
    return {name for name in _STEP_FILES if name in instructions and _is_named(name, instructions)}


def _is_named(name: str, instructions: str) -> bool:
    """As a source of COPY or of a mount. Other mentions are paths inside the image."""
    return bool(re.search(rf"(?m)(?:^COPY (?:\S+ )*|source=){re.escape(name)}[ ,]", instructions))


def read_files(folder: Path) -> dict[str, bytes]:
    """The lock, the Dockerfile and the files that it uses. All else in the folder is the user's."""

    def read(names: Iterable[str]) -> dict[str, bytes]:
        return {name: (folder / name).read_bytes() for name in names if (folder / name).is_file()}

    files = read([FILE_NAME, "Dockerfile"])
    return files | read(named_files(files.get("Dockerfile", b"").decode(errors="replace")))


class Stored(msgspec.Struct, frozen=True):
    """What ``dockerfiles/`` holds for a cell, as far as results are matched against it."""

    hash: str
    lock: Lock | None
    """``None`` if it is damaged or of a newer format."""
    environment: str | None


def stored_recipe(recipes_dir: Path, cell: Cell) -> Stored | None:
    """``None`` if there is no recipe that serves the cell as it now stands."""
    files = read_files(_folder(recipes_dir, cell))
    try:
        header = msgspec.json.decode(files.get(FILE_NAME, b""), type=_Header)
    except _UNREADABLE:
        return None
    try:
        lock = msgspec.json.decode(files[FILE_NAME], type=Lock) if header.format <= FORMAT else None
    except _UNREADABLE:
        lock = None
    if header.inputs != cell.inputs() and not (lock and satisfies(lock, cell)):
        return None
    return Stored(recipe_hash(files), lock, lock.environment(cell) if lock else None)


def stored_files(recipes_dir: Path, cell: Cell) -> dict[str, bytes]:
    return read_files(_folder(recipes_dir, cell))


def read_lock(recipes_dir: Path, cell: Cell) -> Lock | None:
    """The cell's lock, or ``None`` if there is none that serves the cell as it now stands."""
    path = _folder(recipes_dir, cell) / FILE_NAME
    try:
        data = path.read_bytes()
        header = msgspec.json.decode(data, type=_Header)
        if header.format > FORMAT:
            raise InputError(
                f"{path} has lock format {header.format}, and this knowngood reads up to {FORMAT}",
                "Upgrade knowngood.",
            )
        lock = msgspec.json.decode(data, type=Lock)
    except FileNotFoundError:
        return None
    except _UNREADABLE as error:
        raise _damaged(path, "it is nested too deeply" if type(error) is RecursionError else error) from None
    if lock.inputs != cell.inputs() and not satisfies(lock, cell):
        return None
    if lacking := _lacking(lock, cell):
        raise _damaged(path, f"it has no pin for {', '.join(lacking)}")
    return lock


def brought_up_to_date(lock: Lock, cell: Cell, recipes_dir: Path) -> Lock:
    """The lock as it is written now. It goes on naming the first release's recipes that it replaces."""
    files = stored_files(recipes_dir, cell)
    try:
        earlier = msgspec.json.decode(files.get(FILE_NAME, b""), type=Lock)
    except _UNREADABLE:
        earlier = None
    former = dict(earlier.former_recipes) if earlier else {}
    if earlier and not earlier.apt:
        former[recipe_hash(files)] = earlier.environment(cell)
    is_first_release = lock.archs_asked is None and lock.inputs == cell.inputs()
    return msgspec.structs.replace(
        lock,
        archs_asked=cell.archs if is_first_release else lock.archs_asked,
        apt=lock.system_packages(cell),
        former_recipes=former,
    )


def _folder(recipes_dir: Path, cell: Cell) -> Path:
    locked = (name for name in cell.ids if (recipes_dir / name / FILE_NAME).exists())
    return recipes_dir / next(locked, cell.id)


def _lacking(lock: Lock, cell: Cell) -> list[str]:
    """What the cell's image must hold and the lock does not install."""
    wanted = {"python": "python", "torch": "torch"}
    if cell.torchvision:
        wanted["torchvision"] = "torch"
    pinned = {(pin.name, pin.layer) for pin in lock.pins}
    lacking = [name for name, layer in wanted.items() if (name, layer) not in pinned]
    return [*lacking, "mmcv"] if cell.mmcv and not lock.layer("mmcv") else lacking


def _damaged(path: Path, why: object) -> InputError:
    return InputError(f"{path} is damaged: {why}", "Restore it from version control, or pass --relock.")
