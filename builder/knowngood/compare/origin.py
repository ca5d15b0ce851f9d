"""Where a difference began, whether that is a random draw, and both in words."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from knowngood.compare.distance import Events, Gap
from knowngood.compare.events import Event

_INITIALIZERS = ("torch.uniform_", "torch.normal_")
_LONGEST_TEXT = 120
_PLACES = {
    "batch": "the input batch{part}",
    "input": "the input of {name}",
    "weights": "the initial weights, in {name}",
    "output": "the output of {name}{part}",
    "gradient": "the gradient of {name}",
    "update": "the optimizer's update of {name}",
    "final": "the trained weights, in {name}",
    "draw": "{name}",
    "saved": "the tensor saved at {name}",
    "keys": "the keys of the state_dict saved at {name}",
    "loss": "the loss",
    "metric": "{name}",
}


class Origin(NamedTuple):
    gap: Gap
    words: str
    is_random: bool = False
    function: str | None = None
    """The function of torch whose draws differ, if they can be replayed."""


def find_origin(
    found: Sequence[Gap], workers: Sequence[Gap], before: Events, after: Events, is_pinned: bool
) -> Origin:
    """``found`` has the unexplained gaps in order, and ``workers`` those in the DataLoader's processes.

    ``is_pinned``: dropout has the same masks in both runs.
    """
    order = {key: index for index, key in enumerate(before)}
    own = [gap for gap in found if gap.event.kind != "draw" or gap.event.place]
    # A metric is read from the output, and so has no place among the events.
    by_time = sorted(own, key=lambda it: (it.event.kind == "metric", it.key not in order, it.event.step))
    of_each = {gap.key.series.process: gap for gap in reversed(by_time)}
    # One rank's batch changes the gradients of all.
    first = min(
        (gap for gap in by_time if gap is of_each[gap.key.series.process]),
        key=lambda it: (it.event.kind == "metric", it.event.step, it.event.kind in ("gradient", "update")),
    )
    earlier = [
        gap for gap in found[: found.index(first)] if gap.key.series.process == first.key.series.process
    ]
    in_worker = first.event.kind == "batch" and bool(workers)
    if in_worker and (inner := [it for it in workers if it.event.kind != "draw" or it.event.place]):
        earlier, cause = [*earlier, *workers[: workers.index(inner[0])]], inner[0]
    else:
        earlier, cause = [*earlier, *(workers if in_worker else ())], first

    words = describe(cause)
    if cause.event.loading or in_worker:
        words = "the input batch" + ("" if cause is first and in_worker else f", in {words}")
    if any(each.kind == "loss" for each in before.values()) and first.event.kind not in ("weights", "metric"):
        words += f", {'by' if first.event.folded else 'at'} step {first.event.step}"
    elif first.key.occurrence > 1:
        words += f", at call {first.key.occurrence}"
    if (rank := first.key.series.process.partition(",")[0]).startswith("rank ") and rank != "rank 0":
        words += f", on {rank}"
    if remark := _remark(cause, before, after):
        words += f" ({remark})"

    if cause.event.kind == "weights" and not _may_be_alike(cause):
        return Origin(first, words)
    for gap in (*earlier, cause):
        is_initializer = gap.event.name in _INITIALIZERS
        if _is_other_draw(gap) and (cause.event.kind == "weights" or not is_initializer):
            name = gap.event.name.split()[0]
            function = (
                name.removeprefix("torch.") if name.startswith("torch.") and gap not in workers else None
            )
            return Origin(
                first, words if gap is cause else f"{words}, after a draw of {name}", True, function
            )
    a, b = cause.before, cause.after
    moved = [name for name, at in a.streams.items() if b.streams.get(name, at) != at] if a and b else []
    if (cause.event.random and not is_pinned) or (cause.event.kind == "output" and moved):
        return Origin(first, words, True, "dropout")
    if moved:
        return Origin(first, f"{words}, where the generator of {moved[0]} has another state", True)
    return Origin(first, words)


def _is_other_draw(gap: Gap) -> bool:
    """Whether the same request gave other numbers."""
    a, b = gap.before, gap.after
    if not (a and b and a.kind == "draw" and (a.shape, len(a.arguments)) == (b.shape, len(b.arguments))):
        return False
    return math.dist(a.arguments, b.arguments) <= 1e-4 * math.hypot(*a.arguments)


def _may_be_alike(gap: Gap) -> bool:
    """Whether two tensors could be draws from one distribution, within five standard errors."""
    a, b = gap.before, gap.after
    if not (a and b) or a.shape != b.shape:
        return False
    error = 5 * max(a.deviation, b.deviation) / math.sqrt(max(1, a.size))
    return a.size < 4 or (abs(a.mean - b.mean) <= 1.5 * error and abs(a.deviation - b.deviation) <= error)


def describe(gap: Gap) -> str:
    event = gap.event
    if event.kind in ("text", "printed"):
        return f"what {event.place} prints" if event.place else f'the line "{_short(event.line, 60)}"'
    return _PLACES.get(event.kind, "{name}").format(name=event.name, part=f" {event.part}".rstrip())


def _remark(gap: Gap, before: Events, after: Events) -> str | None:
    a, b = gap.before, gap.after
    if not (a and b):
        return f"only the {'baseline' if a else 'candidate'} has it"
    if a.kind == "update":
        key = gap.key._replace(series=gap.key.series._replace(kind="gradient"))
        lacks = [key in side and side[key].text == "None" for side in (before, after)]
        if lacks[0] != lacks[1]:
            return f"its gradient is {'None, then zero' if lacks[0] else 'zero, then None'}"
    if a.dtype != b.dtype and a.dtype and b.dtype:
        return f"{a.dtype}, then {b.dtype}"
    if a.shape != b.shape and a.values and b.values:
        return f"shape {list(a.shape)}, then {list(b.shape)}"
    if a.size > 1 and a.not_finite != b.not_finite:
        return f"{sum(a.not_finite)} values are not finite, then {sum(b.not_finite)}"
    if a.size > 1 and abs(a.deviation - b.deviation) > 0.1 * max(a.deviation, b.deviation):
        return f"deviation {a.deviation:.3g}, then {b.deviation:.3g}"
    return f"apart by {gap.size:.2g} of its size" if a.size > 1 and a.kind != "draw" else None


def sides(gap: Gap) -> tuple[float | str | None, float | str | None]:
    """What each run has there: a number, a text, or a tensor in a few words."""
    a, b = gap.before, gap.after
    if a and b and a.kind == "keys":
        old, new = (set((each.text or "").split()) for each in (a, b))
        return _short(f"with {', '.join(sorted(old - new)) or 'no more'}"), _short(
            f"with {', '.join(sorted(new - old)) or 'no more'}"
        )
    return _shown(a) if a else None, _shown(b) if b else None


def _shown(event: Event) -> float | str:
    if event.kind == "text":
        return _short(event.line)
    if event.size == 1 and event.values:
        odd = [name for name, count in zip(("nan", "inf", "-inf"), event.not_finite, strict=False) if count]
        return odd[0] if odd else event.values[0]
    if event.size == len(event.values) and not event.not_finite:
        return f"[{', '.join(f'{each:.6g}' for each in event.values)}]"
    return f"mean {event.mean:.4g}, deviation {event.deviation:.4g}"


def _short(text: str, limit: int = _LONGEST_TEXT) -> str:
    text = " ".join(text.split())
    return text if len(text) <= limit else text[: limit - 3] + "..."
