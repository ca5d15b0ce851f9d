"""Keeps what the driver compiles from an image's PTX, which can take many minutes, for its later tests.

Each image has a volume of its own, so that nothing which one image wrote can reach another.
"""

import contextlib
from collections.abc import Iterable, Mapping

import docker
from docker.errors import APIError
from docker.types import Mount

from knowngood.backends.docker import containers
from knowngood.backends.docker.client import engine_errors, inspect_image
from knowngood.backends.launch import JIT_CACHE, jit_variables
from knowngood.core.model import LABEL

_IMAGE = f"{LABEL}.jit-cache"
_FOLDER = "cuda"
ENV = jit_variables(f"{JIT_CACHE}/{_FOLDER}")


def mounts(client: docker.DockerClient, image_id: str, env: Mapping[str, str]) -> list[Mount]:
    """The image's volume, ready to be written by any user, if ``env`` points the driver at it."""
    if env.get("CUDA_CACHE_PATH") != ENV["CUDA_CACHE_PATH"]:
        return []
    # Rebuilt and dropped images would otherwise leave up to 4 GiB each.
    remove(client, [name for name, image in volumes(client).items() if not inspect_image(client, image)])
    name = f"knowngood-jit-{image_id.rpartition(':')[2][:24]}"
    mount = Mount(JIT_CACHE, name, no_copy=True, labels={LABEL: "jit-cache", _IMAGE: image_id})
    with containers.container(client, image_id, 60, host={"mounts": [mount]}) as unstarted:
        containers.put_shared_folder(client, unstarted, JIT_CACHE, _FOLDER)
    return [mount]


def volumes(client: docker.DockerClient) -> dict[str, str]:
    """The name of each cache on this engine, with the id of its image."""
    with engine_errors("list volumes"):
        found = client.api.volumes(filters={"label": _IMAGE})["Volumes"] or []
    return {volume["Name"]: volume["Labels"][_IMAGE] for volume in found}


def remove(client: docker.DockerClient, names: Iterable[str]) -> None:
    """The engine keeps a volume that a container is using."""
    for name in names:
        with engine_errors("remove a volume"), contextlib.suppress(APIError):
            client.api.remove_volume(name)
