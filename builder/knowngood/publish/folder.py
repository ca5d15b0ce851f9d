"""Replaces the site in a folder that may also hold other things, such as ``.git`` or ``CNAME``."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
from filelock import FileLock

from knowngood.core.errors import HostError, InputError
from knowngood.core.files import cache_dir
from knowngood.core.model import fingerprint

MANIFEST = ".knowngood-site.json"
"""Lists the files that are ours to replace or remove. Nothing else in the folder is."""
_WORK = ".knowngood-draft"


class _Manifest(msgspec.Struct):
    files: list[str]


def check_folder(out: Path, files: Mapping[str, bytes]) -> set[str]:
    """The files that an earlier publish wrote. Raises if the site would overwrite one of the user's."""
    if os.path.lexists(out) and not out.is_dir():
        raise InputError(f"{out} is not a folder", "Name a folder with --out.")
    # The second manifest exists only if a publish was killed while it renamed.
    own = _listed(out / MANIFEST) | _listed(out / _WORK / "old" / MANIFEST)
    advice = "Move it away, or name another folder with --out."
    for folder in {parent for name in files for parent in Path(name).parents[:-1]}:
        if (out / folder).is_symlink() or (out / folder).is_file():
            raise InputError(f"{out / folder} is where the site needs a folder", advice)
    for name, data in files.items():
        path = out / name
        if path.is_dir():
            raise InputError(f"{path} is a folder, and the site needs a file there", advice)
        if name not in own and os.path.lexists(path) and not (path.is_file() and path.read_bytes() == data):
            raise InputError(f"{path} was not written by knowngood, and would be overwritten", advice)
    return own


def replace_site(out: Path, files: Mapping[str, bytes]) -> None:
    """Writes everything aside, then renames it into place. Any failure leaves the earlier site."""
    with FileLock(cache_dir("locks") / f"site-{fingerprint(str(out.resolve()))[:16]}"):
        work = out / _WORK
        own = check_folder(out, files)
        _discard(out, work)
        try:
            (work / "old").mkdir(parents=True)
            manifest = msgspec.json.format(msgspec.json.encode(_Manifest(sorted(files)))) + b"\n"
            for name, data in {**files, MANIFEST: manifest}.items():
                (work / "new" / name).parent.mkdir(parents=True, exist_ok=True)
                (work / "new" / name).write_bytes(data)
            tops = {name.partition("/")[0] for name in (*files, *own)} | {MANIFEST}
            tops &= {*os.listdir(out), *os.listdir(work / "new")} - {_WORK}
            for top in tops:
                _carry_over(out, work / "new", top, {*own, *files, MANIFEST})
            # The manifest goes first, so that a kill leaves no file of ours unlisted. The page goes last.
            _swap(out, work, sorted(tops, key=lambda top: (top != MANIFEST, top == "index.html", top)))
            shutil.rmtree(work, ignore_errors=True)
        except OSError as error:
            raise HostError(
                f"cannot write the site in {out}: {error}", "The earlier site is as it was."
            ) from error
        finally:
            _discard(out, work)


def _discard(out: Path, work: Path) -> None:
    """Removes a draft, but first puts back whatever was moved aside and never replaced."""
    for old in list((work / "old").glob("*")):
        if not os.path.lexists(out / old.name):
            os.replace(old, out / old.name)
    shutil.rmtree(work, ignore_errors=True)


def _listed(manifest: Path) -> set[str]:
    try:
        return set(msgspec.json.decode(manifest.read_bytes(), type=_Manifest).files)
    except (FileNotFoundError, NotADirectoryError):
        return set()
    except msgspec.DecodeError as error:
        raise InputError(
            f"{manifest} is damaged: {error}", "Restore it, or publish to an empty folder."
        ) from None


def _carry_over(out: Path, draft: Path, top: str, ours: set[str]) -> None:
    """Copies what others have put inside one of our folders into the folder that will replace it."""
    for path in _leaves(out / top):
        name = path.relative_to(out).as_posix()
        if path.is_dir() and not path.is_symlink():
            (draft / name).mkdir(parents=True, exist_ok=True)
        elif name not in ours:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, draft / name, follow_symlinks=False)


def _leaves(path: Path) -> Iterator[Path]:
    children = list(path.iterdir()) if path.is_dir() and not path.is_symlink() else []
    for child in children:
        yield from _leaves(child)
    if not children and os.path.lexists(path):
        yield path


def _swap(out: Path, work: Path, tops: list[str]) -> None:
    """Moves each top-level entry aside and its new version in. Any interruption undoes the moves."""
    moves = [
        move
        for top in tops
        for move in ((out / top, work / "old" / top), (work / "new" / top, out / top))
        if os.path.lexists(move[0])
    ]
    begun = []
    try:
        for source, target in moves:
            begun.append((source, target))
            os.replace(source, target)
    except BaseException:
        for source, target in reversed(begun):
            if not os.path.lexists(source):
                with contextlib.suppress(FileNotFoundError):
                    os.replace(target, source)
        raise
