"""Whether a folder still holds what was installed in it."""

import hashlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from knowngood.recipe.lock import conda

SEAL = "knowngood-seal"
_CODE = re.compile(r"\.(pyc?|pth|so[.\d]*)$|/bin/[^/]+$|-info/")


def files(venv: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Without bytecode, which Python writes as it goes."""
    for parent, folders, files in os.walk(venv):
        folders[:] = sorted(name for name in folders if name != "__pycache__")
        paths = (f"{parent}/{name}" for name in sorted(files) if name not in (SEAL, ".lock"))
        yield from ((path, os.lstat(path)) for path in paths)


def _state(venv: Path) -> str:
    """Some packages, such as gradio, write data and type stubs beside their code as they are imported.

    So a file that is newer than the seal is passed over unless it is code. An edit of an installed one
    still shows, as a gap in the list.
    """
    sealed = (venv / SEAL).stat().st_mtime_ns if (venv / SEAL).exists() else math.inf
    listing = [
        (path, status.st_size, status.st_mtime_ns)
        for path, status in files(venv)
        if not path.endswith(".pyi") and (status.st_mtime_ns <= sealed or _CODE.search(path))
    ]
    # No seal of knowngood 0.2 starts so. Its folders share all their files, which may have been edited.
    return f"copied {hashlib.sha256(repr(listing).encode()).hexdigest()}"


def put(venv: Path) -> None:
    (venv / SEAL).write_text(_state(venv))


def is_intact(venv: Path) -> bool:
    """Whether it still holds what was installed. If not, a test would not be about the lock."""
    seal, python = venv / SEAL, venv / "bin/python"
    if not (seal.exists() and python.exists() and seal.read_text() == _state(venv)):
        return False
    return conda.is_as_installed(python.resolve().parents[1])  # Folders share Python's standard library.
