"""What releases up to 0.2 left in the cache folder, which the user may share with files of their own.

Those releases wrote no mark. So each entry is known by its hashed name and by a file that came with it.
"""

from collections.abc import Iterator
from pathlib import Path

_HEX = "[0-9a-f]"
SCRATCH = f"scratch/tmp{'[a-z0-9_]' * 8}"
# A pattern for an entry, and one for the file that shows that knowngood made it.
_ENTRIES = {
    f"carried/{_HEX * 64}": "{path}",
    f"conda/prefixes/{_HEX * 16}": "{path}.lock",
    f"conda/prefixes/{_HEX * 16}.lock": "conda/prefixes/{stem}",
    f"folders/{_HEX * 24}": "locks/folder-{stem}.lock",
    f"git/{_HEX * 16}": "{path}/lock",
    f"jit/{_HEX * 24}": "{path}/index",
    f"sif/{_HEX * 24}.sif": "locks/sif-{stem}.lock",
    f"wheels/{_HEX * 24}": "{path}/*.whl",
    f"compile/objects/{_HEX * 64}.o": "locks/compile.lock",
    "compile/work": "{path}/venv/pyvenv.cfg",
    "compile/python-work": "{path}/venv/pyvenv.cfg",
    SCRATCH: "{path}/owner.lock",
}
_UV_PARTS = (
    "archive",
    "builds",
    "environments",
    "flat-index",
    "git",
    "interpreter",
    "sdists",
    "simple",
    "wheels",
)
_UV_MARK = ".started-by-knowngood"
_UV_FILES = (".tmp??????", ".gitignore", ".lock", "CACHEDIR.TAG", _UV_MARK)
# The caches of other programs that knowngood ran, and what those programs put in them.
_PROGRAMS = {
    "uv": (*(f"{part}-v[0-9]*" for part in _UV_PARTS), *_UV_FILES),
    "conda/repodata": (*(f"{_HEX * 8}.{end}" for end in ("*json", "lock", "shards-cache-v1")), "shards-v1"),
    "compile/ccache": (_HEX, "lock", "tmp", "CACHEDIR.TAG"),
    "buildx": (".buildNodeID", ".lock", "activity", "current", "defaults", "instances", "refs"),
}


def holds(root: Path, name: str) -> bool:
    """Whether an earlier release made this entry, such as ``uv`` or ``wheels/<hash>``."""
    path = root / name
    if not path.exists() or path.is_symlink() or not (root / "locks/scratch.lock").exists():
        return False
    if name in _PROGRAMS:
        return any(_of_program(root, name))
    marks = (mark for pattern, mark in _ENTRIES.items() if Path(f"/{name}").match(f"/{pattern}"))
    return any(any(root.glob(mark.format(path=name, stem=path.stem))) for mark in marks)


def matching(root: Path, pattern: str) -> list[Path]:
    return [path for path in root.glob(pattern) if holds(root, path.relative_to(root).as_posix())]


def entries(root: Path) -> list[Path]:
    """All that earlier releases made there, apart from their empty lock files."""
    found = [path for pattern in _ENTRIES for path in matching(root, pattern)]
    if (root / "locks/scratch.lock").exists():
        found += [path for name in _PROGRAMS for path in _of_program(root, name)]
    return found


def mark_uv(root: Path) -> None:
    """Marks the uv cache if it is knowngood's. The dates that show it change when a Python is remade."""
    if holds(root, "uv"):
        (root / "uv" / _UV_MARK).touch()


def _of_program(root: Path, name: str) -> Iterator[Path]:
    if _was_used(root, name):
        yield from (path for pattern in _PROGRAMS[name] for path in (root / name).glob(pattern))


def _was_used(root: Path, name: str) -> bool:
    """Whether knowngood started this program's cache. The user may have run the same program here."""
    if name == "uv":
        if (root / "uv" / _UV_MARK).exists():
            return True
        # knowngood installs a Python before it runs uv, so an older cache is the user's own.
        pythons = [path.stat().st_mtime for path in root.glob(f"conda/prefixes/{_HEX * 16}/.complete")]
        tag = root / "uv/CACHEDIR.TAG"
        return bool(pythons) and tag.exists() and tag.stat().st_mtime >= min(pythons)
    marks = {"buildx": ("buildx/.buildNodeID", "locks/base.lock"), "compile/ccache": ("locks/compile.lock",)}
    return all((root / mark).exists() for mark in marks.get(name, ()))
