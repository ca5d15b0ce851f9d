"""Finding, among an engine's images and build cache, what knowngood made, and removing only that."""

import re
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import docker
from docker.errors import APIError

from knowngood.build.base import BOOTSTRAPPED
from knowngood.build.builder import REPOSITORY
from knowngood.engine.client import LABEL, engine_errors, inspect_image
from knowngood.results.record import Image

# BuildKit's records have no labels, so every RUN step of a recipe holds one of these.
_MARK = re.compile(r"/knowngood/|/opt/tools/network\.sh")


@dataclass(frozen=True)
class CacheRecord:
    id: str
    parents: tuple[str, ...]
    description: str
    size: int
    in_image: bool


def own_tags(tags: Collection[str]) -> list[str]:
    """Of an image's tags: those that a build gave it, and those that a push gave it."""
    names = {tag.rpartition(":")[2] for tag in tags if tag.rpartition(":")[0] == REPOSITORY}
    return sorted(tag for tag in tags if tag == BOOTSTRAPPED or tag.rpartition(":")[2] in names)


def own_images(client: docker.DockerClient) -> list[list[str]]:
    """The tags of each, newest first. An image built on ours inherits the label, so the tag counts too."""
    with engine_errors("list images"):
        images = client.api.images(filters={"label": LABEL})
    return [tags for image in images if (tags := own_tags(image.get("RepoTags") or ()))]


def untag(client: docker.DockerClient, tags: Iterable[str]) -> list[str]:
    """An image goes with its last tag. Returns the tags that a container still holds on to."""
    held = []
    for tag in tags:
        with engine_errors(f"remove {tag}"):
            try:
                client.api.remove_image(tag)
            except APIError as error:
                if error.status_code == 409:
                    held.append(tag)
                elif error.status_code != 404:
                    raise
    return held


def disk_usage(client: docker.DockerClient) -> dict[str, Any]:
    """Older engines work this out for one caller at a time."""
    with engine_errors("measure its disk use"):
        while True:
            try:
                usage: dict[str, Any] = client.df()
                return usage
            except APIError as error:
                if "already running" not in str(error):
                    raise
            time.sleep(0.5)


def own_cache(client: docker.DockerClient) -> list[CacheRecord]:
    entries = disk_usage(client).get("BuildCache") or ()
    records = [
        CacheRecord(
            entry["ID"],
            # Newer engines write this key with a leading space.
            tuple(entry.get("Parents") or entry.get(" Parents") or [entry.get("Parent", "")]),
            entry["Description"],
            entry["Size"],
            entry["Shared"],
        )
        for entry in entries
    ]
    marked = [record for record in records if _MARK.search(record.description)]
    # A COPY step has no text to mark. It is ours if one of our steps stands on it.
    beneath = {parent for record in marked for parent in record.parents}
    copies = [r for r in records if r.id in beneath and re.search(r"fileop|\b(COPY|ADD)\b", r.description)]
    return list({record.id: record for record in (*marked, *copies)}.values())


def prune(client: docker.DockerClient, records: Iterable[CacheRecord]) -> None:
    """BuildKit itself spares what a build is using, and whatever other records stand on."""
    if ids := "|".join(record.id for record in records):
        with engine_errors("prune the build cache"):
            filters: Any = {"id": ids}
            client.api.prune_builds(filters=filters, all=True)


class Dropper:
    """Removes images one by one, and their layers once no cell that is still to come can share them."""

    def __init__(self, client: docker.DockerClient) -> None:
        self._client = client
        self._released: set[str] = set()

    def drop(self, image: Image) -> None:
        attributes = inspect_image(self._client, image.tag)
        held = {record.id for record in own_cache(self._client) if record.in_image}
        untag(self._client, own_tags(attributes["RepoTags"] if attributes else ()))
        for record in own_cache(self._client):
            if record.id in held and not record.in_image and "apt-get" not in record.description:
                self._released.add(record.id)

    def free_layers(self) -> None:
        if not self._released:
            return
        records = [record for record in own_cache(self._client) if not record.in_image]
        while above := {r.id for r in records if self._released.intersection(r.parents)} - self._released:
            self._released |= above
        prune(self._client, (record for record in records if record.id in self._released))
        self._released.clear()
