"""What the text and Markdown tables both say: numbered notes, the checks worth a column, and measurements."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from knowngood.core.model import ALL_LEVELS, LEVELS, SHARED_GPU, UNKNOWN, Level, suite_level
from knowngood.core.text import counted, one_line
from knowngood.evidence.hardware import cpu_ops_reason
from knowngood.evidence.model import EXTENSIONS, TROUBLE, CheckStatus, Row
from knowngood.evidence.outcomes import ONE_PROCESS
from knowngood.evidence.table import passes_of_lock_alone
from knowngood.evidence.verdict import Query, verdict
from knowngood.facts.gpus import gpu_name
from knowngood.publish.training import describe_measures, measured_checks
from knowngood.publish.wording import place_name

SIMULATED = "The nodes were simulated: they shared one machine."
_SHARED = "two ranks were simulated on one GPU, which says nothing about several"
_MARKS = {"image": "", "folder": " (lock)", "found": " (found)"}
PARTIAL = "partial"
"""How a cell is shown that has passed, but not on every GPU that the matrix names."""

_TALLY_ORDER = ("passed", PARTIAL, "cpu-only", "failed", "flaky", "error", "stale", "not-run", "impossible")


class Notes:
    """Reasons, numbered as they first appear, so that cells share them."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}

    def of(self, row: Row) -> list[int]:
        texts = (one_line(text) for text in _remarks(row))
        return sorted({self.numbers.setdefault(text, len(self.numbers) + 1) for text in texts})


def shown_status(row: Row) -> str:
    return PARTIAL if row.unproven_gpus else row.status


def marked_status(row: Row) -> str:
    """The status, and what it is about if that is not an image."""
    return shown_status(row) + _MARKS[row.subject]


def levels_of(rows: Iterable[Row]) -> tuple[Level, ...]:
    """The levels that get a column."""
    return ALL_LEVELS if any(SHARED_GPU in row.levels for row in rows) else LEVELS


def subject_note(row: Row) -> str | None:
    """What the row's statuses prove, if that is not an image that knowngood built."""
    if row.subject == "found":
        return "an environment as found: it proves that list of packages, and is never picked"
    if row.existing:
        versions = f", with Python {row.python} and torch {row.torch}" if row.torch != UNKNOWN else ""
        cuda = f" for CUDA {row.cuda}" if row.cuda not in (None, "cpu") else ""
        digest = re.search(r"sha256:\w{12}", row.image or "")
        return f"the existing image {row.existing}{f' ({digest[0]})' if digest else ''}{versions}{cuda}"
    levels = [item.level for item in passes_of_lock_alone(row)]
    where = f"{_named(levels)}: " if levels and any(item.subject == "image" for item in row.evidence) else ""
    return (
        f"{where}tested in a folder, which proves the lock and no image" if row.subject == "folder" else None
    )


def is_simulated(row: Row, level: Level) -> bool:
    if not suite_level(level).startswith("multi-node"):
        return False
    status = row.levels.get(level)
    return any(item.simulated for item in row.evidence if item.level == level and item.status == status)


def gpus_passed(row: Row) -> list[str]:
    """The GPUs for which ``pick`` would give the cell."""
    proven = [
        sm
        for sm in {item.sm for item in row.evidence}
        if sm and verdict(row.cell_evidence, Query(sm=sm)).works
    ]
    passed = (item for item in row.evidence if item.status == "passed" and item.sm in proven)
    return list(dict.fromkeys(gpu_name(item.gpu, item.sm) for item in passed))


def tally(rows: Sequence[Row]) -> str:
    statuses = [marked_status(row) for row in rows]
    order = (status + mark for status in _TALLY_ORDER for mark in _MARKS.values())
    parts = (f"{statuses.count(status):,} {status}" for status in order if status in statuses)
    return f"{counted(len(rows), 'cell')}: {', '.join(parts)}" if rows else "0 cells"


