"""What a folder holds before the user's own packages are installed, which the next edit's folder shares.

The two folders have these files in common, as hard links. So an edit costs neither a copy of torch nor its
bytecode, and the proof of torch's own checks is about the very same files.
"""

import contextlib
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from knowngood.core.files import OUTPUT_MARK
from knowngood.core.model import fingerprint
from knowngood.recipe.lock.model import Lock

_FILE = "knowngood-foundation.json"


class _Head(Struct):
    key: str
    """``Lock.content_but_for_edits``."""
    id: str
    """Only folders that were linked from one another have the same."""
    place: str
    """The folder's own path, which some of its files hold."""


class _Foundation(_Head):
    files: list[tuple[str, int, int]]
    """The path in the folder, the size and the time of each."""


def note(venv: Path, lock: Lock, id: str | None = None) -> None:
    """Takes all that the folder now holds as its foundation."""
    files = [(name, status.st_size, status.st_mtime_ns) for name, status in _files(venv)]
    found = _Foundation(lock.content_but_for_edits(), id or uuid.uuid4().hex, str(venv), files)
    (venv / _FILE).write_bytes(msgspec.json.encode(found))


def id_of(venv: Path, lock: Lock) -> str | None:
    """As ``Image.foundation``. The packages under ``apt`` decide which of the host's programs it sees."""
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return fingerprint([msgspec.json.decode((venv / _FILE).read_bytes(), type=_Head).id, lock.own.apt])
    return None


def take_over(venv: Path, lock: Lock) -> bool:
    """Fills the folder from the newest one of an earlier edit, if that one's files are as it noted them."""
    if lock.own.keeps_compilers:  # Their layout holds the folder's path in too many places.
        return False
    if (earlier := _newest(venv, lock.content_but_for_edits())) is None:
        return False
    try:
        _link(earlier, venv)
    except OSError:  # It was changed or removed, or the file system has no hard links.
        shutil.rmtree(venv)
        venv.mkdir()
        (venv / OUTPUT_MARK).touch()
        return False
    note(venv, lock, earlier.id)
    return True


def _newest(venv: Path, key: str) -> _Foundation | None:
    times = {}
    for path in venv.parent.glob(f"*/{_FILE}"):
        with contextlib.suppress(OSError):
            times[path] = path.stat().st_mtime_ns
    for path in sorted(times, key=times.__getitem__, reverse=True):
        with contextlib.suppress(OSError, msgspec.DecodeError), path.open("rb") as stream:
            if key.encode() in stream.read(100):  # The whole file takes megabytes.
                found = msgspec.json.decode(path.read_bytes(), type=_Foundation)
                if found.key == key and found.place == str(path.parent):
                    return found
    return None


def _link(earlier: _Foundation, venv: Path) -> None:
    old, new = os.fsencode(earlier.place), os.fsencode(venv)
    folders: set[str] = set()
    for name, size, time in earlier.files:
        source, target, folder = f"{earlier.place}/{name}", f"{venv}/{name}", os.path.dirname(name)
        status = os.lstat(source)
        if (status.st_size, status.st_mtime_ns) != (size, time):
            raise OSError(f"{source} has changed")
        if folder not in folders:
            folders.add(folder)
            os.makedirs(venv / folder, exist_ok=True)
        if stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(source).replace(earlier.place, str(venv)), target)
        elif _may_name_its_folder(name) and old in (data := Path(source).read_bytes()):
            Path(target).write_bytes(data.replace(old, new))
            shutil.copymode(source, target)
        else:
            os.link(source, target)
    _link_bytecode(earlier, venv, folders)


def _link_bytecode(earlier: _Foundation, venv: Path, folders: set[str]) -> None:
    """That of the foundation's own modules. Python replaces such a file, and never writes into it."""
    sources = {name for name, _, _ in earlier.files if name.endswith(".py")}
    for folder in folders:
        cache = f"{folder}/__pycache__"
        with contextlib.suppress(FileNotFoundError):
            for name in os.listdir(f"{earlier.place}/{cache}"):
                if name.endswith(".pyc") and f"{folder}/{name.partition('.')[0]}.py" in sources:
                    os.makedirs(f"{venv}/{cache}", exist_ok=True)
                    os.link(f"{earlier.place}/{cache}/{name}", f"{venv}/{cache}/{name}")


def _may_name_its_folder(name: str) -> bool:
    return name.startswith("bin/") or name.endswith((".pth", "pyvenv.cfg"))


def _files(venv: Path) -> Iterator[tuple[str, os.stat_result]]:
    """With the links to folders, and without bytecode and knowngood's own marks."""
    start = len(str(venv)) + 1
    for parent, folders, files in os.walk(venv):
        folders[:] = [name for name in folders if name != "__pycache__"]
        links = [name for name in folders if os.path.islink(f"{parent}/{name}")]
        for path in (f"{parent}/{name}" for name in (*files, *links)):
            if path[start:] not in (_FILE, OUTPUT_MARK, ".lock"):
                yield path[start:], os.lstat(path)
