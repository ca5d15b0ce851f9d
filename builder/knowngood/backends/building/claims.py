"""File locks on steps: one build makes a step while the others wait, and none in use is removed."""

import contextlib
import fcntl
from collections.abc import Iterable, Iterator
from pathlib import Path

from filelock import FileLock

from knowngood.core.files import cache_dir


def _file(tag: str, purpose: str) -> Path:
    return cache_dir("locks") / f"{tag.rpartition(':')[2]}.{purpose}"


def making(tag: str) -> FileLock:
    return FileLock(_file(tag, "make"))


@contextlib.contextmanager
def using(tags: Iterable[str]) -> Iterator[None]:
    """Any number of builds can use a step at once."""
    with contextlib.ExitStack() as held:
        for tag in tags:
            fcntl.flock(held.enter_context(_file(tag, "use").open("a")), fcntl.LOCK_SH)
        yield


@contextlib.contextmanager
def if_unused(tag: str) -> Iterator[bool]:
    """Gives whether no build uses the step. If so, none starts to until the block ends."""
    with _file(tag, "use").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield False
        else:
            yield True
