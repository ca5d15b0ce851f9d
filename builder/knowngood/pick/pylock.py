"""A proven lock as a ``pylock.toml`` (PEP 751), which pip and uv install."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

import tomlkit
from msgspec.structs import astuple
from packaging.pylock import Pylock

from knowngood.core import net, redact, threads
from knowngood.core.errors import HostError, NegativeAnswer
from knowngood.core.model import Indexes, Plan, Project, Source
from knowngood.core.redact.known import tokens_in_path
from knowngood.core.text import one_line
from knowngood.facts import packages
from knowngood.facts.tables import minor
from knowngood.pick.choose import Choice
from knowngood.recipe import carried
from knowngood.recipe.lock import secrets
from knowngood.recipe.lock.model import UNVERSIONED, Build, Lock, Pin
from knowngood.recipe.lock.releases import default_index, listed_files
from knowngood.recipe.lock.sources import expanded, without_login
from knowngood.recipe.lock.torch import TORCH_INDEX
from knowngood.recipe.render import actions

_INSTEAD = "`pick --install` installs the whole lock, and `knowngood shell` opens it."
_PLATFORM = "sys_platform == 'linux' and platform_machine == 'x86_64'"


def pylock(
    choice: Choice, lock: Lock | None, plan: Plan | None, indexes: Indexes, say: Callable[[str], object]
) -> str:
    """``say`` gets each thing that the file cannot carry. Its first lines say the same."""
    if not lock or not _is_proven(lock, choice):
        raise NegativeAnswer(f"there is no lock of what was proven for {choice.row.id}")
    pins = [pin for pin in lock.installed() if not pin.source.startswith("conda")]
    builds = {build.name: build for build in lock.builds}
    sources = [pin for pin in pins if not pin.is_wheel]
    if names := [pin.name for pin in sources if _needs_knowngood(pin, builds.get(pin.name))]:
        raise NegativeAnswer(
            f"a pylock.toml cannot carry {' or '.join(names)}, which knowngood builds with the cell's torch "
            "or settings. pip and uv would build it without them, and might leave out its ops",
            _INSTEAD,
        )
    redact.learn(indexes)
    projects = (cell.project for cell in (plan.cells if plan else ()) if cell.id == choice.row.id)
    locator = _Locator(lock, next(projects, None) or Project(), plan, indexes)
    document = {
        "lock-version": "1.0",
        "created-by": "knowngood",
        "requires-python": f"=={minor(choice.row.python)}.*",
        "environments": [_PLATFORM],
        "packages": threads.in_order(locator.package, sorted(pins, key=lambda pin: pin.name), 8),
    }
    Pylock.from_dict(document)  # Raises if it breaks the standard.
    notes = _not_carried(choice, lock, [pin.name for pin in sources])
    notes += (f"{host} needs your login, which is left out: see ~/.netrc" for host in sorted(locator.logins))
    for line in notes:
        say(line)
    header = [choice.row.id, *(f"Note: {line}." for line in notes)]
    return "\n".join([*(f"# {one_line(line)}" for line in header), "", tomlkit.dumps(document).rstrip()])


def _is_proven(lock: Lock, choice: Choice) -> bool:
    if choice.evidence[0].subject == "folder":
        return lock.content() == choice.image
    return lock.packages() == choice.row.installed


def _needs_knowngood(pin: Pin, build: Build | None) -> bool:
    """Whether an installer's isolated build, which has no torch, would give another wheel than ours."""
    if build is None:
        return pin.layer != "packages"
    return bool(build.env or build.archs or (build.compiles and build.uses_torch))


