"""The upper half of a cell: mmcv and the further packages, and what OpenMMLab's demand of each other."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from knowngood import facts
from knowngood.core.model import Pairs
from knowngood.facts import NEED_MMCV
from knowngood.matrix.parse.model import AUTO, NONE

_RULED = (*NEED_MMCV, "mmengine")
_memo = lru_cache(maxsize=4096)
_version = _memo(Version)


class Stack(NamedTuple):
    mmcv: str | None
    packages: Pairs


def _ruled(packages: Pairs) -> Pairs:
    """The pins that any rule speaks of. Many cells share them, so the rules are cached on these alone."""
    return tuple(pin for pin in packages if pin[0] in _RULED)


def resolve(mmcv: str, packages: Pairs) -> Stack:
    if mmcv == AUTO:
        return Stack(_default_mmcv(_ruled(packages)), packages)
    return Stack(None if mmcv == NONE else mmcv, packages)


@lru_cache(maxsize=65536)
def _refusal(name: str, version: str, needed: str, found: str) -> str | None:
    allowed = facts.bounds(name, version).get(needed)
    if allowed is None or _version(found) in allowed:
        return None
    return f"{name} {version} refuses {needed} {found} at import: it needs {_range(allowed)}"


def _range(allowed: SpecifierSet) -> str:
    return ",".join(sorted(map(str, allowed), reverse=True))


@_memo
def _refused_through_mmdet(name: str, version: str, mmcv: str) -> str | None:
    """mmrotate imports mmdet, so some mmdet that it accepts must accept the mmcv too."""
    allowed = facts.bounds(name, version).get("mmdet")
    if allowed is None:
        return None
    for mmdet in allowed.filter(facts.bounded_versions("mmdet")):
        if not _refusal("mmdet", mmdet, "mmcv", mmcv):
            return None
    return f"{name} {version} needs mmdet {_range(allowed)}, and each of those refuses mmcv {mmcv} at import"


def _objections(mmcv: str | None, pins: Pairs) -> Iterator[str]:
    present = dict(pins) | ({"mmcv": mmcv} if mmcv else {})
    for name, version in pins:
        if name not in NEED_MMCV:
            continue
        if mmcv is None:
            yield f"{name} {version} cannot be imported without mmcv"
        for needed in ("mmcv", "mmengine", "mmdet"):
            if needed in present and (refusal := _refusal(name, version, needed, present[needed])):
                yield refusal
        unpinned = mmcv and "mmdet" not in present and not _refusal(name, version, "mmcv", mmcv)
        if unpinned and (refusal := _refused_through_mmdet(name, version, mmcv)):
            yield refusal


def _fits(mmcv: str | None, pins: Pairs) -> bool:
    return next(_objections(mmcv, pins), None) is None


def objections(stack: Stack) -> list[str]:
    return list(_objections(stack.mmcv, _ruled(stack.packages)))


def notes(stack: Stack) -> list[str]:
    return [
        f"which mmcv {name} {version} accepts is unknown"
        for name, version in stack.packages
        if name in NEED_MMCV and not facts.bounds(name, version)
    ]


@_memo
def _accepted(name: str, version: str) -> frozenset[str]:
    return frozenset(mmcv for mmcv in facts.mmcv_releases() if _fits(mmcv, ((name, version),)))


@_memo
def _stand_in(name: str, version: str) -> str:
    """The release itself if its bounds are known, or else the closest one whose bounds are."""
    known = [each for each in facts.bounded_versions(name) if facts.bounds(name, each)]
    return _by_distance(version, known)[0]


def _default_mmcv(pins: Pairs) -> str | None:
    """The newest that all accept. If they disagree, the first has its way and the others will object."""
    users = [pin for pin in pins if pin[0] in NEED_MMCV]
    if not users:
        return None
    choices: Sequence[str] = facts.mmcv_releases()
    for name, version in (*users, *((name, _stand_in(name, version)) for name, version in users)):
        accepted = _accepted(name, version)
        choices = [mmcv for mmcv in choices if mmcv in accepted] or choices
    return choices[-1]


def _by_distance(wanted: str, known: Sequence[str]) -> list[str]:
    """``known`` is in order. Pre-releases come last, unless one is ``wanted`` itself."""
    here = sum(_version(each) < _version(wanted) for each in known) - (0 if wanted in known else 0.6)
    ranked = sorted(
        (each != wanted and _version(each).is_prerelease, abs(index - here), -index)
        for index, each in enumerate(known)
    )
    return [known[-rank[-1]] for rank in ranked]


@_memo
def _alternatives(name: str, version: str) -> list[str]:
    known = facts.mmcv_releases() if name == "mmcv" else facts.bounded_versions(name)
    return _by_distance(version, [each for each in known if name == "mmcv" or facts.bounds(name, each)])


def nearest(stack: Stack) -> Stack:
    """Changes mmcv alone if that is enough, and otherwise keeps as many of the packages as it can."""
    mmcv, pins = _nearest(stack.mmcv, _ruled(stack.packages))
    others = (pin for pin in stack.packages if pin[0] not in _RULED)
    return Stack(mmcv, tuple(sorted((*others, *pins))))


@_memo
def _nearest(mmcv: str | None, pins: Pairs) -> tuple[str | None, Pairs]:
    if _fits(mmcv, pins):
        return mmcv, pins
    start = mmcv or _default_mmcv(pins) or ""
    # mmrotate constrains mmdet, so it chooses first.
    users = sorted((pin for pin in pins if pin[0] in NEED_MMCV), key=lambda pin: pin[0] != "mmrotate")
    accepted = [_accepted(*pin) for pin in users]
    ranked = sorted(_alternatives("mmcv", start), key=lambda each: [each not in some for some in accepted])
    for candidate in ranked:
        if kept := _fit_around(candidate, tuple(users)):
            # Without its pin, the lock chooses an mmengine that the others accept.
            engine = tuple(pin for pin in pins if pin[0] == "mmengine")
            return candidate, kept + engine if _fits(candidate, kept + engine) else kept
    return mmcv, ()


@lru_cache(maxsize=65536)
def _fit_around(mmcv: str, users: Pairs) -> Pairs | None:
    """Each package in turn, at the closest release that goes with mmcv and with those before it."""
    if not users:
        return ()
    before = _fit_around(mmcv, users[:-1])
    if before is None:
        return None
    name, version = users[-1]
    for each in (version, *_alternatives(name, version)):
        if mmcv in _accepted(name, each) and _fits(mmcv, (*before, (name, each))):
            return (*before, (name, each))
    return None
