"""The ``Backend`` that keeps each lock in a folder of the user's cache, under the lock's content."""

import contextlib
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from filelock import FileLock
from msgspec.structs import replace

from knowngood.backends.folder import foundation, seal, uv_cache
from knowngood.backends.folder.install import check_host, install
from knowngood.backends.folder.sandbox import InFolder
from knowngood.backends.folder.seal import is_intact
from knowngood.backends.folder.tools import Tools
from knowngood.backends.local.runner import LocalBackend, tidy_on_interrupt
from knowngood.backends.local.sandbox import Sandbox
from knowngood.core.errors import HostError
from knowngood.core.files import OUTPUT_MARK, cache_dir
from knowngood.core.model import Cell, Indexes, SubjectKind
from knowngood.core.release import VERSION
from knowngood.evidence.record import Image
from knowngood.recipe.stored import Recipe
from knowngood.trials.backend import Progress, Say
from knowngood.trials.plan import Subject


@contextlib.contextmanager
def open_folder(indexes: Indexes, say: Say, host: str | None = None) -> Iterator["FolderBackend"]:
    check_host()
    with tidy_on_interrupt():
        yield FolderBackend(indexes, say, host)


class FolderBackend(LocalBackend):
    name = "folder"
    subject: SubjectKind = "folder"

    def __init__(self, indexes: Indexes, say: Say, host: str | None = None) -> None:
        super().__init__(host)
        self._indexes, self._say = indexes, say

    def announce(self, cells: Sequence[Cell], drop: bool) -> None:
        free = shutil.disk_usage(cache_dir()).free / 1e9
        self._say(f"folders go in {cache_dir('folders')}, where {free:.0f} GB are free")

    def find(self, recipe: Recipe, image: Image) -> Image | None:
        venv = path_of(image.content)
        # Another project with the same lock may have made it again since.
        return replace(image, foundation=foundation.id_of(venv, recipe.lock)) if is_intact(venv) else None

    def provide(self, recipe: Recipe, pushed: Image | None, progress: Progress) -> tuple[Image, float]:
        began, content = time.monotonic(), recipe.lock.content()
        venv, tools = path_of(content), Tools(self._indexes, progress)
        with FileLock(cache_dir("locks") / f"folder-{venv.name}.lock"):
            if not is_intact(venv):
                if (venv / seal.SEAL).exists():
                    progress.log(f"{venv} may not be as it was installed, so it is made again\n")
                shutil.rmtree(venv, ignore_errors=True)
                venv.mkdir(exist_ok=True)
                (venv / OUTPUT_MARK).touch()
                install(tools, recipe.lock, recipe.carried, venv)
                seal.put(venv)
        size = sum(status.st_size for _, status in seal.files(venv))
        image = Image(f"folder:{recipe.cell.id}-{content[:12]}", content, content, size, builder=VERSION)
        return replace(image, foundation=foundation.id_of(venv, recipe.lock)), time.monotonic() - began

    def sandbox(self, subject: Subject, progress: Progress) -> Sandbox:
        assert subject.image
        if not is_intact(venv := path_of(subject.image.content)):
            raise HostError("its folder has changed since it was installed", "Run again to make it anew.")
        return InFolder(venv, subject.apt)

    def push(self, image: Image, registry: str, cell_id: str, is_best: bool, progress: Progress) -> Image:
        raise HostError("a folder cannot be pushed")

    def discard(self, cell: Cell, image: Image) -> None:
        """Also takes the wheels that no other folder has out of uv's cache."""
        venv = path_of(image.content)
        held = _distributions(venv)
        shutil.rmtree(venv, ignore_errors=True)
        if unused := held.difference(*map(_distributions, cache_dir("folders").glob("[0-9a-f]" * 24))):
            uv_cache.remove(unused)


def path_of(content: str) -> Path:
    return cache_dir("folders") / content[:24]


def _distributions(venv: Path) -> set[str]:
    """Each as ``name-version``."""
    return {path.stem for path in venv.glob("lib/python*/site-packages/*.dist-info")}
