"""What git knows of a checkout: its date, its name and its submodules."""

import posixpath
import re
from dataclasses import dataclass
from datetime import date, datetime, timezone
from pathlib import Path
from urllib.parse import urljoin

from knowngood.importer.commands import public_url
from knowngood.project.checkout import ask_git


@dataclass(frozen=True)
class Submodule:
    path: str
    url: str
    commit: str | None


def last_commit(folder: Path) -> date | None:
    """Its day in UTC. For a folder inside a repository, that of the last commit that changed the folder."""
    paths = ["--", "."] if ask_git(folder, "rev-parse", "--show-prefix") else []
    seconds = ask_git(folder, "log", "-1", "--no-show-signature", "--format=%ct", *paths)
    return datetime.fromtimestamp(int(seconds), timezone.utc).date() if seconds.isdigit() else None


def origin(folder: Path) -> str:
    return ask_git(folder, "config", "--get", "remote.origin.url")


def last_tag(folder: Path) -> str | None:
    version = re.search(r"\d+(\.\d+)+", ask_git(folder, "describe", "--tags", "--abbrev=0"))
    return version[0] if version else None


def submodules(folder: Path) -> list[Submodule]:
    tables: dict[str, dict[str, str]] = {}
    for line in ask_git(folder, "config", "--no-includes", "--file", ".gitmodules", "-z", "--list").split(
        "\0"
    ):
        key, _, value = line.partition("\n")
        table, _, name = key.rpartition(".")
        tables.setdefault(table, {})[name] = value
    found = []
    for each in tables.values():
        path = posixpath.normpath(each.get("path", "."))
        if "url" in each and path.split("/")[0] not in ("", ".", ".."):
            staged = re.match(r"160000 (\w+)", ask_git(folder, "ls-files", "--stage", "--", path))
            url = each["url"]
            if url.startswith(("./", "../")):
                url = urljoin(public_url(origin(folder)) + "/", url)
            found.append(Submodule(path, public_url(url), staged[1] if staged else None))
    return found