def _not_carried(choice: Choice, lock: Lock, built: list[str]) -> list[str]:
    python = next(pin.version for pin in lock.layer("python") if pin.name == "python")
    notes = [f"it was proven with conda-forge's Python {python}, and the installer takes yours"]
    if apt := sorted({*lock.apt, *lock.own.apt}):
        notes.append(f"it holds no system packages, and the image has these of Debian's: {', '.join(apt)}")
    if built:
        notes.append(f"the installer builds these with its own choice of tools: {', '.join(built)}")
    if any(pin.file.endswith(".tar") for pin in lock.layer("own")):
        notes.append(
            "pip needs --no-require-hashes, as a folder or a commit has none. Wheels are still checked"
        )
    if pins := lock.layer("cudart"):
        notes.append(f"its ops load libcudart {minor(pins[0].version)}, which the host must have")
    if lock.own.keeps_compilers:
        notes.append("a package compiles as it runs, and the host must have the compilers")
    for action in actions.torch_actions(lock):
        if isinstance(action, actions.Link):
            notes.append(f"in {action.folder}, {action.name} must be a link to {action.pattern}")
    if settings := choice.evidence[0].settings:
        notes += [f"the tests ran with {', '.join(sorted(settings.env))} set"] if settings.env else []
    return notes


@dataclass
class _Locator:
    """Finds where each pinned file is. A lock itself holds no index's URL."""

    lock: Lock
    project: Project
    plan: Plan | None
    indexes: Indexes
    logins: set[str] = field(default_factory=set)
    """The hosts whose login was left out."""

    def package(self, pin: Pin) -> dict[str, Any]:
        entry: dict[str, Any] = {"name": pin.name}
        entry |= {} if pin.version == UNVERSIONED else {"version": pin.version}
        if origin := next((build.origin for build in self.lock.builds if build.name == pin.name), None):
            return entry | self._source(pin, secrets.as_in_project(origin, self.project))
        file = {"name": pin.file, **self._location(pin, self._url(pin)), "hashes": {"sha256": pin.sha256}}
        return entry | ({"wheels": [file]} if pin.is_wheel else {"sdist": file})

    def _source(self, pin: Pin, origin: Source) -> dict[str, Any]:
        below = {"subdirectory": origin.subdirectory} if origin.subdirectory else {}
        if url := expanded(origin.git or origin.url or ""):
            place = self._location(pin, url, url)
        elif self.plan:
            place = {"path": os.path.relpath(self.plan.folder / str(origin.path))}
        else:
            raise NegativeAnswer(f"{pin.name} comes from a path of the table's author")
        if origin.git:
            return {"vcs": {"type": "git", **place, "commit-id": origin.rev, **below}}
        if origin.path and pin.file.endswith(".tar"):
            return {"directory": {**place, "editable": True, **below}}
        return {"archive": {**place, "hashes": {"sha256": pin.sha256}, **below}}

    def _url(self, pin: Pin) -> str:
        kind, _, path = pin.source.partition(":")
        if kind in ("index", "maker"):
            matrix = self.plan.file if self.plan else Path("matrix.toml")
            urls = [it.url for it in carried.on_indexes(self.lock, pin, self.project, matrix, self.indexes)]
        else:
            if kind == "pypi":
                page = f"{(self.indexes.pypi or default_index()).rstrip('/')}/{pin.name}/"
            elif kind == "torch":
                page = f"{(self.indexes.torch or TORCH_INDEX).rstrip('/')}/{path}/{pin.name}/"
            else:
                page = f"{packages.compiled()[pin.layer].wheels.root(self.indexes)}/{path}/index.html"
            files = (file for file in listed_files(page) if file.filename == pin.file)
            urls = [net.with_login(urljoin(redact.without_logins(page), file.url), page) for file in files]
        if not urls:
            raise HostError(f"no index offers {pin.file} any more", "Check [indexes], or run with --relock.")
        return urls[0]

    def _location(self, pin: Pin, url: str, *given: str) -> dict[str, str]:
        """The ``url`` with no login, or a ``path``. It may hold no token of an index, or of ``given``."""
        parts = urlsplit(url)
        if parts.scheme in ("file", "") and "@" not in url:
            return {"path": os.path.relpath(unquote(parts.path))}
        named = (
            *filter(None, astuple(self.indexes)),
            *self.project.indexes,
            *self.project.find_links,
            *given,
        )
        tokens = (token for each in named for token in tokens_in_path(urlsplit(expanded(each)).path))
        if parts.query or any(token in unquote(url) for token in tokens):
            raise NegativeAnswer(
                f"the URL of {pin.name} may hold a token, which must not be shared", _INSTEAD
            )
        if parts.username and parts.scheme != "ssh":
            self.logins.add(str(parts.hostname))
        return {"url": without_login(url.partition("#")[0])}
