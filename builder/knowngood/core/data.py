"""A check's ``data`` on this host: where it lies, and a fingerprint that is cheap however large it is."""

import hashlib
import itertools
import os
import re
import stat
from collections import deque
from pathlib import Path

from msgspec import Struct

MOST_ENTRIES = 5000
"""The files and folders that a fingerprint looks at, nearest to the top first."""
MOST_NAMES = 200_000
"""The names that it lists of one folder."""
MOST_READ = 200
"""The files of which it reads some bytes."""
WHOLE = 64 << 10
"""A file up to this size is read whole. Of a larger one, half as much is read from each end."""
EXPORTED = "KNOWNGOOD_DATA_"
"""Starts the name of the variable that stands for a path in an export."""


class Fingerprint(Struct, frozen=True):
    portable: str
    """Of names, sizes and some bytes. A copy on another machine has the same."""
    location: str
    """Tells this copy from others, without naming its path."""
    times: str
    """Of the modification times of what was not read whole. Only this copy has the same."""
    links: dict[str, str]
    """The links that lead to something, each with the absolute path that it names."""

    def __str__(self) -> str:
        return f"{self.portable}.{self.location}.{self.times}"


def revision(written: str, folder: Path) -> str:
    """The fingerprint, if this host has the data, and after ``@`` a digest of the path as it is written."""
    name = "" if written.startswith("${" + EXPORTED) else _digest(written)[:6]
    return f"{fingerprint_of(written, folder) or ''}@{name}"


def is_same(then: str, now: str) -> bool:
    """Whether two revisions show no change. Without the data, only an edit of its path shows one."""
    (old, _, old_name), (new, _, new_name) = then.partition("@"), now.partition("@")
    if not new:
        return not old_name or new_name in ("", old_name)
    before, after = old.split("."), new.split(".")
    return before == after or (before[0] == after[0] and before[1:2] != after[1:2])


def host_path(written: str, folder: Path) -> Path:
    """The absolute path that a matrix file in ``folder`` means. It need not exist."""
    return Path(os.path.abspath(folder / os.path.expanduser(os.path.expandvars(written))))


def unset_variable(written: str) -> str | None:
    """A variable that the path needs and that has no value. Without it, the path would be another one."""
    return next((name for name in re.findall(r"\$\{?(\w+)", written) if not os.environ.get(name)), None)


def fingerprint_of(written: str, folder: Path) -> Fingerprint | None:
    """``None`` if this host lacks the data or cannot read it."""
    if unset_variable(written):
        return None
    try:
        top = Path(os.path.realpath(host_path(written, folder)))
        return _fingerprint(top) if os.access(top, os.R_OK) else None
    except OSError:
        return None


def _fingerprint(top: Path) -> Fingerprint:
    # The parent's inode is the same for all the nodes that share a file system, and differs between disks.
    location = _digest((str(top), top.parent.stat().st_ino))
    portable: list[object] = []
    times: list[object] = []
    links: dict[str, str] = {}
    waiting = deque([""])
    entries_left, reads_left = MOST_ENTRIES, MOST_READ
    while waiting:
        name = waiting.popleft()
        path = top / name
        status = path.lstat()
        if stat.S_ISLNK(status.st_mode):
            if path.exists():
                links[name] = os.path.normpath(path.parent / os.readlink(path))
            times.append((os.readlink(path), name in links and path.stat().st_mtime_ns))
        elif stat.S_ISDIR(status.st_mode):
            names = sorted(_first_names(path, MOST_NAMES)) if entries_left else []
            # Each file system lists in its own order, so a part of a folder cannot be compared with a copy.
            portable.append((name, _digest(names), len(names) == MOST_NAMES and location))
            waiting.extend(os.path.join(name, it) for it in names[:entries_left])
            entries_left = max(0, entries_left - len(names))
            if not entries_left:
                times.append(status.st_mtime_ns)
        elif stat.S_ISREG(status.st_mode):
            is_read = reads_left > 0 and os.access(path, os.R_OK)
            reads_left -= is_read
            portable.append((name, status.st_size, is_read and _sample(path, status.st_size)))
            if not is_read or status.st_size > WHOLE:
                times.append(status.st_mtime_ns)
    return Fingerprint(_digest(portable), location, _digest(times), links)


def _first_names(folder: Path, count: int) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return [entry.name for entry in itertools.islice(entries, count)]
    except PermissionError:  # As lost+found. A check cannot read it either.
        return []


def _sample(path: Path, size: int) -> str:
    with path.open("rb") as stream:
        start = stream.read(WHOLE // 2)
        stream.seek(max(len(start), size - WHOLE // 2))
        return hashlib.sha256(start + stream.read(WHOLE // 2)).hexdigest()


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]
