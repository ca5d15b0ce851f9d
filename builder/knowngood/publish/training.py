"""What a check measured while it trained: in a few words, and as the curves that the page draws."""

from collections.abc import Iterator, Sequence

from knowngood.core.text import counted
from knowngood.evidence.model import CheckStatus, Row
from knowngood.evidence.record import Measures

Series = list[float | None]
_MEMORY = {"peak_memory": "peak memory", "peak_gpu_memory": "peak GPU memory"}


def measured_checks(rows: Sequence[Row]) -> Iterator[tuple[Row, CheckStatus]]:
    runs = ((row, check) for row in rows for check in row.checks)
    return (
        (row, check) for row, check in runs if check.user and check.measures and check.status != "skipped"
    )


def curves(measures: Measures) -> dict[str, Series]:
    """The loss and then each metric, if any of its values is known."""
    found = {
        name: values
        for name, values in measures.items()
        if isinstance(values, list) and any(value is not None for value in values)
    }
    return dict(sorted(found.items(), key=lambda item: item[0] != "loss"))


def rounded(values: Series) -> Series:
    """With no more digits than a chart needs, to keep the page small."""
    return [value and float(f"{value:.6g}") for value in values]


def describe_measures(measures: Measures) -> str:
    """As ``20 steps, loss 4.17 -> 2.93, 35 ms a step, peak memory 412 MB``."""
    loss, seconds = measures.get("loss"), measures.get("step_seconds")
    parts = []
    if isinstance(loss, list):
        parts.append(counted(len(loss), "step"))
        if not any(value is not None for value in loss):
            parts.append("no loss recorded")
    for name, values in curves(measures).items():
        ends = [values[0], values[-1]][: len(values)]
        parts.append(f"{name} {' -> '.join('unknown' if it is None else _number(it) for it in ends)}")
    if isinstance(seconds, float | int):
        parts.append(f"{_number(seconds * 1000, 3)} ms a step" if seconds < 1 else f"{seconds:,.1f} s a step")
    for name, words in _MEMORY.items():
        if isinstance(size := measures.get(name), float | int):
            parts.append(f"{words} {size / 1e9:.1f} GB" if size >= 1e9 else f"{words} {size / 1e6:.0f} MB")
    return ", ".join(parts)


def _number(value: float, digits: int = 4) -> str:
    return f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{value:.{digits}g}"
