"""One cell's part in a run: its earlier results, its new ones, its logs, and its line on the display."""

import contextlib
import errno
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from knowngood.core import redact
from knowngood.core.errors import HostError, InputError, KnowngoodError
from knowngood.core.model import Cell, Plan
from knowngood.core.release import source_hash
from knowngood.evidence import store
from knowngood.evidence.archive import keep_recipe
from knowngood.evidence.history import History
from knowngood.evidence.record import Host, Image, Problem, Result, now
from knowngood.evidence.requirements import Requirements
from knowngood.recipe.stored import Recipe, stored_recipe

Stage = Literal["lock", "build", "push"]


class Halt(Exception):
    """The cell goes no further in this run."""


class Journal:
    def __init__(
        self, cell: Cell, plan: Plan, requirements: Requirements, host: str, show: Callable[[str], object]
    ) -> None:
        self.cell = cell
        self.show = show
        self._records = store.reader(plan.results_dir)(cell.ids)
        self.added: list[Result] = []
        self.problem: Problem | None = None
        """What halted the cell."""
        self.log: Path | None = None
        """The log of the stage that halted it."""
        self._recipes_dir, self._results_dir = plan.recipes_dir, plan.results_dir
        self._requirements = requirements
        self._host = host

    @property
    def results(self) -> list[Result]:
        return self._records.results

    def history(self) -> History:
        """All results so far, read against the recipe that is now on disk."""
        recipe = stored_recipe(self._recipes_dir, self.cell)
        return History(self.cell, recipe, self._records, self._requirements)

    def new_log(self, name: str) -> Path:
        stamp = "".join(filter(str.isalnum, now()))
        path = self._results_dir / store.LOGS / self.cell.id / f"{stamp}-{name}.log"
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def add(self, result: Result, log: Path | None = None) -> None:
        if log and log.exists():
            result = replace(result, log=str(log.relative_to(self._results_dir)))
        result = store.stamped(result, self.results)
        store.save(self._results_dir, result)
        self.results.append(result)
        self.added.append(result)

    def record(self, log: Path | None = None, recipe: Recipe | None = None, **fields: Any) -> None:
        made = {"recipe": recipe.hash, "environment": recipe.environment} if recipe else {"recipe": None}
        fields = {
            "cell": self.cell.id,
            "inputs": self.cell.inputs(),
            "host": Host(self._host),
            **made,
            **fields,
        }
        self.add(Result(**fields), log)

    def describe_build(self, recipe: Recipe, image: Image) -> Result:
        """The record of an image that has just been built. Its recipe is kept, to be published with it."""
        keep_recipe(self._results_dir, recipe.files)
        return Result(
            cell=self.cell.id,
            inputs=self.cell.inputs(),
            recipe=recipe.hash,
            environment=recipe.environment,
            stage="build",
            image=image,
            versions=recipe.lock.versions(self.cell),
        )

    def record_image(
        self, stage: Stage, made: Result, image: Image, log: Path, seconds: float = 0.0
    ) -> Result:
        """Records a build, a pull or a push of the image that ``made`` tells of."""
        result = Result(
            cell=self.cell.id,
            inputs=self.cell.inputs(),
            recipe=made.recipe,
            environment=made.environment,
            stage=stage,
            host=Host(self._host),
            image=image,
            versions=made.versions,
            seconds=seconds,
        )
        self.add(result, log)
        return result

    def halt_if_failed_before(self, stage: Stage) -> None:
        """A failure stands until the cell or knowngood changes. An error is tried again."""
        own = (each for each in self.history().current if each.stage == stage and each.host.id == self._host)
        last = next(own, None)
        if last and last.problem and last.problem.status == "failed" and last.source == source_hash():
            self.problem = last.problem
            self.log = self._results_dir / last.log if last.log else None
            raise Halt

    @contextlib.contextmanager
    def stage(self, stage: Stage, recipe: Recipe | None) -> Iterator[tuple[Callable[[str], object], Path]]:
        """Gives a function that writes to the stage's log. What the block raises is recorded, and halts."""
        began, path = time.monotonic(), self.new_log(stage)
        try:
            with path.open("a", encoding="utf-8", buffering=1) as stream:
                yield (lambda text: stream.write(redact.hide(text))), path
        except InputError:
            raise
        except Exception as error:
            self.problem, self.log = _problem(error), path
            with path.open("a", encoding="utf-8") as stream:
                stream.write(f"{self.problem.reason}\n{self.problem.excerpt}\n")
            self.record(
                path, stage=stage, recipe=recipe, problem=self.problem, seconds=time.monotonic() - began
            )
            raise Halt from None


def _problem(error: Exception) -> Problem:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        error = HostError("the disk is full", "Free some space, for instance with `knowngood clean`.")
    if isinstance(error, KnowngoodError):
        reason = f"{error.message}. {error.fix}" if error.fix else error.message
        return Problem(error.status, redact.hide(reason), redact.hide(error.excerpt))
    trace = "".join(traceback.format_exception(error, limit=-3))
    return Problem("error", redact.hide(f"knowngood itself failed: {error!r}"), redact.hide(trace))
