"""What the packages' folders tell the resolver, because no package's metadata states it."""

from collections.abc import Mapping

from packaging.requirements import Requirement

from knowngood.facts import packages
from knowngood.facts.packages import ConstraintRule


def _rules(pins: Mapping[str, str]) -> list[ConstraintRule]:
    return [rule for name in pins for rule in packages.get(name).constraint if rule.applies(pins)]


def additions(pins: Mapping[str, str], build: bool = False) -> list[str]:
    """The undeclared dependencies of the pinned packages: of compiling them, or else of using them."""
    return [requirement for rule in _rules(pins) if rule.build == build for requirement in rule.add]


def of_resolved(resolved: Mapping[str, str], pins: Mapping[str, str]) -> tuple[set[str], set[str]]:
    """The additions and the limits that follow from the versions which the resolver has chosen."""
    rules = [rule for rule in _rules({**resolved, **pins}) if not rule.build]
    limits = {limit for rule in rules for limit in rule.limits() if Requirement(limit).name not in pins}
    return {requirement for rule in rules for requirement in rule.add}, limits


def limits(pins: Mapping[str, str], build: bool = False) -> list[str]:
    """pip constraints on the packages that are not pinned. With ``build``, also those for compiling."""
    found = [limit for rule in _rules(pins) if build or not rule.build for limit in rule.limits()]
    for name, package in packages.known().items():
        if name in pins:
            found += [f"{other}{versions}" for other, versions in package.bounds(pins[name]).items()]
        else:
            found += [f"{name}!={version}" for version in package.releases if package.refused(version, pins)]
    return [limit for limit in found if Requirement(limit).name not in pins]
