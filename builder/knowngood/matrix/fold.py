"""Shortens a long list of cells by grouping the impossible ones, for ``plan`` and ``table``."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

_MOST_LISTED = 10


class _HasStatus(Protocol):
    @property
    def status(self) -> str: ...


_Cell = TypeVar("_Cell", bound=_HasStatus)


def fold_impossible(
    cells: Sequence[_Cell], group_of: Callable[[_Cell], str]
) -> tuple[Sequence[_Cell], list[list[_Cell]]]:
    """The cells to list, and the groups of impossible ones, largest first. A few are not grouped."""
    impossible = [cell for cell in cells if cell.status == "impossible"]
    if len(impossible) <= _MOST_LISTED:
        return cells, []
    groups: dict[str, list[_Cell]] = {}
    for cell in impossible:
        groups.setdefault(group_of(cell), []).append(cell)
    listed = [cell for cell in cells if cell.status != "impossible"]
    return listed, sorted(groups.values(), key=len, reverse=True)
