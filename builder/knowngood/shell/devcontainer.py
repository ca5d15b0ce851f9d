"""A proven image as a ``devcontainer.json``, which gives an editor what `shell` gives a terminal."""

import json
import os
import re
import shlex
from pathlib import Path

from msgspec.structs import replace

from knowngood.backends import launch
from knowngood.backends.held import as_tested
from knowngood.core.model import Plan
from knowngood.pick.choose import Choice, Want
from knowngood.pick.earlier import proven_lock
from knowngood.shell.workspace import workspace
from knowngood.trials.backend import Say
from knowngood.trials.machine import infiniband_devices

_HERE = "${localWorkspaceFolder}"


def devcontainer(choice: Choice, want: Want, plan: Plan | None, engine: str, say: Say) -> str:
    """For the current folder, which the editor is to open."""
    here, tested = Path.cwd(), as_tested(choice, want)
    space = workspace(plan, choice, proven_lock(choice, plan) if plan else None, True, say)
    mounts = [mount for mount in space.mounts() if mount.target != str(here)]
    devices = infiniband_devices() if tested.gpus else ()
    options = replace(
        tested, env={}, hidden_env={}, mounts=mounts, home=space.home, devices=devices, network="host"
    )

    # The file may be committed, so it holds no value that the table withholds. Nor can it escape a ${...}.
    shown = {name: value for name, value in tested.env.items() if "${" not in value}
    inherited = sorted({*tested.env, *tested.hidden_env, *space.hidden_env} - shown.keys())
    if inherited:
        say(f"start the editor with these variables set: {', '.join(inherited)}")
    env = {"HOME": launch.HOME, **shown, **space.env}
    python = choice.row.interpreter or "/opt/python/bin/python"
    document: dict[str, object] = {
        "name": choice.row.id,
        "image": choice.image,
        "workspaceMount": f'type=bind,"source={_HERE}","target={_HERE}"',
        "workspaceFolder": _HERE,
        "runArgs": launch.engine_flags(engine, options)[0],
        "containerEnv": env | {name: f"${{localEnv:{name}}}" for name in inherited},
        # The editor gives the image's user the ids of the local one, unless that is root.
        "containerUser": launch.USER if os.geteuid() else "root",
        "userEnvProbe": "none",  # A login shell would take the image's Python off PATH.
        "init": engine == "docker",
        "customizations": {"vscode": {"settings": {"python.defaultInterpreterPath": python}}},
    }
    if choice.row.existing:
        del document["containerUser"]  # It keeps its own, and has none of our name.
    # The engine would make a missing mount point as root.
    if places := {place: source for place, source in space.data.items() if space.holds(place)}:
        folders = [
            os.path.relpath(place if source.is_dir() else place.parent) for place, source in places.items()
        ]
        files = [os.path.relpath(place) for place, source in places.items() if not source.is_dir()]
        commands = [["mkdir", "-p", *folders], *([["touch", "-a", *files]] if files else [])]
        document["initializeCommand"] = " && ".join(map(shlex.join, commands))
    # With this folder's path left to the editor, the file holds when the project is moved.
    path = re.escape(json.dumps(str(here))[1:-1])
    return re.sub(rf"(?<![\w./-]){path}(?![\w.-])", _HERE, json.dumps(document, indent=2))
