"""The badges: how many cells have which verdict, and the versions on which the project passes."""

from collections import Counter

from knowngood.evidence.model import Table
from knowngood.publish.bounds import Bound
from knowngood.publish.page import TEMPLATES
from knowngood.publish.table.summary import PARTIAL, shown_status

_GREY = "#5f6773"
# The first status that any cell has gives the colour, so green means that every cell passed on all `gpus`.
_COLOURS: dict[str, str] = {
    "failed": "#c0322b",
    "flaky": "#96600a",
    "error": "#96600a",
    "stale": _GREY,
    "not-run": _GREY,
    "cpu-only": "#2563b8",
    PARTIAL: "#2563b8",
    "passed": "#1a7f45",
}
_WORDS = {"cpu-only": "CPU only", "not-run": "not run"}
_PIXELS_PER_CHARACTER = 6.2


def render_badge(table: Table) -> str:
    rows = [row for row in table.cells if row.subject != "found"]  # Those are no cells of the matrix.
    counts = Counter(shown_status(row) for row in rows)
    present = [status for status in _COLOURS if counts[status]]
    unproven = dict.fromkeys(name for row in table.cells for name in row.unproven_gpus)
    words = _WORDS | {PARTIAL: f"not proven on {' or '.join(unproven)}"}
    message = ", ".join(f"{counts[s]} {words.get(s, s)}" for s in reversed(present)) or "no possible cell"
    if locks := sum(row.subject == "folder" for row in rows):
        message += f" ({locks} as a lock)" if locks == 1 else f" ({locks} as locks)"
    return _badge("knowngood", message, _COLOURS[present[0]] if present else _GREY)


def render_range_badge(bound: Bound) -> str:
    """As ``1.11.0 to 1.13.1 | 2.1.2``. It is amber while the project declares a version that fails."""
    message = " | ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else run[0] for run in bound.proven)
    if not message:
        return _badge(bound.name, "not proven", _GREY)
    status = "flaky" if bound.is_false else "cpu-only" if bound.is_cpu_only else "passed"
    return _badge(bound.name, message + (" (on CPU)" if bound.is_cpu_only else ""), _COLOURS[status])


def _badge(label: str, message: str, colour: str) -> str:
    return TEMPLATES.get_template("badge.svg").render(
        label=label,
        label_width=round(len(label) * _PIXELS_PER_CHARACTER) + 4,
        message=message,
        width=round(len(message) * _PIXELS_PER_CHARACTER),
        colour=colour,
    )
