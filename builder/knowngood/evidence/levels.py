"""Joins the results of one image at one level, on one host, GPU and driver, check by check."""

from collections.abc import Callable, Collection, Mapping, Sequence
from operator import attrgetter
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from knowngood.evidence.criteria import ExpectedCheck, PassCriteria
from knowngood.evidence.outcomes import (
    ONE_PROCESS,
    PASSED,
    AttemptOutcomes,
    CheckOutcome,
    Conclusion,
    changed_setting,
    describe_failures,
    joined_tests,
    of_problem,
    outcome,
    read_attempt,
    read_result,
    shortfall,
)
from knowngood.evidence.record import Attempt, Carried, CheckRun, Interconnect, Result

Objection = Callable[[Result], Conclusion | None]
"""Gives any outside reason to withhold the passes in a result, such as a damaged record after it."""

Withheld = Callable[[Result], Mapping[str, str]]
"""Gives the checks whose passes in a result no longer count, each with the reason."""

_WHOLE_LEVEL = ""
"""Used in place of a check's name for a failure that belongs to no check, such as a crash."""


class LastTest(Struct, frozen=True):
    """What a stale test found when it ran. ``table --since`` follows a cell across an edit with it."""

    status: Literal["passed", "failed"]
    optional: dict[str, Literal["passed", "failed"]]
    """The outcome of each check that need not pass."""
    failed_tests: dict[str, list[str]] = {}
    """For each check that stored its tests, those that failed."""


class LevelTest(Struct, frozen=True):
    """What is known of one image at one level, on one host, GPU and driver."""

    result: Result
    """The result that decided the conclusion."""
    conclusion: Conclusion
    newest: Result
    outcomes: dict[str, CheckOutcome] = {}
    in_doubt: bool = False
    """As ``Evidence.in_doubt``."""
    to_run: list[str] | None = None
    """The checks that have no outcome yet. ``None``: all must be run."""
    unreached: list[str] = []
    """Those of them that were left out because of a failure, while a failure still decides the level."""
    carried: list[Carried] = []
    """The outcomes that come from before an edit of the project."""
    passed_since: Result | None = None
    """For a pass, the oldest result that it rests on."""
    flaky: tuple[Conclusion, Result] | None = None
    """A pass that came only on the retry. It is kept so that a later failure cannot hide it."""
    logs: dict[str, str] = {}
    """For each check that has not passed, the log of the run that says so."""
    last: LastTest | None = None
    interconnect: Interconnect | None = None
    """The newest that was measured. A run of single checks measures none."""
    runs: dict[str, CheckRun] = {}
    """For each of the user's checks, the run behind its outcome, with what it measured."""


def judge(result: Result, criteria: PassCriteria) -> Conclusion:
    """What one result says about the checks that it was to run. It is no proof: only ``verdict`` is."""
    if result.stage != "smoke":
        return of_problem(result.problem) if result.problem else Conclusion("not-run", "not tested yet")
    state = _LevelState(result, criteria, result.only)
    state.add(result, None, {})
    return state.conclude().conclusion


def judge_attempt(
    attempt: Attempt,
    level: str,
    versions: Mapping[str, str],
    criteria: PassCriteria,
    only: Collection[str] | None = None,
) -> Conclusion:
    """The conclusion of an attempt that has just been made, so a missing or outdated check is a failure."""
    expected = criteria.expected(level, versions)
    found = read_attempt(attempt, expected, expected if only is None else only)
    failures = {name: found.outcomes[name] for name in found.failed}
    for name in found.outdated:
        if expected[name].must_pass:
            failures[name] = CheckOutcome("failed", "it ran at another revision")
    return found.crash or (describe_failures(failures) if failures else Conclusion("passed"))


def join(
    results: Sequence[Result],
    criteria: PassCriteria,
    objection: Objection = lambda _: None,
    withheld: Withheld = lambda _: {},
) -> LevelTest:
    """What these results, oldest first, add up to."""
    tested = next((result for result in reversed(results) if result.attempts), results[-1])
    state = _LevelState(tested, criteria, None)
    for result in results:
        state.add(result, objection(result), withheld(result))
    return state.conclude()


