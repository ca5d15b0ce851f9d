"""Finding the wheel that suits an image, on an index page that uv is not asked to read."""

import functools
import re
import threading
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urldefrag, urlsplit

from packaging import tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from knowngood.core import net, redact
from knowngood.core.errors import HostError
from knowngood.core.files import scratch_dir
from knowngood.core.model import fingerprint
from knowngood.project.tree import file_hash

if TYPE_CHECKING:
    from pypi_simple import Link

_DOWNLOADING = threading.Lock()


@dataclass(frozen=True)
class Target:
    """The Python and C library that an image offers its wheels."""

    python: str
    glibc: int
    """The minor version of glibc 2."""


@dataclass(frozen=True)
class PackageFile:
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


def best_wheel(files: Iterable[PackageFile], target: Target) -> PackageFile | None:
    preference = _preference(target)
    scored = []
    for file in files:
        _, version, build, offered = parse_wheel_filename(file.filename)
        if suits := [preference[tag] for tag in offered if tag in preference]:
            scored.append(((version, max(suits), build, file.filename), file))
    return max(scored, key=lambda entry: entry[0])[1] if scored else None


def parse_links(body: bytes, page: str) -> "list[Link]":
    """The links of an HTML page, with absolute URLs."""
    import pypi_simple  # Slow to import, and most commands read no page.

    # A page of a newer minor version of the API can still be read.
    warnings.filterwarnings("ignore", category=pypi_simple.UnexpectedRepoVersionWarning)
    warnings.filterwarnings("ignore", module="pypi_simple|bs4")  # As about a page that looks like XML.
    try:
        found = pypi_simple.RepositoryPage.from_html(body.decode(errors="replace"), page).links
    except (ValueError, pypi_simple.UnsupportedRepoVersionError) as error:
        raise unreadable(page, error) from None
    return [link for link in found if link.attrs["href"]]


def unreadable(page: str, error: Exception) -> HostError:
    return HostError(f"{redact.name_of(page)} gave a page that cannot be read: {redact.hide(str(error))}")


def links(page: str) -> list[str] | None:
    """The URLs that a page links to, or ``None`` if there is no such page."""
    body = net.get(page, {"Accept": "text/html"})
    return None if body is None else [link.url for link in parse_links(body, page)]


def listed(page: str) -> list[str]:
    """The URLs of the files on a page of links, with its login, or in a folder."""
    if "://" not in page:
        return [path.as_uri() for path in sorted(Path(page).glob("*"))]
    return [net.with_login(link, page) for link in links(page) or ()]


_page = functools.cache(links)


def find_wheel(page: str, name: str, version: str, label: str | None, target: Target) -> PackageFile | None:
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
            files.append(PackageFile(name, str(found), url, sha256[1] if sha256 else None))
    return best_wheel(files, target)


def fetch(file: PackageFile) -> tuple[Path, str]:
    """A copy of the file that lasts as long as this process, and its hash."""
    with _DOWNLOADING:
        return _fetch(file)


@functools.cache
def _fetch(file: PackageFile) -> tuple[Path, str]:
    if file.url.startswith("file:"):
        local = Path(unquote(urlsplit(file.url).path))
        return local, file_hash(local)
    path = scratch_dir() / fingerprint(file.url)[:16] / file.filename
    path.parent.mkdir(exist_ok=True)
    return path, net.download(file.url, path, file.sha256)
