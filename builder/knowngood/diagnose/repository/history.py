"""What git knows of a checkout: its date, its name and its submodules."""

import os
import posixpath
import re
import subprocess
from dataclasses import dataclass
from datetime import date, datetime, timezone
from pathlib import Path
from urllib.parse import urljoin


@dataclass(frozen=True)
class Submodule:
    path: str
    url: str
    commit: str | None


def last_commit(folder: Path) -> date | None:
    """Its day in UTC. For a folder inside a repository, that of the last commit that changed the folder."""
    paths = ["--", "."] if _git(folder, "rev-parse", "--show-prefix") else []
    seconds = _git(folder, "log", "-1", "--no-show-signature", "--format=%ct", *paths)
    return datetime.fromtimestamp(int(seconds), timezone.utc).date() if seconds.isdigit() else None


def origin(folder: Path) -> str:
    return _git(folder, "config", "--get", "remote.origin.url")


def last_tag(folder: Path) -> str | None:
    version = re.search(r"\d+(\.\d+)+", _git(folder, "describe", "--tags", "--abbrev=0"))
    return version[0] if version else None


def submodules(folder: Path) -> list[Submodule]:
    tables: dict[str, dict[str, str]] = {}
    for line in _git(folder, "config", "--no-includes", "--file", ".gitmodules", "-z", "--list").split("\0"):
        key, _, value = line.partition("\n")
        table, _, name = key.rpartition(".")
        tables.setdefault(table, {})[name] = value
    found = []
    for each in tables.values():
        path = posixpath.normpath(each.get("path", "."))
        if "url" in each and path.split("/")[0] not in ("", ".", ".."):
            staged = re.match(r"160000 (\w+)", _git(folder, "ls-files", "--stage", "--", path))
            url = each["url"]
            if url.startswith(("./", "../")):
                url = urljoin(public_url(origin(folder)) + "/", url)
            found.append(Submodule(path, public_url(url), staged[1] if staged else None))
    return found


def public_url(url: str) -> str:
    """git's ``user@host:path`` as a URL: https for the hosts that need no key for it."""
    url = re.sub(r"^git(?:@|://)(github\.com|gitlab\.com)[:/]", r"https://\1/", url)
    return re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", url)


def _git(folder: Path, *arguments: str) -> str:
    """Empty if git is missing or fails."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    command = ["git", "-c", "core.fsmonitor=false", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        return ""
    return "" if done.returncode else done.stdout.decode(errors="replace").strip()
