"""The table as plain text."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from knowngood.core.model import LEVELS, SHARED_GPU, Level
from knowngood.core.text import counted, headline, one_line, printable, wrap
from knowngood.evidence.model import TROUBLE, CheckStatus, Row, Table
from knowngood.matrix.fold import fold_impossible
from knowngood.publish.bounds import Bound
from knowngood.publish.table import summary
from knowngood.publish.table.summary import PARTIAL, SIMULATED, Notes, is_simulated, levels_of, marked_status
from knowngood.publish.user_tests import Grid, find_grids
from knowngood.publish.wording import place_name

_WIDTH = 100
_EXCERPT_LINES = 8
_MOST_REASONS = 8
_MOST_GROUPS, _MOST_TESTS = 10, 5
_MOST_ALIKE = 3
"""Of the cells in which an optional check fails for one reason, so many are named with their logs."""
_RED, _GREEN, _YELLOW, _MAGENTA, _RESET = "\x1b[31m", "\x1b[32m", "\x1b[33m", "\x1b[35m", "\x1b[0m"
_COLOURS = {
    "passed": _GREEN,
    "failed": _RED,
    "cpu-only": _YELLOW,
    PARTIAL: _YELLOW,
    "flaky": _MAGENTA,
    "error": _MAGENTA,
}

Paint = Callable[[str], str]


def to_text(
    table: Table,
    bounds: Sequence[Bound] = (),
    *,
    width: int | None = None,
    colour: bool = False,
    folder: Path = Path(),
    fold: bool = True,
) -> str:
    """The table for a terminal of this width. With no width, each cell stays on one line, for grep."""
    rows, folded = fold_impossible(table.cells, _why_impossible) if fold else (table.cells, [])
    paint: Paint = _paint if colour else str
    notes = Notes()
    sections = [
        _levels(rows, notes, width, paint) if rows or not folded else iter(()),
        _legend(rows, notes, width),
        _folded(folded, width),
        *_checks(rows, width, paint),
        *_optional_failures(rows, folder, width, paint, fold),
        *(_trouble(row, folder, width, paint) for row in rows if row.status in TROUBLE),
        *_measurements(rows, width),
        *(_tests(grid, width, fold) for grid in find_grids(rows)),
        (line for bound in bounds for line in _wrap_on_terminal("project: ", bound.finding, width)),
        [summary.tally(table.cells)],
    ]
    return "\n\n".join(text for section in sections if (text := "\n".join(section))) + "\n"


def _levels(rows: Sequence[Row], notes: Notes, width: int | None, paint: Paint) -> Iterator[str]:
    """The grid of statuses. The GPU levels share one column until some cell has a result at one."""
    # Each header has an upper and a lower line.
    headers: dict[Level, tuple[str, str]] = {
        level: ("multi-" if "multi-" in level else "", level.removeprefix("multi-")) for level in LEVELS
    }
    if SHARED_GPU in levels_of(rows):
        headers[SHARED_GPU] = ("shared-", "gpu")
    gpu_statuses = [{row.levels.get(level) for level in LEVELS[3:]} for row in rows]
    if all(statuses <= {"not-run", "impossible"} for statuses in gpu_statuses):
        del headers["multi-gpu"], headers["multi-node-gpu"]
        headers["gpu"] = ("GPU", "levels")
    header = [("", "cell"), ("", "status"), *headers.values(), ("", "notes")]
    body = [
        [
            one_line(row.id),
            marked_status(row),
            *(_status(row, level) for level in headers),
            _ranges(notes.of(row)),
        ]
        for row in rows
    ]
    yield from _grid(list(zip(*header, strict=True)), body, width, paint)


def _ranges(numbers: list[int]) -> str:
    """As ``1,3-5``."""
    parts = []
    for _, pairs in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return ",".join(parts)


def _status(row: Row, level: Level) -> str:
    if row.status == "impossible":
        return "-"
    return row.levels.get(level, "-") + ("*" if is_simulated(row, level) else "")


def _legend(rows: Sequence[Row], notes: Notes, width: int | None) -> Iterator[str]:
    digits = len(str(len(notes.numbers)))
    for text, number in notes.numbers.items():
        yield from _wrap(f"{number:>{digits}}  ", text, width)
    if any(is_simulated(row, level) for row in rows for level in row.levels):
        yield f"{'*':>{digits}}  {SIMULATED}"


def _why_impossible(row: Row) -> str:
    return row.reason or "impossible"


def _folded(groups: list[list[Row]], width: int | None) -> Iterator[str]:
    """The commonest reasons of the impossible cells, each with its number of cells."""
    if not groups:
        return
    yield f"{counted(sum(map(len, groups)), 'impossible cell')}, which `knowngood table --all` lists:"
    reasons = [(_why_impossible(group[0]), len(group)) for group in groups]
    lines = reasons[:_MOST_REASONS]
    if rest := reasons[_MOST_REASONS:]:
        lines.append((f"for {counted(len(rest), 'other reason')}", sum(count for _, count in rest)))
    digits = max(len(f"{count:,}") for _, count in lines)
    for reason, count in lines:
        yield from _wrap(f"  {count:>{digits},} x ", reason, width)


def _checks(rows: Sequence[Row], width: int | None, paint: Paint) -> Iterator[Iterator[str]]:
    """As many grids as it takes to fit the columns in."""
    names, outcomes = summary.check_columns(rows)
    if not names:
        return
    room = (width or _WIDTH) - max(len(row.id) for row, _ in outcomes)
    blocks: list[list[str]] = [[]]
    used = 0
    for name in names:
        needed = 2 + max(len(name), *(len(found.get(name, "")) for _, found in outcomes))
        if blocks[-1] and used + needed > room:
            blocks.append([])
            used = 0
        blocks[-1].append(name)
        used += needed
    for block in blocks:
        body = [
            [one_line(row.id), *(one_line(found.get(name, "-")) for name in block)]
            for row, found in outcomes
            if not found.keys().isdisjoint(block)
        ]
        yield _grid([["checks, at the levels that ran", *map(one_line, block)]], body, width, paint)


def _measurements(rows: Sequence[Row], width: int | None) -> Iterator[list[str]]:
    for title, cells in summary.measurements(rows).items():
        lines, longest = [one_line(f"{title}:")], max(len(name) for name, _ in cells)
        for name, words in cells:
            if width and longest + len(words) + 4 > width:
                lines += [f"  {one_line(name)}", *_wrap("    ", words, width)]
            else:
                lines.append(f"  {one_line(name):<{longest}}  {one_line(words)}")
        yield lines


def _tests(grid: Grid, width: int | None, fold: bool) -> Iterator[str]:
    yield from _wrap_on_terminal("", f"{grid.title}: {grid.summary}", width)
    groups = grid.groups[:_MOST_GROUPS] if fold else grid.groups
    for group in groups:
        yield from _wrap_on_terminal("  ", f"{group.finding}:", width)
        shown = group.tests[:_MOST_TESTS] if fold and len(group.tests) > _MOST_TESTS + 1 else group.tests
        yield from (f"    {one_line(test)}" for test in shown)
        if more := len(group.tests) - len(shown):
            yield f"    and {counted(more, 'more test')}, which `knowngood table --all` lists"
    if more := sum(len(group.tests) for group in grid.groups[len(groups) :]):
        yield f"  and {counted(more, 'test')} with other outcomes, which `knowngood table --all` lists"


def _optional_failures(
    rows: Sequence[Row], folder: Path, width: int | None, paint: Paint, fold: bool
) -> Iterator[list[str]]:
    """The failed checks that fail no cell. Cells in which one fails for the same reason share a section."""
    alike: dict[tuple[str, str], list[tuple[Row, list[CheckStatus]]]] = {}
    for row in rows:
        failures: dict[str, list[CheckStatus]] = {}
        for check in row.checks:
            if check.status == "failed" and not (check.core or check.required):
                failures.setdefault(check.name, []).append(check)
        for name, checks in failures.items():
            alike.setdefault((name, headline(checks[0].detail or "")), []).append((row, checks))
    for (name, reason), cells in sorted(alike.items(), key=lambda item: item[0][0]):
        lines = [f"{paint('failed')}, but not required: {one_line(name)}"]
        lines += _wrap("  ", reason or "it gave no reason", width)
        shown = cells[:_MOST_ALIKE] if fold and len(cells) > _MOST_ALIKE + 1 else cells
        for row, checks in shown:
            places = (place_name(check.level, check.sm) for check in checks)
            lines += _wrap("  cell:  ", f"{row.id}, at {', '.join(places)}", width)
            if log := row.check_logs.get(name):
                lines.append(f"  log:   {one_line(str(folder / log))}")
        if more := len(cells) - len(shown):
            lines.append(f"  and {counted(more, 'more cell')}, which `knowngood table --all` lists")
        yield lines


def _trouble(row: Row, folder: Path, width: int | None, paint: Paint) -> Iterator[str]:
    yield f"{paint(marked_status(row))}: {one_line(row.id)}"
    yield from _wrap("  ", row.reason or "", width)
    lines = printable(row.excerpt or "").splitlines()
    if len(lines) > _EXCERPT_LINES:
        lines = [*lines[:2], "...", *lines[3 - _EXCERPT_LINES :]]
    if lines and not (len(lines) == 1 and lines[0].strip() in (row.reason or "")):
        yield from (f"  | {line[:300]}".rstrip() for line in lines)
    if row.cause:
        yield from _wrap("  cause: ", f"{row.cause.cause} ({row.cause.blame})", width)
        yield from _wrap("  fix:   ", row.cause.fix, width)
    if row.log:
        yield f"  log:   {one_line(str(folder / row.log))}"


def _grid(
    header: Sequence[Sequence[str]], body: Sequence[Sequence[str]], width: int | None, paint: Paint
) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*header, *body, strict=True)]
    gap = 2 if sum(widths) + 2 * (len(widths) - 1) <= (width or _WIDTH) else 1
    if width:
        # A terminal would wrap the statuses. An id that is too long gets a line of its own instead.
        widths[0] = max(2, min(widths[0], width - sum(widths[1:]) - gap * (len(widths) - 1)))
    for number, (first, *fields) in enumerate((*header, *body)):
        style = paint if number >= len(header) else str
        if len(first) > widths[0]:
            yield first
            first = ""
        parts = (
            style(text) + " " * (size - len(text)) for text, size in zip(fields, widths[1:], strict=True)
        )
        yield (" " * gap).join([first.ljust(widths[0]), *parts]).rstrip()


def _wrap(prefix: str, text: str, width: int | None) -> list[str]:
    return wrap(prefix, one_line(text), width or _WIDTH)


def _wrap_on_terminal(prefix: str, text: str, width: int | None) -> list[str]:
    """Through a pipe, a finding stays on one line, for grep."""
    return _wrap(prefix, text, width) if width else [prefix + one_line(text)]


def _paint(text: str) -> str:
    colour = _COLOURS.get(text.partition(" ")[0].rstrip("*"))
    return colour + text + _RESET if colour else text