def as_last_tested(results: Sequence[Result], criteria: PassCriteria) -> LastTest | None:
    """What one image's results at one level found, oldest first, whatever has changed since they ran."""
    has_crashed, optional = False, {}
    needed: dict[str, bool] = {}
    failed_tests: dict[str, list[str]] = {}
    waiting: set[str] = set()
    for result in results:
        problem = result.last_problem
        if problem and problem.status != "failed":
            continue
        has_crashed = bool(problem) or (has_crashed and result.only is not None)
        expected = criteria.expected(result.level or "", result.versions)
        for attempt in result.attempts[-1:]:
            left = (*attempt.not_run, *attempt.unreached)
            waiting |= {name for name in left if name in expected and expected[name].must_pass}
            for run in attempt.checks:
                status = outcome(run, attempt.world_size).status
                if run.tests:
                    failed_tests[run.name] = [test for test, found in run.tests.items() if found == "failed"]
                check = expected.get(run.name)
                if run.core or (check and check.must_pass):
                    needed[run.name] = status == "passed"
                elif status == "failed" or (status == "passed" and not (check and _ran_alone(check, run))):
                    optional[run.name] = status
    if has_crashed or not all(needed.values()):
        return LastTest("failed", optional, failed_tests)
    has_run_all = any(result.attempts and result.only is None for result in results)
    has_passed = needed and has_run_all and waiting <= needed.keys()
    return LastTest("passed", optional, failed_tests) if has_passed else None


def _unreached(result: Result) -> list[str]:
    return result.attempts[-1].unreached if result.attempts else []


def _ran_alone(check: ExpectedCheck, run: CheckRun) -> bool:
    """Results of earlier releases do not say, so they prove nothing of several ranks either."""
    return check.may_be_one_process and not run.several_ranks


def _deciding_run(name: str, result: Result) -> CheckRun | None:
    """The check's last run in the result that did not pass, or else its last. A test that ever failed has."""
    runs = [(run, it.world_size) for it in result.attempts for run in it.checks if run.name == name]
    if not runs:
        return None
    run = next((run for run, ranks in reversed(runs) if outcome(run, ranks) is not PASSED), runs[-1][0])
    return replace(run, tests=joined_tests(each.tests for each, _ in runs)) if len(runs) > 1 else run


