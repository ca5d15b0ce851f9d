"""What the page's script reads: a small part for the grid, and the rest for when a cell is opened."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from knowngood.evidence.hardware import cpu_ops_reason
from knowngood.evidence.model import Check, Evidence, Row, Table
from knowngood.evidence.verdict import WORKING, Ask, level_status, verdict
from knowngood.facts.tables import rows
from knowngood.publish.neighbours import find_neighbours
from knowngood.publish.table.summary import levels_of, shown_status, subject_note

_LONGEST_SUMMARY = 200
_OTHER_GPU = "other"
"""The key for every GPU on which the cell was never tested."""
_DETAILS = (
    *("torchvision", "reason", "level_reasons", "image", "size", "recipe"),
    *("evidence", "kernels", "nearest", "notes", "cause", "excerpt"),
)


def overview(table: Table) -> dict[str, Any]:
    cells = sorted(table.cells, key=lambda row: _natural(row.id))
    cells.sort(key=lambda row: _natural(row.torch), reverse=True)
    distinct: dict[bytes, int] = {}  # Many cells have the same verdicts, so each set is stored once.
    summaries = [
        {**_summary(row), "verdicts": distinct.setdefault(msgspec.json.encode(_verdicts(row)), len(distinct))}
        for row in cells
    ]
    return {
        "levels": levels_of(cells),
        "torch": _in_order(row.torch for row in cells)[::-1],
        "cuda": _in_order(row.cuda or "default" for row in cells),
        "python": _in_order(row.python for row in cells),
        "mmcv": _in_order(row.mmcv or "none" for row in cells),
        "gpus": _gpus(cells),
        "verdicts": [msgspec.Raw(verdicts) for verdicts in distinct],
        "cells": summaries,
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
            **({"installed": row.installed} if row.subject == "found" else {}),  # Others link to a lock.
            "scope": subject_note(row),
            "checks": lists.setdefault(numbers, len(lists)),
            "neighbours": neighbours.get(row.id, []),
            "files": files.get(row.id, []),
        }
    return {"checks": list(checks), "checkLists": list(lists), "cells": cells}


def _summary(row: Row) -> dict[str, Any]:
    why = row.cause.cause if row.cause else row.reason or ""
    if shown_status(row) in WORKING:
        why = ""
    return {
        "id": row.id,
        "python": row.python,
        "torch": row.torch,
        "cuda": row.cuda or "default",
        "mmcv": row.mmcv or "none",
        "packages": row.packages,
        "cpuOps": cpu_ops_reason(row) is not None,
        "subject": row.subject,
        "status": shown_status(row),
        "why": why if len(why) <= _LONGEST_SUMMARY else why[:_LONGEST_SUMMARY] + "…",
    }


def _verdicts(row: Row) -> dict[str, dict[str, Any]]:
    """What the page shows for each choice of GPU and level, where ``""`` is no choice.

    ``proof`` holds indexes into the row's evidence.
    """
    tested = dict.fromkeys(item.sm for item in row.evidence if item.sm)
    verdicts = {}
    for name, sm in {"": None, _OTHER_GPU: "0.0", **{sm: sm for sm in tested}}.items():
        answers = {level or "": verdict(row, Ask(level=level, sm=sm)) for level in (None, *row.levels)}
        statuses: dict[str, str] = {level: answer.status for level, answer in answers.items()}
        simulated = (e.level for e in row.evidence if e.simulated and (sm is None or e.sm in (None, sm)))
        verdicts[name] = {
            "status": statuses if sm else statuses | {"": shown_status(row)},
            "proof": {level: _best(row, answer.proof) for level, answer in answers.items() if answer.proof},
            "levels": {level: level_status(row, level, sm).status for level in row.levels},
            "simulated": list(dict.fromkeys(simulated)),
        }
    return verdicts


def _best(row: Row, proof: list[Evidence]) -> int:
    """The index of the pass to show: one of the row's own image, or of any image, or else the newest."""
    return row.evidence.index(min(proof, key=lambda item: (not item.image, item.image != row.image)))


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
    """A sort key for ids and labels, in which 9 comes before 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(8), text)
