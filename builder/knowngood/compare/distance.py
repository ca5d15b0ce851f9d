"""How far two runs are apart at each event, and how much of that rounding and noise explain."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from knowngood.compare.events import Event, Key, Series

TENSORS, PRINTED = 1e-5, 1e-4
"""Relative differences that one operation in float32 may make, and that count as none in a printed number."""
IDENTICAL = 1e-11
"""Sketches of the same tensor differ by less, since they are summed in float64."""
LIGHT = ("loss", "metric", "text", "printed")
"""The kinds that a run has even if its tensors are not traced."""

_NEAR_ZERO = 1e-6
_HALF = {"float16": 1e-3, "bfloat16": 8e-3}
_NOISE_MARGIN, _JITTER_MARGIN = 10, 4
_LOOK_AHEAD = 2
_OF_PARAMETERS = ("gradient", "update", "final")

Events = Mapping[Key, Event]


class Gap(NamedTuple):
    """One event at which two runs are not identical."""

    key: Key
    before: Event | None
    after: Event | None
    size: float
    """Relative. It is infinite if the two are of another shape or text, or one is missing."""

    @property
    def event(self) -> Event:
        found = self.before or self.after
        assert found
        return found

    @property
    def scale(self) -> float:
        return max(each.norm for each in (self.before, self.after) if each)


def gaps(before: Events, after: Events) -> list[Gap]:
    """In the order of the baseline's events, and then those that only the candidate has."""
    found = []
    known = [{key.series for key in side} for side in (before, after)]
    moved = _moved(before, after)
    taken = set(moved.values())
    for key in itertools.chain(before, (key for key in after if key not in before and key not in taken)):
        a, b = before.get(key), after.get(moved.get(key, key))
        if a and b:
            size = _distance(a, b)
        else:
            size = math.inf if _is_missed(a or after[key], key.series in known[b is None]) else 0.0
        if size > IDENTICAL:
            found.append(Gap(key, a, b, size))
    return found


def _moved(before: Events, after: Events) -> dict[Key, Key]:
    """Pairs the results that the two runs got from other lines, as in a branch for each release."""
    groups: dict[object, tuple[list[Key], list[Key]]] = {}
    for index, (side, other) in enumerate(((before, after), (after, before))):
        for key, event in side.items():
            if key not in other and not event.detail and (event.place or event.kind in ("saved", "output")):
                groups.setdefault((key.series._replace(name=""), key.step), ([], []))[index].append(key)
    return {
        a: b for old, new in groups.values() if len(old) == len(new) for a, b in zip(old, new, strict=True)
    }


def _is_missed(event: Event, has_series: bool) -> bool:
    """Whether it says something that only one run has it. A library may call what it likes, and how often."""
    if event.late or event.detail or event.folded:
        return False
    return event.kind in ("loss", "metric", "text") or (
        has_series and (event.kind == "batch" or (bool(event.place) and event.kind != "printed"))
    )


def _distance(a: Event, b: Event) -> float:
    if a.kind == "gradient" and "None" in (a.text, b.text):
        return float(bool(a.norm or b.norm))
    if a.shape != b.shape or len(a.values) != len(b.values):
        is_a_library_matter = not a.place and a.kind in ("input", "output", "draw")
        return 0.0 if is_a_library_matter else math.inf
    if a.text != b.text or a.not_finite != b.not_finite:
        return math.inf
    return 0.0 if a.values == b.values else math.dist(a.values, b.values) / (max(a.norm, b.norm) or 1.0)


class _Envelope:
    """For each series, the widest gap up to each step."""

    def __init__(self) -> None:
        self._widest: dict[object, dict[int, float]] = {}
        self._running: dict[object, tuple[list[int], list[float]]] = {}

    def add(self, group: object, step: int, size: float) -> None:
        steps = self._widest.setdefault(group, {})
        steps[step] = max(size, steps.get(step, 0.0))
        self._running.pop(group, None)

    def at(self, group: object, step: float) -> float:
        if group not in self._running:
            pairs = sorted(self._widest.get(group, {}).items())
            self._running[group] = (
                [it for it, _ in pairs],
                [*itertools.accumulate((it for _, it in pairs), max)],
            )
        steps, sizes = self._running[group]
        count = bisect.bisect_right(steps, step + _LOOK_AHEAD)
        return sizes[count - 1] if count else 0.0


