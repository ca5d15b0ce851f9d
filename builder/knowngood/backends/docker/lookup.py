"""What a name stands for in its registry, for Apptainer on a host with no engine. No layer is fetched."""

import hashlib
import os
from pathlib import Path
from typing import Any
from urllib.request import parse_http_list, parse_keqv_list

import requests
from docker import auth
from docker.errors import DockerException
from docker.utils import parse_repository_tag
from msgspec.structs import replace

from knowngood.backends.oci import as_existing
from knowngood.core import net, redact
from knowngood.core.errors import HostError
from knowngood.trials.found import Existing

_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, "
    "application/vnd.docker.distribution.manifest.v2+json"
)
_OTHER_WAYS = "Or name a SIF file of it, or `export` it where Docker has it and pass --images."


def look_up(name: str) -> Existing:
    """The image for x86_64, with the content that an engine would give it and its digest in ``pushed``."""
    if os.environ.get("KNOWNGOOD_PULL") == "never":
        raise HostError(f"there is no engine here to hold {name}, and KNOWNGOOD_PULL is never", _OTHER_WAYS)
    repository, version = parse_repository_tag(name)
    repository = parse_repository_tag(repository)[0]  # A digest may follow a tag.
    try:
        with requests.Session() as session:
            source = _Repository(session, repository)
            digest, manifest = source.get(f"manifests/{version or 'latest'}")
            if listed := manifest.get("manifests"):
                own = (it for it in listed if it.get("platform", {}).get("architecture") == "amd64")
                _, manifest = source.get(f"manifests/{next(own, listed[0])['digest']}")
            id, config = source.get(f"blobs/{manifest['config']['digest']}")
        attributes = {
            "Id": id,
            "Architecture": config.get("architecture"),
            "Config": config.get("config"),
            "RootFS": {"Layers": config["rootfs"]["diff_ids"]},
        }
    except (OSError, ValueError, LookupError, DockerException) as error:
        fix = f"Check its name, and log in with `apptainer registry login`. {_OTHER_WAYS}"
        raise HostError(
            f"the image {name} cannot be read from its registry", fix, redact.hide(str(error))
        ) from None
    found = as_existing(name, attributes)
    return found._replace(image=replace(found.image, pushed=f"{repository}@{digest}"))


class _Repository:
    def __init__(self, session: requests.Session, repository: str) -> None:
        self._session = session
        self._host, path = auth.resolve_repository_name(repository)
        host = self._host
        if host == auth.INDEX_NAME:
            host, path = "registry-1.docker.io", path if "/" in path else f"library/{path}"
        # As Docker and Apptainer do, it reaches only this machine's own registry without TLS.
        scheme = "http" if host.partition(":")[0] in ("localhost", "127.0.0.1") else "https"
        self._url = f"{scheme}://{host}/v2/{path}"

    def get(self, path: str) -> tuple[str, dict[str, Any]]:
        """A document's digest, and the document."""
        answer = self._open(f"{self._url}/{path}")
        if answer.status_code == 401:
            self._log_in(answer.headers.get("WWW-Authenticate", ""))
            answer = self._open(f"{self._url}/{path}")
        answer.raise_for_status()
        digest = f"sha256:{hashlib.sha256(answer.content).hexdigest()}"
        if ":" in path and not path.endswith(digest):
            raise ValueError(f"{path} does not have that digest")
        return digest, dict(answer.json())

    def _open(self, url: str) -> requests.Response:
        return net.open_url(url, {"Accept": _MANIFESTS}, session=self._session)

    def _log_in(self, challenge: str) -> None:
        self._session.auth = _login(self._host)
        kind, _, fields = challenge.partition(" ")
        if kind.lower() == "bearer":
            asked = parse_keqv_list(parse_http_list(fields))
            request = requests.Request("GET", asked.pop("realm"), params=asked).prepare()
            (answer := self._open(str(request.url))).raise_for_status()
            token = answer.json().get("token") or answer.json()["access_token"]
            self._session.auth = None
            self._session.headers["Authorization"] = f"Bearer {token}"


def _login(host: str) -> tuple[str, str] | None:
    """The one that Apptainer will pull with: from its variables, its own file, or Docker's."""
    if user := os.environ.get("APPTAINER_DOCKER_USERNAME"):
        return user, os.environ.get("APPTAINER_DOCKER_PASSWORD", "")
    own = Path(os.environ.get("APPTAINER_CONFIGDIR") or Path.home() / ".apptainer", "docker-config.json")
    found = auth.load_config(str(own) if own.is_file() else None).resolve_authconfig(host) or {}
    found = {key.lower(): value for key, value in found.items()}
    return (found["username"], found["password"]) if found.get("password") else None
