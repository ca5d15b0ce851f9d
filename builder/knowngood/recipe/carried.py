"""The files that this host hands to a build, because no index that the build can reach has them.

They are the archives of sources, and wheels from other places than PyPI. A recipe names them by their hashes
and does not hold them, so they are never committed or published with it.
"""

import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from knowngood.core.errors import HostError, KnowngoodError
from knowngood.core.files import cache_path, scratch_dir, write_atomically
from knowngood.core.model import Cell, Indexes, Project
from knowngood.facts.tables import minor
from knowngood.project.tree import Tree, as_version_0_2_took_it, file_hash
from knowngood.recipe.lock import private, secrets, sources, wheels
from knowngood.recipe.lock.model import Lock, Pin
from knowngood.recipe.lock.prebuilt import Platform
from knowngood.recipe.lock.wheels import PackageFile, Target

FOLDER = "_carried"


def location(sha256: str, name: str) -> str:
    """Its path below ``dockerfiles/``."""
    return f"{FOLDER}/{sha256[:12]}/{name}"


def gather(
    lock: Lock, cell: Cell | None, matrix_file: Path, indexes: Indexes, log: Callable[[str], object]
) -> dict[str, bytes]:
    """Each file by its name, and each build secret by its id. ``cell`` has the secrets, as no lock does."""
    project = (cell and cell.project) or Project()
    origins = {build.name: build.origin for build in lock.builds}
    files = secrets.values(lock, project)
    for pin in lock.carried():
        kept = cache_path("carried", pin.sha256)
        if kept.is_file() and file_hash(kept) == pin.sha256:
            files[pin.file] = kept.read_bytes()
            continue
        if origin := origins[pin.name] if pin.layer == "own" else None:
            found = sources.locate(secrets.as_in_project(origin, project), matrix_file, log)[0]
            if origin.git and isinstance(found, Tree) and found.hash != pin.sha256:
                found = as_version_0_2_took_it(found)
        elif file := next(on_indexes(lock, pin, project, matrix_file, indexes), None):
            found = wheels.fetch(file)[0]
        else:
            raise HostError(f"no index offers {pin.file} any more", "Name the matrix file, or pass --relock.")
        if (found.hash if isinstance(found, Tree) else file_hash(found)) != pin.sha256:
            raise HostError(f"{pin.name} has changed since it was locked", "Run `knowngood run` again.")
        files[pin.file] = _archive(found) if isinstance(found, Tree) else found.read_bytes()
        if pin.source not in ("path", "git"):
            write_atomically(kept, files[pin.file])
    return files


def with_git_hashes(lock: Lock, cell: Cell, matrix_file: Path) -> Lock:
    """The lock with each of the project's git sources hashed again, at the same commit.

    Version 0.2 left some tracked files out of a source, and its locks hold the hash of the rest.
    """
    if not (project := cell.project):
        return lock
    origins = {build.name: build.origin for build in lock.builds}

    def renewed(pin: Pin) -> Pin:
        if pin.source != "git" or not (origin := origins[pin.name]):
            return pin
        try:
            found = sources.locate(secrets.as_in_project(origin, project), matrix_file, lambda _: None)
        except KnowngoodError:  # A build needs the same files, and reports what is wrong.
            return pin
        assert isinstance(found[0], Tree)
        return replace(pin, sha256=found[0].hash)

    return replace(lock, pins=tuple(map(renewed, lock.pins)))


def write(recipes_dir: Path, lock: Lock, files: dict[str, bytes]) -> None:
    """Puts them where the cell's Dockerfile looks for them, and removes those that no Dockerfile names."""
    for pin in lock.carried():
        if not (recipes_dir / FOLDER / ".gitignore").exists():
            write_atomically(recipes_dir / FOLDER / ".gitignore", b"*\n")
        write_atomically(recipes_dir / location(pin.sha256, pin.file), files[pin.file])
    if files:
        named = "".join(path.read_text(errors="replace") for path in recipes_dir.glob("*/Dockerfile"))
        for path in recipes_dir.glob(f"{FOLDER}/*/*"):
            if location(path.parent.name, path.name) not in named and _is_carried(path):
                path.unlink(missing_ok=True)


def _is_carried(path: Path) -> bool:
    """Whether ``write`` put it there: a source's archive, or a file in the folder that its hash names."""
    if not (path.is_file() and re.fullmatch("[0-9a-f]{12}", path.parent.name)):
        return False
    return path.suffix == ".tar" or file_hash(path).startswith(path.parent.name)


def _archive(tree: Tree) -> bytes:
    with tempfile.NamedTemporaryFile(dir=scratch_dir()) as file:
        tree.write(Path(file.name))
        return file.read()


def on_indexes(
    lock: Lock, pin: Pin, project: Project, matrix_file: Path, indexes: Indexes
) -> Iterator[PackageFile]:
    held = {
        each.name: each.version.partition("+")[0] for each in (*lock.layer("python"), *lock.layer("torch"))
    }
    platform = Platform(Target(minor(held["python"]), 36), held["torch"], lock.cuda or "")
    if pin.source == "maker":
        offers = platform.of_maker(pin.name, pin.version.partition("+")[0], indexes.wheels)
        yield from (file for file in offers if file.filename == pin.file)
        return
    pages = [f"{private.expanded(index)}/{pin.name}/" for index in project.indexes]
    for page in (*pages, *sources.pages(project, matrix_file)):
        links = (link for link in wheels.listed(page) if wheels.filename(link) == pin.file)
        yield from (PackageFile(pin.name, pin.version, link.partition("#")[0], pin.sha256) for link in links)