class Limits:
    """What is no difference. ``tolerance`` is the check's own table."""

    def __init__(self, tolerance: Mapping[str, float]) -> None:
        self._tolerance = tolerance
        self._own = tolerance.get("value", tolerance.get("loss"))
        self._noise, self._jitter = _Envelope(), _Envelope()

    def own(self, event: Event) -> float | None:
        """The tolerance that the check sets for this event, if any."""
        return self._tolerance.get(event.name, self._own) if event.kind in ("loss", "metric") else self._own

    def is_result(self, event: Event) -> bool:
        """Gradients and weights are too, unless the check allows its results more room than rounding."""
        if event.kind in _OF_PARAMETERS:
            return not self._own
        return not event.detail

    def rounding(self, gap: Gap) -> float:
        """The relative gap that is no difference, whatever came before it."""
        a, b, scale = gap.before, gap.after, gap.scale or 1.0
        if (own := self.own(gap.event)) is not None or not (a and b):
            return own or 0.0
        if a.kind in LIGHT:
            unit = min(filter(None, (a.unit, b.unit)), default=0.0)
            if a.dtype == b.dtype == "int":
                return 0.0  # A count, or an index.
            return (TENSORS if a.kind == "loss" else PRINTED) + max(_NEAR_ZERO, 1.001 * unit) / scale
        if not any("float" in each.dtype or "complex" in each.dtype for each in (a, b)):
            return 0.0
        half = min(_HALF.get(each.dtype, 0.0) for each in (a, b))
        if a.kind in ("update", "final"):
            return max(half, TENSORS / 10 + 10 * TENSORS * max(a.moved, b.moved) / scale)
        return max(half, TENSORS)

    def learn_noise(self, found: Iterable[Gap]) -> None:
        """From two runs of one cell."""
        for gap in found:
            self._noise.add(gap.key.series, _step_for_noise(gap), gap.size)
            if self.is_result(gap.event) and gap.event.kind not in (*LIGHT, *_OF_PARAMETERS):
                self._noise.add("tensors", gap.event.step, gap.size)  # They have too few repeats each.

    def learn_jitter(self, found: Iterable[Gap]) -> None:
        """From the baseline, and a run of it whose tensors were disturbed."""
        for gap in found:
            self._jitter.add(gap.key.series, gap.event.step, gap.size)
            # A value that crosses zero may move any one parameter, so each is allowed what any has moved.
            if gap.event.kind in _OF_PARAMETERS and math.isfinite(gap.size):
                self._jitter.add(gap.event.kind, gap.event.step, gap.size * gap.scale)

    def beyond_rounding(self, found: Iterable[Gap]) -> Iterator[Gap]:
        return (gap for gap in found if gap.size > self.rounding(gap))

    def unexplained(self, found: Iterable[Gap]) -> list[Gap]:
        return [gap for gap in self.beyond_rounding(found) if gap.size > self._measured(gap)]

    def _measured(self, gap: Gap) -> float:
        series: Series = gap.key.series
        noise = self._noise.at(series, gap.event.step)
        if series.kind not in LIGHT:
            noise = max(noise, self._noise.at("tensors", gap.event.step))
        if self.own(gap.event) is not None:
            return _NOISE_MARGIN * noise
        pooled = self._jitter.at(series.kind, gap.event.step) / (gap.scale or 1.0)
        return max(
            _NOISE_MARGIN * noise, _JITTER_MARGIN * max(pooled, self._jitter.at(series, gap.event.step))
        )


def _step_for_noise(gap: Gap) -> int:
    """A printed number that varies once is a time or the like, and so may have varied at any step."""
    return 0 if gap.event.kind in ("text", "printed") else gap.event.step
