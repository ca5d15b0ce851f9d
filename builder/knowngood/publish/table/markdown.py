"""The table as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence

from knowngood.core.text import counted, one_line, printable
from knowngood.evidence.model import TROUBLE, Row, Table
from knowngood.publish.bounds import Bound
from knowngood.publish.table.summary import (
    SIMULATED,
    Notes,
    check_columns,
    is_simulated,
    levels_of,
    marked_status,
    measurements,
    tally,
)
from knowngood.publish.user_tests import Grid, find_grids

_MOST_COLUMNS, _MOST_GROUPS, _MOST_TESTS = 8, 20, 10
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
# Markup anywhere; what makes a bare link or a mention; and what opens a block at the start of a line.
_MARKUP = re.compile(
    r"[<>&\\`*\[\]|~$#@]|(?<![a-z0-9])_|_(?![a-z0-9])|:(?=//)|(?<=www)\.|^[-+=]", re.IGNORECASE
)


def to_markdown(table: Table, bounds: Sequence[Bound] = (), *, fold: bool = True) -> str:
    notes, levels = Notes(), levels_of(table.cells)
    body = [
        [
            escape(row.id),
            f"**{marked_status(row)}**",
            *(row.levels.get(level, "") + (r"\*" if is_simulated(row, level) else "") for level in levels),
            ", ".join(map(str, notes.of(row))),
        ]
        for row in table.cells
    ]
    sections = [
        grid(["cell", "status", *levels, "notes"], body),
        "\n".join(f"{number}. {escape(text)}" for text, number in notes.numbers.items()),
    ]
    if any(is_simulated(row, level) for row in table.cells for level in levels):
        sections.append(rf"\* {SIMULATED}")
    names, outcomes = check_columns(table.cells)
    if names:
        body = [[escape(row.id), *(escape(found.get(name, "")) for name in names)] for row, found in outcomes]
        sections.append(grid(["checks, at the levels that ran", *map(escape, names)], body))
    sections.append("\n".join(f"- The project: {escape(bound.finding)}" for bound in bounds))
    for tests in find_grids(table.cells):
        sections += _tests(tests, fold)
    for title, cells in measurements(table.cells).items():
        sections.append(grid(["cell", escape(title)], ([*map(escape, fields)] for fields in cells)))
    for row in table.cells:
        if row.status in TROUBLE:
            sections += _trouble(row)
    return "\n\n".join(section for section in (*sections, tally(table.cells)) if section) + "\n"


def escape(text: str) -> str:
    text = _MARKUP.sub(lambda match: _ENTITIES.get(match[0]) or f"\\{match[0]}", one_line(text).strip())
    return re.sub(r"^(\d+)([.)](?: |$))", r"\1\\\2", text)


def grid(header: Sequence[str], body: Iterable[Sequence[str]]) -> str:
    """The fields must be escaped already."""
    return "\n".join(f"| {' | '.join(fields)} |" for fields in (header, ["---"] * len(header), *body))


def _tests(tests: Grid, fold: bool) -> Iterator[str]:
    """A line for each test. Many cells would make the lines unreadable, so then only the finding is given."""
    yield f"**{escape(tests.title)}**: {tests.summary}"
    columns = len(tests.cells) if len(tests.cells) <= _MOST_COLUMNS else 0
    body = [
        [
            escape(test),
            *(f"**{it}**" if it == "failed" else it for it in group.outcomes[:columns]),
            "the same" if number and len(tests.cells) > 1 else escape(group.finding),
        ]
        for group in tests.groups[: _MOST_GROUPS if fold else None]
        for number, test in enumerate(group.tests[: _MOST_TESTS if fold else None])
    ]
    if body:
        yield grid(["test", *map(escape, tests.labels[:columns]), "finding"], body)
    if more := sum(len(group.tests) for group in tests.groups) - len(body):
        yield f"And {counted(more, 'more test')}, which `knowngood table --all` lists."


def _trouble(row: Row) -> Iterator[str]:
    yield f"**{row.status}**: {escape(row.id)}: {escape(row.reason or '')}"
    if row.excerpt:
        excerpt = printable(row.excerpt)
        fence = "`" * max(3, 1 + max(map(len, re.findall("`+", excerpt)), default=0))
        yield f"{fence}text\n{excerpt}\n{fence}"
    if row.cause:
        cause, fix = escape(row.cause.cause.rstrip(".")), escape(row.cause.fix)
        yield f"Cause ({row.cause.blame}): {cause}. Fix: {fix}"
