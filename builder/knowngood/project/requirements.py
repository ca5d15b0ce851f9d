"""Requirements files, as pip reads them."""

import posixpath
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from knowngood.core.errors import InputError
from knowngood.core.model import Dependency, Source
from knowngood.core.redact import hide_by_shape
from knowngood.core.text import decode, one_line

Read = Callable[[str], bytes | None]
"""Gives a file's content by its path from the project's folder, or ``None`` if there is no such file."""

MAX_BYTES = 2**20
_GENERATED = re.compile(r"(\.lock|\.ipynb|pylock\.([^./]+\.)?toml|conda-lock\.yml)$")
# What `pip freeze` lists of Debian, Ubuntu, conda and Windows. PyPI has none of it for an image.
_DEBRIS = re.compile(
    "pkg-resources|python-apt|distro-info|command-not-found|unattended-upgrades|ubuntu-.*|ufw|cloud-init"
    "|conda|conda-(build|libmamba-solver|content-trust|package-handling)|libmambapy|anaconda-.*"
    "|mkl-(fft|random|service)|pywin32|pywinpty|wincertstore"
)
_OPTIONS_WITH_NO_EFFECT = {
    "pre": "--pre",
    "no_binary": "--no-binary",
    "only_binary": "--only-binary",
    "prefer_binary": "--prefer-binary",
    "trusted_hosts": "--trusted-host",
    "features_enabled": "--use-feature",
}


@dataclass
class Requirements:
    """Each entry comes with its place, as ``requirements.txt:3``."""

    needs: list[tuple[str, Dependency]] = field(default_factory=list)
    constraints: list[tuple[str, Dependency]] = field(default_factory=list)
    runtime: list[tuple[str, Dependency]] = field(default_factory=list)
    """What the file says of ``python`` and ``cuda``. Only ``import`` uses it."""
    indexes: list[tuple[str, str]] = field(default_factory=list)
    main_indexes: set[str] = field(default_factory=set)
    """Those of ``indexes`` that take the place of PyPI, as an ``--index-url`` does."""
    index_of: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The packages that have an index of their own."""
    find_links: list[tuple[str, str]] = field(default_factory=list)
    no_index: str | None = None
    """The place of a ``--no-index``."""
    notes: list[str] = field(default_factory=list)
    """What was set aside."""
    files: list[str] = field(default_factory=list)

    def add_index(self, where: str, url: str, is_main: bool = False) -> None:
        self.indexes.append((where, url.rstrip("/")))
        if is_main:
            self.main_indexes.add(url.rstrip("/"))

    def urls(self) -> list[tuple[str, str]]:
        """Every index and page."""
        return [*self.indexes, *self.index_of.values(), *self.find_links]


def reader(folder: Path) -> Read:
    def read(name: str) -> bytes | None:
        if not (folder / name).is_file():
            return None
        limit = 32 * MAX_BYTES if _GENERATED.search(name) else MAX_BYTES
        try:
            with (folder / name).open("rb") as stream:
                data = stream.read(limit + 1)
        except OSError as error:
            raise InputError(f"{name}: {error.strerror}") from None
        if len(data) > limit:
            raise InputError(f"{name} is larger than {limit >> 20} MB, the limit for such a file")
        return data

    return read


def parse_need(text: str) -> Dependency:
    """One requirement in the standard form, as ``timm[all]>=0.9`` or ``clip @ git+https://...``."""
    try:
        parsed = Requirement(text)
    except InvalidRequirement:
        raise InputError(f"{_shown(text)} is not a requirement", 'Write it as "name>=1.2".') from None
    return Dependency(
        canonicalize_name(parsed.name),
        str(parsed.specifier),
        tuple(sorted(map(canonicalize_name, parsed.extras))),
        str(parsed.marker) if parsed.marker else None,
        source_of(parsed.url) if parsed.url else None,
    )


def applies(need: Dependency, python: str, extras: tuple[str, ...] = ()) -> bool:
    """Whether its marker holds in an image with this Python, for a package that has these extras."""
    full = python if python.count(".") > 1 else f"{python}.0"
    image = {
        **dict.fromkeys(("python_full_version", "implementation_version"), full),
        "python_version": full.rpartition(".")[0],
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": "x86_64",
        "os_name": "posix",
    }
    marker = Marker(need.marker) if need.marker else None
    return marker is None or any(marker.evaluate(image | {"extra": extra}) for extra in ("", *extras))


def source_of(link: str) -> Source:
    """A path, a URL of a wheel or an sdist, or pip's ``git+URL@REV#subdirectory=DIR``."""
    url, _, fragment = link.partition("#")
    subdirectory = parse_qs(fragment).get("subdirectory", [None])[0]
    if url.startswith(("git+", "git://")):
        url = url.removeprefix("git+")
        path, at, rev = urlsplit(url).path.rpartition("@")
        url = url.removesuffix(f"@{rev}") if at and path else url
        return Source(git=url, rev=unquote(rev) if at and path else None, subdirectory=subdirectory)
    if url.startswith(("http://", "https://")):
        return Source(url=url, subdirectory=subdirectory)
    if url.startswith("file:"):
        url = unquote(urlsplit(url).path)
    elif re.match(r"[a-z+]+://", url):
        raise InputError(f"{_shown(link)} is neither a path, an http URL nor a git URL")
    return Source(path=posixpath.normpath(url.replace("\\", "/")), subdirectory=subdirectory)


