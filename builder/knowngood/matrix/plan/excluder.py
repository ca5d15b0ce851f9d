"""Applies ``[[exclude]]``."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from knowngood.core.model import Cell
from knowngood.matrix.parse.exclusions import matches
from knowngood.matrix.parse.keys import AXES
from knowngood.matrix.parse.model import Exclusion


def not_excluded(cells: Iterable[Cell], exclusions: Sequence[Exclusion]) -> Iterator[Cell]:
    keys = {key for exclusion in exclusions for key in exclusion}

    @cache
    def matching(key: str, value: str | None, cuda: str | None) -> set[int]:
        """The positions of the exclusions that match this value, or that do not name this key."""
        return {
            position
            for position, exclusion in enumerate(exclusions)
            if key not in exclusion or any(matches(pattern, value, cuda) for pattern in exclusion[key])
        }

    for cell in cells:
        pins = dict(cell.packages)
        values = {key: getattr(cell, key) if key in AXES else pins.get(key) for key in keys}
        if not keys or not set.intersection(*(matching(key, values[key], cell.cuda) for key in keys)):
            yield cell
