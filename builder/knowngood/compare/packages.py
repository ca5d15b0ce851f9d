"""The packages in which two cells differ."""

from collections.abc import Collection, Mapping

from knowngood.evidence.comparison import Changed
from knowngood.recipe.lock.model import Lock


def versions_of(lock: Lock) -> dict[str, str]:
    below = {pin.name: pin.version for pin in lock.installed() if pin.layer in ("python", "nvidia", "cudart")}
    return below | lock.packages() | ({"cuda": lock.cuda} if lock.cuda else {})


def changed(old: Mapping[str, str], new: Mapping[str, str], first: Collection[str]) -> Changed:
    names = sorted(old.keys() | new.keys(), key=lambda name: (name not in first, name))
    return {name: (old.get(name), new.get(name)) for name in names if old.get(name) != new.get(name)}
