"""Whether pinned packages accept each other, by their ``releases.csv``, and the nearest pins that do."""

from collections.abc import Iterator, Mapping
from functools import cache, lru_cache

from packaging.specifiers import SpecifierSet

from knowngood.core.model import Pairs
from knowngood.core.versions import nearest_first
from knowngood.facts import packages
from knowngood.facts.packages import is_in_range

Pins = Mapping[str, str]
Wanted = tuple[tuple[str, str | None], ...]
"""Packages, each with the version to stay near, or with ``None`` for the newest."""


def objections(pins: Pins) -> Iterator[str]:
    """A sentence for each reason why these packages cannot be imported together."""
    for name, version in pins.items():
        package = packages.get(name)
        for other in package.bounded:
            if other not in pins and packages.get(other).compiled:
                yield f"{name} {version} cannot be imported without {other}"
        bounds, refused = package.bounds(version), package.refused(version, pins)
        for other in refused:
            needed = _shown(bounds[other])
            yield f"{name} {version} refuses {other} {pins[other]} at import: it needs {needed}"
        for dependency, versions in bounds.items():
            if dependency not in pins:
                for other in sorted(_refused_by_all(dependency, versions, pins).difference(refused)):
                    yield (
                        f"{name} {version} needs {dependency} {_shown(versions)}, "
                        f"and each of those refuses {other} {pins[other]} at import"
                    )


def _refused_by_all(name: str, versions: str, pins: Pins) -> set[str]:
    """The pinned packages that every known release of ``name`` in that range refuses."""
    package = packages.get(name)
    refused = [set(package.refused(each, pins)) for each in package.releases if is_in_range(each, versions)]
    return set.intersection(*refused) if refused else set()


@cache
def _shown(versions: str) -> str:
    """The range with its lower limit first."""
    return ",".join(sorted(map(str, SpecifierSet(versions)), reverse=True))


def _fits(pins: Pins) -> bool:
    return not any(objections(pins))


@cache
def _alternatives(name: str, version: str | None) -> list[str]:
    """The package's known releases, nearest first. One whose bounds are unknown is never suggested."""
    package = packages.get(name)
    known = [each for each in package.releases if package.bounds(each) or not package.bounded]
    return nearest_first(version, known)


def newest_accepted(base: str, pins: Pairs) -> str | None:
    """The newest release of ``base`` that the pins accept, or ``None`` if none of them needs it.

    Where two pins disagree, the first decides. A release with no known bounds counts last, with the bounds of
    the nearest known one.
    """
    users = [(name, version) for name, version in pins if base in packages.get(name).bounded]
    stand_ins = [(name, _alternatives(name, version)[0]) for name, version in users]
    choices = list(packages.get(base).releases)
    for name, version in (*users, *stand_ins):
        choices = [each for each in choices if _fits({name: version, base: each})] or choices
    return choices[-1] if users else None


def fit(wanted: Wanted, fixed: Pairs, ranges: Pairs = ()) -> dict[str, str]:
    """Each wanted package at its nearest version that is within ``ranges`` and fits the rest.

    A package is left out if it has no such version. One that bounds another chooses before it.
    """
    kept: dict[str, str] = {}
    for name, version in sorted(wanted, key=lambda pin: len(packages.bounding(pin[0]))):
        for each in _candidates(name, version, fixed, ranges):
            if _fits({name: each, **kept, **dict(fixed)}):
                kept[name] = each
                break
    return kept


@lru_cache(maxsize=65536)
def _candidates(name: str, version: str | None, fixed: Pairs, ranges: Pairs) -> list[str]:
    """The version and its alternatives, without those that are out of range or that refuse a fixed pin."""
    package, pins, allowed = packages.get(name), dict(fixed), dict(ranges).get(name, "")
    versions = filter(None, (version, *_alternatives(name, version)))
    return [each for each in versions if not package.refused(each, pins) and is_in_range(each, allowed)]


def nearest(
    base: str, version: str | None, wanted: Wanted, fixed: Pairs, ranges: Pairs = ()
) -> Iterator[dict[str, str]]:
    """The ways to fit ``wanted`` on a release of ``base`` with the fewest changes, from ``version`` outward.

    So ``base`` moves before the packages above it, which are the ones that a user's code imports.
    """
    best = _with_fewest_changes(base, wanted, fixed, ranges)
    return ({base: each, **best[each]} for each in _alternatives(base, version) if each in best)


@lru_cache(maxsize=4096)
def _with_fewest_changes(base: str, wanted: Wanted, fixed: Pairs, ranges: Pairs) -> dict[str, Pins]:
    """By release of ``base``. A package with no known releases may lose its pin, and that is no change."""
    listed = [(name, version) for name, version in wanted if packages.get(name).releases]
    by_changes: dict[tuple[int, int], dict[str, Pins]] = {}
    for release in _candidates(base, None, fixed, ranges):
        pins = fit(wanted, (*fixed, (base, release)), ranges)
        left_out = sum(name not in pins for name, _ in listed)
        moved = sum(version not in (None, pins.get(name)) for name, version in listed)
        by_changes.setdefault((left_out, moved), {})[release] = pins
    return by_changes[min(by_changes)] if by_changes else {}
