"""One command's work on a plan: its options, its cells several at a time, and their recipes."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from msgspec.structs import replace

from knowngood.core import hub, processes, threads
from knowngood.core.errors import HostError, NotRunnable
from knowngood.core.files import scratch_dir
from knowngood.core.model import Cell, Plan
from knowngood.core.redact import hide
from knowngood.core.release import VERSION
from knowngood.core.text import warn
from knowngood.evidence.archive import keep_recipe
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.record import Problem
from knowngood.flow.display import Display
from knowngood.flow.journal import Halt, Journal
from knowngood.recipe import carried
from knowngood.recipe.lock import secrets
from knowngood.recipe.lock.make import make_lock
from knowngood.recipe.lock.refresh import refreshed
from knowngood.recipe.lock.request import why_untrusted
from knowngood.recipe.lock.resolver import Answers
from knowngood.recipe.render import render, write_recipe
from knowngood.recipe.stored import Recipe, any_lock, brought_up_to_date, read_lock, recipe_hash, stored_files
from knowngood.trials.backend import CORES_PER_TEST, Backend, Say
from knowngood.trials.machine import Machine

_NEEDS_GPU = Problem("not-run", "needs_gpu is set, and this host has no GPU")
NOT_EXPORTED = Problem("not-run", "the folder of --images has no image for its lock: export it too")


@dataclass(frozen=True)
class Options:
    jobs: int = 1
    relock: bool = False
    retest: bool = False
    rebuild: bool = False
    all_checks: bool = False
    """No failure ends a level early, or holds back another."""
    named: bool = False
    """needs_gpu is overridden: the user chose the cells with --only, or they are meant for other hosts."""
    registry: str | None = None
    drop: bool = False
    images: Path | None = None
    """A folder that ``export`` wrote. With one, nothing is locked or built."""


def _lock_model(model: str, folder: Path, again: bool) -> None:
    """A model that cannot be locked stops only the checks that need it."""
    try:
        hub.lock(model, folder, again)
    except (HostError, NotRunnable) as error:
        warn(hide(f"{error.message}. {error.fix or ''}"))


class Session:
    """Unless the backend has a capacity of its own, builds and tests take turns on this host's cores."""

    def __init__(
        self, plan: Plan, options: Options, machine: Machine, backend: Backend | None = None
    ) -> None:
        capacity = backend.capacity() if backend else None
        self._backend = backend
        self._place = (backend.name, backend.subject) if backend else ()
        self.plan, self.options, self.machine = plan, options, machine
        for model in (model for check in plan.smoke.checks for model in check.models):
            _lock_model(model, plan.folder, options.relock)
        self.criteria = PassCriteria.of(plan.smoke, plan.folder)
        self.is_scheduled = capacity is not None
        tests = max(1, min(options.jobs, len(os.sched_getaffinity(0)) // CORES_PER_TEST))
        self._workers = capacity or (1 if options.drop else options.jobs + tests)
        self._answers = Answers()
        self._locking = threading.Semaphore(options.jobs)
        self.building = threading.Semaphore(capacity) if capacity else self._locking
        self.testing = threading.Semaphore(capacity or tests)

    def work_through(
        self, cells: Sequence[Cell], display: Display, work: Callable[[Journal], object]
    ) -> list[Journal]:
        def one(cell: Cell) -> Journal:
            def show(doing: str) -> None:
                display.show(cell.id, doing)

            with self._claim(cell, show):
                journal = Journal(cell, self.plan, self.criteria, self.machine.id, show, *self._place)
                # The journal has recorded why it halts. One cell never stops the others.
                with contextlib.suppress(Halt):
                    work(journal)
            return journal

        scratch_dir()  # Holding one tells `clean` that the caches are in use.
        journals = []
        try:
            for journal in threads.each(one, cells, self._workers):
                display.finish(journal, self.criteria)
                journals.append(journal)
        except BaseException:
            processes.stop_all()
            raise
        return journals

    @contextlib.contextmanager
    def _claim(self, cell: Cell, show: Callable[[str], None]) -> Iterator[None]:
        """Keeps other runs in the same folder off the cell."""
        lock = FileLock(self.plan.results_dir / ".locks" / cell.id)
        try:
            held = lock.acquire(timeout=0)
        except Timeout:
            show("waiting for another run that has this cell")
            held = lock.acquire()
        with held:
            yield

    def lacks_gpu_for(self, cell: Cell) -> bool:
        return cell.needs_gpu and not self.machine.gpus and not self.options.named

    def halt_if_gpu_is_lacking(self, journal: Journal) -> None:
        if self.lacks_gpu_for(journal.cell):
            journal.halt_at_every_level(self.plan.smoke.levels, _NEEDS_GPU)

    def recipe(self, journal: Journal) -> Recipe:
        """Locks the cell unless its lock still serves, and writes its recipe."""
        cell, recipes_dir = journal.cell, self.plan.recipes_dir
        assert not cell.image
        self.halt_if_gpu_is_lacking(journal)
        lock = None if self.options.relock else read_lock(recipes_dir, cell)
        if lock is None and self.options.images:
            journal.halt_at_every_level(self.plan.smoke.levels, NOT_EXPORTED)
        if lock is None:
            if not (self.options.relock or self.options.retest):
                journal.halt_if_failed_before("lock")
            with self._locking, journal.stage("lock", None) as (progress, _):
                earlier = None if self.options.relock else any_lock(recipes_dir, cell)
                reason = earlier and why_untrusted(earlier, cell)
                journal.show(f"locking again, since {reason}" if reason else "locking")
                lock = earlier and refreshed(earlier, cell, self.plan.file)
                if not lock and self._backend:
                    self._backend.begin(cell)
                lock = lock or make_lock(cell, self.plan.indexes, progress.log, self.plan.file, self._answers)
        lock = secrets.for_cell(brought_up_to_date(lock, cell, recipes_dir), cell)
        tested = {result.environment for result in journal.results if result.knowngood == VERSION}
        if not self.options.images and lock.environment(cell) not in tested:
            lock = carried.with_git_hashes(lock, cell, self.plan.file)
        files, replaced = render(cell, lock), stored_files(recipes_dir, cell)
        built = {result.recipe for result in journal.results if result.image}
        if replaced != files and recipe_hash(replaced) in built:
            keep_recipe(self.plan.results_dir, replaced)
        write_recipe(recipes_dir / cell.id, files)
        return Recipe(cell, lock, files)

    def with_carried(self, recipe: Recipe, log: Say) -> Recipe:
        """The recipe with the sources and wheels that its build takes from this host."""
        files = carried.gather(recipe.lock, recipe.cell, self.plan.file, self.plan.indexes, log)
        return replace(recipe, carried=files)
