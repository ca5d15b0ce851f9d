"""The steps that call apt, conda's installer and uv."""

import functools
from collections.abc import Sequence
from importlib import resources
from typing import Any

from knowngood.recipe.lock import conda
from knowngood.recipe.lock.model import Pin
from knowngood.recipe.render.steps import BaseImage, BuildStage, File, Mount, Run

PYTHON_ON_PATH = (("PATH", "/opt/python/bin:$PATH"),)
TOOLS = Mount("tools", "/opt/tools", "/opt/tools")
TOOLS_PYTHON = f"PYTHONPATH={TOOLS.source}:{TOOLS.source}/pip.whl python3"
"""Runs a script in a stage that starts from the tools."""
ANY_PYTHON = Mount("any-python", "/opt/any-python", "/opt/any-python")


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
    return online(*first, uv_install(pins, *options), files=(pins,), mounts=(TOOLS, *mounts), **more)


def uv_install(pins: File, *options: str) -> str:
    return " ".join(["uv pip install --no-deps --require-hashes -r", pins.path, *options])


def tools_stage(base: BaseImage) -> BuildStage:
    pins = script("tools.txt")
    # pip runs from its wheel, which is quicker than making a virtual environment.
    pip = f"{TOOLS.source}/pip.whl"
    install = apt(
        ["ca-certificates", "python3", "python3-pip-whl"],
        f"install -D /usr/share/python-wheels/pip-*.whl {pip}",
        f"python3 {pip}/pip install --no-deps --require-hashes -r {pins.path} --target {TOOLS.source}",
        files=(pins,),
    )
    comment = "uv and a conda installer. The steps below mount them, so they never reach the image."
    return BuildStage(TOOLS.stage, base, (install,), comment=comment)


def install_python(pins: Sequence[Pin]) -> Run:
    """Installs it straight into the image: a copy from another stage would store every file twice."""
    installer, listing = script("conda_install.py"), conda_listing("python", pins)
    python = f"PYTHONPATH={TOOLS.target} {ANY_PYTHON.target}/bin/python"
    return online(
        f"{python} {installer.path} {listing.path} /opt/python",
        files=(installer, listing),
        mounts=(TOOLS, ANY_PYTHON),
        env=PYTHON_ON_PATH,
    )


def conda_stage(listing: File, activity: str | None = None, comment: str | None = None) -> BuildStage:
    """For ``NAME.txt``, the stage ``NAME``, which installs the listed packages in ``/opt/NAME``."""
    name, installer = listing.name.removesuffix(".txt"), script("conda_install.py")
    install = online(
        f"{TOOLS_PYTHON} {installer.path} {listing.path} /opt/{name}", files=(installer, listing)
    )
    return BuildStage(name, TOOLS.stage, (install,), activity, comment)
