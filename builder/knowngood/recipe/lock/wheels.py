"""Finding the wheel that suits an image, on an index page that uv is not asked to read."""

import functools
import re
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from packaging import tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from knowngood.core import net
from knowngood.core.files import scratch_dir
from knowngood.core.model import fingerprint
from knowngood.project.tree import file_hash

_DOWNLOADING = threading.Lock()


@dataclass(frozen=True)
class Target:
    """The Python and C library that an image offers its wheels."""

    python: str
    glibc: int
    """The minor version of glibc 2."""


@dataclass(frozen=True)
class File:
    name: str
    version: str
    url: str
    sha256: str | None
    uploaded: str | None = None
    is_foreign: bool = False
    """Whether it is from an index or page that the project names, and not from PyPI or its mirror."""
    is_fallback: bool = False
    """Whether it is from PyPI, although an index or page of the project's was asked for it too."""

    @property
    def filename(self) -> str:
        return filename(self.url)


def filename(url: str) -> str:
    return unquote(urlsplit(url).path).rpartition("/")[2]


@functools.cache
def _preference(target: Target) -> dict[tags.Tag, int]:
    major, minor = map(int, target.python.split(".")[:2])
    names = [f"manylinux_2_{glibc}" for glibc in range(target.glibc, 4, -1)]
    platforms = [
        f"{name}_x86_64" for name in (*names, "manylinux2014", "manylinux2010", "manylinux1", "linux")
    ]
    abi = f"cp{major}{minor}{'m' if minor < 8 else ''}"
    ordered = [
        *tags.cpython_tags((major, minor), [abi], platforms),
        *tags.compatible_tags((major, minor), f"cp{major}{minor}", platforms),
    ]
    return {tag: -position for position, tag in enumerate(ordered)}


def best_wheel(files: Iterable[File], target: Target) -> File | None:
    preference = _preference(target)
    scored = []
    for file in files:
        _, version, build, offered = parse_wheel_filename(file.filename)
        if suits := [preference[tag] for tag in offered if tag in preference]:
            scored.append(((version, max(suits), build, file.filename), file))
    return max(scored, key=lambda entry: entry[0])[1] if scored else None


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[dict[str, str]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and dict(attrs).get("href"):
            self.found.append({name: value or "" for name, value in attrs})


def anchors(body: bytes) -> list[dict[str, str]]:
    """The attributes of each link on a page."""
    parser = _Links()
    parser.feed(body.decode(errors="replace"))
    return parser.found


def links(page: str) -> list[str] | None:
    """The URLs that a page links to, or ``None`` if there is no such page."""
    body = net.get(page, {"Accept": "text/html"})
    return None if body is None else [urljoin(page, each["href"]) for each in anchors(body)]


def listed(page: str) -> list[str]:
    """The URLs of the files on a page of links, with its login, or in a folder."""
    if "://" not in page:
        return [path.as_uri() for path in sorted(Path(page).glob("*"))]
    return [net.with_login(link, page) for link in links(page) or ()]


_page = functools.cache(links)


def find_wheel(page: str, name: str, version: str, label: str | None, target: Target) -> File | None:
    """The page's wheel of that release, unlabelled or with ``+label``. An sdist never stands in for it."""
    files = []
    for link in _page(page) or ():
        url, fragment = urldefrag(link)
        try:
            found_name, found, _, _ = parse_wheel_filename(filename(url))
        except InvalidWheelFilename:
            continue
        if found_name == name and Version(found.public) == Version(version) and found.local in (None, label):
            sha256 = re.fullmatch(r"sha256=([0-9a-f]{64})", fragment)
            files.append(File(name, str(found), url, sha256[1] if sha256 else None))
    return best_wheel(files, target)


def fetch(file: File) -> tuple[Path, str]:
    """A copy of the file that lasts as long as this process, and its hash."""
    with _DOWNLOADING:
        return _fetch(file)


@functools.cache
def _fetch(file: File) -> tuple[Path, str]:
    if file.url.startswith("file:"):
        local = Path(unquote(urlsplit(file.url).path))
        return local, file_hash(local)
    path = scratch_dir() / fingerprint(file.url)[:16] / file.filename
    path.parent.mkdir(exist_ok=True)
    return path, net.download(file.url, path, file.sha256)
