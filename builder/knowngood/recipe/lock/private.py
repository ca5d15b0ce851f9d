"""Resolving a project that has indexes of its own, so that none of them silently gives way to PyPI.

What knowngood itself puts in a cell, such as torch and all that it needs, comes from PyPI. Any other name is
looked for on the project's indexes first, and on PyPI only if they were named as extra ones.
"""

import contextlib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from knowngood.core import redact
from knowngood.core.errors import CellFailure, HostError
from knowngood.core.model import Indexes, Project
from knowngood.facts import packages
from knowngood.project.overrule import follows_torch
from knowngood.recipe.lock import sources
from knowngood.recipe.lock.releases import default_index
from knowngood.recipe.lock.resolver import NO_INDEX, Resolver, Unsolvable, index_name
from knowngood.recipe.lock.torch import OWN_PACKAGES
from knowngood.recipe.lock.wheels import PackageFile

# In uv's explanation of a failure, as "you require six>=1.10" and "a depends on b and c[x]<2".
_REQUIRED = re.compile(
    r"(?:you require|depends? on|and) (?=(\w(?:[\w.-]*\w)?)(?:\[[^\]]*\])?"
    r"((?:[<>=!~]=*[\w.*+!]*[\w*](?:, ?(?=[<>=!~]))?)*)"
    r"(?:,| and |\.?$| ;))",
    re.MULTILINE,
)
_FIX = (
    "Check the index's URL and login. "
    'If the package is meant to come from PyPI, set index_url = "pypi" in [package.{}].'
)


def expanded(url: str) -> str:
    """The URL of an index or a page, with the values of its ``${NAME}`` variables, which must all be set."""
    for name in re.findall(r"\$\{(\w+)\}", url):
        if not os.environ.get(name):
            raise HostError(f"{index_name(url)} needs the variable {name}, which is not set", "Export it.")
    url = sources.expanded(url)
    if "://" in url:
        redact.learn(Indexes(wheels=url))
    return url


def keeps_its_source(name: str) -> bool:
    """Whether it is torch, or goes with one build of torch, so that no index of a project has a say."""
    return name in (*OWN_PACKAGES, *packages.compiled_distributions()) or follows_torch(name)


def indexes_for(name: str, project: Project) -> tuple[list[str], bool]:
    """The project's indexes that are asked for a package that it names, and whether PyPI is asked too."""
    own = dict(project.index_of)
    if keeps_its_source(name) or own.get(name, 0) is None:
        return [], True
    shared = [position for position in range(len(project.indexes)) if position not in own.values()]
    urls = [expanded(project.indexes[position]) for position in ([own[name] or 0] if name in own else shared)]
    return urls, name not in own and not project.replaces_pypi


def name_in(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement)[0])


