"""Where knowngood keeps its caches, and how it writes a file."""

import atexit
import functools
import os
import shutil
import tempfile
import uuid
from pathlib import Path

import platformdirs

OUTPUT_MARK = ".made-by-knowngood"
"""A file in each folder that knowngood fills under a name of the user's, so that no check takes it along."""


def cache_dir(*parts: str) -> Path:
    """A folder in the user's cache, made if it is missing."""
    root = os.environ.get("KNOWNGOOD_CACHE_DIR") or platformdirs.user_cache_dir("knowngood")
    path = Path(root, *parts).absolute()
    path.mkdir(parents=True, exist_ok=True)
    return path


def write_atomically(path: Path, data: bytes) -> None:
    """Readers see all of the old content or all of the new, even if the writer dies halfway."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def is_cache_in_use() -> bool:
    """Whether a live process has a scratch folder. Those of dead ones are removed on the way."""
    from filelock import FileLock, Timeout  # Slow to import, and most commands never get here.

    in_use = False
    with FileLock(cache_dir("locks") / "scratch.lock", is_singleton=True):
        for folder in filter(Path.is_dir, cache_dir("scratch").iterdir()):
            try:
                with FileLock(folder / "owner.lock", timeout=0):
                    shutil.rmtree(folder, ignore_errors=True)
            except (Timeout, FileNotFoundError):
                in_use = True
    return in_use


@functools.cache
def scratch_dir() -> Path:
    """A private folder for this process. It goes at exit, or with the next process if this one is killed."""
    from filelock import FileLock

    with FileLock(cache_dir("locks") / "scratch.lock", is_singleton=True):
        is_cache_in_use()
        own = Path(tempfile.mkdtemp(dir=cache_dir("scratch")))
        owner = FileLock(own / "owner.lock", thread_local=False)
        owner.acquire()
    atexit.register(owner.release)
    atexit.register(shutil.rmtree, own, ignore_errors=True)
    return own
