"""Chooses a cell's mmcv where the matrix file gives no exact version."""

from collections.abc import Sequence
from functools import lru_cache

from packaging.specifiers import SpecifierSet

from knowngood.core.model import Dependency, Pairs
from knowngood.core.versions import numbers
from knowngood.facts import packages
from knowngood.matrix.parse.model import AUTO, NONE
from knowngood.matrix.plan import nearest, rules
from knowngood.matrix.plan.runtime import BASE, Stack
from knowngood.project.overrule import exact


def resolve_stack(asked: str, pins: Pairs) -> Stack:
    if asked == AUTO:
        return Stack(_newest_accepted(rules.with_bounds(pins)), pins)
    return Stack(None if asked == NONE else asked, pins)


@lru_cache(maxsize=4096)
def _newest_accepted(pins: Pairs) -> str | None:
    """The newest mmcv that the pins accept, or ``None`` if none of them needs it.

    Where two pins disagree, the first decides. A release with no known bounds counts last, with the bounds of
    the nearest known one.
    """
    users = [(name, version) for name, version in pins if BASE in packages.get(name).bounded]
    stand_ins = [(name, nearest.releases_near(name, version)[0]) for name, version in users]
    choices = list(packages.get(BASE).releases)
    for name, version in (*users, *stand_ins):
        choices = [it for it in choices if not any(rules.conflicts({name: version, BASE: it}))] or choices
    return choices[-1] if users else None


def with_needs(asked: str, pins: Pairs, needs: Sequence[Dependency]) -> Stack:
    """Like ``resolve_stack``, where mmcv is given as a range, or where a requirement may need it."""
    ranges = {BASE: "" if asked in (AUTO, "*") else asked}
    wanted = {name: version for name, version in pins if BASE in packages.get(name).bounded}
    is_needed = asked != AUTO or bool(wanted)
    for need in needs:
        name, package = packages.main_name(need.name), packages.get(need.name)
        if name == BASE and asked == AUTO:
            family = packages.compiled()[BASE].distributions.get(need.name, "")
            ranges[BASE] = ",".join(filter(None, (ranges[BASE], family, need.versions.partition("+")[0])))
            is_needed = True
        elif name not in dict(pins) and package.releases and BASE in package.bounded:
            ranges[name] = ",".join(filter(None, (ranges.get(name), need.versions)))
            is_needed = True
        elif accepted := _mmcv_accepted_by(need):
            ranges[BASE] = ",".join(filter(None, (ranges[BASE], *(accepted if asked == AUTO else ()))))
            is_needed = True
    if not is_needed:
        return Stack(None, pins)
    free, fixed = tuple((name, None) for name in ranges if name != BASE), tuple(wanted.items())
    for limits in (ranges, ranges | {BASE: ""} if asked == AUTO else ranges):
        for found in nearest.pins_near(None, free, fixed, tuple(limits.items()), choose_mmcv=True):
            if not any(rules.conflicts({**wanted, BASE: found[BASE]})):
                return Stack(found[BASE], pins)
    inside = [each for each in packages.get(BASE).releases if packages.is_in_range(each, ranges[BASE])]
    return Stack(inside[-1], pins) if inside else resolve_stack(AUTO, pins)


def _mmcv_accepted_by(need: Dependency) -> list[str]:
    """By the ``[[platform]]`` rules for its pinned release, if it has one."""
    rules = [rule for rule in packages.get(need.name).platform if BASE in rule.needs]
    if version := exact(need):
        return [rule.needs[BASE] for rule in rules if rule.applies({need.name: version})]
    return [">=0"] if rules else []


def newest_python(stack: Stack) -> str | None:
    """The limit of a derived Python: what each package prefers, and what the rules of its release accept."""
    limits = [limit for name, _ in stack.pins() if (limit := packages.get(name).newest_python)]
    if accepted := packages.needed_ranges(dict(stack.pins())).get("python"):
        limits += [*SpecifierSet(accepted).filter(f"3.{minor}" for minor in range(100))][-1:]
    return min(limits, key=numbers, default=None)