@dataclass(frozen=True)
class ProjectResolver:
    """As ``Resolver``, which it calls just once for a project with no index."""

    base: Resolver
    """With the project's pages, but none of its indexes."""
    shared: tuple[str, ...]
    """The indexes that are for every package."""
    replaces_pypi: bool
    index_of: Mapping[str, str | None]
    """The packages that have an index of their own. ``None`` is PyPI."""
    asked: frozenset[str]
    """The names that the project asks for, as opposed to those that knowngood adds."""

    @classmethod
    def of(cls, project: Project, base: Resolver, asked: Iterable[str]) -> "ProjectResolver":
        urls = [expanded(url).rstrip("/") for url in project.indexes]
        own = dict(project.index_of)
        shared = [url for position, url in enumerate(urls) if position not in own.values()]
        shared = shared or ([NO_INDEX] if project.replaces_pypi else [])
        index_of = {name: None if position is None else urls[position] for name, position in own.items()}
        base = replace(base, index=base.index or default_index()) if urls or shared else base
        return cls(base, tuple(shared), project.replaces_pypi, index_of, frozenset(asked))

    def look_up(
        self, requirements: Sequence[str], names: Collection[str], oldest: bool
    ) -> dict[str, PackageFile]:
        if not self._indexes:
            return self.base.look_up(requirements, names, oldest=oldest)
        places = {name: self.index_of.get(name) for name in names if not self._is_free(name)}
        resolver = replace(self.base, further=self.shared, is_closed=self.replaces_pypi, places=places)
        try:
            return resolver.look_up(requirements, names, oldest=oldest)
        except CellFailure:
            if self._indexes == self.shared:
                raise
        # The index of one package also serves what that package needs.
        return replace(resolver, further=self._indexes).look_up(requirements, names, oldest=oldest)

    def resolve(
        self,
        requirements: Sequence[str],
        limits: Sequence[str],
        date: str | None,
        only_wheels: bool = False,
        exempt: Mapping[str, str] | None = None,
    ) -> dict[str, PackageFile]:
        def solve(lines: Iterable[str], without: Iterable[str] = (), **how: object) -> dict[str, PackageFile]:
            resolver = replace(self.base, excluded=(*self.base.excluded, *without), **how)  # type: ignore[arg-type]
            return resolver.resolve(lines, limits, date, only_wheels, exempt)

        if not self._indexes:
            return solve(requirements)
        own = {name: url for name, url in self.index_of.items() if url and name in self.asked}
        theirs = {name for name in self.asked if name in own or self._is_free(name)}
        usual = solve((line for line in requirements if name_in(line) not in theirs), theirs, pages=())
        wanted = {name_in(line) for line in requirements}
        places = dict.fromkeys(usual) | {name: url for name, url in own.items() if name in wanted}
        if self.replaces_pypi or not own:
            return solve(requirements, further=self._indexes, is_closed=self.replaces_pypi, places=places)

        # Only some packages have an index of their own. What they alone need must come from there too.
        held = set(own)
        with contextlib.suppress(CellFailure):  # The last resolution fails as well, and says why.
            roots = (line for line in requirements if name_in(line) in own or name_in(line) in usual)
            found = solve(roots, further=self._indexes, places=places)
            held |= {name for name, file in found.items() if file.is_foreign}
        others = (line for line in requirements if name_in(line) not in held)
        public = solve(others, held, further=self.shared, places=dict.fromkeys(usual))
        places |= dict.fromkeys(name for name, file in public.items() if not file.is_foreign)
        files = solve(requirements, further=self._indexes, is_closed=True, places=places)
        fallen = {name for name, file in public.items() if file.is_fallback}
        return {name: replace(file, is_fallback=name in fallen) for name, file in files.items()}

    @property
    def _indexes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.shared, *filter(None, self.index_of.values())]))

    def _is_free(self, name: str) -> bool:
        """Whether it comes from the first index that has it."""
        return name in self.asked and name not in self.index_of


@contextlib.contextmanager
def blaming_indexes() -> Iterator[None]:
    """Turns a failure to resolve into an error, if an index of the project's lacks what is asked of it."""
    try:
        yield
    except Unsolvable as failure:
        resolver = failure.resolver
        for name, versions in dict.fromkeys(_REQUIRED.findall(failure.output)):
            holder = resolver.holder(name)
            must_hold = resolver.places.get(name, resolver.is_closed)
            if not (holder or must_hold) or _has(resolver, name, versions):
                continue
            if holder:
                cause = f"{index_name(holder)} has {name}, but no release that fits {name}{versions}"
            else:
                lacking = " and ".join(dict.fromkeys(map(index_name, resolver.searched(name))))
                cause = f"{name} is not on {lacking}"
            message = f"{cause}, and PyPI's package of that name may be a stranger's"
            raise HostError(message, _FIX.format(name), failure.excerpt) from None
        raise


def _has(resolver: Resolver, name: str, versions: str) -> bool:
    try:
        resolver.look_up([f"{name}{versions}"], [name])
    except CellFailure:
        return False
    return True
