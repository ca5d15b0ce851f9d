"""The steps that call apt, conda's installer and uv."""

import functools
from collections.abc import Sequence
from importlib import resources
from typing import Any

from knowngood.core.model import Cell
from knowngood.recipe.lock import conda
from knowngood.recipe.lock.model import Pin
from knowngood.recipe.render.steps import BaseImage, BuildStage, File, Mount, Run

PYTHON_ON_PATH = (("PATH", "/opt/python/bin:$PATH"),)
TOOLS = Mount("tools", "/opt/tools", "/opt/tools")
TOOLS_PYTHON = "/opt/venv/bin/python"


@functools.cache
def script(name: str) -> File:
    return File(name, (resources.files(__package__) / "scripts" / name).read_bytes(), is_shared=True)


def requirements(name: str, pins: Sequence[Pin]) -> File:
    lines = (f"{pin.name}=={pin.version} --hash=sha256:{pin.sha256}\n" for pin in pins)
    return File(f"{name}.txt", "".join(lines).encode())


def conda_listing(name: str, pins: Sequence[Pin]) -> File:
    return File(f"{name}.txt", conda.listing(pins).encode())


def online(*commands: str, files: tuple[File, ...] = (), **more: Any) -> Run:
    """A step whose commands can reach the indexes. ``more`` holds further fields of ``Run``."""
    network = script("network.sh")
    return Run((f". {network.path}", *commands), (network, *files), downloads=True, **more)


def apt(packages: Sequence[str], *then: str, **more: Any) -> Run:
    return online(
        "apt-get update",
        f"apt-get install --yes {' '.join(packages)}",
        "rm -rf /var/lib/apt/lists/* /var/cache/debconf/*-old",
        *then,
        **more,
    )


def uv(
    pins: File, *options: str, first: tuple[str, ...] = (), mounts: tuple[Mount, ...] = (), **more: Any
) -> Run:
    """A step that runs the commands ``first``, and then installs exactly the pinned files."""
    install = " ".join(["uv pip install --no-deps --require-hashes -r", pins.path, *options])
    return online(*first, install, files=(pins,), mounts=(TOOLS, *mounts), **more)


def bytecode_options(cell: Cell) -> tuple[str, ...]:
    """uv's options for compiling bytecode. There are none for Python 3.6, where uv cannot."""
    return () if cell.python == "3.6" else ("--compile-bytecode",)


def tools_stage(base: BaseImage) -> BuildStage:
    pins = script("tools.txt")
    install = online(
        "python3 -m venv /opt/venv",
        f"/opt/venv/bin/pip install --no-deps --require-hashes -r {pins.path}",
        f"install -D /opt/venv/bin/uv {TOOLS.source}/bin/uv",
        files=(pins,),
    )
    comment = "uv and a conda installer. The steps below mount them, so they never reach the image."
    return BuildStage(TOOLS.stage, base, (apt(["ca-certificates", "python3-venv"]), install), comment=comment)


def conda_stage(listing: File, activity: str | None = None, comment: str | None = None) -> BuildStage:
    """For ``NAME.txt``, the stage ``NAME``, which installs the listed packages in ``/opt/NAME``."""
    name, installer = listing.name.removesuffix(".txt"), script("conda_install.py")
    install = online(
        f"{TOOLS_PYTHON} {installer.path} {listing.path} /opt/{name}", files=(installer, listing)
    )
    return BuildStage(name, TOOLS.stage, (install,), activity, comment)
