"""A commit of a git repository, checked out in the cache with its submodules."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from knowngood.core import net, processes, redact
from knowngood.core.errors import CellFailure, HostError
from knowngood.core.faults import host_fault
from knowngood.core.files import cache_dir
from knowngood.core.model import fingerprint


def checkout(
    url: str, rev: str | None, log: Callable[[str], object], day: str | None = None
) -> tuple[Path, str]:
    """The folder, and the commit that ``rev`` names now. A commit that the cache has needs no network.

    With no ``rev``, it is the default branch as of ``day``, or its newest commit if it began later.
    """
    home = cache_dir("git", fingerprint(redact.without_logins(url))[:16])
    if rev and re.fullmatch("[0-9a-f]{40}", rev) and (home / rev).is_dir():
        return home / rev, rev
    if not shutil.which("git"):
        raise HostError("a package from git needs git on this host", "Install git.")
    with FileLock(home / "lock"), tempfile.TemporaryDirectory(dir=home) as scratch:
        work, git = Path(scratch, "work"), _Git(Path(scratch, "work"), url, log)
        work.mkdir()
        git.must("init", "--quiet")
        git.must("remote", "add", "--", "origin", url)
        revision = "FETCH_HEAD"
        if day and not rev:
            git.must("fetch", "--quiet", "origin", "HEAD")
            before = git.run("rev-list", "-1", "--first-parent", f"--before={day}T23:59:59Z", revision)[1]
            revision = before.strip() or revision
        elif git.run("fetch", "--quiet", "--depth=1", "origin", "--", rev or "HEAD")[0]:
            # Servers give out no commit by a short hash, and some by none.
            git.must("fetch", "--quiet", "--tags", "origin")
            revision = rev or "origin/HEAD"
        status, output = git.run("rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}")
        if status:
            raise CellFailure(f"{git.name} has no branch, tag or commit {rev or 'HEAD'}")
        commit = output.split()[-1]
        if not (home / commit).is_dir():
            git.must("checkout", "--quiet", "--detach", commit)
            git.must("submodule", "--quiet", "update", "--init", "--recursive")
            git.must("remote", "remove", "origin")  # Its URL may hold a password.
            work.rename(home / commit)
    return home / commit, commit


class _Git:
    def __init__(self, folder: Path, url: str, log: Callable[[str], object]) -> None:
        self._folder, self._log = folder, log
        self.name = redact.without_logins(url)

    def run(self, *arguments: str) -> tuple[int, str]:
        env = {name: it for name, it in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
        env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1", "LC_ALL": "C"}
        if bundle := net.ca_bundle():
            env.setdefault("GIT_SSL_CAINFO", str(bundle))
        lines: list[str] = []
        command = ["git", "-C", str(self._folder), "-c", "core.autocrlf=false", *arguments]
        status = processes.run(command, lines.append, env)
        output = redact.without_logins("".join(lines))
        self._log(redact.hide(output))
        return status, output

    def must(self, *arguments: str) -> None:
        status, output = self.run(*arguments)
        if status:
            output = redact.hide(output)
            fault = host_fault(output, output, "error")
            raise fault or HostError(
                f"git cannot fetch {self.name}", "Check the URL, the network and your login.", output
            )
