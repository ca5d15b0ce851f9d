"""The wheels that uv keeps unpacked in its cache, and the libraries that folders share with it."""

import fcntl
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Collection
from pathlib import Path

from knowngood.core.files import cache_dir
from knowngood.core.model import fingerprint

_LIBRARY = re.compile(r"\.so[.\d]*$")
_LARGE = 1 << 20


def unpacked() -> list[Path]:
    """The ``dist-info`` folder of each wheel."""
    return list(cache_dir("uv").glob("archive-v*/*/*.dist-info"))


def remove(releases: Collection[str]) -> None:
    """Each is ``name-version``. uv's own command would remove every release of the name."""
    # Every running uv holds this lock as a shared one.
    with (cache_dir("uv") / ".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        wheels = {info.parent.resolve() for info in unpacked() if info.stem in releases}
        # For a wheel from a local file, such as one compiled here, uv trusts this pointer without a look.
        for pointer in list(cache_dir("uv").glob("wheels-v*/*/*/*/*.rev")):
            if (wheel := pointer.with_suffix("").resolve()) in wheels or not wheel.exists():
                pointer.unlink()
        for wheel in wheels:
            # In two steps: uv fetches a missing wheel again, but would use what is left of one.
            shutil.rmtree(wheel.rename(wheel.with_name(f"{wheel.name}-removed")), ignore_errors=True)


def note(*about: object) -> Path:
    """A file that records something about the cache by being there."""
    return cache_dir("uv", "knowngood-records") / fingerprint(list(about))[:24]


def now() -> int:
    """In nanoseconds, by the clock of the cache's file system, which may be another machine's."""
    with tempfile.TemporaryFile(dir=cache_dir("uv")) as file:
        return os.fstat(file.fileno()).st_mtime_ns


def is_large_library(path: str, status: os.stat_result) -> bool:
    return status.st_size >= _LARGE and bool(_LIBRARY.search(path))


def unshare(venv: Path) -> None:
    """Replaces each hard link with a copy, so that an edit stays in this folder.

    Large libraries stay linked. They are a few dozen files that nobody edits, and nearly all of torch's size.
    """
    for parent, _, names in os.walk(venv):
        for path in (f"{parent}/{name}" for name in names):
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode) and status.st_nlink > 1 and not is_large_library(path, status):
                with open(path, "rb") as shared:
                    os.unlink(path)
                    with open(path, "wb") as own:
                        shutil.copyfileobj(shared, own)
                        os.fchmod(own.fileno(), stat.S_IMODE(status.st_mode))
