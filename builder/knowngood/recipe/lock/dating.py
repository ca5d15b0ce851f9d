"""The day as of which a cell is resolved."""

import datetime
from collections.abc import Iterable, Mapping, Sequence

from knowngood import facts
from knowngood.core.errors import HostError
from knowngood.core.model import Cell, Need
from knowngood.facts import packages
from knowngood.recipe.lock import torch
from knowngood.recipe.lock.resolver import NO_DATES, Resolver

ERA = datetime.timedelta(days=60)
"""How long after its newest release a set of pins is resolved: long enough for the fixes that followed."""


class Dating:
    """For a cell with a project, a day that the matrix names moves forward if a needed release is newer."""

    def __init__(
        self, cell: Cell, pinned: Mapping[str, str], own: torch.TorchFiles, resolver: Resolver
    ) -> None:
        self._asked, self._resolver = cell.resolve_as_of, resolver
        self._is_fixed = self._asked == "latest" or (self._asked != "era" and not cell.project)
        self._today = datetime.datetime.now(datetime.timezone.utc).date()
        self._days: dict[str, datetime.date] = {}
        if self._is_fixed:
            return
        on_pypi = {
            packages.get(name).distribution(it): name for name, it in pinned.items() if name not in own.files
        }
        found = resolver.look_up(
            ["pip", *(f"{it}=={pinned[name]}" for it, name in on_pypi.items())], ["pip", *on_pypi]
        )
        if not all(file.uploaded or file.is_foreign for file in found.values()):
            raise HostError(*NO_DATES)
        for distribution, name in on_pypi.items():
            if uploaded := found[distribution].uploaded:
                self._days[name] = datetime.date.fromisoformat(uploaded)
        release = facts.torch_release(cell.torch)
        self._days |= dict.fromkeys(
            own.files, release.released if release and release.released else self._today
        )

    def of(self, names: Iterable[str], needs: Sequence[Need] = ()) -> str | None:
        """The day for these pinned packages, and for the oldest release that each of the needs accepts."""
        if self._is_fixed:
            return None if self._asked == "latest" else self._asked
        days = [self._days[name] for name in names if name in self._days]
        if needs:
            lines = [f"{need.name}{need.versions}" for need in needs]
            oldest = self._resolver.look_up(lines, [need.name for need in needs], oldest=True).values()
            days += [datetime.date.fromisoformat(file.uploaded) for file in oldest if file.uploaded]
        if self._asked != "era" and max(days).isoformat() <= self._asked:
            return self._asked
        return min(max(days) + ERA, self._today).isoformat()
