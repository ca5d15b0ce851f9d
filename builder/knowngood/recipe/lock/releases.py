"""The releases of a package, as its page on an index lists them."""

import functools
import re
from collections.abc import Sequence
from urllib.parse import urldefrag, urljoin

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import (
    InvalidSdistFilename,
    InvalidWheelFilename,
    parse_sdist_filename,
    parse_wheel_filename,
)
from packaging.version import Version

from knowngood.core import net, processes, redact
from knowngood.core.errors import HostError
from knowngood.core.model import Indexes
from knowngood.facts import packages
from knowngood.recipe.lock import resolver, wheels

_EITHER_FORM = {"Accept": "application/vnd.pypi.simple.v1+json, text/html;q=0.1"}


class IndexFile(Struct, rename="kebab"):
    """One file, with the fields of PEP 691."""

    filename: str
    yanked: bool | str = False
    requires_python: str | None = None
    upload_time: str | None = None
    url: str = ""

    @property
    def is_yanked(self) -> bool:
        return self.yanked is not False

    def admits(self, python: str) -> bool:
        try:
            return SpecifierSet(self.requires_python or "").contains(f"{python}.99")
        except InvalidSpecifier:
            return True  # The resolver makes sense of more than the standard does.


class _Page(Struct):
    files: list[IndexFile]


class Release(Struct, frozen=True):
    version: str
    files: tuple[IndexFile, ...] = ()

    @property
    def is_regular(self) -> bool:
        """Neither a pre-release nor yanked."""
        is_yanked = bool(self.files) and all(file.is_yanked for file in self.files)
        return not is_yanked and not Version(self.version).is_prerelease

    @property
    def days(self) -> list[str]:
        """The days on which its files were uploaded, in order."""
        return sorted(file.upload_time[:10] for file in self.files if file.upload_time)

    def has_wheel(self, python: str) -> bool:
        names = (it.filename for it in self.files if it.filename.endswith(".whl") and it.admits(python))
        offered = (wheels.PackageFile("", self.version, name, None) for name in names)
        return wheels.best_wheel(offered, wheels.Target(python, glibc=36)) is not None

    def suits(self, python: str) -> bool:
        """Whether it has a wheel or an sdist for this Python. With no files listed, that is assumed."""
        has_sdist = any(not it.filename.endswith(".whl") and it.admits(python) for it in self.files)
        return not self.files or has_sdist or self.has_wheel(python)


def releases(
    name: str, index: str | None, further: Sequence[str] = (), with_pypi: bool = True
) -> list[Release]:
    """Oldest first, from the first index that has the package. ``further`` ones come before PyPI."""
    redact.learn(Indexes(pypi=index))
    package = packages.get(name)
    for root in (*further, index or default_index()) if with_pypi else further:
        found = [
            release
            for distribution in (name, *(package.compiled.distributions if package.compiled else ()))
            for release in _on_page(f"{root.rstrip('/')}/{distribution}/")
            if package.distribution(release.version) == distribution
        ]
        if found:
            return sorted(found, key=lambda release: Version(release.version))
    return []


@functools.cache
def default_index() -> str:
    lines: list[str] = []
    command = [resolver.UV, "pip", "compile", "/dev/null", "--no-config", "--offline", "--emit-index-url"]
    processes.run(command, lines.append, resolver.environment(None))
    if not (found := re.search(r"^--index-url (\S+)", "".join(lines), re.MULTILINE)):
        raise HostError("uv does not name its default index", "Name one under [indexes].", "".join(lines))
    return found[1]


@functools.cache
def _on_page(url: str) -> list[Release]:
    by_version: dict[Version, list[IndexFile]] = {}
    for file in listed_files(url):
        parse = parse_wheel_filename if file.filename.endswith(".whl") else parse_sdist_filename
        try:
            version = parse(file.filename)[1]
        except (InvalidWheelFilename, InvalidSdistFilename):
            continue  # An egg or an installer, which no cell can take.
        if not version.epoch:
            by_version.setdefault(Version(version.public), []).append(file)
    return [Release(str(version), tuple(files)) for version, files in by_version.items()]


def listed_files(url: str) -> list[IndexFile]:
    """The files on a package's page, which may be JSON or HTML. Their URLs are absolute, with its login."""
    body = net.get(url, _EITHER_FORM) or b""
    if body.lstrip().startswith(b"{"):
        try:
            files = msgspec.json.decode(body, type=_Page).files
        except msgspec.DecodeError as error:
            raise wheels.unreadable(url, error) from None
    else:
        files = [
            IndexFile(
                wheels.filename(link.url),
                "data-yanked" in link.attrs,
                link.get_str_attrib("data-requires-python"),
                link.get_str_attrib("data-upload-time"),
                link.url,
            )
            for link in wheels.parse_links(body, url)
        ]
    return [replace(it, url=net.with_login(urldefrag(urljoin(url, it.url)).url, url)) for it in files]
