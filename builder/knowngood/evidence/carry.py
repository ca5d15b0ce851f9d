"""Which outcomes of the suite's own checks may carry over an edit of the project's Python code.

The suite decides the rest, since only it sees what is installed: see its ``reach.py``.
docs/architecture.md gives all the conditions.
"""

import re
from collections.abc import Iterable, Mapping

from msgspec import Struct

from knowngood.core.model import ALL_LEVELS, Level
from knowngood.core.text import counted
from knowngood.evidence.criteria import ExpectedCheck
from knowngood.evidence.history import History, is_decisive
from knowngood.evidence.levels import LevelTest
from knowngood.evidence.outcomes import changed_setting, read_attempt, shortfall
from knowngood.evidence.record import Carried, CheckRun, Host, Image, Interconnect, Result, Static

# With these a check could find the project's code by its path, and not by the name of a module.
_FINDS_CODE = re.compile(r"PATH$|ENV$|^LD_|^PYTHON(HOME|USERBASE|PLATLIBDIR|PYCACHEPREFIX)$")
_NAMES_FILES = re.compile(r"site-packages|/run/knowngood")


class Offer(Struct, frozen=True):
    """An outcome for each of a level's own checks but ``imports``. A run takes all of them, or none."""

    digest: str
    """They hold only if the project, as it is now installed, has this ``ProjectReach.digest``."""
    runs: list[CheckRun]
    origins: list[Carried]
    static: Static | None
    interconnect: Interconnect | None


def offer(
    history: History, image: Image, versions: Mapping[str, str], level: str, host: Host
) -> Offer | None:
    """What earlier tests have found on this image's foundation, at this level, host, GPU and driver."""
    criteria = history.criteria
    if any(_FINDS_CODE.search(name) or _NAMES_FILES.search(value) for name, value in criteria.smoke.env):
        return None
    wanted = {
        name: check
        for name, check in criteria.expected(level, versions).items()
        if not check.user and name != "imports"
    }
    tests = [
        result
        for result in history.on_foundation(image)
        if (result.level, result.host, result.versions) == (level, host, versions)
    ]
    seen = [attempt.project for result in tests for attempt in result.attempts if attempt.project]
    if not seen or any(each.reached for each in seen if each.digest == seen[-1].digest):
        return None

    digest = seen[-1].digest
    found: dict[str, tuple[CheckRun, Result]] = {}
    for result in tests:
        if _casts_doubt(result, wanted):
            found.clear()
        elif _is_proof(history, result, image, digest):
            last = result.attempts[-1]
            copies = {name for attempt in result.attempts for it in attempt.carried for name in it.checks}
            found |= {run.name: (run, result) for run in last.checks if run.name in wanted.keys() - copies}
    if not found or found.keys() != wanted.keys():
        return None

    sources = {result.id: result for _, result in found.values()}.values()
    origins = [
        Carried(it.id, it.time, it.content or "", [name for name in wanted if found[name][1] is it])
        for it in sources
    ]
    fullest = max(sources, key=lambda it: len(it.attempts[-1].checks))
    runs = [found[name][0] for name in wanted]
    return Offer(digest, runs, origins, fullest.static, fullest.attempts[-1].interconnect)


def by_level(tests: Iterable[LevelTest]) -> dict[Level, list[Carried]]:
    """What was carried over in those of the tests that decide something."""
    found: dict[Level, list[Carried]] = {}
    for test in tests:
        if test.carried and is_decisive(test) and (level := test.result.level):
            found.setdefault(level, []).extend(test.carried)
    return {level: found[level] for level in ALL_LEVELS if level in found}


def note(carried: Mapping[Level, list[Carried]]) -> str:
    """The table's note on what ``by_level`` gives."""
    origins = [origin for each in carried.values() for origin in each]
    count, oldest = len({name for it in origins for name in it.checks}), min(it.time for it in origins)
    return (
        f"{', '.join(carried)}: {counted(count, 'check')} of the suite carried over from "
        f"{oldest[:10]} {oldest[11:16]} UTC, since they cannot reach the edited code. "
        "`run --retest` repeats them"
    )


def _casts_doubt(result: Result, wanted: Mapping[str, ExpectedCheck]) -> bool:
    """Whether it crashed, or one of these checks had to pass and did not, if only on the first try."""
    if result.problem and result.problem.status == "failed":
        return True
    for attempt in result.attempts:
        if attempt.problem and attempt.problem.status == "failed":
            return True
        found = read_attempt(attempt, wanted, ())
        if found.failed or any(each.status == "failed" for each in found.outdated.values()):
            return True
    return False


def _is_proof(history: History, result: Result, image: Image, digest: str) -> bool:
    criteria = history.criteria
    return bool(
        result.attempts
        and all(it.project and it.project.digest == digest and not it.problem for it in result.attempts)
        and not result.problem
        and result.suite == criteria.suite
        and result.image
        and result.image.builder == image.builder
        and result.image.content != image.content
        and not changed_setting(result, criteria)
        and not shortfall(result, criteria)
        and not history.objection(result)
    )
