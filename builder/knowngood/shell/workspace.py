"""What the user brings into a proven environment: their folders, data and models, and a home."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from knowngood.backends import launch
from knowngood.backends.folder.backend import path_of
from knowngood.backends.launch import Mount
from knowngood.core import hub, net
from knowngood.core.errors import InputError
from knowngood.core.files import write_atomically
from knowngood.core.model import Plan, Project
from knowngood.core.redact.variables import is_withheld
from knowngood.pick.choose import Choice
from knowngood.pick.earlier import recipe_files
from knowngood.recipe.lock import secrets
from knowngood.recipe.lock.model import Lock
from knowngood.trials import inputs
from knowngood.trials.backend import Say
from knowngood_smoke.workspace import cache_model

SCRIPTS = ".knowngood"
"""The folder of the home that has the scripts of ``inside/``."""
_CERTIFICATES = "/run/knowngood-ca.crt"
_OF_NETWORK = re.compile(r"(?i)(https?|all|no)_proxy|HF_ENDPOINT|HF_HUB_(OFFLINE|DISABLE_XET|\w+_TIMEOUT)")
_OF_THE_IMAGE = ("/bin", "/dev", "/etc", "/lib", "/opt/python", "/proc", "/sys", "/usr/bin", "/usr/lib")


@dataclass
class Workspace:
    """Every folder has the same path in a container as on the host, so links and tracebacks hold in both."""

    home: Path
    """A container's home. It is not in the cache, since `clean` must not remove what the user saves there."""
    project: Path
    folders: list[Path]
    """The user's own, which are writable."""
    read_only: list[Mount] = field(default_factory=list)
    data: dict[Path, Path] = field(default_factory=dict)
    """Each place at which a check has data that is not there on the host, with that data."""
    env: dict[str, str] = field(default_factory=dict)
    hidden_env: dict[str, str] = field(default_factory=dict)

    def holds(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.folders))

    def mounts(self) -> list[Mount]:
        """Outermost first, since Apptainer mounts in the order given."""
        for folder in self.folders:
            if any(Path(each).is_relative_to(folder) for each in _OF_THE_IMAGE):
                raise InputError(
                    f"{folder} would hide a part of the image", "Start in your project's folder."
                )
        own = (Mount(folder, str(folder), writable=True) for folder in self.folders)
        placed = (Mount(source, str(place)) for place, source in self.data.items())
        return sorted(
            {each.target: each for each in (*self.read_only, *placed, *own)}.values(),
            key=lambda it: it.target,
        )


def workspace(
    plan: Plan | None, choice: Choice, lock: Lock | None, in_container: bool, say: Say
) -> Workspace:
    """``say`` is told of each thing that the checks have and the user will not."""
    home = platformdirs.user_data_path("knowngood") / "home"
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    for script in Path(__file__).with_name("inside").glob("[a-z]*.py"):
        write_atomically(home / SCRIPTS / script.name, script.read_bytes())
    seen_home = launch.HOME if in_container else str(home)
    sources = _path_sources(plan, choice.row.id, lock) if plan and lock else {}
    named = [Path(), *sources.values()]
    if plan:
        files = (plan.folder / name for it in plan.smoke.checks for name in (*it.files, it.script or "."))
        named += [plan.folder, *files]
    found = (str(path.resolve()) for path in named if path.exists())
    space = Workspace(
        home, (plan.folder if plan else Path()).resolve(), [*map(Path, inputs.outermost(found))]
    )
    if plan and sources:
        if not _has_hook(plan, choice):
            say(f"edits of {', '.join(sources)} do not count: an older knowngood built it. See docs/shell.md")
        space.env["KNOWNGOOD_EDITABLE"] = f"{seen_home}/{SCRIPTS}"
        space.env["KNOWNGOOD_SOURCES"] = json.dumps({name: str(path) for name, path in sources.items()})
    if in_container:
        _add_network(space)
        # What pip installs for the user ends with the container, or the next would not be as it was tested.
        space.env["PYTHONUSERBASE"] = "/tmp/python-user"
    if plan:
        space.hidden_env |= {name: value for name, value in plan.smoke.env if not is_withheld(value)}
        if _add_inputs(space, plan, say):
            cache = f"{seen_home}/.cache/huggingface"
            space.env |= {"HF_HOME": cache, "HF_HUB_CACHE": f"{cache}/hub"}
            space.env |= {} if in_container else {"HF_TOKEN_PATH": str(hub.token_file())}
    return space


def _path_sources(plan: Plan, cell_id: str, lock: Lock) -> dict[str, Path]:
    """The folder of each package that the lock builds from one."""
    project = next(cell.project for cell in plan.cells if cell.id == cell_id) or Project()
    found = {}
    for build in lock.builds:
        if build.origin and build.origin.path and lock.pin_of(build).file.endswith(".tar"):
            origin = secrets.as_in_project(build.origin, project)
            found[build.name] = (plan.folder / str(origin.path) / (origin.subdirectory or "")).resolve()
    return found


def _has_hook(plan: Plan, choice: Choice) -> bool:
    """Whether its wheels were built with the file that imports ``knowngood_editable``."""
    if choice.evidence[0].subject == "folder":
        return any(path_of(choice.image).glob("lib/python*/site-packages/knowngood-editable-*.pth"))
    cell = next(cell for cell in plan.cells if cell.id == choice.row.id)
    return any(
        b"KNOWNGOOD_EDITABLE" in data for data in recipe_files(plan, cell, choice.evidence[0].recipe).values()
    )


def _add_network(space: Workspace) -> None:
    """A container needs the host's proxies and trusted certificates to reach what the host does."""
    for name in filter(_OF_NETWORK.fullmatch, os.environ):
        has_login = "@" in os.environ[name]
        (space.hidden_env if has_login else space.env)[name] = os.environ[name]
    if bundle := net.ca_bundle():
        space.read_only.append(Mount(bundle.resolve(), _CERTIFICATES))
        space.env |= dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT"), _CERTIFICATES)


def _add_inputs(space: Workspace, plan: Plan, say: Say) -> bool:
    """Adds the checks' data and models, and says whether there is a model."""
    paths: list[str] = []
    models: dict[str, Mapping[str, str]] = {}
    for name, found in inputs.of_checks(plan.smoke.checks, plan.folder).items():
        if not isinstance(found, inputs.Inputs):
            say(f"without the data and models of the check {name}: {found.reason}")
            continue
        paths += found.mounts
        models |= found.models
        for written, source in found.data.items():
            place = Path(os.path.realpath(plan.folder / written))
            if place != Path(source) and space.data.setdefault(place, Path(source)) != Path(source):
                say(f"{written} has the data of an earlier check, and not that of {name}")
    space.read_only += [Mount(Path(it), it) for it in inputs.outermost(paths) if not space.holds(Path(it))]
    for name, model in models.items():
        cache_model(space.home / ".cache/huggingface", name, model["commit"], Path(model["path"]))
    return bool(models)