def read_requirements(name: str, read: Read, into: Requirements | None = None) -> Requirements:
    """Follows ``-r`` and ``-c``. Raises ``InputError`` for a line that pip would refuse."""
    found = into or Requirements()
    _read_file(name, read, found, is_constraint=False, within=())
    return found


def _read_file(
    name: str, read: Read, found: Requirements, is_constraint: bool, within: tuple[str, ...]
) -> None:
    name = posixpath.normpath(name)
    place = f"{within[-1]}: " if within else ""
    if name in (each.rpartition(":")[0] for each in within):
        raise InputError(f"{place}{name} includes itself")
    if name.startswith(("/", "../")) or re.match("https?:", name):
        raise InputError(f"{place}{_shown(name)} is outside the project's folder", "Copy it there.")
    if (data := read(name)) is None:
        raise InputError(f"{place}{name} does not exist")
    found.files.append(name)
    for line in parse_lines(decode(data)):
        where = f"{name}:{line.line_number}"
        if options := getattr(line, "options", None):
            for key in ("requirements", "constraints"):
                for other in options.get(key, ()):
                    other = posixpath.join("" if "://" in other else posixpath.dirname(name), other)
                    _read_file(other, read, found, is_constraint or key == "constraints", (*within, where))
        add_line(line, where, found, is_constraint, posixpath.dirname(name))


def parse_lines(text: str) -> list[Any]:
    """The lines of a requirements file, as pip's own parser gives them, without the comments."""
    from pip_requirements_parser import RequirementsFile  # Slow to import.

    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        # The parser takes a file, and its byte order mark keeps it from guessing the encoding.
        file.write("\ufeff" + text.replace("\xa0", " "))
        file.flush()
        parsed = RequirementsFile.from_file(file.name)
    lines = [*parsed.invalid_lines, *parsed.options, *parsed.requirements]
    return sorted(lines, key=lambda line: line.line_number)


def add_line(
    line: Any, where: str, found: Requirements, is_constraint: bool = False, folder: str = ""
) -> None:
    """Adds one result of ``parse_lines``. ``folder`` holds the file that it is from."""
    if hasattr(line, "error_message"):
        is_conda = re.fullmatch(r"[\w.-]+=[\w.*]+(=\S+)?", line.line.strip())
        fix = "That is conda's form: pip's is name==1.2." if is_conda else None
        raise InputError(f"{where}: pip cannot read {_shown(line.line)}", fix)
    if hasattr(line, "options"):
        _add_options(line.options, where, found, folder)
        return
    try:
        need = _need(line)
    except InputError as error:
        raise InputError(f"{where}: {error.message}", error.fix) from None
    path = need.source.path if need.source else None
    if path and path.startswith("/"):
        found.notes.append(f"{where}: {need.name} is set aside, since it is a path on another machine")
    elif not need.source and not need.marker and _DEBRIS.fullmatch(need.name):
        found.notes.append(f"{where}: {need.name} is set aside, since it belongs to the frozen system")
    else:
        (found.constraints if is_constraint else found.needs).append((where, need))
        if line.install_options or line.global_options:
            found.notes.append(f"{where}: its options are set aside; use env in [package.{need.name}]")


def _add_options(options: dict[str, Any], where: str, found: Requirements, folder: str) -> None:
    if url := options.get("index_url"):
        found.add_index(where, url, is_main=True)
    for url in options.get("extra_index_urls", ()):
        found.add_index(where, url)
    if "no_index" in options:
        found.no_index = where
    for link in options.get("find_links", ()):
        found.find_links.append((where, link if "://" in link else posixpath.normpath(f"./{folder}/{link}")))
    found.notes += [
        f"{where}: {flag} is set aside" for key, flag in _OPTIONS_WITH_NO_EFFECT.items() if key in options
    ]


def _need(line: Any) -> Dependency:
    source = source_of(line.link.url) if line.link else None
    link_hash = [f"{line.link.hash_name}:{line.link.hash}"] if line.link and line.link.hash else []
    hashes = [each.partition(":") for each in (*line.hash_options, *link_hash)]
    if hashes and not any(kind == "sha256" for kind, _, _ in hashes):
        raise InputError("only sha256 hashes can be checked")
    name = line.name or (guess_name(source) if source else "")
    if not re.fullmatch(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", name, re.ASCII):
        raise InputError(f"pip cannot read {_shown(line.line)}")
    versions = "" if source else str(line.specifier or "")
    return Dependency(
        canonicalize_name(name),
        str(Requirement(f"name{versions}").specifier),
        tuple(sorted(map(canonicalize_name, line.extras))),
        str(line.marker) if line.marker else None,
        source,
        tuple(sorted(digest.lower() for kind, _, digest in hashes if kind == "sha256")),
    )


def guess_name(source: Source) -> str:
    """A name from the last part of its path or URL. The source's own metadata has the last word."""
    place = source.subdirectory or source.path or urlsplit(source.git or source.url or "").path
    last = re.sub(r"(-\d.*|\.git|\.zip|\.tar\.\w+)$", "", posixpath.basename(place.rstrip("/")))
    return re.sub(r"[^a-z0-9]+", "-", last.lower()).strip("-") or "project"


def _shown(text: str) -> str:
    return repr(one_line(hide_by_shape(text.strip()))[:80])
