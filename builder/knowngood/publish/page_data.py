"""What the page's script reads: a part for the findings and the grid, and the rest for an opened cell."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import tomli
from msgspec.structs import replace

from knowngood import facts
from knowngood.core.model import UserCheck, is_gpu_level
from knowngood.core.text import headline
from knowngood.core.versions import numbers, parsed
from knowngood.evidence.hardware import (
    cpu_ops_reason,
    kernels_for,
    why_it_cannot_run,
    why_no_gpu,
    without_kernels,
)
from knowngood.evidence.model import EXTENSIONS, TROUBLE, WORKING, CheckStatus, Evidence, Row, Table
from knowngood.evidence.verdict import Query, Verdict, level_status, verdict
from knowngood.facts import packages
from knowngood.facts.gpus import unambiguous_cards
from knowngood.publish.bounds import Bound
from knowngood.publish.commands import cuda_for, gpu_block, matrix_block
from knowngood.publish.neighbours import find_neighbours
from knowngood.publish.table.summary import levels_of, shown_status, subject_note, where_it_applies
from knowngood.publish.training import curves, describe_measures, measured_checks, rounded
from knowngood.publish.user_tests import find_grids
from knowngood.publish.wording import natural, place_name
from knowngood_smoke import catalogue

CPU = "cpu"
"""Stands beside the compute capabilities as a place where checks run."""

CheckAtPlace = tuple[str, str, str, tuple[str, ...], str]
"""A check's name, its place, its status there, the levels that have that status, and the reason."""


_LONGEST_SUMMARY = 200
_OTHER_GPU = "other"
"""The key for every GPU on which the cell was never tested."""
_DETAILS = (
    *("torchvision", "reason", "level_reasons", "image", "size", "recipe"),
    *("evidence", "kernels", "nearest", "notes", "cause", "excerpt"),
)


class _Pool(dict[Any, int]):
    """Numbers each distinct value. Most cells have much in common, which is then stored once."""

    def number(self, value: Hashable) -> int:
        return self.setdefault(value, len(self))


def overview(table: Table, own: Sequence[UserCheck] = ()) -> dict[str, Any]:
    cells = sorted(table.cells, key=lambda row: natural(row.id))
    cells.sort(key=lambda row: natural(row.torch), reverse=True)
    axes, gpus = _axes(cells), _gpus(cells)
    verdicts, limits, results, result_lists = _Pool(), _Pool(), _Pool(), _Pool()
    limits_by_build: dict[bytes, int] = {}
    summaries = []
    for row in cells:
        passed_on = [item.sm for item in row.evidence if item.status == "passed"]
        compiled = [(each.name, each.ops) for each in row.extensions]
        limited = [packages.refusing(row.packages, gpu["sm"]) for gpu in gpus] if row.packages else []
        build = msgspec.json.encode([row.torch, row.cuda, row.kernels, compiled, passed_on, limited])
        if build not in limits_by_build:
            limits_by_build[build] = limits.number(msgspec.json.encode(_limits(row, gpus)))
        summaries.append(
            {
                **_summary(row),
                "versions": {axis: _version(row, axis) for axis in axes},
                "verdicts": verdicts.number(msgspec.json.encode(_verdicts(row))),
                "limits": limits_by_build[build],
                "outcomes": result_lists.number(tuple(map(results.number, _check_outcomes(row)))),
            }
        )
    return {
        "levels": levels_of(cells),
        "axes": {axis: _in_order(_version(row, axis) for row in cells) for axis in axes},
        "torchReleases": _in_order(
            [*(each.version for each in facts.torch_releases()), *(row.torch for row in cells)]
        ),
        "gpus": gpus,
        "drivers": {cuda: facts.required_driver(cuda) for cuda in _cudas(cells)},
        "checks": _describe_checks(cells, own),
        "verdicts": [*map(msgspec.Raw, verdicts)],
        "limits": [*map(msgspec.Raw, limits)],
        "outcomes": list(results),
        "outcomeLists": list(result_lists),
        "cells": summaries,
    }


def details(table: Table, files: Mapping[str, Sequence[str]], pip: Mapping[str, str]) -> dict[str, Any]:
    checks, lists = _Pool(), _Pool()
    neighbours = find_neighbours(table.cells)
    cells = {}
    for row in table.cells:
        cells[row.id] = {
            **{name: value for name in _DETAILS if (value := getattr(row, name))},
            **({"installed": row.installed} if row.subject == "found" or row.existing else {}),  # No lock.
            "scope": subject_note(row),
            "checks": lists.number(tuple(checks.number(_without_results(check)) for check in row.checks)),
            "neighbours": neighbours.get(row.id, []),
            "files": files.get(row.id, []),
            "block": matrix_block(row),
            # The page puts a CUDA in place of the mark.
            **({"gpuBlock": gpu_block(row, "<cuda>")} if row.id in files else {}),
            "pip": pip.get(row.id, ""),
            "sources": [name for name, version in row.installed.items() if version == "*"],
        }
    return {"checks": [*map(msgspec.Raw, checks)], "checkLists": list(lists), "cells": cells}


