"""The steps of the flow on this host, each of which knows when it need not be done again."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import docker
from msgspec.structs import replace

from knowngood.backends.docker.client import engine_errors, image_content, inspect_image
from knowngood.backends.docker.images.builder import REPOSITORY, Builder
from knowngood.backends.docker.images.housekeeping import Dropper
from knowngood.backends.docker.registry import pull_image, push_image
from knowngood.core.errors import HostError
from knowngood.core.model import Cell, Plan
from knowngood.core.release import source_hash
from knowngood.evidence.archive import keep_recipe
from knowngood.evidence.history import History
from knowngood.evidence.levels import LevelResult, judge
from knowngood.evidence.record import Image, Problem, Result
from knowngood.evidence.requirements import Requirements
from knowngood.flow.journal import Journal
from knowngood.flow.pushes import is_best_proven, needs_push
from knowngood.recipe.lock.make import make_lock
from knowngood.recipe.render import render, write_recipe
from knowngood.recipe.stored import Recipe, brought_up_to_date, read_lock, recipe_hash, stored_files
from knowngood.trials.machine import Machine
from knowngood.trials.plan import Subject, Trial, plan_trials
from knowngood.trials.run import run_trial

_NEEDS_GPU = Problem("not-run", "needs_gpu is set, and this host has no GPU")
CORES_PER_TEST = 4


@dataclass(frozen=True)
class Options:
    jobs: int = 1
    relock: bool = False
    retest: bool = False
    named: bool = False
    """The user chose the cells with --only, which overrides needs_gpu."""
    registry: str | None = None
    drop: bool = False
    rebuild: bool = False


class Stages:
    def __init__(
        self,
        plan: Plan,
        options: Options,
        client: docker.DockerClient | None,
        machine: Machine,
        say: Callable[[str], object],
    ) -> None:
        self.plan = plan
        self.options = options
        self.machine = machine
        self.requirements = Requirements.of(plan.smoke, plan.folder)
        self.test_slots = max(1, min(options.jobs, len(os.sched_getaffinity(0)) // CORES_PER_TEST))
        self._client = client
        self._say = say
        self._builder = Builder(client, plan.indexes, say) if client else None
        self._building = threading.Semaphore(options.jobs)
        self._testing = threading.Semaphore(self.test_slots)

    @property
    def client(self) -> docker.DockerClient:
        assert self._client, "rendering is the only goal that needs no engine"
        return self._client

    @property
    def builder(self) -> Builder:
        assert self._builder, "rendering is the only goal that needs no engine"
        return self._builder

    @functools.cached_property
    def dropper(self) -> Dropper:
        return Dropper(self.client)

    def lacks_gpu_for(self, cell: Cell) -> bool:
        return cell.needs_gpu and not self.machine.gpus and not self.options.named

    def waits_for_gpu(self, journal: Journal) -> bool:
        if not self.lacks_gpu_for(journal.cell):
            return False
        journal.problem = _NEEDS_GPU
        recorded = {result.level for result in journal.history().current if result.problem == _NEEDS_GPU}
        for level in self.plan.smoke.levels:
            if level not in recorded:
                journal.record(stage="smoke", level=level, problem=_NEEDS_GPU)
        return True

    def recipe(self, journal: Journal) -> Recipe:
        cell = journal.cell
        lock = None if self.options.relock else read_lock(self.plan.recipes_dir, cell)
        if lock is None:
            if not (self.options.relock or self.options.retest):
                journal.halt_if_failed_before("lock")
            with self._building, journal.stage("lock", None) as (log, _):
                journal.show("locking")
                lock = make_lock(cell, self.plan.indexes, log)
        lock = brought_up_to_date(lock, cell, self.plan.recipes_dir)
        files, replaced = render(cell, lock), stored_files(self.plan.recipes_dir, cell)
        built = {result.recipe for result in journal.results if result.image}
        if replaced != files and recipe_hash(replaced) in built:
            keep_recipe(self.plan.results_dir, replaced)
        write_recipe(self.plan.recipes_dir / cell.id, files)
        return Recipe(cell, lock, files)

    def is_finished(self, journal: Journal, recipe: Recipe) -> bool:
        """Whether an image that was dropped on purpose needs nothing more."""
        history = journal.history()
        if not self.options.drop or self.must_build(history):
            return False
        own = (
            each.image.content for each in history.current if each.image and each.host.id == self.machine.id
        )
        made = next(filter(None, map(history.images.get, own)), None)
        if made is None or made.image is None or self._here(made.image):
            return False
        if self.options.registry and needs_push(self.plan, history, made.image, self.options.registry):
            return False
        return not self.open_trials(history, self.subject(recipe, made))

    def must_build(self, history: History) -> bool:
        """Whether an image that stands is not enough. A failed build holds until some host succeeds."""
        failed = history.failed_stage
        is_worth_a_retry = failed is not None and (self.options.retest or failed.source != source_hash())
        return self.options.rebuild or is_worth_a_retry

    def halt_if_build_failed(self, journal: Journal, history: History) -> None:
        if not (self.options.retest or self.options.rebuild or history.has_pushed_image):
            journal.halt_if_failed_before("build")

    def image(self, journal: Journal, recipe: Recipe) -> Result:
        """The record of an image that stands: one that is here, or else one that was pushed, or a new one."""
        history = journal.history()
        self.halt_if_build_failed(journal, history)
        must_build = self.must_build(history)
        for made in () if must_build else history.images.values():
            if made.image and (image := self._here(made.image)):
                with engine_errors("tag the image"):
                    self.client.api.tag(image.id, REPOSITORY, recipe.cell.id)
                self._mention_new_base(recipe, image)
                return replace(made, image=image)
        journal.show("waiting to build")
        with self._building, journal.stage("build", recipe) as (log, path):
            began = time.monotonic()
            pulled = None if must_build else self._pull(journal, history, log)
            made = pulled or journal.describe_build(recipe, self.builder.build(recipe, journal.show, log))
        assert made.image
        return journal.record_image("build", made, made.image, path, round(time.monotonic() - began, 1))

    def _mention_new_base(self, recipe: Recipe, image: Image) -> None:
        with contextlib.suppress(HostError):
            if image.base != self.builder.base_digest(recipe):
                cell = recipe.cell
                self._say(
                    f"{cell.id}: its image has another {cell.base_image}; --rebuild adds one on today's"
                )

    def subject(self, recipe: Recipe, made: Result) -> Subject:
        cell, lock = recipe.cell, recipe.lock
        ops = "cpu" if lock.mmcv_ops and not lock.archs else lock.mmcv_ops
        return Subject(
            cell.id,
            cell.inputs(),
            made.recipe,
            made.image,
            lock.versions(cell),
            ops,
            mmcv_archs=lock.archs,
            environment=recipe.environment,
        )

    def open_trials(self, history: History, subject: Subject) -> list[Trial]:
        """This machine's trials, each with only the checks whose answer is not on record for this image."""
        trials = []
        for trial in plan_trials(subject, self.machine, self.plan.smoke):
            known = history.tests_of(subject.image, trial.level, trial.host)
            same_driver = [test for test in known if test.newest.host.driver == trial.host.driver]
            if narrowed := self.still_to_do(trial, same_driver[-1] if same_driver else None):
                trials.append(narrowed)
        return trials

    def still_to_do(self, trial: Trial, known: LevelResult | None) -> Trial | None:
        if known is None:
            return trial
        if trial.blocked:
            return None if known.newest.problem == trial.blocked else trial
        if self.options.retest or known.to_run is None:
            return trial
        return replace(trial, only=tuple(known.to_run)) if known.to_run else None

    def smoke(self, journal: Journal, recipe: Recipe, made: Result) -> None:
        subject = self.subject(recipe, made)
        if trials := self.open_trials(journal.history(), subject):
            journal.show("waiting to test")
            with self._testing:
                for trial in trials:
                    if not trial.blocked:
                        journal.show(f"testing {trial.level}")
                    log = journal.new_log(trial.level)
                    journal.add(
                        run_trial(self.client, subject, trial, self.plan.smoke, self.plan.folder, log), log
                    )

    def dispose(self, journal: Journal, recipe: Recipe, made: Result) -> None:
        """Push the image if it passed, and drop it, as the user asked."""
        image, registry, history = made.image, self.options.registry, journal.history()
        assert image
        if registry and needs_push(self.plan, history, image, registry):
            with journal.stage("push", recipe) as (_, path):
                journal.show("pushing")
                is_best = is_best_proven(self.plan, history, image)
                pushed = push_image(self.client, image, registry, recipe.cell.id, verified=is_best)
            journal.record_image("push", made, pushed, path)
        # An error is tried again by the next run, which would have to build the image anew.
        statuses = (judge(result, self.requirements).status for result in journal.added)
        if self.options.drop and "error" not in statuses:
            journal.show("dropping the image")
            self.dropper.drop(image)

    def _here(self, image: Image) -> Image | None:
        """The image with its id on this engine, if its tag still names that content."""
        attributes = inspect_image(self.client, image.tag)
        if attributes is None or image_content(attributes) != image.content:
            return None
        return replace(image, id=attributes["Id"], pushed=None)

    def _pull(self, journal: Journal, history: History, log: Callable[[str], object]) -> Result | None:
        """Evidence adds up only on one content, so an image that was pushed is preferred to a new build."""
        if (made := history.newest_pushed()) is None or made.image is None:
            return None
        journal.show("pulling")
        try:
            return replace(made, image=replace(pull_image(self.client, made.image), pushed=None))
        except HostError as error:
            log(f"{error.message}; building it instead\n")
            return None
