"""What knowngood asks of a container engine's images, and the secrets that a build hands over."""

import contextlib
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import msgspec

from knowngood.core import net, redact
from knowngood.core.model import Indexes
from knowngood.trials.backend import Say


class Engine(Protocol):
    def inspect(self, reference: str) -> dict[str, Any] | None:
        """As ``docker image inspect``, or ``None`` if the engine has no such image."""

    def tag(self, source: str, reference: str) -> None: ...

    def labelled(self) -> list[dict[str, Any]]:
        """The images that have knowngood's label, as Docker lists them."""

    def remove(self, reference: str) -> bool:
        """As ``docker rmi``. False if a container holds on to the image."""

    def releasing_layers(self) -> contextlib.AbstractContextManager[None]:
        """Goes around the removal of images, for an engine whose build cache would keep their layers."""
        return contextlib.nullcontext()

    def pull(self, reference: str) -> str | None:
        """``None`` once it has the image, or else what the registry said."""

    def build(
        self, context: Path, output: str | Path, secrets: Sequence[str], log: Say, failure: str | None
    ) -> None:
        """Builds into a tag or a folder. ``failure`` is what to say of the cell if a command fails."""


class Secrets:
    """What a build needs to reach its indexes. As BuildKit secrets, they reach no layer and no log."""

    def __init__(self, indexes: Indexes) -> None:
        urls = msgspec.structs.asdict(indexes)
        self._variables = {f"{name.upper()}_INDEX": url.rstrip("/") for name, url in urls.items() if url}
        for name in (*redact.PROXIES, "no_proxy"):
            if value := os.environ.get(name) or os.environ.get(name.upper()):
                self._variables |= {name: value, name.upper(): value}
        redact.learn(indexes)  # A node of a cluster reads no matrix file.

    def write(self, folder: Path, own: Mapping[str, bytes] | None = None) -> list[str]:
        """Writes them and a step's ``own`` into a private folder. Gives the value of each ``--secret``."""
        own = own or {}
        redact.learn(env=[(name.rpartition(".")[2], os.fsdecode(value)) for name, value in own.items()])
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in self._variables.items())
        bundle = net.ca_bundle()
        secrets = {"network": exports.encode(), "ca": bundle.read_bytes() if bundle else b"", **own}
        for name, data in secrets.items():
            (folder / name).write_bytes(data)
        return [f"id={name},src={folder / name}" for name, data in secrets.items() if data]
