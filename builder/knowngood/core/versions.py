"""The order of versions, and which version is nearest to another."""

import re
from collections.abc import Iterable
from functools import lru_cache

from packaging.version import InvalidVersion, Version


@lru_cache(maxsize=4096)
def numbers(version: str) -> tuple[int, ...]:
    """The leading numbers, which order Pythons, CUDAs and drivers: ``535.104.05`` is ``(535, 104, 5)``."""
    found = re.match(r"\d{1,9}(\.\d{1,9})*", version, re.ASCII)
    return tuple(map(int, found[0].split("."))) if found else ()


@lru_cache(maxsize=4096)
def parsed(version: str | None) -> Version:
    """A package's version. What is not one, such as ``cpu``, sorts before all others."""
    try:
        return Version(version or "0")
    except InvalidVersion:
        return Version("0")


def distance(wanted: str, found: str | None) -> tuple[int, ...]:
    """A sort key that puts ``wanted`` itself first and pre-releases last.

    The first part that differs decides: from 2.0, 2.4 is nearer than 1.13. A tie goes to the newer version.
    """
    goal, other = parsed(wanted), parsed(found)
    if other == goal:
        return (0,)
    start, end = ((*version.release, 0, 0)[:3] for version in (goal, other))
    for place, (first, second) in enumerate(zip(start, end, strict=True)):
        if first != second:
            is_older = second < first
            rest = [-part if is_older else part for part in end[place + 1 :]]
            return 1, other.is_prerelease, 3 - place, abs(second - first), is_older, *rest
    return 1, other.is_prerelease, 0


def nearest_first(wanted: str | None, known: Iterable[str]) -> list[str]:
    """``known`` in the order of ``distance``. With nothing wanted, the newest comes first."""
    newest_first = sorted(known, key=parsed, reverse=True)
    if wanted is None:
        return sorted(newest_first, key=lambda version: parsed(version).is_prerelease)
    return sorted(newest_first, key=lambda version: distance(wanted, version))
