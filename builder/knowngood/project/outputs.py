"""The files that are never the project's, even if they are tracked: knowngood's own, and environments."""

import json
import os
import re
from functools import cache
from pathlib import Path

from knowngood.core.files import OUTPUT_MARK

_SITE_MANIFEST = ".knowngood-site.json"
_CELL = r"(py\d[^/]*-torch|found-)[^/]*"
# A project may keep files of its own in these two folders, so knowngood's are known by their paths.
_BESIDE_MATRIX = re.compile(
    rf"dockerfiles/({_CELL}|_carried|_shared/[0-9a-f]{{12}})/.*|dockerfiles/models\.json"
    rf"|results/((logs/)?{_CELL}/.*|\.locks/.*|visited/.*\.toml|recipes/\w+\.recipe"
    r"|(comparisons/)?\d{8}T\d{12}Z-.*\.json|(logs/)?image-[^/]*/\d{8}T\d{12}Z-.*)"
)


class Outputs:
    """Answers for the files below ``top``, and looks at each folder once."""

    def __init__(self, top: Path, matrix_file: Path | None) -> None:
        self._top = top
        self._home = matrix_file.parent.resolve() if matrix_file else None
        # An export calls its matrix file matrix.toml, whatever the project's is called.
        self._matrices = {matrix_file.name, "matrix.toml"} if matrix_file else set()
        self._is_marked = cache(self._has_mark)
        self._published = cache(self._published_around)

    def hold(self, path: Path) -> bool:
        if path.name in (OUTPUT_MARK, _SITE_MANIFEST) or self._is_marked(path.parent):
            return True
        if path in self._published(path.parent):
            return True
        name = str(path).removeprefix(f"{self._home}/")
        return name in self._matrices or bool(_BESIDE_MATRIX.fullmatch(name))

    def _has_mark(self, folder: Path) -> bool:
        if folder == self._top:
            return False
        marks = ("pyvenv.cfg", "conda-meta", OUTPUT_MARK)
        return self._is_marked(folder.parent) or any(os.path.lexists(folder / mark) for mark in marks)

    def _published_around(self, folder: Path) -> frozenset[Path]:
        """The files of the sites in this folder and above. A site may share its folder with the user's."""
        above = frozenset() if folder == self._top else self._published(folder.parent)
        try:
            names = json.loads((folder / _SITE_MANIFEST).read_bytes())["files"]
            return above.union(folder / name for name in names)
        except (OSError, ValueError, LookupError, TypeError):
            return above
