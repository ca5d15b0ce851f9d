"""Joins the results of one image at one level, on one host, GPU and driver, check by check."""

from collections.abc import Callable, Collection, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from knowngood.core.model import is_gpu_level
from knowngood.evidence.conditions import changed_setting, shortfall
from knowngood.evidence.findings import (
    CPU_OPS,
    PASSED,
    Findings,
    Outcome,
    Verdict,
    describe_failures,
    of_problem,
    read_attempt,
)
from knowngood.evidence.record import Attempt, Result
from knowngood.evidence.requirements import Requirements

Objection = Callable[[Result], Verdict | None]
"""Why the passes in a result must not count, if there is a reason that lies outside the result."""

_WHOLE_LEVEL = ""
"""Stands beside the names of checks for a failure that belongs to none."""


class LevelResult(Struct, frozen=True):
    result: Result
    """The one that the verdict is about."""
    verdict: Verdict
    newest: Result
    outcomes: dict[str, Outcome] = {}
    in_doubt: bool = False
    """As ``Evidence.in_doubt``."""
    to_run: list[str] | None = None
    """The checks that have no outcome yet. ``None``: all must be run."""
    passed_since: Result | None = None
    """For a pass, the oldest result that it rests on."""
    flaky: tuple[Verdict, Result] | None = None
    """A pass on the retry, which is still there when a later failure has been answered."""


def judge(result: Result, requirements: Requirements) -> Verdict:
    """What one result says about the checks that it was to run. For progress messages, not for proof."""
    if result.stage != "smoke":
        return of_problem(result.problem) if result.problem else Verdict("not-run", "not tested yet")
    joined = _Joined(result, requirements, result.only)
    joined.add(result, None)
    return joined.conclude().verdict


def judge_attempt(
    attempt: Attempt,
    level: str,
    versions: Mapping[str, str],
    requirements: Requirements,
    only: Collection[str] | None = None,
) -> Verdict:
    """The verdict on an attempt that has just been made, where a missing check has no excuse."""
    expected = requirements.expected(level, versions)
    found = read_attempt(attempt, expected, expected if only is None else only)
    failures = {name: found.outcomes[name] for name in found.failed}
    for name in found.outdated:
        if expected[name].must_pass:
            failures[name] = Outcome("failed", "it ran at another revision")
    return found.crash or (describe_failures(failures) if failures else Verdict("passed"))


def join(results: Sequence[Result], requirements: Requirements, objection: Objection) -> LevelResult:
    """``results`` come oldest first."""
    tested = next((result for result in reversed(results) if result.attempts), results[-1])
    joined = _Joined(tested, requirements, None)
    for result in results:
        joined.add(result, objection(result))
    return joined.conclude()


