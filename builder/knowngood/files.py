"""Where knowngood keeps its caches, and how it writes a file."""

import os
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
