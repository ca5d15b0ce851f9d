"""Bisection by comparison: the first release at which a check differs from the first end."""

from collections.abc import Iterator
from dataclasses import replace

from knowngood.compare.cells import Comparer, Question, provided
from knowngood.compare.report import check_text
from knowngood.core.errors import NegativeAnswer
from knowngood.core.model import Cell
from knowngood.evidence import comparison
from knowngood.evidence.comparison import CheckComparison, Kind
from knowngood.evidence.record import Problem
from knowngood.flow.prober import Prober
from knowngood.recipe.stored import Recipe
from knowngood.search.bisect import Bisection, BisectTarget
from knowngood.search.halving import BisectResult, ReleaseOutcome
from knowngood.search.line import ReleaseCell
from knowngood.search.space import SearchSpace

_RESULTS: set[Kind] = {"value", "random"}


class ComparedBisection(Bisection):
    """``points`` starts with the baseline. A release that agrees with it has ``passed``."""

    def __init__(
        self,
        space: SearchSpace,
        prober: Prober,
        target: BisectTarget,
        points: list[ReleaseCell],
        asked: Question,
    ) -> None:
        super().__init__(space, prober, target, points)
        self._found: dict[int, CheckComparison] = {}
        self._asked = asked
        self._wanted: set[Kind] | None = None
        """The kinds in which the far end differs. Only those are looked for in between."""
        self._recipes: dict[int, Recipe] = {}
        self._comparer: Comparer | None = None

    def said(self, outcome: ReleaseOutcome) -> str:
        return outcome.reason if outcome.is_answer else super().said(outcome)

    def said_in_report(self, halved: BisectResult, position: int) -> str:
        return self.said(halved.outcomes[position])

    def json_status(self, outcome: ReleaseOutcome) -> str:
        return {"passed": "same", "failed": "differs"}[outcome.status]

    def json_details(self, after: int | None) -> dict[str, object]:
        return {"differences": [] if after is None else self._found[after].differences}

    def details(self, after: int) -> Iterator[str]:
        yield ""
        yield f"A is {self.question.name} {self.points[0].version}, and B is {self.points[after].version}:"
        yield from check_text(self._found[after], 110)

    def what_happened(self, before: ReleaseOutcome, after: ReleaseOutcome) -> str:
        return f"began to differ from {self.points[0].version}"

    def why_no_boundary(self, halved: BisectResult) -> tuple[str, str | None]:
        name, check, level, _ = self.question
        if halved.ends is None:
            return f"{check} could not be compared between two releases of {name}", None
        first, last = (self.points[position].version for position in halved.ends)
        return f"{check} does not differ between {name} {first} and {last}, at {level}", None

    def _test(self, position: int) -> ReleaseOutcome:
        if position and 0 not in self._recipes:
            raise NegativeAnswer(f"{self.question.name} {self.points[0].version} cannot be the baseline")
        candidate = self.points[position].candidate
        assert candidate
        cell = self._space.enter(candidate)
        self.ids[position] = cell.id
        if why_not := self._lock(position, cell):
            return why_not
        if not position:
            return ReleaseOutcome("passed", "the baseline")
        found = self._stored(position) or self._compare(cell)
        if isinstance(found, ReleaseOutcome):
            return found
        self._found[position] = found
        return self._outcome(found)

    def _lock(self, position: int, cell: Cell) -> ReleaseOutcome | None:
        locked = self._prober.lock(cell)
        if isinstance(locked, Problem):
            return ReleaseOutcome("broken", locked.reason)
        if obstacle := self._obstacle(locked):
            return ReleaseOutcome("impossible", obstacle)
        self._recipes[position], self._locks[position] = locked, locked.lock
        return None

    def _stored(self, position: int) -> CheckComparison | None:
        """One that this host made of the same two locks, and that decided all that is asked now."""
        session, backend = self._prober.session, self._prober.backend
        here = (session.criteria.suite, session.criteria.settings, backend.name)
        locks = (self._recipes[0].environment, self._recipes[position].environment)
        for each in () if session.options.retest else reversed(comparison.load(session.plan.results_dir)):
            if (each.suite, each.settings, each.backend) == here and locks == (
                each.baseline.environment,
                each.candidate.environment,
            ):
                for check in each.checks:
                    place = (check.name, check.level, check.host.id)
                    is_here = place == (self.question.check, self.question.level, backend.machine.id)
                    is_whole = set(check.kinds) >= set(self._asked.kinds) and (
                        check.differences or not check.undecided
                    )
                    has_gpu = self.question.sm in (None, check.host.sm)
                    if is_here and has_gpu and is_whole and check.is_current(session.criteria):
                        return check
        return None

    def _compare(self, cell: Cell) -> CheckComparison | ReleaseOutcome:
        if self._comparer is None:
            baseline = provided(self._prober, self._recipes[0].cell)
            if isinstance(baseline, str):
                raise NegativeAnswer(
                    f"{self.question.name} {self.points[0].version} cannot be the baseline: {baseline}"
                )
            self._prober.keep(self._recipes[0].cell)
            self._comparer = Comparer(self._prober, baseline)
        candidate = provided(self._prober, cell)
        if isinstance(candidate, str):
            return ReleaseOutcome("broken", candidate)
        self._prober.tested.add(cell.id)
        return self._comparer.compare(candidate, self._asked).checks[0]

    def _outcome(self, found: CheckComparison) -> ReleaseOutcome:
        differences = [each for each in found.differences if each.kind in self._asked.kinds]
        kinds = {each.kind for each in differences}
        if self._wanted is None and kinds:
            # A check that fails at the far end has no values there, which may well have differed.
            self._wanted = kinds | (_RESULTS if kinds & {"outcome", *_RESULTS} else set())
            asked = [kind for kind in self._asked.kinds if kind in {"outcome", *self._wanted}]
            self._asked = replace(self._asked, kinds=asked)
        wanted = self._wanted or set(self._asked.kinds) - {"time", "memory"}
        if names := [f"{each.kind} ({each.name})" for each in differences if each.kind in wanted]:
            return ReleaseOutcome("failed", f"differs in {', '.join(names[:3])}")
        if "outcome" in kinds:
            return ReleaseOutcome(
                "broken", f"its outcome differs: {differences[0].detail or differences[0].name}"
            )
        doubts = [each.reason for each in found.undecided if each.kind in wanted or not found.measurements]
        if doubts:
            return ReleaseOutcome("flaky", doubts[0])
        return ReleaseOutcome("passed", "; ".join(["the same", *(each.reason for each in found.undecided)]))
