"""What a failure leaves untested on purpose, and the words for it in the table."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from knowngood.core.model import ALL_LEVELS, SHARED_GPU, Level
from knowngood.core.text import counted
from knowngood.evidence.levels import LevelTest

WHILE_IMPORTING = re.compile(
    r'-packages/[^"\n]*(?<!__main__)(?<!/run)(?<!/launch)\.py", line \d+, in <module>'
)
"""A traceback's frame in the body of an installed module."""
_IMPORT_ERROR = re.compile(r"\b(ImportError|ModuleNotFoundError|SyntaxError|IndentationError)\b")

SINGLE_RANK: dict[Level, Level] = {
    "multi-cpu": "cpu",
    "multi-node-cpu": "cpu",
    "multi-gpu": "gpu",
    "multi-node-gpu": "gpu",
    SHARED_GPU: "gpu",
}
"""For each level with several ranks, the one that has one rank on the same hardware."""


def failed_on_import(test: LevelTest) -> bool:
    """Whether more ranks would only fail in the same way."""
    if test.conclusion.status != "failed":
        return False
    if "imports" in test.outcomes and test.outcomes["imports"].status == "failed":
        return True
    text = f"{test.conclusion.reason}\n{test.conclusion.excerpt}"
    return bool(_IMPORT_ERROR.search(text) or WHILE_IMPORTING.search(text))


def not_started(tests: Iterable[LevelTest], levels: Iterable[Level]) -> dict[Level, str]:
    """Those of the levels that a failure among the tests holds back, each with the reason."""
    failed = {test.result.level for test in tests if failed_on_import(test)}
    held = (level for level in levels if level in SINGLE_RANK and SINGLE_RANK[level] in failed)
    return {level: f"not started, since {SINGLE_RANK[level]} failed on an import" for level in held}


def saying_why(test: LevelTest, reasons: dict[Level, str]) -> LevelTest:
    """A stale test with the reason why it was not repeated, if ``reasons`` has one."""
    found, why = test.conclusion, reasons.get(test.result.level or "cpu")
    if why is None or found.status != "stale":
        return test
    return replace(test, conclusion=replace(found, reason=f"{found.reason}; {why}"))


def unreached(tests: Iterable[LevelTest]) -> dict[Level, list[str]]:
    """By level, the checks that were not run because a failure had decided it."""
    found: dict[Level, list[str]] = {}
    for test in tests:
        if test.unreached and (level := test.result.level):
            found[level] = list(dict.fromkeys([*found.get(level, ()), *test.unreached]))
    return {level: found[level] for level in ALL_LEVELS if level in found}


def notes(left: dict[Level, list[str]]) -> list[str]:
    """The table's notes on what ``unreached`` gives."""

    def listed(names: list[str]) -> str:
        return ", ".join(names[:3]) + (f" and {counted(len(names) - 3, 'more check')}" if names[3:] else "")

    return [
        f"{level}: not run, since a failure had decided the level: {listed(names)}. "
        "`run --all-checks` runs them"
        for level, names in left.items()
    ]
