"""One cell's part in a run: its earlier results, its new ones, its logs, and its line on the display."""

import contextlib
import errno
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from knowngood import redact
from knowngood.errors import HostError, InputError, KnowngoodError
from knowngood.model import Cell
from knowngood.results import store
from knowngood.results.record import Host, Problem, Result, now

Stage = Literal["lock", "build", "push"]


class Halt(Exception):
    """The cell goes no further in this run."""


class Journal:
    def __init__(self, cell: Cell, results_dir: Path, host: str, show: Callable[[str], object]) -> None:
        self.cell = cell
        self.show = show
        self.results = [
            result for result in store.load(results_dir / cell.id) if result.inputs == cell.inputs()
        ]
        self.added: list[Result] = []
        self.problem: Problem | None = None
        """What halted the cell."""
        self.log: Path | None = None
        """The log of the stage that halted it."""
        self._results_dir = results_dir
        self._host = host

    def newest(self, test: Callable[[Result], object]) -> Result | None:
        """Among this host's results."""
        return next((r for r in reversed(self.results) if r.host.id == self._host and test(r)), None)

    def new_log(self, name: str) -> Path:
        stamp = "".join(filter(str.isalnum, now()))
        path = self._results_dir / store.LOGS / self.cell.id / f"{stamp}-{name}.log"
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def add(self, result: Result, log: Path | None = None) -> None:
        if log and log.exists():
            result = replace(result, log=str(log.relative_to(self._results_dir)))
        store.save(self._results_dir, result)
        self.results.append(result)
        self.added.append(result)

    def record(self, log: Path | None = None, **fields: Any) -> None:
        self.add(Result(cell=self.cell.id, inputs=self.cell.inputs(), host=Host(self._host), **fields), log)

    def halt_if_failed_before(self, stage: Stage, recipe: str | None) -> None:
        """A failure is a finding, and stands until the inputs change. An error is tried again."""
        last = self.newest(lambda result: result.stage == stage and result.recipe == recipe)
        if last and last.problem and last.problem.status == "failed":
            # An older knowngood may have recorded an index's URL.
            reason, excerpt = map(redact.hide, (last.problem.reason, last.problem.excerpt))
            self.problem = replace(last.problem, reason=reason, excerpt=excerpt)
            self.log = self._results_dir / last.log if last.log else None
            raise Halt

    @contextlib.contextmanager
    def stage(self, stage: Stage, recipe: str | None) -> Iterator[tuple[Callable[[str], object], Path]]:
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
