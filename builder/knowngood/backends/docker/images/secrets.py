"""What a build needs to reach its indexes. It travels as BuildKit secrets, never into a layer or a log."""

import os
import shlex
from pathlib import Path

import msgspec

from knowngood.core import net, redact
from knowngood.core.model import Indexes

_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "all_proxy")


class Secrets:
    def __init__(self, indexes: Indexes) -> None:
        urls = msgspec.structs.asdict(indexes)
        self._variables = {f"{name.upper()}_INDEX": url.rstrip("/") for name, url in urls.items() if url}
        for name in _PROXIES:
            if value := os.environ.get(name) or os.environ.get(name.upper()):
                self._variables |= {name: value, name.upper(): value}
        redact.learn(indexes)  # A node of a cluster reads no matrix file.

    def flags(self, folder: Path) -> list[str]:
        """Writes the secrets into a private folder and names them for buildx."""
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in self._variables.items())
        bundle = net.ca_bundle()
        secrets = {"network": exports.encode(), "ca": bundle.read_bytes() if bundle else b""}
        for name, data in secrets.items():
            (folder / name).write_bytes(data)
        return [f'--secret=id={name},"src={folder / name}"' for name, data in secrets.items() if data]
