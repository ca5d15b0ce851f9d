"""Stored comparisons: in words, and as the page draws them."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from knowngood.core.model import Plan
from knowngood.core.text import counted
from knowngood.evidence import comparison, store
from knowngood.evidence.comparison import CheckComparison, Compared, Comparison, Difference, Measurement
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.found import as_read
from knowngood.evidence.model import Row, Table
from knowngood.evidence.record import RunSettings
from knowngood.evidence.redaction import public_redactor
from knowngood.publish.training import rounded
from knowngood.publish.wording import place_name

_NAMES = {
    "step_seconds": "a step",
    "seconds": "the run",
    "peak_memory": "peak",
    "peak_gpu_memory": "peak on the GPU",
}
_MOST_TESTS = 20
_WORTH_A_PLOT = {"step_seconds": 0.001, "seconds": 0.2, "peak_memory": 64e6}


class Line(NamedTuple):
    """One row of the table that the terminal and the page show for a check."""

    status: str
    """``differs``, ``same`` or ``undecided``."""
    kind: str
    name: str = ""
    before: str = ""
    after: str = ""
    remark: str = ""


def lines(check: CheckComparison) -> list[Line]:
    found = []
    outcomes = [each for each in check.differences if each.kind == "outcome"]
    if check.outcomes and not outcomes and all(each.kind != "outcome" for each in check.undecided):
        found.append(Line("same", "outcome", "", *check.outcomes))
    found += map(_of_difference, outcomes[:_MOST_TESTS])
    if more := outcomes[_MOST_TESTS:]:
        found.append(Line("differs", "outcome", f"{counted(len(more), 'more test')}"))
    values = [each for each in check.differences if each.kind in ("value", "random")]
    found += map(_of_difference, values)
    if check.values and not values and all(each.kind != "value" for each in check.undecided):
        found.append(Line("same", "value", remark=f"in all {check.values:,} that were compared"))
    found += map(_of_measurement, check.measurements)
    return found + [Line("undecided", it.kind) for it in check.undecided if it.kind not in ("time", "memory")]


def explanations(check: CheckComparison) -> list[str]:
    """The sentences that go under the table."""
    found = []
    for each in check.differences:
        if each.kind == "random":
            found.append(f"the random stream has changed, first in {each.began}; {each.detail}")
        elif each.kind == "value" and each.began:
            found.append(f"{f'{each.detail}, ' if each.detail else ''}it began in {each.began}")
        elif each.detail:
            found.append(each.detail)
    found += [
        it.reason for it in check.undecided if it.kind not in ("time", "memory") or not check.measurements
    ]
    if check.outcomes == ("passed", "passed") and "value" in check.kinds and not check.values and not found:
        found.append("no values were compared: it showed no tensor, loss, metric or printed number")
    return [
        text[0].upper() + text[1:].removesuffix(".") + "." for text in dict.fromkeys([*found, *check.notes])
    ]


def _of_difference(found: Difference) -> Line:
    before, after = _apart(found.before, found.after)
    unit = "step" if found.name == "loss" or found.step is None or " " in found.name else "reading"
    remark = f"from {unit} {found.step}" if found.step is not None else ""
    return Line("differs", found.kind, "" if found.name == found.check else found.name, before, after, remark)


def _apart(*values: float | str | None) -> list[str]:
    """With enough digits to tell the two from each other."""
    for digits in range(4, 18):
        texts = ["none" if it is None else it if isinstance(it, str) else f"{it:.{digits}g}" for it in values]
        if len(set(texts)) > 1 and not any("e+0" in text for text in texts):
            break
    return texts


def _of_measurement(found: Measurement) -> Line:
    status = "undecided" if found.verdict == "noisy" else found.verdict
    interval = " ({:.2f} to {:.2f})".format(*found.interval) if found.interval else ""
    remark = f"x{found.ratio:.2f}{interval}"
    if found.is_negligible:
        remark = "by too little to count"
    elif status == "undecided":
        remark = f"too noisy to say: {remark}"
    before, after = (amount(found.name, each) for each in (found.before, found.after))
    return Line(status, found.kind, _NAMES.get(found.name, found.name), before, after, remark)


def amount(name: str, value: float) -> str:
    if name not in _NAMES:
        return f"{value:.4g}"
    if name.startswith("peak"):
        return f"{value / 1e9:.2f} GB" if value >= 1e9 else f"{value / 1e6:.0f} MB"
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:,.2f} s"


def title(check: CheckComparison) -> str:
    return f"{check.name} at {place_name(check.level, check.host.sm)}" if check.level else check.name


def current(plan: Plan, table: Table) -> list[Comparison]:
    """The comparisons that still hold for the table's cells, with nothing private in them.

    Of each check, pair of cells, level and kind of GPU, the newest counts.
    """
    if not (stored := comparison.load(plan.results_dir)):
        return []
    rows, criteria = {row.id: row for row in table.cells}, PassCriteria.of(plan.smoke, plan.folder)
    hide, seen, found = public_redactor(table, plan).hide, set(), []

    def text(value: Any) -> Any:
        return hide(value) if isinstance(value, str) else value

    def cleaned(check: CheckComparison) -> CheckComparison:
        fields = ("name", "before", "after", "began", "detail")
        return replace(
            check,
            differences=[
                replace(it, **{key: text(getattr(it, key)) for key in fields}) for it in check.differences
            ],
            undecided=[replace(it, reason=hide(it.reason)) for it in check.undecided],
            notes=[*map(hide, check.notes)],
        )

    for each in reversed(stored):
        sides = (each.baseline, each.candidate)
        if each.settings == criteria.settings and all(_is_still(it, rows.get(it.cell), plan) for it in sides):
            checks = []
            for check in (it for it in each.checks if it.is_current(criteria)):
                key = (each.baseline.cell, each.candidate.cell, check.name, check.level, check.host.sm)
                checks += [] if key in seen else [cleaned(check)]
                seen.add(key)
            found += [replace(each, checks=checks, settings=RunSettings())] if checks else []
    return found


def _is_still(side: Compared, row: Row | None, plan: Plan) -> bool:
    """Whether the cell has the same lock or, if it is an existing image, its name the same content."""
    if row is None or side.environment:
        return row is not None and row.environment == side.environment
    cell = next((cell for cell in plan.cells if cell.id == side.cell and cell.image), None)
    return cell is not None and as_read(cell, store.load(plan.results_dir, cell.ids)).content == side.content


def page_data(comparisons: Sequence[Comparison]) -> Iterator[dict[str, Any]]:
    for each in comparisons:
        for check in each.checks:
            yield {
                "baseline": each.baseline.cell,
                "candidate": each.candidate.cell,
                "changed": each.changed,
                "date": each.time[:10],
                "title": title(check),
                "sm": check.host.sm,
                "host": [check.host.id, check.host.gpu, each.backend],
                "lines": lines(check),
                "explanations": explanations(check),
                "curves": [
                    (it.name, rounded(it.before), rounded(it.after), it.parts_at)
                    for it in check.curves
                    if any(value is not None for value in (*it.before, *it.after))
                ],
                "measurements": [*map(_point, check.measurements)],
            }


def _point(found: Measurement) -> dict[str, Any]:
    return {
        "label": f"{found.kind}, {_NAMES.get(found.name, found.name)}",
        "amounts": [amount(found.name, found.before), amount(found.name, found.after)],
        "ratio": found.ratio,
        "interval": found.interval,
        "verdict": found.verdict,
        "is_plotted": found.verdict != "same" or found.after > _WORTH_A_PLOT.get(found.name, 0),
    }
