"""HTTP for the host program: private CAs, retries with back-off, and messages that give no URL away."""

import hashlib
import os
import re
from collections.abc import Callable
from http.client import responses
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import requests

from knowngood.core import redact, threads
from knowngood.core.errors import HostError

T = TypeVar("T")

BACK_OFF = (1.0, 3.0, 9.0)
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT")
_CA_FILES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
_LOGIN = re.compile(r"(?<=://)[^/\s]+@")
NO_NAME_SERVER = "Temporary failure (in name resolution|resolving)|address information: Try again"
"""How glibc, apt and uv say that no name server answered, which one lost packet can cause."""
NETWORK_FIX = "Check the network, or name a mirror under [indexes]."
LOGIN_FIX = "Check the login or token in the index's URL, and that no proxy forbids it."

InvalidURL = requests.exceptions.InvalidURL


class Transient(HostError):
    """A network fault that may pass if the step is tried again."""


class Forbidden(HostError):
    """The server answered 403, as some servers also do for a page that they do not have."""


def answer_error(server: str, status: int, excerpt: str = "") -> HostError:
    """The error for an HTTP status. ``server`` is its name in the message, as "the conda index"."""
    answer = f"{status} {responses.get(status, '')}".rstrip()
    if status in (401, 403, 407):
        kind = Forbidden if status == 403 else HostError
        return kind(f"{server} refused the credentials: it answered {answer}", LOGIN_FIX, excerpt)
    may_pass = status in (408, 429, 500, 502, 503, 504)
    return (Transient if may_pass else HostError)(f"{server} answered {answer}", None, excerpt)


def with_login(url: str, index: str | None) -> str:
    """A file's URL with the index's credentials, if it is on the index's own server."""
    login = _LOGIN.search(index or "")
    if index and login and urlsplit(url)[:2] == urlsplit(redact.without_logins(index))[:2]:
        return url.replace("://", f"://{login[0]}", 1)
    return url


def ca_bundle() -> Path | None:
    """The file of trusted certificates that the environment names, or else the system's."""
    named = [os.environ[name] for name in _CA_VARIABLES if os.environ.get(name)]
    return next((Path(path) for path in (*named, *_CA_FILES) if os.path.isfile(path)), None)


def with_retries(step: Callable[[], T]) -> T:
    """The result of ``step``, which is tried again after each ``Transient`` fault."""
    for pause in BACK_OFF:
        try:
            return step()
        except Transient:
            threads.pause(pause)
    return step()


def open_url(
    url: str,
    headers: dict[str, str] | None = None,
    timeout: float = 60,
    session: requests.Session | None = None,
) -> requests.Response:
    """The answer to one GET, with its body still unread. A fault of the network is an ``OSError``."""
    verify = str(ca_bundle() or "") or True
    hooks = {"response": _skip_redirect_body}
    get = session.get if session else requests.get
    return get(url, headers=headers, stream=True, timeout=timeout, verify=verify, hooks=hooks)


def _skip_redirect_body(response: requests.Response, **_: Any) -> None:
    if response.is_redirect:
        response.close()  # requests would read all of it, with no limit.


def _request(url: str, read: Callable[[requests.Response], T], headers: dict[str, str]) -> T | None:
    def once() -> T | None:
        try:
            with open_url(url, headers) as response:
                if response.status_code == 404:
                    return None
                if not response.ok:
                    raise answer_error(redact.name_of(url), response.status_code, redact.hide(url))
                return read(response)
        except requests.RequestException as error:
            said = redact.hide(str(error))
            if refused := re.search(r"Tunnel connection failed: (40[137])", said):
                raise HostError(
                    f"the proxy does not let {redact.name_of(url)} be reached: it answered {refused[1]}",
                    "Check the proxy's login and what it allows, or name a mirror under [indexes].",
                    said,
                ) from None
            has_no_such_name = "NameResolutionError" in said and not re.search(NO_NAME_SERVER, said)
            kind = HostError if has_no_such_name else Transient
            raise kind(f"{redact.name_of(url)} is unreachable", NETWORK_FIX, said) from None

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
    file = f"{unquote(urlsplit(url).path).rpartition('/')[2]} from {redact.name_of(url)}"
    if found is None:
        raise HostError(f"{file} is listed but answered 404")
    if sha256 and found != sha256:
        target.unlink()
        raise HostError(f"hash mismatch for {file}: expected {sha256}, got {found}")
    return found
