"""Cleaning text that others will see. When in doubt, a match is removed."""

import os
import re
import socket
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from knowngood.core.files import cache_dir
from knowngood.core.model import Indexes
from knowngood.core.redact import inherited_urls, paths, shapes, urls_of, variables
from knowngood.core.redact.known import Redactor, split_url
from knowngood.core.redact.shapes import URL_END
from knowngood.core.text import without_escapes

HOST = "[host]"

_SHORTEST_INHERITED_SECRET = 8
_NO_INDEXES = Indexes()
_PUBLIC_SITE = re.compile(
    r"(?:[\w-]+\.)?(?:github\.com|pytorch\.org|nvidia\.com|openmmlab\.com|readthedocs\.io|numpy\.org)",
    re.IGNORECASE,
)
# An index that is not configured here may have been where the result was made, so no path is trusted.
_URL_PATH = re.compile(rf"(https?://([^/:{URL_END}]+)(?::\d+)?/|with url: /)[^{URL_END}]+")

_NAME = r"([A-Za-z0-9][\w.-]{0,252}(?<![.-]))"
# Where tools name a machine. A name that is found once is removed from the whole text.
_HOST_PLACES = [
    re.compile(pattern)
    for pattern in (
        rf"://{_NAME}",
        rf"(?<![\w.-]){_NAME}:\d+:\d+ \[\d+\]",  # NCCL
        rf"(?m)^[ \t]*host[ \t]+: {_NAME}",  # torchrun's summary of failures
        rf"(?i)(?:\bhost|\bhostname|\bnodename|master[_-]addr|rdzv[_-]endpoint)"
        rf"['\"]?(?:=|: (?=['\"]))['\"]?{_NAME}",
        rf"(?i)(?:\bhostname:|--master[_-]addr|resolve(?= ')|resolve host:|tcp: lookup) ['\"]?{_NAME}",
        rf"\[{_NAME}\]:\d{{2,5}}\b",  # c10d
        rf"(?:connect to|addresses of) \({_NAME}, \d+\)",
        rf"(?i)\b(?:connect(?:ing|ion)? to|dial tcp|listen(?:ing)? on) {_NAME}(?::| port )\d{{2,5}}\b",
        rf"The node '{_NAME}_\d+_\d+'",  # the elastic rendezvous
        rf"\w@{_NAME}:[~/]",  # a shell's prompt
    )
]
_DOMAIN = re.compile(
    r"(?<![\w.-])(?:[\w.+-]{1,64}@)?"
    r"((?:[A-Za-z0-9][A-Za-z0-9-]{0,62}\.){1,8}"
    r"(?:com|net|org|edu|gov|io|ai|dev|cloud|internal|local|localdomain|lan|corp|intranet|cluster|example|"
    r"test|cn|de|uk|fr|jp|kr|ch|eu|ca|us))(?![\w(-]|\.\w)"
)
_PYTHON_NAME = re.compile(
    r"(?:torch|torchvision|mmcv|mmengine|scipy|skimage|self)\.(?:io|net|(?:\w+\.)+(?:io|internal|test))"
)
# Four numbers are also the version of many NVIDIA wheels, so an address is told by its range or its port.
_IPV4 = re.compile(
    r"(?<![\w.+-])(?<!==)(?<!-cu1\d )(?!127\.|0\.0\.0\.0)"
    r"(?:(?:10\.\d{1,3}|192\.168|169\.254|172\.(?:1[6-9]|2\d|3[01])|100\.\d{2,3})(?:\.\d{1,3}){2}(?!\w|\.\d)"
    r"|(?:\d{1,3}\.){3}\d{1,3}(?=\]?:\d|<\d|\)|, \d+\)| port ))"
)
_IPV6 = re.compile(
    r"(?i)(?<![\w:])(?:(?:[0-9a-f]{1,4}:){7}[0-9a-f]{1,4}|"
    r"[23f][0-9a-f]{3}(?::[0-9a-f]{1,4}){0,5}::(?:[0-9a-f]{1,4}:){0,5}[0-9a-f]{1,4})(?!\w)"
)
_WINDOWS_HOME = re.compile(r"\b[A-Z]:\\+Users\\+[^\\\s]+")


