"""Where knowngood keeps its caches, and how it writes a file."""

import atexit
import contextlib
import functools
import os
import shutil
import tempfile
import uuid
from pathlib import Path

import platformdirs


def cache_dir(*parts: str) -> Path:
    """A folder in the user's cache, made if it is missing."""
    root = os.environ.get("KNOWNGOOD_CACHE_DIR") or platformdirs.user_cache_dir("knowngood")
    path = Path(root, *parts).absolute()
    path.mkdir(parents=True, exist_ok=True)
    return path


def write_atomically(path: Path, data: bytes) -> None:
    """Readers see the old content or the new, whenever the writer dies."""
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


@functools.cache
def scratch_dir() -> Path:
    """A folder for this process alone. It goes at exit, or with the next process if this one is killed."""
    from filelock import FileLock, Timeout  # slow to import, and most commands never get here

    root = cache_dir("tmp")
    with FileLock(root / "all.lock"):
        for folder in filter(Path.is_dir, root.iterdir()):
            with contextlib.suppress(Timeout), FileLock(folder / "owner.lock", timeout=0):
                shutil.rmtree(folder, ignore_errors=True)
        own = Path(tempfile.mkdtemp(dir=root))
        owner = FileLock(own / "owner.lock", thread_local=False)
        owner.acquire()
    atexit.register(owner.release)
    atexit.register(shutil.rmtree, own, ignore_errors=True)
    return own
