"""What each cell says of each check, on the CPU and on each kind of GPU, for the page's findings."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import tomli

from knowngood.core.model import is_gpu_level
from knowngood.core.text import headline
from knowngood.evidence.model import CheckStatus, Row
from knowngood_smoke import catalogue

CPU = "cpu"
"""Stands beside the compute capabilities as a place where checks run."""

Outcome = tuple[str, str, str, tuple[str, ...], str]
"""A check's name, its place, its status there, the levels that have that status, and the reason."""


def outcomes(row: Row) -> list[Outcome]:
    """A check has passed at a place if it did at every level that ran it, and nothing there is in doubt."""
    runs: dict[tuple[str, str], list[CheckStatus]] = {}
    for check in row.checks:
        if check.sm or not is_gpu_level(check.level):
            runs.setdefault((check.name, check.sm or CPU), []).append(check)
    doubts = [item for item in row.evidence if item.in_doubt]
    found: list[Outcome] = []
    for (name, place), checks in runs.items():
        bad = [check for check in checks if check.status != "passed"]
        if bad:
            checks = [check for check in bad if check.status == "failed"] or bad
        # As in a verdict, a doubt on the CPU or on an unknown GPU bears on every place.
        elif doubts and any(item.sm == place or not item.sm for item in doubts):
            continue
        reason = headline(checks[0].detail or "") if bad else ""
        found.append((name, place, checks[0].status, tuple([check.level for check in checks]), reason))
    return found


def describe_checks(rows: Iterable[Row]) -> dict[str, dict[str, Any]]:
    """For each check that has run: what it does, which packages it is about, and whether it is optional."""
    needs = {check.name: check.needs for check in catalogue.CHECKS}
    distributed = {check.name for check in catalogue.CHECKS if check.distributed}
    checks = {check.name: check for row in rows for check in row.checks}
    return {
        name: {
            "about": "" if check.user else _topics().get(name, ""),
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