class _LevelState:
    """The newest outcome of each check, as results are added oldest first."""

    def __init__(self, tested: Result, criteria: PassCriteria, only: Collection[str] | None) -> None:
        self.criteria = criteria
        expected = criteria.expected(tested.level or "", tested.versions)
        if only is not None:
            expected = {name: check for name, check in expected.items() if name in only}
        self.expected = expected
        self.newest = tested

        # What the results that count have found.
        self.counted: list[Result] = []
        self.outcomes: dict[str, tuple[CheckOutcome, Result]] = {}
        self.crash: tuple[Conclusion, Result] | None = None
        self.flakes: dict[str, tuple[Conclusion, Result]] = {}

        # What explains a missing pass, or casts doubt. None of it can give a pass.
        self.discarded: Conclusion | None = None
        """Why the newest result counts for nothing, if it does."""
        self.unproven: tuple[Conclusion, Result] | None = None
        """The last result that was stale or in doubt. A later ``not-run`` does not hide it."""
        self.changed: set[str] = set()
        """The checks that have been revised since they ran."""
        self.last_failed: set[str] = set()
        """What failed when it last ran, under whatever revision and settings."""
        self.withheld: dict[str, str] = {}
        """The checks whose newest pass no longer counts, each with the reason."""
        self.not_run: dict[str, tuple[Conclusion, Result]] = {}
        """The checks that lacked their data or models when they were last to run."""
        self.unreached: set[str] = set()
        """The checks that a run has left out after a failure."""

    def add(self, result: Result, objection: Conclusion | None, withheld: Mapping[str, str]) -> None:
        self.newest = result
        tries = read_result(result, self.expected, self.criteria.suite)
        setting = changed_setting(result, self.criteria)
        problem = result.last_problem
        if problem and problem.status != "failed":
            self.discarded = of_problem(problem)
            # A test that failed and then ended in the host's error is not a failure of the cell. It is a
            # doubt if the image had passed here before, or if the retry never finished.
            has_failed = not setting and not all(found.is_clean for found in tries)
            if has_failed and (self.counted or len(tries) == 1):
                self.last_failed.add(_WHOLE_LEVEL)
                self.unproven = self.discarded, result
                self.outcomes = self._not_passed()
            return

        for attempt in result.attempts[-1:]:
            for run in attempt.checks if self.not_run else ():
                self.not_run.pop(run.name, None)
            for name in attempt.not_run.keys() & self.expected.keys():
                why = attempt.not_run[name]
                self.not_run[name] = Conclusion(why.status, f"{name} did not run: {why.reason}"), result
        if result.attempts and tries[-1].is_clean and not result.attempts[-1].checks:
            return  # Nothing ran.

        if setting:
            self.discarded = Conclusion("stale", f"tested with another [smoke] {setting}")
        else:
            self.discarded = objection or shortfall(result, self.criteria)
        if self.discarded and self.discarded.status == "stale":
            self.unproven = self.discarded, result
        self._note_failures(result, tries)
        # An objection withholds passes only. A failure under today's settings counts all the same.
        if setting or (self.discarded and tries[-1].is_clean):
            return
        self._count(result, tries, passes_count=self.discarded is None)
        self.discarded = None
        self._withhold(result, withheld)

    def _withhold(self, result: Result, reasons: Mapping[str, str]) -> None:
        """Takes back the result's passes of these checks, which must then be run again."""
        for name, reason in reasons.items():
            if self.outcomes.get(name) == (PASSED, result):
                del self.outcomes[name]
                self.withheld[name] = reason

    def _note_failures(self, result: Result, tries: list[AttemptOutcomes]) -> None:
        """Updates ``last_failed`` and ``changed``, which also follow results that no longer count."""
        if result.only is None:
            self.last_failed.intersection_update([*self.not_run, *_unreached(result)])
        for found in tries:
            self.last_failed.difference_update(found.outcomes, found.outdated)
        for found in tries:
            self.last_failed.update(found.failed, [_WHOLE_LEVEL] if found.crash else [])
            for name, earlier in found.outdated.items():
                self.changed.add(name)
                if earlier is not PASSED and self.expected[name].must_pass:
                    self.last_failed.add(name)

    def _count(self, result: Result, tries: list[AttemptOutcomes], passes_count: bool) -> None:
        """Takes the outcomes of the last attempt, and notes what passed only on the retry."""
        self.counted.append(result)
        *earlier, last = tries
        self.unreached.update(_unreached(result))
        if last.crash:
            self.crash = last.crash, result
        elif result.only is None and passes_count:
            # What it did not reach may be what crashed, so the earlier passes of that must be earned again.
            for name in _unreached(result) if self.crash else ():
                if name in self.outcomes and self.outcomes[name][0] is PASSED:
                    del self.outcomes[name]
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

    def conclude(self) -> LevelTest:
        not_passed = self._not_passed()
        conclusion, result = self._conclusion(not_passed)
        outcomes = {name: self.outcomes[name][0] for name in self.expected if name in self.outcomes}
        sources = {name: source for name, (_, source) in not_passed.items()}
        for name, (flake, source) in self.flakes.items():
            if name != _WHOLE_LEVEL:
                outcomes[name], sources[name] = CheckOutcome("failed", flake.excerpt), source
        to_run = self._to_run(outcomes)
        runs = {}
        for name in [name for name in outcomes if self.expected[name].user]:
            if run := _deciding_run(name, sources.get(name) or self.outcomes[name][1]):
                runs[name] = run
                if outcomes[name] is PASSED and _ran_alone(self.expected[name], run):
                    outcomes[name] = ONE_PROCESS
                    if run.several_ranks is None and to_run is not None and not self.crash:
                        to_run.append(name)
        for name, (why, _) in self.not_run.items():
            outcomes.setdefault(name, CheckOutcome("skipped", why.reason or ""))
        measured = [it.interconnect for each in self.counted for it in each.attempts if it.interconnect]
        passes = [source for name, (_, source) in self.outcomes.items() if self.expected[name].must_pass]
        is_decided = conclusion.status in ("failed", "flaky")
        in_doubt = conclusion.status in ("stale", "error") and bool(self.last_failed)
        if in_doubt and conclusion.status == "stale":
            conclusion = replace(conclusion, reason=f"{conclusion.reason}; it failed when it was last tested")
        return LevelTest(
            result,
            conclusion,
            self.newest,
            outcomes,
            in_doubt=in_doubt,
            flaky=self._flaky(),
            to_run=to_run,
            unreached=[it for it in to_run or () if it in self.unreached] if is_decided else [],
            carried=self._carried(),
            runs=runs,
            interconnect=measured[-1] if measured else None,
            passed_since=min(passes, key=attrgetter("time"), default=result),
            logs={name: source.log for name, source in sources.items() if source.log},
        )

    def _carried(self) -> list[Carried]:
        """Without those that have since been run."""
        found = []
        for result in self.counted:
            for origin in result.attempts[-1].carried if result.attempts else ():
                names = [it for it in origin.checks if it in self.outcomes and self.outcomes[it][1] is result]
                found += [replace(origin, checks=names)] if names else []
        return found

    def _to_run(self, have_outcome: Collection[str]) -> list[str] | None:
        """As ``LevelTest.to_run``."""
        if self.discarded:
            return None
        if self.crash:
            # Only a run of all checks clears a crash. It is worth trying if the suite has changed.
            crashed = self.crash[1]
            return [] if crashed.suite == self.criteria.suite and crashed.only is None else None
        left = [name for name in self.expected if name not in have_outcome]
        return None if len(left) == len(self.expected) else left

    def _not_passed(self) -> dict[str, tuple[CheckOutcome, Result]]:
        return {name: entry for name, entry in self.outcomes.items() if entry[0] is not PASSED}

    def _flaky(self) -> tuple[Conclusion, Result] | None:
        for name, (flake, result) in self.flakes.items():
            if name == _WHOLE_LEVEL or self.expected[name].must_pass:
                return Conclusion("flaky", f"passed only on the retry: {flake.reason}", flake.excerpt), result
        return None

    def _conclusion(self, not_passed: Mapping[str, tuple[CheckOutcome, Result]]) -> tuple[Conclusion, Result]:
        """The status and the result behind it. A pass needs an outcome for every check that must pass."""
        if self.crash:
            return self.crash
        needed = [name for name, check in self.expected.items() if check.must_pass]
        if not_passed and (failed := [name for name in needed if name in not_passed]):
            _, result = not_passed[failed[0]]
            return describe_failures({name: not_passed[name][0] for name in failed}), result
        if flaky := self._flaky():
            return flaky

        missing = [name for name in needed if name not in self.outcomes]
        # A check that failed when it last ran stays in doubt, however long its data is missing.
        waiting = [name for name in (missing if self.counted else self.not_run) if name in self.not_run]
        if waiting and not self.discarded and not self.last_failed:
            return self.not_run[waiting[0]]
        if self.counted and not missing:
            return Conclusion("passed"), self.counted[-1]
        return self._why_unproven(missing)

    def _why_unproven(self, missing: list[str]) -> tuple[Conclusion, Result]:
        """Why a level with no failure has not passed. ``missing`` must pass, and have no outcome."""
        if self.discarded and (self.discarded.status != "not-run" or not (self.counted or self.unproven)):
            return self.discarded, self.newest
        if not self.counted:
            return self.unproven or next(iter(self.not_run.values()))
        result = self.counted[-1]
        if withheld := next((name for name in missing if name in self.withheld), None):
            return Conclusion("stale", self.withheld[withheld]), result
        if not self.changed and all(each.only is not None for each in self.counted):  # As in a bisection.
            return Conclusion("not-run", f"only {', '.join(self.outcomes)} has been run"), result
        name = next((name for name in missing if name in self.changed), missing[0])
        change = "changed" if self.expected[name].user else "revised"
        reason = f"the check {name} has {f'since been {change}' if name in self.changed else 'not been run'}"
        more = f" (and {len(missing) - 1} more)" if len(missing) > 1 else ""
        return Conclusion("stale", reason + more), result
