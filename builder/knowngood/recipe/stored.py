"""A recipe on disk: its files in ``dockerfiles/``, and the hash that identifies them.

A cell's own files lie in ``<cell id>/``. Those that come with knowngood lie in ``_shared/<file's hash>/``,
so that cells rendered by different releases each keep the scripts that they were rendered with.
"""

import contextlib
import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

import msgspec

from knowngood.core.errors import InputError
from knowngood.core.files import cache_dir, write_atomically
from knowngood.core.migration import FORMAT, is_first_release_lock, upgraded_lock
from knowngood.core.model import Cell
from knowngood.recipe.lock.model import FILE_NAME, Lock
from knowngood.recipe.lock.request import serves, why_untrusted

SHARED_NAME = re.compile(r"_shared/[0-9a-f]{12}/\w[\w.-]*", re.ASCII)
# Every step's file that any release has put in a cell's folder. No file of another name is ever removed.
_STEP_FILES = (
    *("network.sh", "conda_install.py", "sdist_download.py"),
    *("mmcv_setup.py", "mmcv_compile.py", "mmcv_units.py"),
    *("tools.txt", "python.txt", "any-python.txt", "toolchain.txt", "cudart.txt", "nvidia.txt"),
    *("torch.txt", "torch-index.txt", "packages.txt", "sdists.txt", "mmcv.txt", "build.txt"),
    *("compilers.txt", "basics.txt", "packages-index.txt"),
)
_MARK = b"Rendered by knowngood"  # In the header of every release's Dockerfile.
_BUILD_FILE = re.compile(r"own-[\w.-]+\.(txt|json)", re.ASCII)
# The source of a mount, with or without the cell's folder, and the words of a COPY.
_MOUNTED = re.compile(r"source=(?:py[^/\s,]+/)?([^\s,]+)[ ,]")
_COPIED = re.compile(r"^COPY (.*) ", re.MULTILINE)
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


class _Header(msgspec.Struct):
    format: int
    inputs: str = ""


class Recipe(msgspec.Struct, frozen=True):
    cell: Cell
    lock: Lock
    files: dict[str, bytes]
    """By name. ``location`` says where each lies."""
    carried: dict[str, bytes] = {}
    """The files of ``recipe.carried``, once a build is about to need them."""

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


def shared_name(name: str, data: bytes) -> str:
    return f"_shared/{hashlib.sha256(data).hexdigest()[:12]}/{name}"


def location(cell_id: str, name: str) -> str:
    """The path of a recipe's file below ``dockerfiles/``, which is the context of a build."""
    return name if SHARED_NAME.fullmatch(name) else f"{cell_id}/{name}"


def _names(folder: Path) -> set[str]:
    """The lock, the Dockerfile, and those of knowngood's files that it uses. All else is the user's."""
    dockerfile = folder / "Dockerfile"
    text = dockerfile.read_bytes().decode(errors="replace") if dockerfile.is_file() else ""
    sources = {*_MOUNTED.findall(text), *" ".join(_COPIED.findall(text)).split()}
    used = {name for name in sources if _is_step_file(name) or SHARED_NAME.fullmatch(name)}
    return {FILE_NAME, dockerfile.name, *used}


def _is_step_file(name: str) -> bool:
    return name in _STEP_FILES or bool(_BUILD_FILE.fullmatch(name))


def _path(folder: Path, name: str) -> Path:
    return folder.parent / location(folder.name, name)


def read_files(folder: Path) -> dict[str, bytes]:
    """The files of the recipe in a cell's folder, by name, with the shared ones that it uses."""
    paths = {name: _path(folder, name) for name in _names(folder)}
    return {name: path.read_bytes() for name, path in paths.items() if path.is_file()}


