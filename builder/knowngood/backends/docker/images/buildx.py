"""The buildx command, the host's own or one from conda-forge."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

from knowngood.core.files import cache_dir
from knowngood.core.model import Indexes
from knowngood.recipe.lock import conda
from knowngood.recipe.lock.model import Pin

_PACKAGE = Pin(
    "toolchain",
    "docker-buildx",
    "0.34.1",
    "conda-forge:linux-64",
    "docker-buildx-0.34.1-hfc2019e_0.conda",
    "513866761c507bf6f74fa658f8b6ac20e4a91d83ac4bd0eb8bec54d217e60dc4",
)


@functools.cache
def _has_plugin() -> bool:
    docker = shutil.which("docker")
    # Snap's client cannot read hidden folders such as ~/.cache, where the builds' files are.
    if docker is None or Path(docker).resolve().name == "snap":
        return False
    return not subprocess.run([docker, "buildx", "version"], capture_output=True, check=False).returncode


def find_buildx() -> list[str] | None:
    """``None`` means that it will be fetched on first use."""
    if _has_plugin():
        return ["docker", "buildx"]
    fetched = conda.host_prefix([_PACKAGE]) / "bin/docker-buildx"
    return [str(fetched)] if fetched.exists() else None


def ensure_buildx(indexes: Indexes) -> list[str]:
    if _has_plugin():
        return ["docker", "buildx"]
    return [str(conda.install_on_host([_PACKAGE], indexes.conda) / "bin/docker-buildx")]


def environment() -> dict[str, str]:
    """With settings of its own, buildx uses the engine's builder, the only one that sees local images."""
    env = {name: value for name, value in os.environ.items() if name != "BUILDX_BUILDER"}
    return env | {
        "BUILDX_CONFIG": str(cache_dir("buildx")),
        "BUILDX_GIT_INFO": "false",
        "BUILDX_NO_DEFAULT_ATTESTATIONS": "1",
    }