def check_columns(rows: Sequence[Row]) -> tuple[list[str], list[tuple[Row, dict[str, str]]]]:
    """The user's own and required checks, and the capabilities that some cell lacks, with their outcomes."""
    names = {
        check.name
        for row in rows
        for check in row.checks
        if not check.core and (check.user or check.required or check.status != "passed")
    }
    outcomes = []
    for row in rows if names else ():
        by_name: dict[str, list[CheckStatus]] = defaultdict(list)
        for check in row.checks:
            if check.name in names:
                by_name[check.name].append(check)
        if by_name:
            outcomes.append((row, {name: _outcome(checks) for name, checks in by_name.items()}))
    return sorted(names), outcomes


def measurements(rows: Sequence[Row]) -> dict[str, list[tuple[str, str]]]:
    """By what was measured and where: each cell's id, and its figures in words."""
    found = defaultdict(list)
    for row, check in measured_checks(rows):
        words = ("" if check.status == "passed" else f"{check.status}: ") + describe_measures(check.measures)
        found[f"{check.name} at {place_name(check.level, check.sm)}"].append((row.id, words))
    for row in rows:
        for item in row.evidence:
            if item.interconnect and item.status != "stale":
                words = f"{item.interconnect.transport}, {item.interconnect.bus_bandwidth:g} GB/s"
                title = f"transport and bus bandwidth at {place_name(item.level, item.sm)}"
                found[title].append((row.id, words + (" (simulated)" if item.simulated else "")))
    return found


def where_it_applies(checks: list[CheckStatus]) -> list[CheckStatus]:
    """One check's runs, without those as one process at a level with several ranks, unless that is all."""
    return [check for check in checks if check.detail != ONE_PROCESS.detail] or checks


def _outcome(checks: list[CheckStatus]) -> str:
    checks = where_it_applies(checks)
    for status in ("failed", "skipped"):
        found = [check for check in checks if check.status == status]
        if len(found) == len(checks):
            return status
        if found:
            places = (gpu_name(None, check.sm) if check.sm else check.level for check in found)
            return f"{status} on {', '.join(dict.fromkeys(places))}"
    return "passed"


def _remarks(row: Row) -> Iterable[str]:
    """The texts of a row's notes. The reason for a cell in trouble is left out, as it is shown in full."""
    if row.status == "impossible":
        why = (row.reason or "impossible").rstrip(".")
        yield f"{why}; nearest: {row.nearest}" if row.nearest and row.nearest not in why else why
        return
    shared: dict[str, list[Level]] = defaultdict(list)
    yield from filter(None, [subject_note(row)])
    if row.levels.get(SHARED_GPU) == "passed":
        yield f"{SHARED_GPU}: {_SHARED}"
    for level in ALL_LEVELS:
        status, reason = row.levels.get(level), row.level_reasons.get(level)
        on_gpus = [item for item in row.evidence if item.level == level and item.sm]
        for item in on_gpus:
            shown = item.status in TROUBLE and (row.reason or "").endswith(item.reason or "")
            why = f": {item.reason}" if item.reason and not shown else ""
            shared[f"{item.status} on {gpu_name(item.gpu, item.sm)}{why}"].append(level)
        if reason and not on_gpus and not (status in TROUBLE and (row.reason or "").endswith(reason)):
            shared[reason].append(level)
    if cpu_ops := cpu_ops_reason(row):
        shared.pop(cpu_ops, None)
        yield f"{cpu_ops}, so no GPU level can pass"
    # The levels do not say that a required check or one of the matrix's GPUs is what the cell lacks.
    beyond_levels = row.unproven_gpus or any(
        item.status == "passed" and item.subject == "image" and not item.image for item in row.evidence
    )
    is_new = row.status not in TROUBLE and row.reason not in row.level_reasons.values()
    if row.reason and is_new and (beyond_levels or row.status == "not-run"):
        yield row.reason
    for text, levels in shared.items():
        yield f"{_named(levels)}: {text}"
    # A note that starts with a compiled package's name says how it is built, which ``plan`` shows.
    yield from (note for note in row.notes if note.partition(": ")[0] not in EXTENSIONS)


def _named(levels: list[Level]) -> str:
    unique = tuple(dict.fromkeys(levels))
    groups = {LEVELS: "all levels", LEVELS[:3]: "CPU levels", LEVELS[3:]: "GPU levels"}
    return groups.get(unique) or ", ".join(unique)
