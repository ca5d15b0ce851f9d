"""The size of a set of images, with shared layers counted once."""

from collections.abc import Iterable

import docker


def layer_bytes(client: docker.DockerClient, tags: Iterable[str]) -> int:
    sizes: dict[tuple[str, ...], int] = {}
    for tag in tags:
        layers = client.api.inspect_image(tag)["RootFS"]["Layers"]
        steps = [step for step in reversed(client.api.history(tag)) if step["Size"]]
        if len(steps) != len(layers):
            raise SystemExit(f"{tag} has an empty layer, so its history cannot be matched to its layers")
        for depth, step in enumerate(steps, 1):
            sizes[tuple(layers[:depth])] = step["Size"]
    return sum(sizes.values())
