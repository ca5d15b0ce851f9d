"""HTTP for the host program: the company's CA, retries with back-off, and no password in a message."""

import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import requests

from knowngood.errors import HostError
from knowngood.processes import STOPPED

T = TypeVar("T")

BACK_OFF = (1.0, 3.0, 9.0)
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT")
_CA_FILES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+@")


class Transient(HostError):
    """A network fault that may pass if the step is tried again."""


def redact(text: str) -> str:
    """The text without the user names and passwords of its URLs."""
    return _CREDENTIALS.sub("", text)


def with_login(url: str, index: str | None) -> str:
    """A file's URL with the index's credentials, if it is on the index's own server."""
    login = _CREDENTIALS.search(index or "")
    if index and login and urlsplit(url)[:2] == urlsplit(redact(index))[:2]:
        return url.replace("://", f"://{login[0]}", 1)
    return url


def ca_bundle() -> Path | None:
    named = [os.environ[name] for name in _CA_VARIABLES if os.environ.get(name)]
    return next((Path(path) for path in (*named, *_CA_FILES) if os.path.isfile(path)), None)


def with_retries(step: Callable[[], T]) -> T:
    for pause in BACK_OFF:
        try:
            return step()
        except Transient:
            if STOPPED.wait(pause):
                raise KeyboardInterrupt from None
    return step()


def _request(url: str, read: Callable[[requests.Response], T], headers: dict[str, str]) -> T | None:
    def once() -> T | None:
        verify = str(ca_bundle() or "") or True
        try:
            with requests.get(url, headers=headers, stream=True, timeout=60, verify=verify) as response:
                if response.status_code == 404:
                    return None
                if not response.ok:
                    kind = Transient if response.status_code in (408, 429, 500, 502, 503, 504) else HostError
                    raise kind(f"{redact(url)} answered {response.status_code} {response.reason}")
                return read(response)
        except requests.RequestException as error:
            unknown_name = "NameResolutionError" in str(error)
            raise (HostError if unknown_name else Transient)(
                f"{redact(url)} is unreachable",
                "Check the network, or name a mirror under [indexes].",
                redact(str(error)),
            ) from None

    return with_retries(once)


def get(url: str, headers: dict[str, str] | None = None) -> bytes | None:
    """The body, or ``None`` if the server has no such page."""
    return _request(url, lambda response: response.content, headers or {})


def exists(url: str) -> bool:
    return bool(_request(url, lambda _: True, {}))


def download(url: str, target: Path, sha256: str | None = None) -> str:
    """Save a file and return its hash, which must be ``sha256`` if that is given."""

    def save(response: requests.Response) -> str:
        digest = hashlib.sha256()
        with target.open("wb") as stream:
            for block in response.iter_content(1 << 20):
                digest.update(block)
                stream.write(block)
        return digest.hexdigest()

    found = _request(url, save, {})
    if found is None:
        raise HostError(f"{redact(url)} is listed but answered 404")
    if sha256 and found != sha256:
        target.unlink()
        raise HostError(f"hash mismatch for {redact(url)}: expected {sha256}, got {found}")
    return found
