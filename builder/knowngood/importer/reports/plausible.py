"""Whether a number can be a version of a package at all, as ``torch 0.0`` and ``torch 11.3`` cannot."""

from knowngood import facts
from knowngood.core.versions import numbers
from knowngood.facts import packages
from knowngood.facts.cuda import toolkits

# Releases that are newer than the data must pass, so each limit lies this far past the newest known one.
_MINORS_AHEAD = 12


def is_plausible(name: str, version: str) -> bool:
    major, minor, patch = (*numbers(version), 0, 0, 0)[:3]
    if not any(numbers(version)):
        return False
    if name == "python":
        return (major, minor) in ((2, 6), (2, 7)) or (major == 3 and 4 <= minor <= 30)
    if name == "cuda":
        return 7 <= major <= max(map(numbers, toolkits()))[0] + 2
    if name == "torch":
        newest = numbers(facts.torch_releases()[-1].version)
        # NVIDIA's builds of what became 2.0 call themselves 1.14.
        last_minor = {0: 4, 1: 14, newest[0]: newest[1] + _MINORS_AHEAD, newest[0] + 1: _MINORS_AHEAD}
        return minor <= last_minor.get(major, -1) and (patch <= 3 or major == 0)
    if name == "torchvision":
        newest = numbers(facts.torch_releases()[-1].torchvision)
        return major <= newest[0] and minor <= newest[1] + _MINORS_AHEAD
    releases = packages.get(name).releases
    return not releases or major <= max(map(numbers, releases))[0] + 1
