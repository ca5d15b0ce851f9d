"""The connection to the engine."""

import contextlib
import platform
from collections.abc import Iterator
from typing import Any

import docker
import requests
import urllib3
from docker.errors import APIError, DockerException, NotFound
from docker.utils import version_lt

from knowngood.core.errors import HostError

Client = docker.DockerClient

# Later versions of the API drop the fields in which the engine lists its build cache.
_NEWEST_API = "1.51"


@contextlib.contextmanager
def engine_errors(doing: str) -> Iterator[None]:
    """Whatever goes wrong with the engine is the host's fault."""
    try:
        yield
    except APIError as error:
        raise HostError(f"the Docker engine refused to {doing}: {error.explanation or error}") from error
    except (DockerException, requests.RequestException, urllib3.exceptions.HTTPError) as error:
        raise HostError(
            f"the Docker engine did not answer when asked to {doing}",
            "Start Docker, and check that `docker info` works for this user. "
            "With no Docker, `knowngood run --backend folder` needs no engine and no root.",
            str(error),
        ) from error


def connect() -> docker.DockerClient:
    """The engine that the ``docker`` command would use."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise HostError(
            f"images can be built and tested on Linux x86_64 only, and this is "
            f"{platform.system()} {platform.machine()}",
            "`plan`, `table`, `pick --from`, `explain` and `import` work anywhere.",
        )
    with engine_errors("connect"):
        client = docker.from_env(timeout=300, max_pool_size=32)
        if version_lt(_NEWEST_API, client.api.api_version):
            return docker.from_env(timeout=300, max_pool_size=32, version=_NEWEST_API)
    return client


def engine_info(client: docker.DockerClient) -> dict[str, Any]:
    with engine_errors("describe itself"):
        info: dict[str, Any] = client.info()
    return info


def inspect_image(client: docker.DockerClient, reference: str) -> dict[str, Any] | None:
    with engine_errors(f"inspect {reference}"):
        try:
            attributes: dict[str, Any] = client.images.get(reference).attrs
        except NotFound:
            return None
    return attributes
