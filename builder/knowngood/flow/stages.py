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

from knowngood.build.builder import Builder
from knowngood.build.housekeeping import Dropper
from knowngood.engine.client import image_content, inspect_image
from knowngood.errors import HostError
from knowngood.flow.journal import Journal
from knowngood.lock.make import make_lock
from knowngood.model import Cell, Plan
from knowngood.publish.registry import pull_image, push_image
from knowngood.recipes import Recipe, read_lock
from knowngood.render import render, write_recipe
from knowngood.results.demands import Demands
from knowngood.results.record import Image, Problem, Result
from knowngood.results.verdict import judge, settled
from knowngood.runner.machine import Machine
from knowngood.runner.run import run_trial
from knowngood.runner.trials import Subject, Trial, plan_trials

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
        self.demands = Demands.of(plan.smoke, plan.folder)
        self.test_slots = max(1, min(options.jobs, len(os.sched_getaffinity(0)) // CORES_PER_TEST))
        self._client = client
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
        for level in self.plan.smoke.levels:
            if not any(result.level == level and result.problem == _NEEDS_GPU for result in journal.results):
                journal.record(stage="smoke", level=level, recipe=None, problem=_NEEDS_GPU)
        return True

    def recipe(self, journal: Journal) -> Recipe:
        cell = journal.cell
        lock = None if self.options.relock else read_lock(self.plan.recipes_dir, cell)
        if lock is None:
            if not (self.options.relock or self.options.retest):
                journal.halt_if_failed_before("lock", None)
            with self._building, journal.stage("lock", None) as (log, _):
                journal.show("locking")
                lock = make_lock(cell, self.plan.indexes, log)
        files = render(cell, lock)
        write_recipe(self.plan.recipes_dir / cell.id, files)
        return Recipe(cell, lock, files)

    def is_finished(self, journal: Journal, recipe: Recipe) -> bool:
        """Whether an image that was dropped on purpose needs nothing more."""
        built = journal.newest(lambda result: result.stage == "build" and result.recipe == recipe.hash)
        if not self.options.drop or not built or not built.image or self._is_here(built.image):
            return False
        if (
            self.options.registry
            and not self._pushed(journal, built.image)
            and self._passed(journal, built.image)
        ):
            return False
        return not self.open_trials(journal, self.subject(recipe, built.image), self.machine)

    def image(self, journal: Journal, recipe: Recipe) -> Image:
        """The image that this host has of the recipe, or else one that was pushed, or else a new one."""
        if not self.options.retest:
            journal.halt_if_failed_before("build", recipe.hash)
        last = journal.newest(lambda result: result.stage == "build" and result.recipe == recipe.hash)
        # A failure that came from another host stands until some host records a later success.
        disputed = self.options.retest and any(
            result.stage == "build" and result.problem for result in journal.results
        )
        with contextlib.suppress(HostError):
            if (
                last
                and not disputed
                and last.image
                and self._is_here(last.image)
                and last.image.base == self.builder.base_digest(recipe)
            ):
                return last.image
        journal.show("waiting to build")
        with self._building, journal.stage("build", recipe.hash) as (log, path):
            began = time.monotonic()
            image = self._pull(journal, recipe, log) or self.builder.build(recipe, journal.show, log)
        seconds = round(time.monotonic() - began, 1)
        versions = recipe.lock.versions(recipe.cell)
        journal.record(
            path, stage="build", recipe=recipe.hash, image=image, versions=versions, seconds=seconds
        )
        return image

    def subject(self, recipe: Recipe, image: Image) -> Subject:
        cell, lock = recipe.cell, recipe.lock
        ops = "cpu" if lock.mmcv_ops and not lock.archs else lock.mmcv_ops
        versions = lock.versions(cell)
        return Subject(cell.id, cell.inputs(), recipe.hash, image, versions, ops, mmcv_archs=lock.archs)

    def open_trials(self, journal: Journal, subject: Subject, machine: Machine) -> list[Trial]:
        """The machine's trials whose answer is not on record for this very image."""

        def is_open(trial: Trial) -> bool:
            same = (
                result
                for result in reversed(journal.results)
                if (result.level, result.host.id, result.host.gpu)
                == (trial.level, trial.host.id, trial.host.gpu)
                and result.recipe == subject.recipe
                and _same_content(result.image, subject.image)
            )
            last = next(same, None)
            if last is None or trial.blocked:
                return last is None or last.problem != trial.blocked
            return (
                self.options.retest
                or last.host.driver != trial.host.driver
                or not settled(last, self.demands)
            )

        return [trial for trial in plan_trials(subject, machine, self.plan.smoke) if is_open(trial)]

    def smoke(self, journal: Journal, recipe: Recipe, image: Image) -> None:
        subject = self.subject(recipe, image)
        if trials := self.open_trials(journal, subject, self.machine):
            journal.show("waiting to test")
            with self._testing:
                for trial in trials:
                    if not trial.blocked:
                        journal.show(f"testing {trial.level}")
                    log = journal.new_log(trial.level)
                    journal.add(
                        run_trial(self.client, subject, trial, self.plan.smoke, self.plan.folder, log), log
                    )

    def dispose(self, journal: Journal, recipe: Recipe, image: Image) -> None:
        """Push the image if it passed, and drop it, as the user asked."""
        registry = self.options.registry
        if registry and self._passed(journal, image) and not self._pushed(journal, image):
            self.push(journal, recipe, image, registry)
        if self.options.drop and all(verdict != "error" for verdict in self._verdicts(journal, image)):
            journal.show("dropping the image")
            self.dropper.drop(image)

    def push(self, journal: Journal, recipe: Recipe, image: Image, registry: str) -> Image:
        with journal.stage("push", recipe.hash) as (_, path):
            journal.show("pushing")
            verified = self._passed(journal, image)
            pushed = push_image(self.client, image, registry, recipe.cell.id, verified=verified)
        journal.record(path, stage="push", recipe=recipe.hash, image=pushed)
        return pushed

    def _is_here(self, image: Image) -> bool:
        attributes = inspect_image(self.client, image.tag)
        return attributes is not None and (attributes["Id"], image_content(attributes)) == (
            image.id,
            image.content,
        )

    def _pull(self, journal: Journal, recipe: Recipe, log: Callable[[str], object]) -> Image | None:
        """Evidence adds up only on one content, so an image that was pushed is preferred to a new build."""
        for result in reversed(journal.results):
            image = result.image
            if (
                result.stage == "push"
                and result.recipe == recipe.hash
                and image
                and image.base == self.builder.base_digest(recipe)
            ):
                journal.show("pulling")
                try:
                    return replace(pull_image(self.client, image), pushed=None)
                except HostError as error:
                    log(f"{error.message}; building it instead\n")
                    return None
        return None

    def _verdicts(self, journal: Journal, image: Image) -> list[str]:
        newest: dict[object, Result] = {}
        for result in journal.results:
            if result.stage == "smoke" and _same_content(result.image, image):
                newest[result.level, result.host.id, result.host.gpu] = result
        return [judge(result, self.demands).status for result in newest.values()]

    def _passed(self, journal: Journal, image: Image) -> bool:
        return {*self._verdicts(journal, image)} - {"not-run"} == {"passed"}

    def _pushed(self, journal: Journal, image: Image) -> bool:
        pushes = (result.image for result in journal.results if result.stage == "push" and result.image)
        return any(
            _same_content(p, image) and str(p.pushed).startswith(f"{self.options.registry}@") for p in pushes
        )


def _same_content(one: Image | None, other: Image | None) -> bool:
    return one is not None and other is not None and one.content == other.content
