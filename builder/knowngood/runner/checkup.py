"""What ``knowngood check`` makes of its results, and the file that can be sent to others."""

import importlib.metadata
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from knowngood.model import LEVELS, Level, Status, is_gpu_level
from knowngood.redact.public import HOST, PublicRedactor
from knowngood.results.demands import Demands
from knowngood.results.record import Result
from knowngood.results.verdict import Verdict, judge, outcome
from knowngood.runner.machine import Machine
from knowngood.table.model import Check

_WORST_FIRST: tuple[Status, ...] = ("failed", "flaky", "error", "stale", "passed", "not-run")
_FREE_TEXT = {"reason", "level_reasons", "excerpt", "detail", "unresolved"}


class Checkup(Struct, frozen=True, kw_only=True):
    status: Status
    reason: str | None = None
    levels: dict[Level, Status]
    level_reasons: dict[Level, str] = {}
    versions: dict[str, str] = {}
    checks: list[Check] = []


def _worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=lambda each: _WORST_FIRST.index(each.status), default=Verdict("not-run"))


def summarise(results: Sequence[Result], demands: Demands, machine: Machine) -> Checkup:
    levels = {
        level: _worst(judge(result, demands) for result in results if result.level == level)
        if level in demands.smoke.levels
        else Verdict("not-run", "not asked for")
        for level in LEVELS
    }
    checks = [
        Check(
            name=run.name,
            level=result.level,
            sm=result.host.sm,
            core=run.core,
            required=run.name in demands.smoke.require,
            status=(found := outcome(run, attempt.world_size)).status,
            detail=found.detail or None,
        )
        for result in results
        for attempt in result.attempts[-1:]
        for run in attempt.checks
        if result.level
    ]
    versions = max((result.versions for result in results), key=len, default={})
    asked = {level: levels[level] for level in demands.smoke.levels}
    whole = _worst(asked.values())
    if whole.status == "passed":
        if absent := [name for name in demands.smoke.require if all(each.name != name for each in checks)]:
            whole = Verdict("failed", f"the required check {absent[0]} belongs to no level that ran")
        elif not any(is_gpu_level(level) and asked[level].status == "passed" for level in asked):
            why = next((asked[level].reason for level in asked if is_gpu_level(level)), None)
            if versions.get("cuda") != "cpu" or (machine.gpus and why):
                whole = Verdict("cpu-only", why or "no GPU level was asked for")
    return Checkup(
        status=whole.status,
        reason=whole.reason,
        levels={level: verdict.status for level, verdict in levels.items()},
        level_reasons={level: verdict.reason for level, verdict in levels.items() if verdict.reason},
        versions=versions,
        checks=checks,
    )


def shortfall(checkup: Checkup, machine: Machine, named: Sequence[Level]) -> str | None:
    """Why the answer is no although nothing failed. ``named`` are the levels that the user asked for."""
    for level in named:
        if checkup.levels[level] == "not-run":
            return f"{level} did not run: {checkup.level_reasons.get(level)}"
    if not named and machine.gpus and checkup.levels["gpu"] == "not-run":
        return f"torch cannot use this host's {machine.gpus[0].name}: {checkup.level_reasons.get('gpu')}"
    return None


def shareable(checkup: Checkup, results: Sequence[Result]) -> bytes:
    """The verdicts and the raw records, without secrets or the names of machines, users and registries."""
    document = {"format": 1, "knowngood": importlib.metadata.version("knowngood")}
    document |= msgspec.to_builtins(checkup) | {"results": msgspec.to_builtins(results)}
    public = PublicRedactor(env={pair for result in results for pair in result.settings.env.items()})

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