def _without_results(check: CheckStatus) -> bytes:
    """The check as JSON. ``project`` gives its measures and its tests, in the form that is drawn."""
    return msgspec.json.encode(replace(check, measures={}, tests={}) if check.user else check)


def project(table: Table, bounds: Sequence[Bound]) -> dict[str, Any]:
    """What the project's own checks found: its bounds, its tests, and its training."""
    training = [
        {
            "cell": row.id,
            "check": check.name,
            "title": f"{check.name} at {place_name(check.level, check.sm)}",
            "level": check.level,
            "sm": check.sm,
            "status": check.status,
            "summary": describe_measures(check.measures).replace(
                " -> ", "\N{NO-BREAK SPACE}→\N{NO-BREAK SPACE}"
            ),
            "curves": [(name, rounded(values)) for name, values in curves(check.measures).items()],
        }
        for row, check in measured_checks(table.cells)
    ]
    return {"bounds": bounds, "grids": find_grids(table.cells), "training": training}


def _axes(cells: Sequence[Row]) -> list[str]:
    """The names by which cells may differ. torchvision is one only where torch does not decide it."""
    named = {name for row in cells if row.subject != "found" for name in row.packages}
    pairs = {(row.torch, row.torchvision) for row in cells if row.torchvision and row.subject != "found"}
    own_torchvision = ["torchvision"] if len(pairs) > len({torch for torch, _ in pairs}) else []
    extensions = [name for name in EXTENSIONS if any(row.version_of(name) for row in cells)]
    return ["torch", *extensions, *sorted(named), *own_torchvision, "cuda", "python"]


def _version(row: Row, axis: str) -> str:
    return row.version_of(axis) or ("default" if axis == "cuda" else "none")


def _summary(row: Row) -> dict[str, Any]:
    why = row.cause.cause if row.cause else row.reason or ""
    if shown_status(row) in WORKING:
        why = ""
    return {
        "id": row.id,
        "packages": row.packages,
        "cpuOps": cpu_ops_reason(row),
        "subject": row.subject,
        "status": shown_status(row),
        "why": why if len(why) <= _LONGEST_SUMMARY else why[:_LONGEST_SUMMARY] + "…",
    }


