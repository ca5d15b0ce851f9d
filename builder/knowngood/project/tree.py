"""A package's source as a hash, and as the archive that carries it."""

import hashlib
import os
import tarfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from knowngood.core.errors import InputError
from knowngood.core.model import fingerprint
from knowngood.project import manifest, old_rule
from knowngood.project.files import of_source

_HASHES: dict[object, str] = {}
_CLOCK_STEP = 3.0
"""Seconds within which two edits may get the same time, on the coarsest file systems."""


@dataclass(frozen=True)
class Tree:
    folder: Path
    files: tuple[str, ...]
    hash: str
    left_out: str | None
    """What a user may expect in it and will not find."""

    def note(self, name: str) -> str | None:
        return self.left_out and f"{name}: {self.left_out}"

    def write(self, target: Path) -> None:
        """A tar file with nothing in it but the names, the contents and which files are programs."""

        def plain(entry: tarfile.TarInfo) -> tarfile.TarInfo:
            entry.mode = 0o755 if entry.mode & 0o100 else 0o644
            entry.uid = entry.gid = 0
            entry.uname = entry.gname = ""
            entry.mtime = 946684800  # A wheel cannot hold a date before 1980.
            return entry

        with tarfile.open(target, "w", format=tarfile.GNU_FORMAT) as archive:
            for name in self.files:
                archive.add(self.folder / name, f"source/{name}", recursive=False, filter=plain)


def read_tree(folder: Path, exclude: Sequence[str] = (), matrix_file: Path | None = None) -> Tree:
    folder = folder.resolve()
    originals = manifest.originals(matrix_file.parent) if matrix_file else {}
    try:
        found = of_source(folder, exclude, matrix_file)
        files = tuple(sorted(found.files))
        digest = _hash(folder, files, originals)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    return Tree(folder, files, digest, found.note())


def as_version_0_2_took_it(tree: Tree) -> Tree:
    """For a source from git."""
    files = tuple(name for name in tree.files if not old_rule.left_out(tree.folder, name, is_from_git=True))
    return replace(tree, files=files, hash=_hash(tree.folder, files, {}))


def _hash(folder: Path, files: Sequence[str], originals: Mapping[str, str]) -> str:
    entries = ((ascii(name), *identity(folder / name)) for name in files)
    return fingerprint([(name, kind, originals.get(digest, digest)) for name, kind, digest in entries])


def file_hash(path: Path) -> str:
    """One command asks many times, so a file is read again only if the system says that it was touched."""
    digest, now = hashlib.sha256(), time.time()
    with path.open("rb") as stream:
        status = os.fstat(stream.fileno())
        state = (str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if state in _HASHES:
            return _HASHES[state]
        while block := stream.read(1 << 20):
            digest.update(block)
    if max(status.st_ctime, status.st_mtime) < now - _CLOCK_STEP:
        _HASHES[state] = digest.hexdigest()
    return digest.hexdigest()


def identity(path: Path) -> tuple[str, str]:
    if path.is_symlink():
        return "link", ascii(os.readlink(path))
    return "program" if path.stat().st_mode & 0o100 else "file", file_hash(path)
