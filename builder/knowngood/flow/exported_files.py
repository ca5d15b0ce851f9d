"""Copies a project's files into an export, where only what an earlier export wrote is replaced or removed."""

import hashlib
import os
import posixpath
import re
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from knowngood.core.errors import InputError
from knowngood.core.model import Plan
from knowngood.core.text import decode, warn
from knowngood.matrix import withheld
from knowngood.matrix.plan import load_spec
from knowngood.project import manifest
from knowngood.project.files import of_check, of_source
from knowngood.project.manifest import Manifest
from knowngood.project.tree import identity

MATRIX = "matrix.toml"
_LISTS_PACKAGES = re.compile(r"(.*(requirement|constraint).*\.(txt|in|pip)|(.*/)?pyproject\.toml)")


@dataclass
class ExportedFiles:
    """What the export is to hold, by each file's path in it."""

    home: Path
    record: Manifest = field(default_factory=Manifest)
    origins: dict[str, Path] = field(default_factory=dict)
    cleaned: dict[str, bytes] = field(default_factory=dict)
    """The files that are written without their secrets."""
    folders: list[str] = field(default_factory=list)
    """Those that a check names, which must exist even if they are empty."""

    def identity(self, name: str) -> str:
        kind, digest = identity(self.origins[name])
        return f"{kind} {hashlib.sha256(self.cleaned[name]).hexdigest() if name in self.cleaned else digest}"


def gather(plan: Plan) -> ExportedFiles:
    """The matrix file, its requirements and sources, and the files of its checks."""
    home = plan.folder.resolve()
    found = ExportedFiles(home)
    # Those of all cells, since the matrix file cannot be read without them.
    for place in load_spec(plan.file).locals:
        _add_source(found, str(place.path), place.exclude, plan.file)
    named = []
    for check in plan.smoke.checks:
        listings = of_check(check, home)
        found.record.checks[check.name] = {
            entry: [os.path.relpath(name, entry) for name in listing.files]
            for entry, listing in listings.items()
        }
        for entry, listing in listings.items():
            named += listing.files
            if (home / entry).is_dir():
                found.folders.append(entry)
            if note := listing.note(", or name the file itself in `files`"):
                warn(f"the check {check.name!r}: {note}")
    for name in named:
        _add_content(found, name)
    hashed = set(found.origins)
    for name in plan.files:
        _add_content(found, name)
    for name, path in found.origins.items():
        if (name in plan.files or _LISTS_PACKAGES.fullmatch(name)) and not path.is_symlink():
            _clean(found, name, withheld.without_url_secrets(decode(path.read_bytes())), name in hashed)
    found.origins[MATRIX] = plan.file.resolve()
    for name in [name for name, path in found.origins.items() if path == found.origins[MATRIX]]:
        _clean(found, name, withheld.matrix_text(plan.file), name in hashed)
    return found


def _add_source(found: ExportedFiles, path: str, exclude: tuple[str, ...], matrix_file: Path) -> None:
    whole = (found.home / path).resolve()
    if path.startswith(("/", "../")) or path == "..":
        raise InputError(f"the source {path} is outside the project's folder", "Move it there to export it.")
    if whole.is_file():
        _add_content(found, path)
        return
    names = of_source(whole, exclude, matrix_file).files
    found.record.sources[path] = sorted({*names, *found.record.sources.get(path, ())})
    found.origins |= {posixpath.normpath(f"{path}/{name}"): whole / name for name in names}


def _add_content(found: ExportedFiles, name: str) -> None:
    """A link is copied as the file that it leads to. If a source needs the link itself, both are."""
    path = found.home / name
    for part in (*map(str, reversed(Path(name).parents)), name):
        if part in found.origins and found.origins[part].is_symlink():
            if path.is_file():
                target = posixpath.join(posixpath.dirname(part), os.readlink(found.origins[part]))
                _add_content(found, posixpath.normpath(target + name.removeprefix(part)))
            return
    found.origins[name] = path.resolve() if path.is_file() else path


def _clean(found: ExportedFiles, name: str, text: str, is_hashed: bool) -> None:
    """``is_hashed``: the file is in a source or a check, whose hash must stay as it is in the project."""
    data = found.origins[name].read_bytes()
    if text != decode(data):
        found.cleaned[name] = text.encode()
        if is_hashed:
            before = hashlib.sha256(data).hexdigest()
            before = manifest.originals(found.home).get(before, before)
            found.record.originals[hashlib.sha256(found.cleaned[name]).hexdigest()] = before


def write(found: ExportedFiles, folder: Path) -> None:
    """Writes nothing if a file of the user's is in the way."""
    earlier = (manifest.read(folder) or Manifest()).written
    wanted = {name: found.identity(name) for name in found.origins}
    ours = {name for name, known in earlier.items() if _present(folder, name) in known}
    changed = [name for name in wanted if _present(folder, name) != wanted[name]]
    in_the_way = sorted({it for name in changed for it in _obstacles(folder, name)} - ours)
    if manifest.is_unrecorded_export(folder):
        # A copy of the project's own file loses nothing, and may hold the secrets that are now left out.
        copies = {
            name for name in changed if _present(folder, name) == " ".join(identity(found.origins[name]))
        }
        _set_aside(folder, [name for name in in_the_way if name not in copies])
    elif in_the_way:
        raise InputError(
            f"the export would overwrite what you added or edited in {folder}: {', '.join(in_the_way[:10])}",
            "Move that away, or name another folder with --out.",
        )
    # If this is interrupted, the next export knows the files of both versions as its own.
    both = {name: [*earlier.get(name, ()), wanted.get(name, "")] for name in (*ours, *wanted)}
    found.record.written = both
    manifest.write(folder, found.record)
    for name in ours.difference(wanted):
        (folder / name).unlink()
    for name in changed:
        _copy(found, name, folder / name)
    for name in found.folders:
        (folder / name).mkdir(parents=True, exist_ok=True)
    found.record.written = {name: [each] for name, each in wanted.items()}
    manifest.write(folder, found.record)


def _present(folder: Path, name: str) -> str | None:
    """The identity of the file, unless the way to it leads through a link or out of the folder."""
    path = folder.resolve() / name
    if path.parent.resolve() != path.parent or not (path.is_symlink() or path.is_file()):
        return None
    return " ".join(identity(path))


def _obstacles(folder: Path, name: str) -> list[str]:
    for parent in reversed(Path(name).parents[:-1]):
        if (folder / parent).is_symlink() or (folder / parent).is_file():
            return [str(parent)]
    path = folder / name
    if path.is_dir() and not path.is_symlink():
        return [str(it.relative_to(folder)) for it in path.rglob("*") if it.is_symlink() or not it.is_dir()]
    return [name] if os.path.lexists(path) else []


def _set_aside(folder: Path, names: list[str]) -> None:
    """Version 0.2 kept no manifest, so any file that differs may hold the user's edits."""
    if names:
        aside = Path(tempfile.mkdtemp(prefix="replaced-", dir=folder))
        for name in names:
            (aside / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).rename(aside / name)
        warn(f"the earlier export did not list its files, so those that differ were moved to {aside}")


def _copy(found: ExportedFiles, name: str, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as scratch:
        draft = Path(scratch, "file")
        if name in found.cleaned:
            draft.write_bytes(found.cleaned[name])
            shutil.copymode(found.origins[name], draft)
        else:
            shutil.copy(found.origins[name], draft, follow_symlinks=False)
        if target.is_dir() and not target.is_symlink():  # Only empty folders are left in it.
            for each in (*sorted(target.rglob("*"), reverse=True), target):
                each.rmdir()
        draft.replace(target)
