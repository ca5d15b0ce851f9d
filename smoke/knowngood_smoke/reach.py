"""What the suite's own checks can reach of the user's project.

If they never ask for one of its modules, an edit of its Python code cannot change their outcomes. The host
then carries those over. docs/architecture.md gives all the conditions.
"""

import contextlib
import csv
import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
from typing import Dict, Iterable, Iterator, List, Optional, Sequence, Set

from knowngood_smoke import hooks, metadata

# These hold the hash of each Python file, or the path and the time of the installation.
_OF_THE_INSTALLATION = ("RECORD", "knowngood-sources.json", "direct_url.json", "uv_cache.json")


class Project:
    """The distributions that were built from the user's own folders, as they are installed here."""

    def __init__(self, names: Sequence[str]) -> None:
        own = {info: _listed(info) for info in metadata.infos_of(names)}
        others = (path for info in metadata.all_infos() if info not in own for path in _listed(info))
        self._taken = set(map(_top, others))
        self.modules = {_top(path) for paths in own.values() for path in paths if _is_importable(path)}
        self.digest = _digest(own, self.modules)
        """Of all that it installs, except for the Python files in its top-level modules."""
        self.reached = next(self._ways_in(own, len(names)), None)
        """How the checks can reach its Python code, if they can."""
        self._folder = tempfile.mkdtemp(prefix="knowngood-")
        self._set_markers()

    def _ways_in(self, own: Dict[str, List[str]], count: int) -> Iterator[str]:
        """Those that need no import by a check."""
        if len(own) != count or not all(own.values()):
            yield "its files are not all listed"
        for info, paths in own.items():
            ours = "knowngood-editable-{}.pth".format(os.path.basename(info).partition("-")[0])
            for path in paths:
                top, is_outside = _top(path), path.startswith("../")
                if top in ("sitecustomize", "usercustomize") or (top.endswith(".pth") and path != ours):
                    yield f"Python runs its {path} at every start"
                elif top in self._taken or (is_outside and _hides_program(os.path.dirname(info), path)):
                    yield f"its {path} hides a file of another package"
                elif is_outside and not _is_program(os.path.dirname(info), path):
                    yield f"it installs {path} outside site-packages"
            for group in re.findall(
                r"^\s*\[\s*(torch.*?)\s*\]", metadata.read(info, "entry_points.txt"), re.M
            ):
                yield f"it has an entry point in {group}"
        for name in sorted(self.modules.intersection(sys.modules)):
            yield f"{name} is imported before any check runs"

    def watching(self, env: Dict[str, str]) -> Dict[str, str]:
        """The variables with which each Python removes the marker of a module that it asks for."""
        path = os.pathsep.join(filter(None, [hooks.STARTUP, env.get("PYTHONPATH")]))
        return dict(env, PYTHONPATH=path, **{hooks.WATCHED: self._folder})

    def look(self) -> None:
        """Updates ``reached`` with what has been asked for so far."""
        for name in sorted(self.modules):
            if not os.path.exists(os.path.join(self._folder, name)):
                self.reached = self.reached or f"the suite's checks import {name}"

    @contextlib.contextmanager
    def unwatched(self) -> Iterator[None]:
        """For the check whose very task is to import the project, in processes of its own."""
        self.look()
        yield
        self._set_markers()

    def close(self) -> Dict[str, Optional[str]]:
        """Gives its part of the report, as of the last ``look``."""
        shutil.rmtree(self._folder, ignore_errors=True)
        return {"digest": self.digest, "reached": self.reached}

    def _set_markers(self) -> None:
        for name in self.modules:
            open(os.path.join(self._folder, name), "w").close()


def _listed(info: str) -> List[str]:
    rows = csv.reader(metadata.read(info, "RECORD").splitlines())
    return sorted(os.path.normpath(row[0]) for row in rows if row)


def _top(path: str) -> str:
    """The top-level module that holds the file or, if none does, the file's or its top folder's name."""
    if path.startswith("../"):
        return path
    first = path.partition("/")[0]
    return first.partition(".")[0] if first == path and path.endswith((".py", ".pyc", ".so")) else first


def _is_importable(path: str) -> bool:
    return "." not in _top(path)


def _is_program(site: str, path: str) -> bool:
    return os.path.dirname(os.path.realpath(os.path.join(site, path))) == _programs()


def _hides_program(site: str, path: str) -> bool:
    folders = (each for each in os.get_exec_path() if os.path.realpath(each) != _programs())
    return _is_program(site, path) and bool(
        shutil.which(os.path.basename(path), path=os.pathsep.join(folders))
    )


def _programs() -> str:
    return os.path.realpath(os.path.join(sys.prefix, "bin"))


def _digest(own: Dict[str, List[str]], modules: Set[str]) -> str:
    parts = [sorted(modules)]
    for info, paths in sorted(own.items()):
        site, folder = os.path.split(info)
        left_out = {f"{folder}/{name}" for name in _OF_THE_INSTALLATION}
        kept = (it for it in paths if it not in left_out and not (it.endswith(".py") and _is_importable(it)))
        parts += ([path, _hash(site, path)] for path in kept)
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _hash(site: str, path: str) -> str:
    digest = hashlib.sha256()
    with contextlib.suppress(FileNotFoundError), open(os.path.join(site, path), "rb") as stream:
        blocks: Iterable[bytes] = iter(lambda: stream.read(1 << 20), b"")
        if path.startswith("../"):  # A program's first line names the folder that it was installed in.
            blocks = [stream.read().replace(os.fsencode(sys.prefix), b"")]
        for block in blocks:
            digest.update(block)
    return digest.hexdigest()
