"""knowngood's records in BuildKit's cache, which is shared with all other builds on the engine."""

import contextlib
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import docker
from docker.errors import APIError

from knowngood.backends.building import steps
from knowngood.backends.docker import storage
from knowngood.backends.docker.client import engine_errors

# Records have no labels, so they are known by their description, where steps.py puts its repository's name.
# The comment ends the command with which base.py makes the base image.
_MARK = re.compile(rf"\b{steps.REPOSITORY}\b| # /knowngood/")


@dataclass(frozen=True)
class CacheRecord:
    id: str
    parents: tuple[str, ...]
    description: str
    size: int
    in_image: bool
    is_layer: bool
    """The others are cache mounts, such as the one that holds compiled object files."""


def _records(client: docker.DockerClient) -> list[CacheRecord]:
    return [
        CacheRecord(
            entry["ID"],
            # Newer engines write this key with a leading space.
            tuple(entry.get("Parents") or entry.get(" Parents") or [entry.get("Parent", "")]),
            entry["Description"],
            entry["Size"],
            entry["Shared"],
            entry["Type"] == "regular",
        )
        for entry in _entries(client)
    ]


def own_records(client: docker.DockerClient) -> list[CacheRecord]:
    records = _records(client)
    marked = [record for record in records if _MARK.search(record.description)]
    # On Docker 20.10 a COPY has no text to mark. It is ours if one of our steps stands on it.
    beneath = {parent for record in marked for parent in record.parents}
    copies = [r for r in records if r.id in beneath and re.search(r"fileop|\b(COPY|ADD)\b", r.description)]
    # The FROM of a local image leaves records that do not name it. They hold no work of any build, but they
    # keep the image's layers on disk after the image is removed.
    unnamed = "" if storage.is_containerd(client) else "from local "
    origins = [record for record in records if record.is_layer and record.description == unnamed]
    return list({record.id: record for record in (*marked, *copies, *origins)}.values())


def _entries(client: docker.DockerClient) -> list[dict[str, Any]]:
    """Not ``client.df()``, which also measures every container and volume."""
    url = f"{client.api.base_url}/v{client.api.api_version}/system/df"
    with engine_errors("measure its build cache"):
        while not (response := client.api.get(url, params={"type": "build-cache"})).ok:
            # Older engines answer one caller at a time.
            if "already running" not in response.text:
                raise APIError(response.reason, response, response.text)
            time.sleep(0.5)
        return response.json()["BuildCache"] or []


def prune(client: docker.DockerClient, records: Iterable[CacheRecord]) -> None:
    """BuildKit itself spares what a build is using, and whatever other records stand on."""
    if ids := "|".join(record.id for record in records):
        with engine_errors("prune the build cache"):
            filters: Any = {"id": ids}
            client.api.prune_builds(filters=filters, all=True)


@contextlib.contextmanager
def releasing_layers(client: docker.DockerClient) -> Iterator[None]:
    """Prunes the records of the images that the block removes, which would keep their layers on disk."""
    held = {record.id for record in _records(client) if record.in_image}
    yield
    prune(client, (record for record in _records(client) if record.id in held and not record.in_image))