def _limits(row: Row, gpus: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """What the cell's binaries say of each GPU, or with ``""`` of any.

    ``barred`` has why it cannot run, and whether its torch is the reason. ``kernels`` has the other GPUs.
    ``native`` lists those that it has machine code for. ``cudas`` has the CUDA in which its versions
    can be built for each.
    """
    barred = {"": (reason, False)} if (reason := why_no_gpu(row)) else {}
    kernels, native = {}, []
    for sm in (gpu["sm"] for gpu in gpus):
        if reason := why_it_cannot_run(row, sm):
            barred[sm] = reason, "torch" in without_kernels(row, sm)
        else:
            how, words = kernels_for(row, sm)
            kernels[sm] = words if how else "not known whether it has kernels for this GPU"
            native += [sm] if how == "native" else []
    cudas = {gpu["sm"]: cuda for gpu in gpus if (cuda := cuda_for(row, gpu["sm"]))}
    return {"barred": barred, "kernels": kernels, "native": native, "cudas": cudas}


def _cudas(cells: Iterable[Row]) -> list[str]:
    """Those of the cells, and of the other builds of their torch."""
    releases = filter(None, map(facts.torch_release, {row.torch for row in cells}))
    return sorted(
        {*(cuda for each in releases for cuda in each.cudas), *(row.cuda or "cpu" for row in cells)}
    )


def _verdicts(row: Row) -> dict[str, dict[str, Any]]:
    """What the page shows for each choice of GPU and level, where ``""`` is no choice.

    ``proof`` holds indexes into the row's evidence. With no choice, ``cpu`` is the status on the CPU alone.
    """
    tested = dict.fromkeys(item.sm for item in row.evidence if item.sm)
    cell, verdicts = row.cell_evidence, {}
    for name, sm in {"": None, _OTHER_GPU: "0.0", **{sm: sm for sm in tested}}.items():
        answers = {level or "": verdict(cell, Query(level=level, sm=sm)) for level in (None, *row.levels)}
        statuses: dict[str, str] = {level: answer.status for level, answer in answers.items()}
        simulated = (e.level for e in row.evidence if e.simulated and (sm is None or e.sm in (None, sm)))
        verdicts[name] = {
            "status": statuses if sm else statuses | {"": shown_status(row)},
            "proof": {level: _best(row, answer.proof) for level, answer in answers.items() if answer.proof},
            "levels": {level: level_status(cell, level, sm).status for level in row.levels},
            "simulated": list(dict.fromkeys(simulated)),
        }
        if sm and (why := _own_reason(row, answers[""])):
            verdicts[name]["why"] = why
    on_cpu = verdict(cell, Query(cpu=True))
    verdicts[""][CPU] = {"status": on_cpu.status, "why": _own_reason(row, on_cpu)}
    return verdicts


def _own_reason(row: Row, answer: Verdict) -> str | None:
    """The reason for trouble on one kind of hardware, if it is not the one that the whole cell gives."""
    return headline(answer.reason or "") if answer.status in TROUBLE and answer.reason != row.reason else None


def _best(row: Row, proof: list[Evidence]) -> int:
    """The index of the pass to show: one of the row's own image, or of any image, or else the newest."""
    return row.evidence.index(min(proof, key=lambda item: (not item.image, item.image != row.image)))


def _gpus(cells: Sequence[Row]) -> list[dict[str, Any]]:
    """Every compute capability, also those with no evidence: "unknown" is an answer too.

    No cell runs on an Arm CPU, so a card that comes with one is left out: an H100's pass is not a GH200's.
    """
    known: defaultdict[str, list[str]] = defaultdict(list)
    for card in unambiguous_cards():
        if card["host"] != "arm":
            known[card["compute_capability"]].append(card["name"])
    tested: defaultdict[str, set[str]] = defaultdict(set)
    for row in cells:
        for evidence in row.evidence:
            if evidence.sm and evidence.status != "not-run":
                tested[evidence.sm].update(filter(None, [evidence.gpu]))
        # A bisection leaves checks, and no level that has run.
        for sm in {check.sm for check in row.checks if check.sm}:
            tested[sm].update(item.gpu for item in row.evidence if item.sm == sm and item.gpu)
    return [
        {"sm": sm, "tested": sm in tested, "names": sorted(tested.get(sm, ())), "cards": known.get(sm, [])}
        for sm in sorted({*known, *tested}, key=lambda sm: (numbers(sm), sm))
    ]


def _in_order(versions: Iterable[str]) -> list[str]:
    """``cpu`` and ``none``, then from the oldest."""
    return sorted(set(versions), key=lambda text: (parsed(text), natural(text)))


def _check_outcomes(row: Row) -> list[CheckAtPlace]:
    """A check has passed at a place if it did at every level that ran it, and nothing there is in doubt."""
    runs: dict[tuple[str, str], list[CheckStatus]] = {}
    for check in row.checks:
        if check.sm or not is_gpu_level(check.level):
            runs.setdefault((check.name, check.sm or CPU), []).append(check)
    doubts = [item for item in row.evidence if item.in_doubt]
    found: list[CheckAtPlace] = []
    for (name, place), checks in runs.items():
        checks = where_it_applies(checks)
        bad = [check for check in checks if check.status != "passed"]
        if bad:
            checks = [check for check in bad if check.status == "failed"] or bad
        # As in a verdict, a doubt on the CPU or on an unknown GPU bears on every place.
        elif doubts and any(item.sm == place or not item.sm for item in doubts):
            continue
        reason = headline(checks[0].detail or "") if bad else ""
        found.append((name, place, checks[0].status, tuple([check.level for check in checks]), reason))
    return found


def _describe_checks(rows: Iterable[Row], own: Sequence[UserCheck]) -> dict[str, dict[str, Any]]:
    """For each check that has run: what it does, which packages it is about, and whether it is optional."""
    needs = {check.name: check.needs for check in catalogue.CHECKS} | {it.name: it.only_with for it in own}
    about = {check.name: check.about.removesuffix(".") for check in own}
    distributed = {check.name for check in catalogue.CHECKS if check.distributed}
    checks = {check.name: check for row in rows for check in row.checks}
    return {
        name: {
            "about": (about if check.user else _topics()).get(name, ""),
            "packages": [need.partition(">=")[0] for need in needs.get(name, ())],
            "optional": not (check.core or check.required),
            "distributed": name in distributed,
            "own": check.user,
        }
        for name, check in checks.items()
    }


@cache
def _topics() -> dict[str, str]:
    return tomli.loads((Path(__file__).with_name("assets") / "checks.toml").read_text(encoding="utf-8"))
