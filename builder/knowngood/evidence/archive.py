"""The recipes that built the images, kept beside the results, since an upgrade rewrites ``dockerfiles/``."""

import io
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

from knowngood.evidence.store import RECIPES
from knowngood.files import write_atomically
from knowngood.recipes import recipe_hash

_PLAIN_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


def keep_recipe(results_dir: Path, files: Mapping[str, bytes]) -> None:
    digest = recipe_hash(files)
    if kept_recipe(results_dir, digest):
        return
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name in sorted(files):
            # A bare ZipInfo has a fixed date, so every host writes the same file.
            archive.writestr(zipfile.ZipInfo(name), files[name])
    write_atomically(results_dir / RECIPES / f"{digest}.zip", data.getvalue())


def kept_recipe(results_dir: Path, digest: str | None) -> dict[str, bytes] | None:
    """The files of the recipe with this hash, or ``None`` if they are not here or not whole."""
    if digest is None or not _PLAIN_NAME.fullmatch(digest):
        return None
    try:
        with zipfile.ZipFile(results_dir / RECIPES / f"{digest}.zip") as archive:
            files = {name: archive.read(name) for name in archive.namelist() if _PLAIN_NAME.fullmatch(name)}
    except (FileNotFoundError, zipfile.BadZipFile):
        return None
    return files if recipe_hash(files) == digest else None
