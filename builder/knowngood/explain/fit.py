"""Whether a cell would serve the user of a log: it has the fix, and the rest of their stack accepts it."""

from collections.abc import Iterable

from knowngood import facts
from knowngood.core.versions import numbers
from knowngood.evidence.model import EXTENSIONS, Row
from knowngood.facts import packages
from knowngood.facts.causes import Finding
from knowngood.facts.packages import is_in_range
from knowngood.importer.reports.environment import Environment

Ranges = list[tuple[str, str]]
"""Pairs of a package and a range. A package may have several."""


def fix_ranges(findings: Iterable[Finding]) -> Ranges:
    return [pair for finding in findings if finding.blame == "environment" for pair in finding.wants.items()]


def stack_ranges(environment: Environment, fix: Ranges) -> Ranges:
    """What the log's packages accept, but for those that the fix replaces or leaves no release for."""
    stack = {name: getattr(environment, name) for name in EXTENSIONS} | environment.packages
    ranges: Ranges = []
    for name, version in stack.items():
        if not version or not all(is_in_range(version, versions) for it, versions in fix if it == name):
            continue
        package = packages.get(name)
        needs = [*package.bounds(version).items()]
        needs += [
            it for rule in package.platform if rule.applies({name: version}) for it in rule.needs.items()
        ]
        if name in EXTENSIONS:
            # The user's own code is written for this major version.
            needs.append((name, f"=={numbers(version)[0]}.*"))
        if all(_can_hold(other, [(other, versions), *fix]) for other, versions in needs):
            ranges += needs
    return ranges


def _can_hold(name: str, ranges: Ranges) -> bool:
    """Whether some release is in all of the package's ranges. True if its releases are unknown."""
    releases = (
        [it.version for it in facts.torch_releases()] if name == "torch" else packages.get(name).releases
    )
    own = [versions for it, versions in ranges if it == name]
    return not releases or any(all(is_in_range(it, versions) for versions in own) for it in releases)


def satisfies(row: Row, ranges: Ranges) -> bool:
    """A package that the cell lacks can be installed on top, unless it must be compiled for the cell."""
    for name, versions in ranges:
        version = row.version_of(name)
        if not (is_in_range(version, versions) if version else name not in EXTENSIONS):
            return False
    return True