class PublicRedactor:
    """Takes out the secrets of these settings and of this process's environment, whatever looks like a
    credential, the names of machines, and their paths. ``folder`` holds the matrix file, and
    ``words`` any further secrets."""

    def __init__(
        self,
        indexes: Indexes = _NO_INDEXES,
        env: Iterable[tuple[str, str]] = (),
        folder: Path | None = None,
        words: Iterable[str] = (),
    ) -> None:
        urls = set(urls_of(indexes))
        configured = {url for _, url in urls}
        urls |= {(role, url) for role, url in inherited_urls() if url.rstrip("/") not in configured}
        secrets = {value for name, value in env if not variables.is_public(name, value)}
        secrets |= {
            value
            for name, value in os.environ.items()
            if variables.is_secret(name, value) and len(value) >= _SHORTEST_INHERITED_SECRET
        }
        secrets.update(words)
        self._known = Redactor(urls, (), secrets)

        addresses = [*(url for _, url in urls), *(value for value in secrets if "://" in value)]
        hosts = (parts.hostname for parts in map(split_url, addresses) if parts)
        names = {re.escape(host): HOST for host in hosts if host and not _is_public(host)}
        if (own := socket.gethostname().partition(".")[0]) not in ("", "localhost"):
            names[rf"{re.escape(own)}(?:\.[\w-]+)*"] = HOST
        self._names = names
        self._home = Path(os.path.expanduser("~"))
        self._folder = folder and Path(os.path.abspath(folder))
        self._own = [Path(tempfile.gettempdir()), cache_dir()]
        self._seen: dict[str, str] = {}

    def hide(self, text: str) -> str:
        if text not in self._seen:
            self._seen[text] = self._clean(text)
        return self._seen[text]

    def without_paths(self, text: str) -> str:
        return paths.without_paths(text, self._home, self._folder, self._own)

    def variables(self, recorded: Mapping[str, str]) -> dict[str, str]:
        """A result's variables, with each value that may be private withheld."""
        return {
            name: value
            if variables.is_public(name, value) and self.hide(value) == value
            else variables.WITHHELD
            for name, value in recorded.items()
        }

    def _clean(self, text: str) -> str:
        text = shapes.without_credentials(self._known.hide(without_escapes(text)))
        text = self.without_paths(text)
        text = _URL_PATH.sub(lambda m: m[0] if _PUBLIC_SITE.fullmatch(m[2] or "") else f"{m[1]}...", text)
        found = {name for place in _HOST_PLACES for name in place.findall(text)}
        found = {
            name for name in found if not (_is_public(name) or name.isdigit() or name in ("None", "host"))
        }
        text = _DOMAIN.sub(lambda m: m[0] if _is_public(m[0]) or _PYTHON_NAME.fullmatch(m[0]) else HOST, text)
        text = _IPV6.sub(HOST, _IPV4.sub(HOST, text))
        text = _replace_whole(text, {re.escape(name): HOST for name in found})
        return _WINDOWS_HOME.sub("~", _replace_whole(text, self._names))


def _replace_whole(text: str, marks: Mapping[str, str]) -> str:
    """Puts each pattern's mark where the pattern is no part of a longer word. The longest goes first."""
    for pattern in sorted(marks, key=lambda pattern: (-len(pattern), pattern)):
        text = re.sub(rf"(?i)(?<![A-Za-z0-9]){pattern}(?![A-Za-z0-9])", marks[pattern], text)
    return text


def _is_public(host: str) -> bool:
    return host.lower() in ("localhost", "127.0.0.1", "0.0.0.0") or bool(_PUBLIC_SITE.fullmatch(host))
