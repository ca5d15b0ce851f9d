"""The one rule for which files are the project's: for sources, checks' files, exports and ``import``.

In a git checkout they are the tracked files, and the untracked code that git does not ignore. Outside git
they are the code, and the data in a package or in a folder that a check names, unless it looks secret. In an
export they are those that were exported. knowngood's own files and virtual environments never count.
"""

import os
import posixpath
import stat
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path, PurePosixPath

from knowngood.core.data import host_path
from knowngood.core.errors import InputError
from knowngood.core.files import cache_root
from knowngood.core.model import UserCheck
from knowngood.project import checkout, manifest, untracked
from knowngood.project.outputs import Outputs

MAX_BYTES = 500 * 10**6
MAX_FILES = 100_000
_GITS_OWN = (".gitignore", ".gitmodules", ".gitattributes")


@dataclass
class Listing:
    """Paths from the folder that was listed."""

    files: list[str] = field(default_factory=list)
    data: list[str] = field(default_factory=list)
    """Left out: neither tracked nor code. Git does not ignore them."""
    links: list[str] = field(default_factory=list)
    """Left out: links that lead out of the project's files."""
    is_in_git: bool = False
    has_tracked: bool = False

    def take_data(self, folder: Path, names: Collection[str]) -> None:
        _check_size(folder, [*self.files, *names])  # Before any is read.
        taken = {name for name in names if not untracked.may_be_secret(folder, name)}
        self.files = sorted({*self.files, *taken})
        self.data = [name for name in self.data if name not in taken]

    def note(self, how: str = "") -> str | None:
        """What was left out, and how to include it. ``how`` is a further way."""
        parts = []
        if data := [name for name in self.data if "/." not in f"/{name}"]:
            add = "`git add`" if self.is_in_git else "`git init` and `git add`"
            parts.append(
                f"left out, as git does not track them: {_some(data)}; to include one, run {add}{how}"
            )
        if self.links:
            parts.append(f"left out, as links that lead out of the project's files: {_some(self.links)}")
        return "; ".join(parts) or None


def of_folder(
    folder: Path, matrix_file: Path | None = None, within: Path | None = None, without: Sequence[Path] = ()
) -> Listing:
    """The tracked files and the code, but for what lies in ``without``.

    Links may lead anywhere in ``within``, by default the folder.
    """
    folder = folder.resolve()
    within = within or folder
    found, outputs, is_real = Listing(), Outputs(folder, matrix_file), cache(lambda it: it.resolve() == it)
    cached = cache_root().resolve()
    caches = f"{cached.relative_to(folder)}/" if folder in cached.parents else "\0"
    folder_links = []
    skipped = tuple(f"{path.relative_to(folder)}/" for path in without if folder in path.parents)

    def add(place: Path, root: Path | None) -> None:
        if root:
            names = checkout.names_in_checkout(place, root)
        else:
            names = checkout.names_outside_git(place, within if place == folder else place)
        found.has_tracked |= bool(names.tracked)
        start, tracked = "" if place == folder else f"{place.relative_to(folder)}/", set(names.tracked)
        for each in (*names.tracked, *names.untracked):
            if f"{start}{each}/".startswith(skipped):
                continue
            name, path, is_tracked = start + each, place / each, each in tracked
            if not is_tracked and (untracked.is_leftover(name) or name.startswith(caches)):
                continue
            # A tracked file may have been deleted, or its folder replaced by a link.
            if outputs.hold(path) or not is_real(path.parent) or not (mode := _mode(path)):
                continue
            if stat.S_ISDIR(mode):
                if os.path.lexists(path / ".git"):
                    add(path, path)
                elif is_tracked and not any(it.startswith(f"{each}/") for it in names.untracked):
                    add(path, None)  # A submodule whose files were copied in.
            elif stat.S_ISLNK(mode) and _leads_out(path, within):
                if is_tracked or untracked.is_code(name) or path.is_dir():
                    found.links.append(name)
            elif stat.S_ISLNK(mode) and path.is_dir() and not is_tracked:
                folder_links.append(name)
            elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                (found.files if is_tracked or untracked.is_code(name) else found.data).append(name)

    root = checkout.checkout_of(folder)
    found.is_in_git = root is not None
    add(folder, root)
    holding = {folder / parent for name in found.files for parent in _parents(name)} if folder_links else ()
    found.files += [name for name in folder_links if (folder / name).resolve() in holding]
    return found


def _take_what_builds_need(found: Listing, folder: Path) -> None:
    found.take_data(folder, untracked.built_with(folder, found.data, found.files, not found.is_in_git))