def write_recipe(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replaces the recipe in a cell's folder, touching only the files that differ. The user's files stay."""
    from filelock import FileLock  # Slow to import, and most commands only read recipes.

    if read_files(folder) == files:
        return
    # Without the lock, one cell could remove a shared file just as another begins to use it.
    with FileLock(cache_dir("locks") / "recipes.lock"):
        present = read_files(folder)
        _refuse_users_files(folder, present, files)
        dropped = present.keys() - files.keys()
        unused = {name for name in dropped if SHARED_NAME.fullmatch(name) and not _others_use(name, folder)}
        # Files are removed first, while the old Dockerfile still says that they are knowngood's.
        for name in {*filter(_is_step_file, dropped), *unused}:
            _path(folder, name).unlink()
        for name in unused:
            with contextlib.suppress(OSError):  # The user may keep a file there too.
                _path(folder, name).parent.rmdir()
        for name, data in files.items():
            if present.get(name) != data:
                write_atomically(_path(folder, name), data)


def _refuse_users_files(folder: Path, present: Mapping[str, bytes], files: Mapping[str, bytes]) -> None:
    """A Dockerfile is knowngood's by its header, and the other files because that Dockerfile uses them."""
    dockerfile = present.get("Dockerfile")
    if dockerfile and _MARK not in dockerfile:
        theirs = ["Dockerfile"]
    elif not dockerfile and FILE_NAME in present:
        return  # The Dockerfile was deleted, to have the recipe rendered again.
    else:
        paths = {name: folder / name for name in files.keys() - present.keys() if _is_step_file(name)}
        theirs = [name for name, path in paths.items() if path.is_file() and path.read_bytes() != files[name]]
    if theirs:
        raise InputError(
            f"{folder / min(theirs)} was not written by knowngood, and would be overwritten", "Move it away."
        )


def _others_use(name: str, folder: Path) -> bool:
    return any(name in _names(other) for other in folder.parent.iterdir() if other != folder)


class Stored(msgspec.Struct, frozen=True):
    """What ``dockerfiles/`` holds for a cell, as far as results are matched against it."""

    hash: str
    lock: Lock | None
    """``None`` if it is damaged or of a newer format."""
    environment: str | None


def stored_recipe(recipes_dir: Path, cell: Cell) -> Stored | None:
    """``None`` if there is no recipe that serves the cell as it now stands."""
    files = stored_files(recipes_dir, cell)
    if lock := _lock_in(files, cell):
        return Stored(recipe_hash(files), lock, lock.environment(cell)) if serves(lock, cell) else None
    header = _header_of(files.get(FILE_NAME, b""))
    return Stored(recipe_hash(files), None, None) if header and header.inputs == cell.inputs() else None


def why_no_recipe(recipes_dir: Path, cell: Cell) -> str | None:
    """Why the cell's stored lock is not trusted, if that is why it has no recipe."""
    try:
        lock = any_lock(recipes_dir, cell)
    except (InputError, OSError):
        return None
    return why_untrusted(lock, cell) if lock else None


def stored_files(recipes_dir: Path, cell: Cell) -> dict[str, bytes]:
    return read_files(_folder(recipes_dir, cell))


def any_lock(recipes_dir: Path, cell: Cell) -> Lock | None:
    """The lock in the cell's folder, whatever it was made for."""
    path = _folder(recipes_dir, cell) / FILE_NAME
    try:
        return decode_lock(path.read_bytes(), path, cell)
    except FileNotFoundError:
        return None


def read_lock(recipes_dir: Path, cell: Cell) -> Lock | None:
    """The cell's lock, or ``None`` if there is none that serves the cell as it now stands."""
    path, lock = _folder(recipes_dir, cell) / FILE_NAME, any_lock(recipes_dir, cell)
    if lock is None or not serves(lock, cell):
        return None
    if lacking := _lacking(lock, cell):
        raise _damaged(path, f"it has no pin for {', '.join(lacking)}")
    return lock


def decode_lock(data: bytes, name: object, cell: Cell | None = None) -> Lock:
    try:
        if (found := msgspec.json.decode(data, type=_Header).format) > FORMAT:
            raise InputError(
                f"{name} has lock format {found}, and this knowngood reads up to {FORMAT}",
                "Upgrade knowngood.",
            )
        lock = msgspec.json.decode(data, type=Lock)
        if found == FORMAT and lock.apt and lock.archs_asked is not None:
            return lock
        return msgspec.convert(upgraded_lock(msgspec.json.decode(data), cell), Lock)
    except _UNREADABLE as error:
        raise _damaged(name, "it is nested too deeply" if type(error) is RecursionError else error) from None


def brought_up_to_date(lock: Lock, cell: Cell, recipes_dir: Path) -> Lock:
    """The lock, with the environment of each recipe that the first release wrote for the cell."""
    files = stored_files(recipes_dir, cell)
    earlier = _lock_in(files, cell)
    former = dict(earlier.former_recipes) if earlier else {}
    if earlier and is_first_release_lock(msgspec.json.decode(files[FILE_NAME])):
        former[recipe_hash(files)] = earlier.environment(cell)
    return msgspec.structs.replace(lock, former_recipes=former)


def _lock_in(files: Mapping[str, bytes], cell: Cell) -> Lock | None:
    """The recipe's lock, or ``None`` if that is missing, damaged or of a newer format."""
    try:
        return decode_lock(files.get(FILE_NAME, b""), FILE_NAME, cell)
    except InputError:
        return None


def _header_of(data: bytes) -> _Header | None:
    try:
        return msgspec.json.decode(data, type=_Header)
    except _UNREADABLE:
        return None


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
    lacking += [build.name for build in lock.builds if (build.name, "own") not in pinned]
    return [*lacking, *(each.name for each in cell.extensions if not lock.extensions)]


def _damaged(path: object, why: object) -> InputError:
    return InputError(f"{path} is damaged: {why}", "Restore it from version control, or pass --relock.")
