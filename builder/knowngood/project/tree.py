"""Which files of a folder are a package's source, their hash, and the archive that carries them."""

import hashlib
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from knowngood.core.errors import HostError, InputError
from knowngood.core.files import OUTPUT_MARK
from knowngood.core.model import fingerprint

MAX_BYTES = 500 * 10**6
MAX_FILES = 100_000
LARGE_DATA = 10**6
LARGE_FILE = 20 * 10**6

_DATA = re.compile(
    r".*\.(pth?|ckpt|safetensors|onnx|bin|engine|gguf|np[yz]|h5|hdf5|pkl|pickle|parquet|arrow|csv|tsv|jsonl"
    r"|mdb|tar|t?gz|zip|7z|jpe?g|png|gif|webp|tiff?|pdf|ipynb|mp[34]|avi|mov|webm|wav|flac|ply|obj)",
    re.IGNORECASE,
)
# What running or building the project leaves behind.
_LEFTOVER = re.compile(
    r"\.git(ignore|modules|attributes)?|__pycache__|\.\w+_cache|\.eggs|\.ipynb_checkpoints|wandb|.*\.egg-info"
    r"|.*\.(pyc|log|swp|cpython-[\w-]+\.so)|nohup\.out|slurm-.*\.out|\.DS_Store"
)
OWN_FOLDERS = ("results", "dockerfiles", "site")


@dataclass(frozen=True)
class Tree:
    folder: Path
    files: tuple[str, ...]
    hash: str
    left_out: tuple[str, ...]
    """Data, and links that lead elsewhere, although git would keep them."""

    def note(self, name: str) -> str | None:
        more = f" and {len(self.left_out) - 3:,} more" if len(self.left_out) > 3 else ""
        shown = ", ".join(self.left_out[:3]) + more
        return f"{name}: left out as data, or as links to elsewhere: {shown}" if self.left_out else None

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


def read_tree(
    folder: Path, exclude: Sequence[str] = (), matrix_file: Path | None = None, keeps_all: bool = False
) -> Tree:
    """The matrix file, and what knowngood writes beside it, are never a part of it.

    ``keeps_all`` is for a fresh checkout, in which only the largest files count as data.
    """
    folder = folder.resolve()
    own = (
        {matrix_file.resolve().parent / name for name in (matrix_file.name, *OWN_FOLDERS)}
        if matrix_file
        else ()
    )
    # An export holds only the files that were chosen, and may itself lie in a folder that git ignores.
    is_export = matrix_file is not None and (matrix_file.parent / OUTPUT_MARK).exists()
    if matrix_file and is_export:
        own = {*own, matrix_file.resolve().parent / "images"}
    files, left_out, sizes = [], [], Counter[str]()
    try:
        for path in _walk(folder, set() if is_export else _ignored(folder), set(own)):
            name = path.relative_to(folder).as_posix()
            if any(fnmatchcase(each, glob.strip("/")) for glob in exclude for each in _with_parents(name)):
                continue
            size = path.lstat().st_size
            leads_away = path.is_symlink() and (
                os.readlink(path).startswith("/") or not path.resolve().is_relative_to(folder)
            )
            if leads_away or size > (LARGE_DATA if _DATA.fullmatch(name) and not keeps_all else LARGE_FILE):
                left_out.append(name)
                continue
            files.append(name)
            sizes[name.partition("/")[0]] += size
            if len(files) > MAX_FILES or sizes.total() > MAX_BYTES:
                raise InputError(
                    f"{folder.name} holds more than {MAX_BYTES // 10**6} MB or {MAX_FILES:,} files, "
                    f"the limit for a package's source; most of it is in {sizes.most_common(1)[0][0]}",
                    "List your data in .gitignore, or under `exclude` in its [package.NAME].",
                )
        files.sort()
        digest = fingerprint([(ascii(name), *_identity(folder / name)) for name in files])
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    return Tree(folder, tuple(files), digest, tuple(sorted(left_out)))


def file_hash(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _identity(path: Path) -> tuple[str, str]:
    if path.is_symlink():
        return "link", ascii(os.readlink(path))
    return "program" if path.stat().st_mode & 0o100 else "file", file_hash(path)


def _with_parents(name: str) -> Iterator[str]:
    while name:
        yield name
        name = name.rpartition("/")[0]


def _walk(folder: Path, ignored: set[Path], own: set[Path]) -> Iterator[Path]:
    for path in folder.iterdir():
        if path in ignored or path in own or _LEFTOVER.fullmatch(path.name) or path.name == OUTPUT_MARK:
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir() and not _is_generated(path):
            yield from _walk(path, _ignored(path) if (path / ".git").exists() else ignored, own)


def _is_generated(folder: Path) -> bool:
    """An environment, an export, or what an earlier build left, which setuptools would put in the wheel."""
    if folder.name == "build" and (folder.parent / "setup.py").exists():
        return any(path.name.startswith(("lib", "temp.", "bdist.")) for path in folder.iterdir())
    return any((folder / mark).exists() for mark in ("pyvenv.cfg", "conda-meta", OUTPUT_MARK))


def _ignored(folder: Path) -> set[Path]:
    """What git ignores in the folder. Outside a repository, what its own .gitignore files list."""
    if not shutil.which("git"):
        if (folder / ".gitignore").exists():
            raise HostError(f"reading {folder.name}/.gitignore needs git", "Install git.")
        return set()
    listing = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    found = _git(folder, *listing)
    if found.returncode or found.stdout == b"./\0":  # The latter: the repository ignores the whole folder.
        with tempfile.TemporaryDirectory() as empty:
            _git(folder, "init", "--bare", empty)
            found = _git(folder, f"--git-dir={empty}", "--work-tree=.", *listing)
    return {folder / os.fsdecode(name) for name in found.stdout.split(b"\0") if name}


def _git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    command = ["git", "-c", "core.fsmonitor=false", *arguments]
    return subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True)