def of_source(folder: Path, exclude: Sequence[str], matrix_file: Path | None) -> Listing:
    """The files of a package's source. Data that is left out is named only if it lies in a package."""
    exported = manifest.source_files(matrix_file, folder) if matrix_file else None
    found = of_folder(folder, matrix_file) if exported is None else Listing(exported)

    def kept(names: list[str]) -> list[str]:
        globs = [glob.strip("/") for glob in exclude]
        return [
            name
            for name in names
            if not any(fnmatchcase(each, glob) for glob in globs for each in (name, *_parents(name)))
        ]

    # git's own settings mean nothing to a build without .git, unless a package ships them.
    settings = {name for name in found.files if posixpath.basename(name) in _GITS_OWN}
    settings.difference_update(untracked.in_packages(settings, found.files))
    found.files = kept([name for name in found.files if name not in settings])
    found.data, found.links = kept(found.data), kept(found.links)
    _take_what_builds_need(found, folder)
    found.data = untracked.in_packages(found.data, found.files)
    return found


def of_check(check: UserCheck, home: Path) -> dict[str, Listing]:
    """For the script and each entry of ``files``, the paths from ``home``, the matrix's folder."""
    found = {}
    for entry in (*filter(None, [check.script]), *check.files):
        if not (home / entry).is_dir():
            (home / entry).stat()  # Raises if it is missing.
            found[entry] = Listing([entry])
            continue
        exported = manifest.check_files(home / check.matrix_file, check.name, entry)
        listing = _of_checks_folder(check, home, entry) if exported is None else Listing(exported)
        for names in (listing.files, listing.data, listing.links):
            names[:] = [posixpath.normpath(f"{entry}/{name}") for name in names]
        found[entry] = listing
    return found


def _of_checks_folder(check: UserCheck, home: Path, entry: str) -> Listing:
    home = home.resolve()
    folder, matrix_file = (home / entry).resolve(), home / check.matrix_file
    # A check's data is mounted, and never copied or hashed, also when it lies in the project.
    on_host = (Path(os.path.realpath(host_path(written, home))) for _, written in check.data)
    mounted = [home / place for place, _ in check.data]
    mounted += [path for path in on_host if folder in path.parents]

    @cache
    def listed(place: Path) -> Listing:
        is_in_git = checkout.checkout_of(home) is not None
        is_ignored = is_in_git and not checkout.checkout_of(place)
        found = Listing(is_in_git=True) if is_ignored else of_folder(place, matrix_file, home, mounted)
        # The matrix's own folder is where outputs and .env files are kept.
        if place != home and not found.is_in_git:
            found.take_data(place, found.data)
        else:
            _take_what_builds_need(found, place)
        return found

    def leads_to_own(path: Path) -> bool:
        """A check is given the content of a link to a file, so that file must be the project's too."""
        target = path.resolve()
        around = folder if target.is_relative_to(folder) else home / target.relative_to(home).parts[0]
        around = home if around == target else around
        return str(target.relative_to(around)) in listed(around).files

    found = listed(folder)
    paths = ((name, folder / name) for name in found.files)
    strays = [name for name, path in paths if path.is_symlink() and path.is_file() and not leads_to_own(path)]
    arguments = (*check.command, *check.args, *(check.pytest or ()))
    words = (word.rpartition("=")[2] for each in arguments for word in each.split())
    named = {
        str(path.relative_to(folder))
        for path in (Path(os.path.normpath(home / word)) for word in words)
        if folder in path.parents and os.path.isfile(path) and path.resolve() == path != matrix_file
        if not any(map(path.is_relative_to, mounted))
    }
    found.files, found.links = [it for it in found.files if it not in strays], [*found.links, *strays]
    found.take_data(folder, named.difference(found.files))
    is_empty = not (found.files or found.data or found.links) and folder != home
    if is_empty and any(folder.iterdir()) and not any(folder in path.parents for path in mounted):
        found.data = ["."]  # git ignores all of it.
    return found


def _check_size(folder: Path, names: Sequence[str]) -> None:
    sizes = {name: (folder / name).lstat().st_size for name in names}
    if len(names) > MAX_FILES or sum(sizes.values()) > MAX_BYTES:
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:5]
        raise InputError(
            f"the project's files in {folder.resolve().name} are {sum(sizes.values()) / 10**6:,.0f} MB in "
            f"{len(names):,} files, and the limit is {MAX_BYTES // 10**6} MB and {MAX_FILES:,} files; "
            f"the largest are {', '.join(f'{name} ({sizes[name] / 10**6:,.1f} MB)' for name in largest)}",
            "Name what a build does not need under `exclude` in its [package.NAME], "
            "and only what a check needs in its `files`.",
        )


def _mode(path: Path) -> int | None:
    try:
        return path.lstat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return None


def _leads_out(link: Path, folder: Path) -> bool:
    return os.readlink(link).startswith("/") or not Path(os.path.realpath(link)).is_relative_to(folder)


def _parents(name: str) -> list[str]:
    return [str(parent) for parent in PurePosixPath(name).parents][:-1]


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return ", ".join(sorted(names)[:5]) + more
