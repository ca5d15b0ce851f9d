"""What changed between two tables."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from knowngood.core.model import Level, Status, is_gpu_level
from knowngood.core.text import counted, headline, one_line
from knowngood.evidence.model import WORKING, CheckStatus, Evidence, Row, Table
from knowngood.evidence.table import showing
from knowngood.evidence.verdict import Query, Verdict, precedence, verdict, with_tests
from knowngood.publish.table.formats import csv_text
from knowngood.publish.table.markdown import escape, grid
from knowngood.publish.user_tests import MISSING
from knowngood.publish.wording import place_name

_FORMAT = 1
_MOST_TESTS = 10

Kind = Literal["regression", "fix", "unproven"]
_KINDS: tuple[Kind, ...] = ("regression", "fix", "unproven")
_BAD = ("failed", "flaky", "impossible", "skipped")

_Place = tuple[Level, str | None, str | None]
"""A level, a compute capability and a check."""
_State = tuple[str, str | None]


class Change(Struct, frozen=True):
    change: Kind
    """``unproven``: a pass whose evidence is now stale or missing. That says nothing against the cell."""
    cell: str
    level: Level | None
    sm: str | None
    check: str | None
    before: str
    after: str
    reason: str | None
    test: str | None = None
    """pytest's id, if the change is that of one test of the check."""


class Comparison(Struct, frozen=True):
    changes: list[Change]
    """Regressions first."""
    compared: int
    """How many cells it says something about."""
    blocked: list[Change]
    """The former passes that an error, or a result in doubt, kept from being tested."""


def compare(before: Table, after: Table) -> Comparison:
    """What changed in the cells that both tables have."""
    earlier = {row.id: row for row in before.cells}
    changes, blocked, compared = [], [], 0
    for row in after.cells:
        if (old := earlier.get(row.id)) is None:
            continue
        then = _as_last_tested(old)
        # A cell that works now has not regressed, whatever it was before.
        compared += row.status in WORKING or _was_tested(old) or (_was_tested(then) and _was_tested(row))
        doubts = {item.level for item in row.evidence if item.in_doubt}
        lost = {(change.level, change.sm) for change in _of_cell(old, row) if change.change == "unproven"}
        for change in _of_cell(then, row):
            is_in_doubt = change.level in doubts if change.level else bool(doubts)
            if change.change == "unproven" and (change.after == "error" or is_in_doubt):
                blocked.append(change)
            elif change.change == "unproven" and (change.level, change.sm) not in lost:
                continue  # It was already stale in the earlier table.
            changes.append(change)
        changes += _of_tests(then, row)
    return Comparison(sorted(changes, key=lambda change: _KINDS.index(change.change)), compared, blocked)


def _was_tested(row: Row) -> bool:
    decided = (*WORKING, "failed", "flaky")
    return row.status in decided or any(item.status in decided for item in row.evidence)


def _as_last_tested(row: Row) -> Row:
    """The row with what each stale test found when it ran.

    A table that is made after an edit of the code, and before the next run, is all stale. It must still
    serve as a baseline.
    """
    if not any(item.status == "stale" for item in row.evidence):
        return row
    evidence = [replace(item, status=_last_status(item), in_doubt=False) for item in row.evidence]
    then = with_tests(row.cell_evidence, evidence, row.level_reasons)
    status = verdict(then, Query()).status if row.status == "stale" else row.status
    return showing(row, then, Verdict(status, row.reason))


def _last_status(item: Evidence) -> Status:
    if item.status != "stale":
        return item.status
    # A table of 0.2 does not say. To take it for a pass can raise a false alarm, but hides no regression.
    return item.last_status or ("failed" if item.in_doubt else "passed")


def format_changes(changes: list[Change], format: str, *, fold: bool = True) -> str:
    if format == "json":
        return msgspec.json.encode({"format": _FORMAT, "changes": changes}).decode() + "\n"
    if format == "csv":
        return csv_text([Change.__struct_fields__, *map(msgspec.structs.astuple, changes)])
    regressions, fixes, unproven = ([change.change for change in changes].count(kind) for kind in _KINDS)
    total = f"{counted(regressions, 'regression')}, {fixes:,} fix{'' if fixes == 1 else 'es'}"
    total += f", {unproven:,} no longer proven\n" if unproven else "\n"
    if not changes:
        return total
    if fold:
        changes = list(_folded(changes))
    if format == "markdown":
        body = [
            [
                escape(text)
                for text in (each.change, each.cell, _where(each), each.before, each.after, each.reason or "")
            ]
            for each in changes
        ]
        return f"{grid(['change', 'cell', 'where', 'before', 'after', 'reason'], body)}\n\n{total}"
    lines = (
        f"{each.change:<10}  {each.cell}  {_where(each)}: {each.before} -> {each.after}"
        + (f" ({each.reason})" if each.reason else "")
        for each in changes
    )
    return "".join(f"{one_line(line)}\n" for line in lines) + total


