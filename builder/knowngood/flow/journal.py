"""One cell's part in a run: its earlier results, its new ones, its logs, and its line on the display."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn

from msgspec.structs import replace

from knowngood.core import redact
from knowngood.core.errors import HostError, InputError
from knowngood.core.model import Cell, Level, Plan, SubjectKind
from knowngood.core.release import source_hash
from knowngood.evidence import store
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.history import History
from knowngood.evidence.levels import judge
from knowngood.evidence.record import Host, Image, Problem, Result, now
from knowngood.recipe.stored import Recipe, stored_recipe
from knowngood.trials.backend import Progress, Say
from knowngood.trials.blame import as_problem

Stage = Literal["lock", "build", "push"]


class Halt(Exception):
    """The cell goes no further in this run."""


class Journal:
    def __init__(
        self,
        cell: Cell,
        plan: Plan,
        criteria: PassCriteria,
        host: str,
        show: Say,
        backend: str = "docker",
        subject: SubjectKind = "image",
    ) -> None:
        self._backend, self._subject = backend, subject
        self.cell = cell
        self.show = show
        self._records = store.reader(plan.results_dir)(cell.ids)
        self.added: list[Result] = []
        self.problem: Problem | None = None
        """What halted the cell."""
        self.outputs: list[Path] = []
        """The folders that hold what its checks wrote to ``KNOWNGOOD_OUT`` in this run."""
        self.log: Path | None = None
        """The log of the stage that halted it."""
        self._recipes_dir, self._results_dir = plan.recipes_dir, plan.results_dir
        self._criteria = criteria
        self._host = host

    @property
    def results(self) -> list[Result]:
        return self._records.results

    def history(self) -> History:
        """All results so far, read against the recipe that is now on disk."""
        recipe = stored_recipe(self._recipes_dir, self.cell)
        return History(self.cell, recipe, self._records, self._criteria)

    def has_error(self) -> bool:
        """Whether a result of this run is an error, which says nothing about the cell."""
        return any(judge(result, self._criteria).status == "error" for result in self.added)

    def new_log(self, name: str) -> Path:
        stamp = "".join(filter(str.isalnum, now()))
        path = self._results_dir / store.LOGS / self.cell.id / f"{stamp}-{name}.log"
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def add(self, result: Result, log: Path | None = None) -> None:
        if log and log.exists():
            result = replace(result, log=str(log.relative_to(self._results_dir)))
            self.outputs += sorted(store.outputs_of(log).glob("*"))
        result = store.stamped(result, self.results)
        store.save(self._results_dir, result)
        self.results.append(result)
        self.added.append(result)

    def result(self, stage: Stage | Literal["smoke"], recipe: Recipe | None, **fields: Any) -> Result:
        """A record of this cell on this host, not yet saved."""
        return Result(
            cell=self.cell.id,
            inputs=self.cell.inputs(),
            recipe=recipe.hash if recipe else None,
            environment=recipe.environment if recipe else None,
            stage=stage,
            subject=self._subject,
            backend=self._backend,
            host=Host(self._host),
            **fields,
        )

    def record_image(
        self, stage: Stage, origin: Result, image: Image, log: Path | None = None, seconds: float = 0.0
    ) -> Result:
        """Records a build, a pull or a push. ``origin`` says which recipe the image was built from."""
        result = self.result(stage, None, image=image, versions=origin.versions, seconds=seconds)
        result = replace(result, recipe=origin.recipe, environment=origin.environment)
        self.add(result, log)
        return result

    def halt_at_every_level(self, levels: Sequence[Level], problem: Problem) -> NoReturn:
        """Records the problem for each level that does not have it on record yet."""
        recorded = {result.level for result in self.history().current if result.problem == problem}
        for level in levels:
            if level not in recorded:
                self.add(self.result("smoke", None, level=level, problem=problem))
        self.problem = problem
        raise Halt

    def halt_if_failed_before(self, stage: Stage) -> None:
        """A failure stands until the cell or knowngood changes. An error is tried again."""
        own = (each for each in self.history().current if each.stage == stage and each.host.id == self._host)
        last = next(own, None)
        if last and last.problem and last.problem.status == "failed" and last.source == source_hash():
            self.problem = last.problem
            self.log = self._results_dir / last.log if last.log else None
            raise Halt

    @contextlib.contextmanager
    def stage(
        self, stage: Stage, recipe: Recipe | None, image: Image | None = None
    ) -> Iterator[tuple[Progress, Path]]:
        """Opens the stage's log. An error in the block is recorded as a result, and halts the cell."""
        began, path = time.monotonic(), self.new_log(stage)
        try:
            with path.open("a", encoding="utf-8", buffering=1) as stream:
                yield Progress(lambda text: stream.write(redact.hide(text)), self.show), path
        except InputError:
            raise
        except Exception as error:
            self.problem, self.log = as_problem(error), path
            with path.open("a", encoding="utf-8") as stream:
                stream.write(f"{self.problem.reason}\n{self.problem.excerpt}\n")
            seconds = time.monotonic() - began
            self.add(self.result(stage, recipe, image=image, problem=self.problem, seconds=seconds), path)
            raise Halt from None


def record_outage(plan: Plan, cells: Sequence[Cell], error: HostError) -> None:
    """Records why no cell could be tested, for those whose earlier tests have gone stale.

    Without it, `table --since` could not tell a run that never started from one that was not asked for.
    """
    criteria = PassCriteria.of(plan.smoke, plan.folder)
    for cell in cells:
        journal = Journal(cell, plan, criteria, host="", show=lambda _: None)
        if any(test.conclusion.status == "stale" for test in journal.history().shown):
            journal.add(journal.result("build", None, problem=as_problem(error)))
