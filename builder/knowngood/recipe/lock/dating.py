"""The day as of which a cell is resolved."""

import contextlib
import datetime
from collections.abc import Iterable, Mapping, Sequence

from knowngood import facts
from knowngood.core.errors import CellFailure, HostError
from knowngood.core.model import Cell, Dependency
from knowngood.facts import packages
from knowngood.recipe.lock import torch
from knowngood.recipe.lock.private import ProjectResolver
from knowngood.recipe.lock.resolver import NO_DATES, Resolver
from knowngood.recipe.lock.wheels import PackageFile

ERA = datetime.timedelta(days=60)
"""How long after its newest release a set of pins is resolved: long enough for the fixes that followed."""


class Dating:
    """A day that the matrix names never moves. In a project, what had no fitting release then is exempt."""

    def __init__(
        self, cell: Cell, pinned: Mapping[str, str], own: torch.TorchFiles, resolver: ProjectResolver
    ) -> None:
        self._asked, self._resolver = cell.resolve_as_of, resolver
        self._is_fixed = self._asked == "latest" or (self._asked != "era" and not cell.project)
        self.kept = None if self._is_fixed or self._asked == "era" else self._asked
        """The day that the matrix names, if packages may be exempt from it."""
        self.exempt: dict[str, str] = {}
        """Each such package, with the day that holds for it."""
        self._has_undated = bool(cell.project and (cell.project.indexes or cell.project.find_links))
        self._today = datetime.datetime.now(datetime.timezone.utc).date()
        self._days: dict[str, datetime.date] = {}
        self._own, release = own, facts.torch_release(cell.torch)
        self._torch_released = release.released if release and release.released else self._today
        if self._is_fixed:
            return
        on_pypi = {
            packages.get(name).distribution(it): name for name, it in pinned.items() if name not in own.files
        }
        found = resolver.look_up(
            ["pip", *(f"{it}=={pinned[name]}" for it, name in on_pypi.items())], ["pip", *on_pypi], False
        )
        if not all(file.uploaded or file.is_foreign for file in found.values()):
            raise HostError(*NO_DATES)
        for distribution, name in on_pypi.items():
            if uploaded := found[distribution].uploaded:
                self._days[name] = datetime.date.fromisoformat(uploaded)
        self._exempt_late(found[distribution] for distribution in on_pypi)
        self._days |= dict.fromkeys(own.files, self._torch_released)

    def _exempt_late(self, files: Iterable[PackageFile]) -> None:
        for file in files:
            if self.kept and not file.is_foreign and file.uploaded and file.uploaded > self.kept:
                self.exempt[file.name] = max(file.uploaded, self.exempt.get(file.name, ""))

    def of(self, names: Iterable[str], needs: Sequence[Dependency] = ()) -> str | None:
        """The day for these pinned packages, and for the oldest release that each of the needs accepts."""
        if self._is_fixed:
            return None if self._asked == "latest" else self._asked
        days = [self._days[name] for name in names if name in self._days]
        if needs:
            lines = [f"{need.name}{need.versions}" for need in needs]
            oldest = self._resolver.look_up(lines, [need.name for need in needs], oldest=True).values()
            days += [datetime.date.fromisoformat(file.uploaded) for file in oldest if file.uploaded]
            self._exempt_late(oldest)
        if self._asked != "era" and max(days).isoformat() <= self._asked:
            return self._asked
        return self._era_of(days)

    def of_torch(self, files: Mapping[str, PackageFile]) -> str:
        """The day that torch gets in a cell which names none. ``files`` has its own packages."""
        uploads = (None if name in self._own.files else files[name].uploaded for name in self._own.versions)
        days = (datetime.date.fromisoformat(day) if day else self._torch_released for day in uploads)
        return self._era_of(days)

    def _era_of(self, days: Iterable[datetime.date]) -> str:
        return min(max(days) + ERA, self._today).isoformat()

    def resolve(
        self,
        resolver: Resolver | ProjectResolver,
        wanted: Sequence[str],
        limits: Sequence[str],
        day: str | None,
        only_wheels: bool = False,
    ) -> dict[str, PackageFile]:
        """As of ``day``. But a day that the matrix names is kept, with as few exceptions as possible."""

        def as_of(date: str | None, exempt: Mapping[str, str]) -> dict[str, PackageFile]:
            return resolver.resolve(wanted, limits, date, only_wheels, exempt)

        if not self.kept:
            return as_of(day, {})
        try:
            return as_of(self.kept, self.exempt)
        except CellFailure:
            # A file of the project's own index has no date, and may be as late as any.
            if day == self.kept and not self._has_undated:
                raise
        # Start from a resolution as of the later day, and take back each exception that it can do without.
        try:
            files = as_of(day, self.exempt)
        except CellFailure:
            if day is None:
                raise
            files = as_of(None, {})
        late = {
            name: file.uploaded
            for name, file in files.items()
            if file.uploaded and not file.is_foreign and file.uploaded > self.exempt.get(name, self.kept)
        }
        files = as_of(self.kept, self.exempt | late)
        for name in sorted(late):
            fewer = {other: uploaded for other, uploaded in late.items() if other != name}
            with contextlib.suppress(CellFailure):
                files, late = as_of(self.kept, self.exempt | fewer), fewer
        self.exempt |= late
        return files

    def notes(self, files: Iterable[PackageFile]) -> list[str]:
        """Names those of the lock's files that are newer than its date."""
        late = {
            f"{file.name} {file.version}"
            for file in files
            if self.kept and file.name in self.exempt and (file.uploaded or "") > self.kept
        }
        names = ", ".join(sorted(late))
        return (
            [f"these are newer than {self.kept}, since no release of that time fits: {names}"] if late else []
        )