class _Joined:
    def __init__(self, tested: Result, requirements: Requirements, only: Collection[str] | None) -> None:
        self.requirements = requirements
        self.level = tested.level or ""
        expected = requirements.expected(self.level, tested.versions)
        self.expected = expected if only is None else {n: c for n, c in expected.items() if n in only}
        self.newest = tested
        self.counted: Result | None = None
        """The newest result that counts."""
        self.outcomes: dict[str, tuple[Outcome, Result]] = {}
        self.crash: tuple[Verdict, Result] | None = None
        self.flakes: dict[str, tuple[Verdict, Result]] = {}
        self.void: Verdict | None = None
        """Why the newest result counts for nothing, if it does."""
        self.unproven: tuple[Verdict, Result] | None = None
        """The last result that was stale or in doubt. A later ``not-run`` does not hide it."""
        self.changed: set[str] = set()
        self.last_failed: set[str] = set()
        """What failed when it last ran, under whatever revision and settings."""

    def add(self, result: Result, objection: Verdict | None) -> None:
        self.newest = result
        tries = self._read(result)
        setting = changed_setting(result, self.requirements)
        problem = result.problem or (result.attempts[-1].problem if result.attempts else None)
        if problem and problem.status != "failed":
            self.void = of_problem(problem)
            # A test that failed and then ended in the host's error is not a failure of the cell. It is a
            # doubt if the image had passed here before, or if the retry never came to an end.
            has_failed = not setting and not all(found.is_clean for found in tries)
            if has_failed and (self.counted or len(tries) == 1):
                self.last_failed.add(_WHOLE_LEVEL)
                self.unproven = self.void, result
                self.outcomes = {name: it for name, it in self.outcomes.items() if it[0] is not PASSED}
            return

        if setting:
            self.void = Verdict("stale", f"tested with another [smoke] {setting}")
        else:
            self.void = objection or shortfall(result, self.requirements)
        if self.void and self.void.status == "stale":
            self.unproven = self.void, result
        self._note_failures(result, tries)
        if setting or (self.void and tries[-1].is_clean):
            return
        self._count(result, tries, passes_count=self.void is None)
        self.void = None

    def _read(self, result: Result) -> list[Findings]:
        """The attempts that the host did not spoil."""
        asked = self.expected if result.only is None else result.only
        same_suite = result.suite == self.requirements.suite
        owed = [
            name for name in asked if same_suite and name in self.expected and not self.expected[name].user
        ]
        attempts = [each for each in result.attempts if not each.problem or each.problem.status == "failed"]
        tries = [read_attempt(attempt, self.expected, owed) for attempt in attempts]
        crash = None
        if result.problem:
            crash = of_problem(result.problem) if result.problem.status == "failed" else None
        elif not result.attempts:
            crash = Verdict("failed", "the suite left no report")
        elif is_gpu_level(self.level) and result.static and result.static.mmcv_ops == "cpu":
            crash = Verdict("failed", CPU_OPS) if tries and tries[-1].is_clean else None
        return [*tries, Findings(crash, {}, [], {})] if crash else tries

    def _note_failures(self, result: Result, tries: list[Findings]) -> None:
        if result.only is None:
            self.last_failed.clear()
        for found in tries:
            self.last_failed.difference_update(found.outcomes, found.outdated)
        for found in tries:
            self.last_failed.update(found.failed, [_WHOLE_LEVEL] if found.crash else [])
            for name, earlier in found.outdated.items():
                self.changed.add(name)
                if earlier is not PASSED and self.expected[name].must_pass:
                    self.last_failed.add(name)

    def _count(self, result: Result, tries: list[Findings], passes_count: bool) -> None:
        self.counted = result
        *earlier, last = tries
        if last.crash:
            self.crash = last.crash, result
        elif result.only is None and passes_count:
            self.crash = None
        for name, found in last.outcomes.items():
            if passes_count or found is not PASSED:
                self.outcomes[name] = found, result
        for attempt in earlier:
            if attempt.crash and last.is_clean:
                self.flakes[_WHOLE_LEVEL] = attempt.crash, result
            for name, found in attempt.outcomes.items():
                if found is PASSED or last.outcomes.get(name, PASSED) is not PASSED:
                    continue
                if last.is_clean:
                    self.flakes[name] = describe_failures({name: found}), result
                else:
                    self.outcomes[name] = found, result

    def conclude(self) -> LevelResult:
        verdict, result = self._verdict()
        outcomes = {name: self.outcomes[name][0] for name in self.expected if name in self.outcomes}
        for name, (flake, _) in self.flakes.items():
            if name != _WHOLE_LEVEL:
                outcomes[name] = Outcome("failed", flake.excerpt)
        to_run: list[str] | None = [name for name in self.expected if name not in outcomes]
        if self.crash and not self.void:
            # Only a run of all checks can answer a crash.
            crashed = self.crash[1]
            to_run = [] if crashed.suite == self.requirements.suite and crashed.only is None else None
        elif self.void or len(to_run or ()) == len(self.expected):
            to_run = None
        passes = [it for name, (_, it) in self.outcomes.items() if self.expected[name].must_pass]
        in_doubt = verdict.status in ("stale", "error") and bool(self.last_failed)
        if in_doubt and verdict.status == "stale":
            verdict = replace(verdict, reason=f"{verdict.reason}; it failed when it was last tested")
        return LevelResult(
            result,
            verdict,
            self.newest,
            outcomes,
            in_doubt=in_doubt,
            flaky=self._flaky(),
            to_run=to_run,
            passed_since=min(passes, key=lambda each: each.time, default=result),
        )

    def _flaky(self) -> tuple[Verdict, Result] | None:
        for name, (flake, result) in self.flakes.items():
            if name == _WHOLE_LEVEL or self.expected[name].must_pass:
                return Verdict("flaky", f"passed only on the retry: {flake.reason}", flake.excerpt), result
        return None

    def _verdict(self) -> tuple[Verdict, Result]:
        """A pass is what is left when every other answer has been ruled out."""
        if self.crash:
            return self.crash
        needed = [name for name, check in self.expected.items() if check.must_pass]
        failed = {name: it for name in needed if (it := self.outcomes.get(name)) and it[0] is not PASSED}
        if failed:
            result = next(iter(failed.values()))[1]
            return describe_failures({name: found for name, (found, _) in failed.items()}), result
        if flaky := self._flaky():
            return flaky

        missing = [name for name in needed if name not in self.outcomes]
        if self.counted and not missing:
            return Verdict("passed"), self.counted
        if self.void and (self.void.status != "not-run" or not (self.counted or self.unproven)):
            return self.void, self.newest
        if self.counted is None:
            assert self.unproven
            return self.unproven
        name = missing[0]
        change = "changed" if self.expected[name].user else "revised"
        reason = f"the check {name} has {f'since been {change}' if name in self.changed else 'not been run'}"
        more = f" (and {len(missing) - 1} more)" if missing[1:] else ""
        return Verdict("stale", reason + more), self.counted
