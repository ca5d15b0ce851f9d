"""Finding, among an engine's images, those that knowngood made, and removing only those."""

from collections.abc import Collection, Iterable
from typing import Any

import docker
from docker.errors import APIError

from knowngood.backends.building import claims, steps
from knowngood.backends.building.tags import is_step, own_tags
from knowngood.backends.docker.client import engine_errors, inspect_image
from knowngood.backends.docker.images import cache
from knowngood.core.model import LABEL
from knowngood.evidence.record import Image

Layers = tuple[str, ...]


def _labelled(client: docker.DockerClient) -> list[dict[str, Any]]:
    with engine_errors("list images"):
        return list(client.api.images(filters={"label": LABEL}))


def _own_tags(image: dict[str, Any], labels: dict[str, str] | None) -> list[str]:
    return own_tags(image.get("RepoTags") or (), labels, image.get("RepoDigests") or ())


def own_images(client: docker.DockerClient) -> list[list[str]]:
    """The tags of each of our images. The label alone is not enough: an image built on ours inherits it."""
    return [tags for image in _labelled(client) if (tags := _own_tags(image, image["Labels"]))]


def own_steps(client: docker.DockerClient) -> list[str]:
    return [tag for image in _labelled(client) for tag in image.get("RepoTags") or () if is_step(tag)]


def spare_steps(client: docker.DockerClient) -> dict[str, Layers]:
    """The steps that are no part of any cell's image, so that removing them frees space."""
    kept = [_layers(client, tags[0]) for tags in own_images(client)]
    every = {tag: _layers(client, tag) for tag in own_steps(client)}
    return {tag: layers for tag, layers in every.items() if not any(_stands_on(k, layers) for k in kept)}


def image_bytes(client: docker.DockerClient, tags: Collection[str]) -> int:
    """The disk that these images take together, with shared layers counted once."""
    images = _labelled(client)
    sizes = {_layers(client, i["Id"]): i["Size"] for i in images if set(i.get("RepoTags") or ()) & set(tags)}

    def beneath(layers: Layers) -> int:
        return max((sizes.get(layers[:depth], 0) for depth in range(len(layers))), default=0)

    return sum(size - beneath(layers) for layers, size in sizes.items())


def _layers(client: docker.DockerClient, tag: str) -> Layers:
    attributes = inspect_image(client, tag)
    return tuple(attributes["RootFS"]["Layers"]) if attributes else ()


def _stands_on(upper: Layers, lower: Layers) -> bool:
    return upper[: len(lower)] == lower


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


class Dropper:
    """Removes images one by one, and their steps once no cell that is still to come can share them."""

    def __init__(self, client: docker.DockerClient) -> None:
        self._client = client
        self._dropped: list[Layers] = []

    def drop(self, image: Image) -> None:
        if attributes := inspect_image(self._client, image.tag):
            self._dropped.append(tuple(attributes["RootFS"]["Layers"]))
            untag(self._client, _own_tags(attributes, attributes["Config"].get("Labels")))

    def free_layers(self) -> None:
        """Removes the dropped images' steps, but not those of Debian's packages, which every cell needs."""
        if not self._dropped:
            return
        spare = spare_steps(self._client)
        released = [
            layers
            for tag, layers in spare.items()
            if not tag.startswith(f"{steps.REPOSITORY}:system-")
            and any(_stands_on(image, layers) for image in self._dropped)
        ]
        with cache.releasing_layers(self._client):
            for tag, layers in spare.items():
                # A compile stands on the image's torch, but is no part of the image.
                if any(_stands_on(layers, lower) for lower in released):
                    with claims.if_unused(tag) as is_unused:
                        untag(self._client, [tag] if is_unused else [])
        self._dropped.clear()
