"""Environments that knowngood did not make: their rows' ids, and the reports of their tests."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from knowngood.core.errors import InputError
from knowngood.core.migration import backend_in_report
from knowngood.core.model import FOUND, UNKNOWN, Cell, fingerprint
from knowngood.core.text import decode, one_line
from knowngood.evidence import store
from knowngood.evidence.record import Result, Versioned
from knowngood.facts import variant

REPORT_FORMAT = 1
_LARGEST = 64 << 20
_SOURCE = "Name a file that `knowngood check --report` wrote, or a results folder."
_OWN_FIELDS = ("python", "torch", "torchvision", "cuda", "mmcv")


class _Report(msgspec.Struct):
    knowngood: str
    results: list[msgspec.Raw]
    reason: str | None = None


def as_found(results: Sequence[Result]) -> list[Result]:
    """The results of one ``check``, filed under the row of the packages that it found.

    A level that did not run knows only some of the versions, so the id comes from one that did.
    """
    fullest = max(results, key=lambda result: (len(result.installed), len(result.versions)))
    versions, installed = fullest.versions, fullest.installed
    parts = [
        f"py{'.'.join(versions.get('python', '').split('.')[:2])}",
        f"torch{versions.get('torch', '')}",
        variant(versions.get("cuda", "unknown")),
        *(f"{name}{versions[name]}" for name in ("mmcv",) if name in versions),
    ]
    # A report may come from anyone, and the id becomes the name of a folder.
    readable = "-".join(re.sub(r"[^a-z0-9.]", "", part.lower())[:24] for part in parts)
    row = f"{FOUND}{readable}-{fingerprint([versions, installed, fullest.content])[:8]}"
    return [
        replace(
            each, cell=row, subject="found", recipe=None, versions=versions, installed=installed, log=None
        )
        for each in results
    ]


def cell_of(row_id: str, results: Sequence[Result]) -> Cell:
    """The cell that a matrix would need for these versions."""
    versions = results[0].versions if results else {}
    return Cell(
        id=row_id,
        python=".".join(versions.get("python", UNKNOWN).split(".")[:2]),
        torch=versions.get("torch", UNKNOWN),
        torchvision=versions.get("torchvision"),
        cuda=versions.get("cuda"),
        mmcv=versions.get("mmcv"),
        packages=tuple(sorted(pin for pin in versions.items() if pin[0] not in _OWN_FIELDS)),
    )


def as_read(cell: Cell, results: Sequence[Result]) -> Cell:
    """The cell of an existing image, with its content and versions. ``results`` come oldest first.

    Unless the cell says what its name stands for on this host, the newest reading does.
    """
    inputs = cell.inputs()
    readings = [it for it in reversed(results) if it.stage == "build" and it.image and it.inputs == inputs]
    content = cell.content or next((it.content for it in readings), None)
    found = cell_of(cell.id, [it for it in readings if it.content == content and it.versions])
    return replace(
        cell,
        content=content,
        packages=found.packages,
        **{name: getattr(found, name) for name in _OWN_FIELDS},
    )


def read_report(path: Path) -> list[Result]:
    """The results in a file that ``check --report`` wrote, in any release. Raises unless all can be read."""
    if path.stat().st_size > _LARGEST:
        raise InputError(f"{path} is larger than {_LARGEST >> 20} MiB, the limit for a report", _SOURCE)
    text = decode(path.read_bytes())
    try:
        if (found := msgspec.json.decode(text, type=Versioned).format) > REPORT_FORMAT:
            raise InputError(f"{path} has the newer report format {found}", "Upgrade knowngood.")
        report = msgspec.json.decode(text, type=_Report)
        results = [store.decode(bytes(raw)) for raw in report.results]
    except (msgspec.DecodeError, RecursionError, store.Unreadable) as error:
        raise InputError(one_line(f"{path} is not a whole report: {error}"), _SOURCE) from None
    if not results or any(result.stage != "smoke" for result in results):
        raise InputError(one_line(f"{path} holds no test: {report.reason or 'nothing ran'}"))
    return as_found(
        [
            replace(
                each, knowngood=report.knowngood, backend=backend_in_report(each.backend, bool(each.image))
            )
            for each in results
        ]
    )


def read_reports(paths: Sequence[Path]) -> Iterator[Result]:
    """The results of these reports. A folder stands for each ``*.json`` in it."""
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such report or folder")
        for file in sorted(path.glob("*.json")) if path.is_dir() else [path]:
            yield from read_report(file)