def _folded(changes: list[Change]) -> Iterator[Change]:
    """Of many tests that changed alike in one cell, the first few and a count."""
    for _, run in groupby(changes, lambda change: replace(change, test=change.test and "any")):
        alike = list(run)
        if len(alike) > _MOST_TESTS + 1:
            alike[_MOST_TESTS:] = [replace(alike[0], test=f"{len(alike) - _MOST_TESTS:,} more tests (--all)")]
        yield from alike


def _where(change: Change) -> str:
    place = place_name(change.level or "cell", change.sm)
    check = f"{change.check} at {place}" if change.check else place
    return f"{change.test} in {check}" if change.test else check


def _of_tests(before: Row, after: Row) -> list[Change]:
    """The tests that newly fail, pass again or no longer run. A check that was red before can hide those."""
    changes = []
    for check in (check for check in after.checks if check.tests):
        then, otherwise = _earlier_tests(before, check)
        for test in sorted(then.keys() | check.tests.keys()) if otherwise else ():
            was, status = then.get(test, otherwise), check.tests.get(test, MISSING)
            kind: Kind
            if status == "failed" and was != "failed":
                kind = "regression"
            elif (was, status) == ("failed", "passed"):
                kind = "fix"
            elif was == "passed" and status != "passed":
                kind = "unproven"
            else:
                continue
            changes.append(Change(kind, after.id, check.level, check.sm, check.name, was, status, None, test))
    return sorted(changes, key=lambda it: (it.check, it.level, it.sm or "", it.change, it.before, it.after))


def _earlier_tests(before: Row, check: CheckStatus) -> tuple[Mapping[str, str], str]:
    """The outcomes that the check's tests had, and that of any other test. That is empty if none ran."""
    for old in before.checks:
        if old.tests and (old.name, old.level, old.sm) == (check.name, check.level, check.sm):
            return old.tests, MISSING
    # A stale test keeps only the names of the tests that failed.
    for item in before.evidence:
        if (item.level, item.sm) == (check.level, check.sm) and check.name in item.last_failed_tests:
            return dict.fromkeys(item.last_failed_tests[check.name], "failed"), "not failing"
    return {}, ""


def _of_cell(before: Row, after: Row) -> list[Change]:
    def whole(kind: Kind) -> Change:
        return Change(kind, after.id, None, None, None, before.status, after.status, after.reason)

    then, now = _states(before), _states(after)
    for item in before.evidence:
        for name, last in item.last_checks.items():
            then.setdefault((item.level, item.sm, name), (last, None))
    no_image = after.status in ("failed", "impossible") and after.image is None and after.subject == "image"
    if no_image and (before.status in WORKING or any(was == "passed" for was, _ in then.values())):
        return [whole("regression")]
    changes = []
    for place, (was, _) in then.items():
        level, sm, check = place
        status, reason = now.get(place, ("not-run", after.level_reasons.get(level)))
        if after.status == "error" and status == "stale":  # The lock or the build ended in the error.
            status, reason = after.status, after.reason
        if (place in now or not check) and (kind := _kind(was, status)):
            changes.append(Change(kind, after.id, level, sm, check, was, status, reason and headline(reason)))
    # The cell's own change is listed only where no level shows each, as when each fails on a new GPU.
    kind = _kind(before.status, after.status)
    if kind and not any(change.change == kind and not change.check for change in changes):
        changes.insert(0, whole(kind))
    return changes


def _kind(before: str, after: str) -> Kind | None:
    if before in WORKING and after not in WORKING:
        return "regression" if after in _BAD else "unproven"
    return "fix" if before in _BAD and after in WORKING else None


def _states(row: Row) -> dict[_Place, _State]:
    states: dict[_Place, _State] = {}
    if row.status == "impossible":
        return states
    on_gpu = [item for item in row.evidence if is_gpu_level(item.level)]
    for level, status in row.levels.items():
        if all(item.level != level for item in on_gpu):
            states[level, None, None] = (status, row.level_reasons.get(level))
    for item in sorted(on_gpu, key=precedence):
        states.setdefault((item.level, item.sm, None), (item.status, item.reason))
    for check in row.checks:
        if not (check.core or check.required) and check.status != "skipped":
            states[check.level, check.sm, check.name] = (check.status, check.detail)
    return states
