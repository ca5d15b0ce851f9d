"""What ``knowngood check`` makes of its results, and the file that can be sent to others."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from knowngood.core.model import ALL_LEVELS, Level, Status, is_gpu_level
from knowngood.core.redact.public import HOST, PublicRedactor
from knowngood.core.release import VERSION
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.found import REPORT_FORMAT
from knowngood.evidence.gather import check_statuses, gather_evidence
from knowngood.evidence.levels import join
from knowngood.evidence.model import CheckStatus
from knowngood.evidence.record import Result
from knowngood.evidence.verdict import Query, verdict
from knowngood.trials.machine import Machine

_FREE_TEXT = {"reason", "level_reasons", "excerpt", "detail", "unresolved"}


class Summary(Struct, frozen=True, kw_only=True):
    status: Status
    reason: str | None = None
    levels: dict[Level, Status]
    level_reasons: dict[Level, str] = {}
    versions: dict[str, str] = {}
    checks: list[CheckStatus] = []


def summarise(results: Sequence[Result], criteria: PassCriteria, machine: Machine) -> Summary:
    versions = max((result.versions for result in results), key=len, default={})
    cuda = versions.get("cuda")
    cpu_ops = any(result.static and "cpu" in result.static.ops.values() for result in results)
    ran = {result.level for result in results if result.attempts}
    required = criteria.required(versions, cuda != "cpu" and not cpu_ops)
    tests = [join([result], criteria) for result in results]
    wants_gpu = machine.gpus and any(map(is_gpu_level, criteria.smoke.levels))
    cell, _ = gather_evidence(
        tests,
        criteria,
        # No other host will add to these results, so a level that did not run here never will.
        required={name: [level for level in levels if level in ran] for name, levels in required.items()},
        # A CPU build can be `passed` only where no GPU is to be tested. Otherwise it is `cpu-only`.
        is_cpu_build=cuda == "cpu" and not wants_gpu,
        untested=dict.fromkeys(ALL_LEVELS, "not asked for"),
        reference=lambda image: image.tag,
    )
    found = verdict(cell, Query())
    return Summary(
        status=found.status,
        reason=found.reason,
        levels=cell.levels,
        level_reasons=cell.level_reasons,
        versions=versions,
        checks=check_statuses(tests, criteria),
    )


def shortfall(summary: Summary, machine: Machine, named: Sequence[Level]) -> str | None:
    """Why the answer is no although nothing failed. ``named`` are the levels that the user asked for."""
    for level in named:
        if summary.levels.get(level, "not-run") == "not-run":
            return f"{level} did not run: {summary.level_reasons.get(level, 'it has no GPU to use')}"
    if not named and machine.gpus and summary.levels["gpu"] == "not-run":
        return f"torch cannot use this host's {machine.gpus[0].name}: {summary.level_reasons.get('gpu')}"
    return None


def shareable(summary: Summary, results: Sequence[Result], folder: Path | None = None) -> bytes:
    """The verdicts and the raw records, without secrets, paths, or names of machines and registries."""
    document = {"format": REPORT_FORMAT, "knowngood": VERSION}
    document |= msgspec.to_builtins(summary) | {"results": msgspec.to_builtins(results)}
    env = {pair for result in results for pair in result.settings.env.items()}
    public = PublicRedactor(env=env, folder=folder)

    def clean(value: Any, key: str = "", free: bool = False) -> Any:
        free = free or key in _FREE_TEXT
        if key == "env":
            return public.variables(value)
        if isinstance(value, dict):
            return {name: clean(each, name, free) for name, each in value.items()}
        if isinstance(value, list | tuple):
            return [clean(each, key, free) for each in value]
        if isinstance(value, str) and key in ("tag", "pushed"):
            return value.rpartition("/")[2]
        return public.hide(value).replace(HOST, "<host>") if isinstance(value, str) and free else value

    return msgspec.json.format(msgspec.json.encode(clean(document))) + b"\n"
