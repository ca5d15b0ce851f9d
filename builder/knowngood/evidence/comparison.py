"""A comparison of two cells, and its file in ``results/comparisons/``.

Like a result, it is named after its bytes and never rewritten, so folders join by union.
It bears on no verdict.
"""

import hashlib
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, field

from knowngood.core.files import write_atomically
from knowngood.core.model import Level
from knowngood.core.text import warn
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.record import Host, RunSettings, now
from knowngood.evidence.store import COMPARISONS

Kind = Literal["outcome", "value", "random", "time", "memory"]
Changed = dict[str, tuple[str | None, str | None]]
"""Each package that differs, with its version in the baseline and in the candidate."""


class Difference(Struct, frozen=True, omit_defaults=True):
    check: str
    kind: Kind
    name: str
    before: float | str | None
    after: float | str | None
    step: int | None = None
    """The step at which the values part or, for a metric, which of its readings."""
    began: str | None = None
    """Where the values first differ, in words."""
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    detail: str | None = None


class Undecided(Struct, frozen=True):
    check: str
    kind: Kind
    reason: str


class Measurement(Struct, frozen=True):
    """A time or a peak of memory, from runs that alternated between the cells."""

    name: str
    kind: Literal["time", "memory"]
    before: float
    after: float
    ratio: float
    interval: tuple[float, float] | None
    pairs: int
    verdict: Literal["same", "differs", "noisy"]
    is_negligible: bool = False
    """It is the same because the change is too small to count, whatever its ratio."""


class Curve(Struct, frozen=True):
    name: str
    before: list[float | None]
    after: list[float | None]
    parts_at: int | None = None


class CheckComparison(Struct, frozen=True, kw_only=True):
    name: str
    revision: str
    tolerance: dict[str, float] = {}
    kinds: list[Kind] = []
    """Those that were looked for."""
    level: Level | None = None
    host: Host = Host()
    outcomes: tuple[str, str] | None = None
    values: int = 0
    """How many tensors and numbers were compared."""
    differences: list[Difference] = []
    undecided: list[Undecided] = []
    measurements: list[Measurement] = []
    curves: list[Curve] = []
    notes: list[str] = []
    runs: int = 0
    run_seconds: float = 0.0
    seconds: float = 0.0

    def is_current(self, criteria: PassCriteria) -> bool:
        """Whether the check and its tolerances are still what they were."""
        check = next((each for each in criteria.smoke.checks if each.name == self.name), None)
        expected = criteria.expected(self.level, {}).get(self.name) if self.level else None
        return bool(
            check
            and expected
            and expected.counts(self.revision, True)
            and dict(check.tolerance) == self.tolerance
        )

    @property
    def is_alarming(self) -> bool:
        """Something differs, or it is not known whether the results do. A noisy time is neither."""
        return bool(self.differences) or any(each.kind not in ("time", "memory") for each in self.undecided)


class Compared(Struct, frozen=True):
    """One side."""

    cell: str
    environment: str | None
    content: str | None


class Comparison(Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    time: str = field(default_factory=now)
    knowngood: str
    suite: str
    backend: str
    settings: RunSettings
    baseline: Compared
    candidate: Compared
    changed: Changed
    checks: list[CheckComparison]


def save(results_dir: Path, comparison: Comparison) -> Path:
    data = msgspec.json.encode(comparison) + b"\n"
    path = _path(results_dir, comparison, data)
    write_atomically(path, data)
    return path


def _path(results_dir: Path, comparison: Comparison, data: bytes) -> Path:
    time = re.sub(r"\W", "", comparison.time, flags=re.ASCII)[:30]
    return results_dir / COMPARISONS / f"{time}-{hashlib.sha256(data).hexdigest()[:16]}.json"


def _scan(results_dir: Path) -> Iterator[tuple[Comparison, bytes]]:
    for path in sorted((results_dir / COMPARISONS).glob("[!.]*.json")):
        try:
            data = path.read_bytes()
            yield msgspec.json.decode(data, type=Comparison), data
        except (msgspec.DecodeError, UnicodeError, RecursionError, OSError) as error:
            warn(f"skipped {path}: it is damaged, or from a later knowngood ({error})")


def load(results_dir: Path) -> list[Comparison]:
    """Oldest first."""
    return sorted((found for found, _ in _scan(results_dir)), key=lambda each: (each.time, each.id))


def merge(source: Path, results_dir: Path, cells: frozenset[str] | None = None) -> int:
    """Copies the comparisons between these cells, or all. Returns how many were new."""
    added = 0
    for found, data in _scan(source):
        path = _path(results_dir, found, data)
        is_wanted = cells is None or cells >= {found.baseline.cell, found.candidate.cell}
        if is_wanted and not (path.is_file() and path.read_bytes() == data):
            write_atomically(path, data)
            added += 1
    return added
