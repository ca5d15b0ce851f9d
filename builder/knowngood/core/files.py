"""Where knowngood keeps its caches, and how it writes a file."""

import atexit
import contextlib
import functools
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from knowngood.core import old_cache
from knowngood.core.errors import HostError

OUTPUT_MARK = ".made-by-knowngood"
"""A file in each folder that knowngood fills under a name of the user's, so that no check takes it along."""
FOLDERS = "folders"
"""The one part of the cache that lies beside knowngood's own folder, since users look into it."""
_OWN = "knowngood-files"


def cache_root() -> Path:
    """The cache as the user names it. It may be their scratch space, with files of their own."""
    return Path(os.environ.get("KNOWNGOOD_CACHE_DIR") or platformdirs.user_cache_dir("knowngood")).absolute()


def own_cache() -> Path:
    """The marked folder in the cache. All that is in it is knowngood's to replace or delete."""
    own = cache_root() / _OWN
    mark = own / OUTPUT_MARK
    if not mark.exists():
        own.mkdir(parents=True, exist_ok=True)
        # The mark is looked for again, since another process may have begun to fill the folder.
        if any(files for _, _, files in os.walk(own)) and not mark.exists():
            raise HostError(
                f"{own} holds files, and lacks the {OUTPUT_MARK} that shows them to be knowngood's",
                "Move it away, or set KNOWNGOOD_CACHE_DIR to another folder.",
            )
        old_cache.mark_uv(cache_root())
        mark.touch()
    return own


def cache_path(*parts: str) -> Path:
    """Where an entry of the cache lies. One that an earlier release made is used where it is."""
    root, name = cache_root(), "/".join(parts)
    path = root / name if parts[0] == FOLDERS or old_cache.holds(root, name) else own_cache() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def cache_dir(*parts: str) -> Path:
    """A folder in the cache, made if it is missing. With no name it is the root, which is not for writing."""
    path = cache_path(*parts) if parts else cache_root()
    path.mkdir(parents=True, exist_ok=True)
    return path


@contextlib.contextmanager
def _draft(path: Path, data: bytes) -> Iterator[Path]:
    """A whole file with the data, beside ``path``."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    """Readers see all of the old content or all of the new, even if the writer dies halfway."""
    with _draft(path, data) as draft:
        draft.replace(path)


def write_new(path: Path, data: bytes) -> None:
    """As ``write_atomically``, but raises ``FileExistsError`` if anything has that name by then."""
    with _draft(path, data) as draft:
        try:
            os.link(draft, path)
        except OSError:
            # Some file systems have no hard links. This fails as well if the name is taken.
            path.touch(exist_ok=False)
            draft.replace(path)


def is_cache_in_use() -> bool:
    """Whether a live process has a scratch folder. Those of dead ones are removed on the way."""
    from filelock import FileLock, Timeout  # Slow to import, and most commands never get here.

    in_use = False
    with FileLock(cache_dir("locks") / "scratch.lock", is_singleton=True):
        earlier = old_cache.matching(cache_root(), old_cache.SCRATCH)
        for folder in filter(Path.is_dir, [*cache_dir("scratch").iterdir(), *earlier]):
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
        (own_cache() / OUTPUT_MARK).touch()  # Clusters purge the old files in a scratch space.
        own = Path(tempfile.mkdtemp(dir=cache_dir("scratch")))
        owner = FileLock(own / "owner.lock", thread_local=False)
        owner.acquire()
    atexit.register(owner.release)
    atexit.register(shutil.rmtree, own, ignore_errors=True)
    return own
