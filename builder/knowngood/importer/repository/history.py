"""What git knows of a checkout: its date, its name and its submodules."""

import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from itertools import pairwise
from pathlib import Path
from urllib.parse import urljoin

from knowngood.importer.commands import public_url
from knowngood.project.checkout import ask_git

MAX_COMMITS = 3000
_LONG_PAUSE = timedelta(days=365)


@dataclass(frozen=True)
class Submodule:
    path: str
    url: str
    commit: str | None


def written_on(folder: Path, code: Collection[str], lists: Collection[str]) -> tuple[date, str] | None:
    """The day, in UTC, by which the code and the lists of its requirements were written, and why that day.

    A few changes to the code after a long pause, such as a typo mended years later, do not count.
    """
    options = ("--no-show-signature", "--no-renames", "--relative", "--name-only", f"-{MAX_COMMITS}", "-z")
    changed: dict[str, date] = {}
    for commit in ask_git(folder, "log", *options, "--format=%x01%ct", "--", ".").split("\1")[1:]:
        seconds, *names = commit.replace("\0\n", "\0").split("\0")
        day = datetime.fromtimestamp(int(seconds), timezone.utc).date()
        changed |= {name: max(day, changed.get(name, day)) for name in names if name}
    days = sorted(changed[name] for name in code if name in changed)
    found = [(changed[name], f"the last change to {name}") for name in lists if name in changed]
    if days:
        few = days[-1 - min(max(len(days) // 10, 2), (len(days) - 1) // 2) :]
        pauses = (before for before, after in pairwise(few) if after - before > _LONG_PAUSE)
        last = next(pauses, None)
        found.append(
            (last, "when the code was written") if last else (days[-1], "the last change to the code")
        )
    return max(found, default=(max(changed.values()), "the last commit") if changed else None)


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
