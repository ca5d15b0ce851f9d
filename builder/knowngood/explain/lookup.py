"""What a package index knows: which releases have a name, and which distribution has a module."""

import re
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby, zip_longest

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from knowngood.core import threads
from knowngood.core.model import Indexes
from knowngood.core.versions import parsed
from knowngood.explain import debian
from knowngood.explain.missing import Missing, missing_in
from knowngood.explain.wheel import Wheel
from knowngood.facts import packages
from knowngood.facts.causes import Finding
from knowngood.facts.modules import distribution_of, distributions_of
from knowngood.project import source
from knowngood.recipe.lock import wheels
from knowngood.recipe.lock.releases import Release, releases

Question = Callable[[Wheel], bool]
_AT_ONCE = 6


def wheel_of(release: Release) -> Wheel | None:
    """Any one for Linux, since the wheels of one release hold the same Python code."""
    usable = [it for it in release.files if re.search(r"(-any|linux[^-]*_x86_64)\.whl$", it.filename)]
    return Wheel(max(usable, key=lambda it: ("py3" in it.filename, it.filename)).url) if usable else None


def _ask(question: Question, release: Release) -> bool:
    wheel = wheel_of(release)
    return wheel is not None and question(wheel)


def has_name(owner: str, name: str, lacking: Wheel | None) -> Question | None:
    """The test of a wheel for a module's name. ``None`` if it cannot tell that ``lacking`` lacks it."""
    if lacking and lacking.has_name(owner, name):
        return None
    # A module that loads lazily has its names as strings, but so has one that explains their removal.
    lazily = not (lacking and lacking.has_name(owner, name, lazily=True))
    return lambda wheel: wheel.has_name(owner, name, lazily)


def nearest_with(question: Question, *directions: Sequence[Release]) -> Iterator[Release]:
    """For each direction, its first release that answers yes. The nearer of them comes first.

    It reads one release of each minor version, and then halves the minor version in which the answer changed.
    """

    def series(position: int, direction: Sequence[Release]) -> list[tuple[int, list[Release]]]:
        readable = [each for each in direction if wheel_of(each)]
        groups = groupby(readable, lambda it: parsed(it.version).release[:2])
        return [(position, [*group]) for _, group in groups]

    in_turn = zip_longest(*(series(*each) for each in enumerate(directions)))
    waiting = [each for turn in in_turn for each in turn if each]
    while waiting:
        batch, waiting, done = waiting[:_AT_ONCE], waiting[_AT_ONCE:], set()
        answers = threads.in_order(lambda each: _ask(question, each[1][-1]), batch, _AT_ONCE)
        for (position, group), answer in zip(batch, answers, strict=True):
            if answer and position not in done:
                done.add(position)
                yield group[bisect_left(group, True, key=lambda each: _ask(question, each))]
        waiting = [each for each in waiting if each[0] not in done]


class Index:
    def __init__(self, releases_of: Callable[[str], list[Release]]) -> None:
        """``releases_of`` lists a package's releases, oldest first."""
        self.releases = releases_of

    def release(self, name: str, version: str) -> Release:
        """One that the index lacks has no files."""
        return next(
            (it for it in self.releases(name) if parsed(it.version) == parsed(version)), Release(version)
        )

    def provider(self, module: str, installed: Mapping[str, str]) -> str | None:
        """The installed distribution that has the module's top-level package."""
        top = module.partition(".")[0]
        installed = {name: it for name, it in installed.items() if name not in ("python", "cuda")}
        if (known := distributions_of(module)) is not None and top != "torch":
            return next((name for name in map(packages.main_name, known) if name in installed), None)
        if canonicalize_name(top) in installed:
            return canonicalize_name(top)
        others = [name for name in installed if name not in ("torch", "torchvision")]

        def holds(name: str) -> bool:
            return _ask(lambda wheel: top in wheel.modules, self.release(name, installed[name]))

        answers = threads.in_order(holds, others, _AT_ONCE)
        return next((name for name, answer in zip(others, answers, strict=True) if answer), None)

    def distribution_for(self, module: str, before: str) -> str | None:
        """The map's answer or, if it has none, a namesake that held the module before that day.

        Anyone can register a name, and so wait for a project that imports a private module of that name.
        """
        top = module.partition(".")[0]
        if distributions_of(module) is not None or top in sys.stdlib_module_names:
            return distribution_of(module)
        name = canonicalize_name(top)
        if name in packages.known():
            return name
        for release in self.older_than(name, before)[-1:]:
            if wheel := wheel_of(release):
                return name if top in wheel.modules else None
            for file in [it for it in release.files if not it.filename.endswith(".whl")][:1]:
                sdist = wheels.fetch(wheels.PackageFile(name, release.version, file.url, None))[0]
                held = re.compile(rf"((src|lib|python)/)?{top}(/__init__)?\.pyx?")
                return name if any(map(held.fullmatch, source.of_sdist(sdist).names)) else None
        return None

    def older_than(self, name: str, day: str) -> list[Release]:
        if not re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", name):
            return []
        return [each for each in self.releases(name) if each.is_regular and each.days and each.days[0] <= day]


def looked_up(finding: Finding, indexes: Indexes) -> Finding:
    """The finding with the exact package or releases in its fix, if an index has them."""
    is_open = finding.blame == "environment" and not finding.wants
    for missing in missing_in(finding.line) if is_open else ():
        if missing.kind in ("library", "header") and "apt-get install" not in finding.fix:
            if found := debian.packages_with(missing, indexes.debian):
                return replace(
                    finding, fix=f"On Debian or Ubuntu, run apt-get install {found[0]}. {finding.fix}"
                )
        elif missing.kind == "module" and "." not in missing.name:
            if package := distribution_of(missing.name):
                return replace(finding, fix=f"Its package is {package}. {finding.fix}")
        elif missing.kind in ("module", "name") and (wants := _range_with(missing, indexes)):
            return replace(finding, fix=f"Install {''.join(wants)}. {finding.fix}", wants=dict([wants]))
    return finding


def owner_and_name(missing: Missing) -> tuple[str, str]:
    """A submodule is a name in its parent."""
    parent, _, child = missing.name.rpartition(".")
    return (parent, child) if missing.kind == "module" else (missing.owner, missing.name)


def _range_with(missing: Missing, indexes: Indexes) -> tuple[str, str] | None:
    """A distribution, and its newest run of releases that have the name, unless that is all of them."""
    owner, name = owner_and_name(missing)
    package = distribution_of(owner) or canonicalize_name(owner.partition(".")[0])
    if package == "torch":
        return None  # Many of its names come from C, and the catalogue has them.
    listed = [each for each in releases(package, indexes.pypi) if each.is_regular and wheel_of(each)][::-1]

    def has(wheel: Wheel) -> bool:
        return wheel.has_name(owner, name)

    if (last := next(nearest_with(has, listed), None)) is None:
        return None
    older = listed[listed.index(last) :]
    lacking = next(nearest_with(lambda wheel: not has(wheel), older), None)
    limits = [f">={older[older.index(lacking) - 1].version}"] if lacking and lacking != last else []
    limits += [f"<={last.version}"] if last != listed[0] else []
    return (package, ",".join(limits)) if limits else None
