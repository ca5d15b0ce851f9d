"""The steps of the flow, with all that needs an engine handed to the cluster."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from knowngood.backends.docker.leftovers import machine_id
from knowngood.backends.ray import steps
from knowngood.backends.ray.placement import Key, Member, Need, Order, machines, plan_orders, to_build
from knowngood.backends.ray.pool import Pool
from knowngood.backends.ray.seat import Say, Seat
from knowngood.backends.ray.trial import run_on_seats
from knowngood.backends.ray.worker import NodeLost
from knowngood.core.errors import HostError
from knowngood.core.model import Plan, fingerprint
from knowngood.evidence.history import History
from knowngood.evidence.levels import LevelResult
from knowngood.evidence.record import Image, Result
from knowngood.flow.journal import Journal
from knowngood.flow.pushes import is_best_proven, needs_push
from knowngood.flow.stages import Options, Stages
from knowngood.recipe.stored import Recipe
from knowngood.trials.blame import as_problem
from knowngood.trials.machine import Machine
from knowngood.trials.output import append
from knowngood.trials.plan import Subject, Trial
from knowngood.trials.run import conduct


class ClusterStages(Stages):
    """In the results the cluster is one host, so it does not matter which node Ray chose last time."""

    def __init__(self, plan: Plan, options: Options, pool: Pool, say: Say) -> None:
        assert options.registry
        gpus = tuple(gpu for member in pool.known() for gpu in member.machine.gpus)
        super().__init__(plan, options, None, Machine(fingerprint(["ray", machine_id()])[:12], gpus), say)
        self._pool = pool
        self._registry = options.registry

    def is_finished(self, journal: Journal, recipe: Recipe) -> bool:
        return False  # The registry keeps what the nodes drop.

    def image(self, journal: Journal, recipe: Recipe) -> Result:
        """The record of a standing image that the registry holds, which a node builds if there is none."""
        history = journal.history()
        self.halt_if_build_failed(journal, history)
        known = None if self.must_build(history) else history.newest_pushed()
        if known and known.image and self._is_in_registry(known.image):
            return known
        arguments = recipe, self.plan.indexes, known.image if known else None, self._registry
        journal.show("waiting to build")
        began = 0.0

        def supply(seats: Sequence[Seat]) -> Image:
            nonlocal began
            began = time.monotonic()
            return seats[0].start(steps.supply, *arguments).wait()

        with journal.stage("build", recipe) as (log, path):
            image = self._pool.work(self._to_build, supply, log, journal.show)
        is_known = known and known.image and known.image.content == image.content
        made = known if known and is_known else journal.describe_build(recipe, image)
        return journal.record_image("build", made, image, path, round(time.monotonic() - began, 1))

    def smoke(self, journal: Journal, recipe: Recipe, made: Result) -> None:
        subject, history = self.subject(recipe, made), journal.history()
        kinds: dict[object, list[tuple[Key, Order]]] = {}
        for key, order in plan_orders(subject, self._pool.known(), self.plan.smoke).items():
            if trial := self.still_to_do(order.trial, self._known(history, subject, order)):
                kinds.setdefault(key[1:], []).append((key, replace(order, trial=trial)))

        # Side by side, so that a cell which waits for one kind of GPU leaves no other kind idle.
        ended: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

        def work(orders: list[tuple[Key, Order]]) -> None:
            try:
                for key, order in orders:
                    self._test(journal, subject, key, order)
                ended.put(None)
            except BaseException as error:
                ended.put(error)

        for orders in kinds.values():
            threading.Thread(target=work, args=[orders], daemon=True).start()
        for _ in kinds:
            if error := ended.get():
                raise error

    def dispose(self, journal: Journal, recipe: Recipe, made: Result) -> None:
        image, history = made.image, journal.history()
        assert image

        def promote(seats: Sequence[Seat]) -> Image:
            is_best = is_best_proven(self.plan, history, image)
            return seats[0].start(steps.promote, image, self._registry, recipe.cell.id, is_best).wait()

        if needs_push(self.plan, history, image, self._registry):
            with journal.stage("push", recipe) as (log, path):
                pushed = self._pool.work(self._to_push(image), promote, log, journal.show)
            journal.record_image("push", made, pushed, path)
        if self.options.drop:
            for member in {member.machine.id: member for member in self._pool.live()}.values():
                try:
                    self._pool.ask(member, steps.drop, image)
                except (HostError, NodeLost) as error:
                    self._say(f"{member.address} could not drop {image.tag}: {error}")

    def _to_build(self, members: Sequence[Member]) -> Need | None:
        return to_build(members, self.options.jobs)

    def _to_push(self, image: Image) -> Callable[[Sequence[Member]], Need | None]:
        """An engine can only push what it holds, and for another it would mean a pull."""

        def need(members: Sequence[Member]) -> Need | None:
            holders = [member for member in members if self._says_yes(member, steps.is_on_engine, image)]
            return Need(tuple(holders or members), cpus=0.01) if members else None

        return need

    def _is_in_registry(self, image: Image) -> bool:
        if not str(image.pushed).startswith(f"{self._registry}@"):
            return False
        return any(self._says_yes(member, steps.is_in_registry, image) for member in self._pool.live()[:1])

    def _says_yes(self, member: Member, question: Callable[[Image], bool], image: Image) -> bool:
        with contextlib.suppress(HostError, NodeLost):
            return self._pool.ask(member, question, image)
        return False

    def _known(self, history: History, subject: Subject, order: Order) -> LevelResult | None:
        """The last test of this order, unless the cluster now has more machines or other drivers for it."""
        trial, need = order.trial, order.need
        for test in reversed(
            history.tests_of(subject.image, trial.level, replace(trial.host, id=self.machine.id))
        ):
            host = test.newest.host
            if need is None or (
                host.machines >= min(need.nodes, len(machines(need.among)))
                and (not host.gpu or host.driver in {each.machine.driver for each in need.among})
            ):
                return test
        return None

    def _test(self, journal: Journal, subject: Subject, key: Key, order: Order) -> None:
        trial = replace(order.trial, host=replace(order.trial.host, id=self.machine.id))
        log = journal.new_log(trial.level)

        def need(members: Sequence[Member]) -> Need | None:
            now = plan_orders(subject, members, self.plan.smoke).get(key)
            return now.need if now else None

        def blocked(trial: Trial) -> Result:
            return conduct(subject, trial, self.plan.smoke, self.plan.folder, log, lambda _: [])

        if trial.blocked:
            journal.add(blocked(trial))
            return
        journal.show(f"waiting to test {trial.level}{f' on {trial.host.gpu}' if trial.host.gpu else ''}")
        try:
            result = self._pool.work(
                need,
                lambda seats: run_on_seats(seats, subject, trial, self.plan, log),
                lambda text: append(log, text.encode()),
                journal.show,
            )
        except (HostError, OSError) as error:
            result = blocked(replace(trial, blocked=as_problem(error)))
        journal.add(result, log)
