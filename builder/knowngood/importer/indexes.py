"""The indexes that a repository or a report names, as keys of a matrix, each for the packages it serves."""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from knowngood.core.errors import InputError
from knowngood.core.redact.shapes import SECRET_NAME
from knowngood.core.redact.sources import url_without_secrets
from knowngood.facts.indexes import PYPI, is_for_one_torch, is_private, is_pypi
from knowngood.importer.commands import InstallCommand
from knowngood.matrix.parse.indexes import project_url
from knowngood.matrix.write import entry, toml_key
from knowngood.recipe.lock.private import keeps_its_source

_OF_TORCH_OR_MMCV = re.compile(r"pytorch\.org|openmmlab\.com|pytorch-wheels|/(rocm|xpu)")
_VARIABLE = re.compile(r"\$\{(\w+)\}")


@dataclass(frozen=True)
class IndexUse:
    """One command or setting, with the indexes that it names, if any."""

    install: InstallCommand
    where: str
    names: tuple[str, ...] = ()
    """The packages that it asks for by name."""
    is_for_all: bool = False
    """Whether it also installs a file's or a source's dependencies, or holds for every later command."""


@dataclass
class IndexKeys:
    """Each value comes with the place that names it."""

    index_url: dict[str, str] = field(default_factory=dict)
    extra_index_url: dict[str, str] = field(default_factory=dict)
    wheel_indexes: dict[str, str] = field(default_factory=dict)
    of_package: dict[str, tuple[str, str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def top(self) -> Iterator[str]:
        for key in ("index_url", "extra_index_url", "wheel_indexes"):
            if urls := getattr(self, key):
                yield entry(key, list(urls), "; ".join(dict.fromkeys(urls.values())))

    def tables(self) -> Iterator[str]:
        for name, (url, where) in self.of_package.items():
            yield f"[package.{toml_key(name)}]\n{entry('index_url', url, where)}"


def index_keys(
    uses: Sequence[IndexUse], installed: Collection[str], has_main_index: bool = False
) -> IndexKeys:
    """``installed`` names the matrix's packages. With ``has_main_index``, one of its files replaces PyPI."""
    keys = IndexKeys()
    for use in uses:
        _add(use, _names(use, installed), keys)
    keys.of_package = {name: line for name, line in keys.of_package.items() if line[0] not in keys.index_url}
    if keys.index_url or has_main_index:
        # What a command plainly takes from PyPI, or conda from its channels, is not the private index's.
        is_set = any(not use.install.targets and not use.install.files for use in uses if use.install.urls())
        private = {name for use in uses if use.install.urls() for name in use.names}
        for use in uses:
            if not use.install.urls() and (use.install.tool == "conda" or not is_set):
                public = (name for name in _names(use, installed) if name not in private)
                keys.of_package |= dict.fromkeys(public, (PYPI, use.where))
    return keys


def _names(use: IndexUse, installed: Collection[str]) -> list[str]:
    return [name for name in use.names if name in installed and not keeps_its_source(name)]


def _add(use: IndexUse, names: list[str], keys: IndexKeys) -> None:
    install, where = use.install, use.where
    indexes = [*install.indexes[-1:], *install.extra_indexes]
    urls = [url for url in (*indexes, *install.pages) if not (is_pypi(url) or _OF_TORCH_OR_MMCV.search(url))]
    has_pypi = any(map(is_pypi, install.extra_indexes))
    for url in urls:
        is_page = url in install.pages
        if not (names or use.is_for_all):
            keys.notes.append(
                f"{where}: {_plain(url)} is left out, as no package of the matrix comes from it."
            )
        elif (is_page or not is_private(url)) and _depends_on_torch(url):
            keys.notes.append(f"{where}: {_plain(url)} is left out, as it is not a plain URL.")
        elif is_page:
            keys.wheel_indexes.setdefault(_page(url, where, keys.notes), where)
        elif is_for_one_torch(url):
            root = _written(url, where, keys.notes)
            keys.wheel_indexes |= {f"{root}/{name}/": where for name in names}
        elif url in install.extra_indexes or has_pypi:
            keys.extra_index_url.setdefault(_written(url, where, keys.notes), where)
        elif use.is_for_all or any(map(is_private, install.extra_indexes)):
            keys.index_url.setdefault(_written(url, where, keys.notes), where)
        else:
            for name in names:
                keys.of_package.setdefault(name, (_written(url, where, keys.notes), where))


def _depends_on_torch(url: str) -> bool:
    """As a page for one build, whose address the reader must fill in: ``.../torch-${TORCH}.html``."""
    path = url.partition("://")[2].partition("/")[2]
    gaps = re.findall(r"\$\{?\w+|[<{][^>}]*", path)
    return any(not SECRET_NAME.search(gap) for gap in gaps)


def _page(url: str, where: str, notes: list[str]) -> str:
    if re.match(r"\w+://|[$<{]", url):
        return _written(url, where, notes) + ("/" if url.endswith("/") else "")
    return f"./{posixpath.normpath(url).lstrip('/')}"


def _plain(url: str) -> str:
    """Without its login, its query, and any token in its path."""
    url = re.sub(r"(?<=://)[^\s]*@", "", url).partition("?")[0].partition("#")[0]
    return re.sub(r"withheld-\w+", "${INDEX_TOKEN}", url_without_secrets(url))


def _written(url: str, where: str, notes: list[str]) -> str:
    """The URL as the matrix has it. What is secret, or left for the reader to fill in, is a variable."""
    url = re.sub(r"\$(\w+)", r"${\1}", url)
    login = re.search(r"(?<=://)(\S*)@", url)
    written = _plain(url).rstrip("/")
    if login and re.fullmatch(r"((\$\{\w+\}|[\w.%-]{0,24}):)?\$\{\w+\}", login[1]):
        written = written.replace("://", f"://{login[0]}", 1)
    elif login:
        notes.append(
            f"{where}: the login of {written} is not copied. "
            "Put it in ~/.netrc, or write it in the URL as ${USER_NAME}:${TOKEN}@."
        )
    try:
        written = project_url(written)
    except InputError:
        notes.append(f"{where}: its index is not a plain URL, so a variable stands for it.")
        written = "${INDEX_URL}"
    if variables := _VARIABLE.findall(written):
        notes.append(f"{where}: its index needs {' and '.join(variables)} in the environment.")
    return written
