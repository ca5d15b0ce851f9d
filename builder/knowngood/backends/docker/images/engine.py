"""Docker as the engine of a build."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError

from knowngood.backends.building.engine import Engine
from knowngood.backends.docker import storage
from knowngood.backends.docker.client import engine_errors, inspect_image
from knowngood.backends.docker.images import buildx, cache
from knowngood.backends.docker.images.output import BuildOutput
from knowngood.backends.store import ImageStore
from knowngood.core import processes, redact
from knowngood.core.model import LABEL, Indexes
from knowngood.trials.backend import Say


class DockerEngine(Engine):
    def __init__(self, client: docker.DockerClient, indexes: Indexes) -> None:
        self._client, self._indexes = client, indexes

    def inspect(self, reference: str) -> dict[str, Any] | None:
        return inspect_image(self._client, reference)

    def tag(self, source: str, reference: str) -> None:
        name, _, tag = reference.rpartition(":")
        with engine_errors("tag the image"):
            self._client.api.tag(source, name, tag)

    def labelled(self) -> list[dict[str, Any]]:
        with engine_errors("list images"):
            return list(self._client.api.images(filters={"label": LABEL}))

    def remove(self, reference: str) -> bool:
        with engine_errors(f"remove {reference}"):
            try:
                self._client.api.remove_image(reference)
            except APIError as error:
                if error.status_code not in (404, 409):
                    raise
                return error.status_code == 404
        return True

    def releasing_layers(self) -> AbstractContextManager[None]:
        return cache.releasing_layers(self._client)

    def pull(self, reference: str) -> str | None:
        with engine_errors(f"pull {reference}"):
            try:
                self._client.images.pull(reference)
            except APIError as error:
                return str(error.explanation)
        return None

    def build(
        self, context: Path, output: str | Path, secrets: Sequence[str], log: Say, failure: str | None
    ) -> None:
        is_containerd = isinstance(output, str) and storage.is_containerd(self._client)
        target = f'type=local,"dest={output}"' if isinstance(output, Path) else f"type=docker,name={output}"
        if is_containerd:
            # This store compresses each layer, which at the usual level takes longer than making it.
            target += ",compression=gzip,compression-level=1"
        command = [
            *(*buildx.ensure_buildx(self._indexes), "build", "--progress=plain", f"--output={target}"),
            # Proxies and mirrors are reached as the host reaches them.
            *("--network=host", "--allow=network.host"),
            # The value is read as CSV, and the path may hold a comma.
            *('--secret={},"{}"'.format(*secret.split(",", 1)) for secret in secrets),
            str(context),
        ]
        printed = BuildOutput()

        def take(line: str) -> None:
            line = redact.hide(line)
            log(line)
            printed.read(line)

        # After the export BuildKit only writes its history, which fails if the cache is pruned meanwhile.
        if processes.run(command, take, buildx.environment()) and not printed.is_exported:
            with engine_errors("go on with a build"):
                self._client.ping()
            raise printed.blame(failure)
        if is_containerd:
            # It also unpacks a copy of its own, so BuildKit's would double the disk.
            cache.prune(self._client, (each for each in cache.own_records(self._client) if each.is_layer))


def store_of(client: docker.DockerClient) -> ImageStore:
    """For work that builds nothing."""
    return ImageStore(DockerEngine(client, Indexes()))
