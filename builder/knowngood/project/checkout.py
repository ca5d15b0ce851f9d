"""What git says of a folder's files, whoever owns the checkout, without running a program that it names."""

import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from knowngood.core.errors import HostError, InputError


@dataclass(frozen=True)
class Names:
    """Paths from the folder. A submodule or a nested repository is one name, that of its folder."""

    tracked: list[str]
    untracked: list[str]
    """Without those that git ignores."""


def checkout_of(folder: Path) -> Path | None:
    """The root of the checkout that holds the folder. ``None`` too if that ignores the whole folder."""
    root = _root(folder)
    if root is None or root == folder:
        return root
    # A folder that holds a tracked file is not ignored.
    is_ignored = _must(folder, root / ".git", root, "check-ignore", "--", str(folder), passing=(0, 1))
    return None if is_ignored else root


def names_in_checkout(folder: Path, root: Path) -> Names:
    return Names(_listed(folder, root / ".git", root, "--cached"), _untracked(folder, root / ".git", root))


def names_outside_git(folder: Path, root: Path) -> Names:
    """Nothing is tracked, and the .gitignore files from ``root`` down still apply."""
    if shutil.which("git"):
        with tempfile.TemporaryDirectory() as empty:
            _must(folder, Path(empty), None, "init", "--bare", "--template=")
            return Names([], _untracked(folder, Path(empty), root))
    found = [path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()]
    for path in (root / ".gitignore", *found):
        if path.name == ".gitignore" and path.exists():
            raise HostError(f"reading {path} needs git", "Install git.")
    return Names([], [path.relative_to(folder).as_posix() for path in found])


def ask_git(folder: Path, *arguments: str) -> str:
    """What a command that only reads prints in the folder. Empty if git is missing or fails."""
    root = _root(folder)
    try:
        done = _git(folder, root and root / ".git", root, *arguments)
    except OSError:
        return ""
    return "" if done.returncode else done.stdout.decode(errors="replace").strip()


def _root(folder: Path) -> Path | None:
    for each in (folder, *folder.parents):
        mark = each / ".git"
        if os.path.isdir(mark) and os.access(mark, os.R_OK) and not os.listdir(mark):
            continue
        if os.path.lexists(mark):
            return each
    return None


def _untracked(folder: Path, git_dir: Path, root: Path) -> list[str]:
    return _listed(folder, git_dir, root, "--others", "--exclude-standard")


def _listed(folder: Path, git_dir: Path, root: Path, *options: str) -> list[str]:
    names = _must(folder, git_dir, root, "ls-files", "-z", *options).split(b"\0")
    # A file with a merge conflict is listed once for each side.
    return list(dict.fromkeys(os.fsdecode(name).rstrip("/") for name in names if name not in (b"", b"./")))


def _must(
    folder: Path, git_dir: Path, root: Path | None, *arguments: str, passing: tuple[int, ...] = (0,)
) -> bytes:
    if not shutil.which("git"):
        raise HostError(f"listing the files of the checkout {root} needs git", "Install git.")
    done = _git(folder, git_dir, root, *arguments)
    if done.returncode not in passing:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(
            f"git cannot list the files of {folder}: {said}",
            "Repair the checkout, so that `git ls-files` works in it.",
        )
    return done.stdout


def _git(
    folder: Path, git_dir: Path | None, root: Path | None, *arguments: str
) -> subprocess.CompletedProcess[bytes]:
    # git refuses another user's repository only when it has to search for it, since its settings can name
    # programs. Reading starts two kinds: a file monitor, and a fetch of missing objects. Both are turned off.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env |= {"GIT_ALLOW_PROTOCOL": "", "GIT_OPTIONAL_LOCKS": "0"}
    command = ["git", "-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null"]
    command += [f"--git-dir={git_dir}"] if git_dir else []
    command += [f"--work-tree={root}"] if root else []
    return subprocess.run(
        [*command, *arguments], cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True
    )
