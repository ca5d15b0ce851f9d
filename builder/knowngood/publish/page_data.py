"""What the page's script reads: a small part for the grid, and the rest for when a cell is opened."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from knowngood.facts.tables import rows
from knowngood.model import LEVELS
from knowngood.publish.neighbours import find_neighbours
from knowngood.table.model import Check, Row, Table

_LONGEST_SUMMARY = 200
_DETAILS = (
    *("torchvision", "reason", "level_reasons", "image", "size", "recipe"),
    *("evidence", "kernels", "nearest", "notes", "cause", "excerpt"),
)


def overview(table: Table) -> dict[str, Any]:
    cells = sorted(table.cells, key=lambda row: _natural(row.id))
    cells.sort(key=lambda row: _natural(row.torch), reverse=True)
    return {
        "levels": LEVELS,
        "torch": _in_order(row.torch for row in cells)[::-1],
        "cuda": _in_order(row.cuda or "default" for row in cells),
        "python": _in_order(row.python for row in cells),
        "mmcv": _in_order(row.mmcv or "none" for row in cells),
        "gpus": _gpus(cells),
        "cells": [_summary(row) for row in cells],
    }


def details(table: Table, files: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """Most checks end alike in most cells, so each outcome, and each list of them, is stored once."""
    checks: dict[Check, int] = {}
    lists: dict[tuple[int, ...], int] = {}
    neighbours = find_neighbours(table.cells)
    cells = {}
    for row in table.cells:
        numbers = tuple(checks.setdefault(check, len(checks)) for check in row.checks)
        cells[row.id] = {
            **{name: value for name in _DETAILS if (value := getattr(row, name))},
            "checks": lists.setdefault(numbers, len(lists)),
            "neighbours": neighbours.get(row.id, []),
            "files": files.get(row.id, []),
        }
    return {"checks": list(checks), "checkLists": list(lists), "cells": cells}


def _summary(row: Row) -> dict[str, Any]:
    why = "" if row.status in ("passed", "cpu-only") else row.cause.cause if row.cause else row.reason or ""
    return {
        "id": row.id,
        "python": row.python,
        "torch": row.torch,
        "cuda": row.cuda or "default",
        "mmcv": row.mmcv or "none",
        "packages": row.packages,
        "cpuOps": row.mmcv_ops == "cpu",
        "status": row.status,
        "why": why if len(why) <= _LONGEST_SUMMARY else why[:_LONGEST_SUMMARY] + "…",
        "levels": row.levels,
        "runs": [(e.level, e.sm, e.status, e.simulated) for e in row.evidence],
    }


def _gpus(cells: Sequence[Row]) -> list[dict[str, Any]]:
    """Every compute capability, also those with no evidence: "unknown" is an answer too."""
    known: defaultdict[str, list[str]] = defaultdict(list)
    for card in rows("gpus"):
        known[card["compute_capability"]].append(card["name"])
    tested: defaultdict[str, set[str]] = defaultdict(set)
    for row in cells:
        for evidence in row.evidence:
            if evidence.sm and evidence.status != "not-run":
                tested[evidence.sm].update(filter(None, [evidence.gpu]))
    return [
        {"sm": sm, "tested": sm in tested, "names": sorted(tested.get(sm, ())), "cards": known.get(sm, [])}
        for sm in _in_order([*known, *tested])
    ]


def _in_order(versions: Iterable[str]) -> list[str]:
    """``cpu`` and ``none``, then from the oldest."""
    return sorted(set(versions), key=lambda text: (text not in ("cpu", "none"), _natural(text)))


def _natural(text: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(8), text)
