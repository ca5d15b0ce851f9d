"""Packages that do not come from PyPI: a path, a git repository or a URL, pinned to what is there now."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from knowngood.core import redact
from knowngood.core.errors import CellFailure, InputError
from knowngood.core.model import Dependency, Indexes, Project, Source
from knowngood.project import git, source
from knowngood.project.metadata import Metadata
from knowngood.project.source import Contents
from knowngood.project.tree import Tree, file_hash, read_tree
from knowngood.recipe.lock import wheels
from knowngood.recipe.lock.model import UNVERSIONED, Pin
from knowngood.recipe.lock.wheels import PackageFile


@dataclass(frozen=True)
class Fetched:
    """A package's wheel or source, on this host."""

    pin: Pin
    metadata: Metadata
    contents: Contents | None
    """``None`` for a wheel."""
    path: Path
    origin: Source | None = None
    """Where to get the same again, without a login. ``None`` for a file of an index."""
    note: str | None = None


def expanded(url: str) -> str:
    """With the values of its ``${NAME}`` variables, as pip reads it. The redactor learns its login."""
    url = os.path.expandvars(url)
    if "://" in url and "@" in urlsplit(url).netloc and not url.startswith("ssh:"):
        redact.learn(Indexes(wheels=url))
    return url


def pages(project: Project, matrix_file: Path) -> list[str]:
    """The URLs of the project's pages of links, and the paths of its folders of wheels."""
    folder = matrix_file.parent.absolute()
    return [expanded(link) if "://" in link else str(folder / link) for link in project.find_links]


def without_login(url: str) -> str:
    return url if url.startswith("ssh:") else redact.without_logins(url).partition("?")[0]


def locate(
    place: Source, matrix_file: Path, log: Callable[[str], object], day: str | None = None
) -> tuple[Tree | Path, Source]:
    """The tree or the file, and the source with the commit that its ``rev`` names now."""
    if place.git:
        folder, commit = git.checkout(expanded(place.git), place.rev, log, day)
        return read_tree(folder, place.exclude), replace(place, rev=commit)
    if place.url:
        return wheels.fetch(PackageFile("", "", expanded(place.url), None))[0], place
    path = matrix_file.parent / str(place.path)
    if not path.exists():
        raise InputError(f"{place.path} is not in {matrix_file.parent}", "Name its matrix file with -f.")
    return path if path.is_file() else read_tree(path, place.exclude, matrix_file), place


def fetch(
    need: Dependency,
    matrix_file: Path,
    log: Callable[[str], object],
    version: str | None = None,
    day: str | None = None,
) -> Fetched:
    """``day`` dates a repository that has no ``rev``."""
    assert need.source
    kind = "git" if need.source.git else "url" if need.source.url else "path"
    contents: Contents | None
    try:
        found, origin = locate(need.source, matrix_file, log, day)
        if isinstance(found, Tree):
            contents, digest, path = source.of_tree(found, origin.subdirectory), found.hash, found.folder
        else:
            contents = None if found.suffix == ".whl" else source.of_sdist(found, origin.subdirectory)
            digest, path = file_hash(found), found
        metadata = contents.metadata(need.extras) if contents else source.wheel_metadata(path)
    except InputError as error:
        raise CellFailure(f"{need.name}: {error.message}", error.fix) from None
    if contents and not contents.is_package:
        raise CellFailure(f"{need.name} holds no setup.py or pyproject.toml", "Name its subdirectory.")
    if not contents and source.holds_only_metadata(path):
        raise CellFailure(
            f"{need.name}: its wheel holds no module to import, only metadata",
            "See which packages its setup.py or pyproject.toml lists, and build the wheel again.",
        )
    if need.hashes and digest not in need.hashes:
        raise CellFailure(f"{need.name} does not have the hash that its requirement names")
    name = metadata.name or need.name
    file = f"{name}.tar" if isinstance(found, Tree) else path.name
    version = version or (UNVERSIONED if contents else path.name.split("-")[1])
    origin = replace(
        origin, git=origin.git and without_login(origin.git), url=origin.url and without_login(origin.url)
    )
    note = found.note(name) if isinstance(found, Tree) and kind == "git" else None
    return Fetched(Pin("own", name, version, kind, file, digest), metadata, contents, path, origin, note)


def of_index(file: PackageFile, kind: str) -> Fetched:
    path, sha256 = wheels.fetch(file)
    pin = Pin("own", file.name, file.version, kind, file.filename, sha256)
    try:
        contents = None if pin.is_wheel else source.of_sdist(path)
        return Fetched(pin, contents.metadata() if contents else source.wheel_metadata(path), contents, path)
    except InputError as error:
        raise CellFailure(f"{file.name} {file.version}: {error.message}") from None
