"""A comparison as the terminal shows it, and as JSON."""

from collections.abc import Iterator, Sequence

from knowngood.core.text import counted, one_line, wrap
from knowngood.evidence.comparison import Changed, CheckComparison, Comparison, Curve
from knowngood.publish.comparisons import explanations, lines, title

_MOST_PACKAGES = 12
_MOST_CURVES = 3
_ROWS, _COLUMNS = 7, 60


def document(found: Comparison) -> dict[str, object]:
    return {
        "baseline": found.baseline.cell,
        "candidate": found.candidate.cell,
        "changed": found.changed,
        "differences": [each for check in found.checks for each in check.differences],
        "undecided": [each for check in found.checks for each in check.undecided],
        "checks": [
            {name: getattr(check, name) for name in ("name", "level", "outcomes", "values", "measurements")}
            | {name: getattr(check, name) for name in ("notes", "runs", "run_seconds", "seconds")}
            for check in found.checks
        ],
    }


def to_text(found: Comparison, width: int) -> Iterator[str]:
    yield from (f"A  {found.baseline.cell}", f"B  {found.candidate.cell}", "")
    yield from wrap("", _packages(found.changed), width)
    for check in found.checks:
        yield from ("", f"{title(check)}, in {counted(check.runs, 'run')}")
        yield from check_text(check, width)
    differences = sum(len(check.differences) for check in found.checks)
    if differences:
        yield from ("", f"{counted(differences, 'difference')}.")
    elif any(check.is_alarming for check in found.checks):
        yield from ("", "It is not known whether the results differ.")
    else:
        is_noisy = any(check.undecided for check in found.checks)
        yield from ("", "No difference" + (", but for what was too noisy to say." if is_noisy else "."))


def _packages(changed: Changed) -> str:
    """NVIDIA's libraries come last, since a new torch brings a dozen."""
    names = sorted(changed, key=lambda name: (name.startswith("nvidia-"), None in changed[name]))
    shown = [f"{name} {changed[name][0] or 'none'} -> {changed[name][1] or 'none'}" for name in names]
    more = f", and {len(shown) - _MOST_PACKAGES} more (--json lists them)" if shown[_MOST_PACKAGES:] else ""
    return f"Changed: {', '.join(shown[:_MOST_PACKAGES])}{more}" if shown else "They hold the same packages."


def check_text(check: CheckComparison, width: int) -> Iterator[str]:
    rows = [("", "", "A", "B", "")]
    for line in lines(check):
        status = line.status.upper() if line.status == "differs" else line.status
        rows.append(
            (
                status,
                f"{line.kind}{f': {line.name}' if line.name else ''}",
                line.before,
                line.after,
                line.remark,
            )
        )
    cells = [[one_line(each) for each in row] for row in rows]
    widths = [min(60, max(len(row[at]) for row in cells)) for at in range(5)]
    for row in cells:
        yield ("  " + "  ".join(text.ljust(size) for text, size in zip(row, widths, strict=True))).rstrip()
    for sentence in explanations(check):
        yield from wrap("  ", one_line(sentence), width)
    parted = [curve for curve in check.curves if curve.parts_at]
    for curve in (parted or check.curves[:1])[:_MOST_CURVES]:
        yield from plot(curve, min(_COLUMNS, max(10, width - 16)))


def plot(curve: Curve, columns: int) -> list[str]:
    """Both series on one scale, with a mark under the step at which they part."""
    known = [each for each in (*curve.before, *curve.after) if each is not None]
    count = max(len(curve.before), len(curve.after))
    if count < 2 or not known:
        return []
    low, high = min(known), max(known)
    columns = min(columns, 3 * count - 2)
    grid = [[" "] * columns for _ in range(_ROWS if high > low else 1)]

    def column(index: int) -> int:
        return round(index * (columns - 1) / (count - 1))

    def draw(values: Sequence[float | None], mark: str) -> None:
        for at, value in {column(index): it for index, it in enumerate(values) if it is not None}.items():
            row = grid[round((high - value) / (high - low) * (_ROWS - 1)) if high > low else 0]
            row[at] = mark if row[at] == " " else "*"

    draw(curve.before, "A")
    draw(curve.after, "B")
    labels = {len(grid) - 1: f"{low:.4g}", 0: f"{high:.4g}"}
    unit, axis = "step" if curve.name == "loss" else "reading", ["-"] * columns
    if curve.parts_at:
        axis[min(columns - 1, column(curve.parts_at - 1))] = "^"
    parting = f", ^ {unit} {curve.parts_at}" if curve.parts_at else ""
    return [
        "",
        f"  {curve.name} over {counted(count, unit)} (* both{parting})",
        *(f"  {labels.get(at, ''):>10} |{''.join(row)}".rstrip() for at, row in enumerate(grid)),
        f"  {'':>10} +{''.join(axis)}",
    ]
