"""The ``Backend`` for a Ray cluster. It only places work: each node does it with its own Docker engine."""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from msgspec.structs import replace

from knowngood.backends.ray import tasks
from knowngood.backends.ray.placement import Member, Need, machines, plan_placements, to_build
from knowngood.backends.ray.pool import Pool
from knowngood.backends.ray.slot import Slot
from knowngood.backends.ray.worker import NodeLost
from knowngood.core.errors import HostError
from knowngood.core.model import Cell, SmokeSettings, fingerprint
from knowngood.core.text import counted
from knowngood.core.versions import numbers
from knowngood.evidence.record import Image, Result
from knowngood.recipe.stored import Recipe
from knowngood.trials.backend import CORES_PER_TEST, Backend, Progress, Say
from knowngood.trials.blame import as_problem
from knowngood.trials.job import Job, Node
from knowngood.trials.machine import Machine, machine_id
from knowngood.trials.output import NodeOutput, append
from knowngood.trials.plan import Subject, Trial
from knowngood.trials.run import MOST_TRIES, run_together, run_trial


class RayBackend(Backend):
    """Images travel between nodes through ``registry``."""

    def __init__(self, pool: Pool, registry: str, jobs: int, drop: bool, say: Say) -> None:
        self._pool, self._registry = pool, registry
        self._jobs, self._drop, self._say = jobs, drop, say
        self._id = fingerprint(["ray", machine_id()])[:12]

    @property
    def machine(self) -> Machine:
        """The whole cluster as one host, so that it does not matter which node Ray chose last time."""
        return Machine(self._id, tuple(gpu for member in self._pool.known() for gpu in member.machine.gpus))

    def capacity(self) -> int:
        members = self._pool.known()
        cpu_tests = sum(max(1, int(member.cpus) // CORES_PER_TEST) for member in members)
        return len(members) if self._drop else self._jobs + len(self.machine.gpus) + cpu_tests

    def announce(self, cells: Sequence[Cell], drop: bool) -> None:
        gpus = Counter(gpu.name for gpu in self.machine.gpus)
        kinds = ", ".join(f"{count} x {name}" for name, count in sorted(gpus.items()))
        self._say(f"{counted(len(self._pool.known()), 'node')}, with {kinds or 'no GPU'}")

    def find(self, recipe: Recipe, image: Image) -> Image | None:
        if not str(image.pushed).startswith(f"{self._registry}@"):
            return None
        is_there = any(self._says_yes(member, tasks.in_registry, image) for member in self._pool.live()[:1])
        return image if is_there else None

    def provide(self, recipe: Recipe, pushed: Image | None, progress: Progress) -> tuple[Image, float]:
        def supply(slots: Sequence[Slot]) -> tuple[Image, float]:
            return slots[0].start(tasks.provide, recipe, pushed, self._registry).wait()

        return self._pool.work(lambda members: to_build(members, self._jobs), supply, progress)

    def tag(self, cell: Cell, wanted: Sequence[Image], may_stay: Collection[str]) -> str | None:
        """Each node's engine has a tag of its own, so there is no one content to give."""
        for member in self._engines():
            try:
                self._pool.ask(member, tasks.tag, cell.id, wanted, may_stay)
            except (HostError, NodeLost) as error:
                self._say(f"{member.address} could not tag the image of {cell.id}: {error}")
        return None

    def _engines(self) -> list[Member]:
        """One live member for each Docker engine."""
        return list({member.machine.id: member for member in self._pool.live()}.values())

    def push(self, image: Image, registry: str, cell_id: str, is_best: bool, progress: Progress) -> Image:
        def need(members: Sequence[Member]) -> Need | None:
            # A node that lacks the image would have to pull it first.
            holders = [member for member in members if self._says_yes(member, tasks.on_engine, image)]
            return Need(tuple(holders or members), cpus=0.01) if members else None

        def push(slots: Sequence[Slot]) -> Image:
            return slots[0].start(tasks.push, image, registry, cell_id, is_best).wait()

        return self._pool.work(need, push, progress)

    def discard(self, cell: Cell, image: Image) -> None:
        for member in self._engines():
            try:
                self._pool.ask(member, tasks.drop, image)
            except (HostError, NodeLost) as error:
                self._say(f"{member.address} could not drop {image.tag}: {error}")

    def plan(self, subject: Subject, smoke: SmokeSettings) -> list[Trial]:
        trials = (each.trial for each in plan_placements(subject, self._pool.known(), smoke).values())
        return [replace(trial, host=replace(trial.host, id=self._id)) for trial in trials]

    def test(
        self, subject: Subject, trial: Trial, smoke: SmokeSettings, folder: Path, log: Path, show: Say
    ) -> Result:
        def need(members: Sequence[Member]) -> Need | None:
            placement = plan_placements(subject, members, smoke).get(trial.key)
            return placement.need if placement else None

        if not trial.blocked:
            show(f"waiting to test {trial.level}{f' on {trial.host.gpu}' if trial.host.gpu else ''}")
            try:
                return self._pool.work(
                    need,
                    lambda slots: run_on_slots(slots, subject, trial, smoke, folder, log),
                    Progress(lambda text: append(log, text.encode()), show),
                )
            except (HostError, OSError) as error:
                trial = replace(trial, blocked=as_problem(error))
        return run_trial(subject, trial, smoke, folder, log, launch=lambda _: [])

    def _says_yes(self, member: Member, question: Callable[[Image], bool], image: Image) -> bool:
        with contextlib.suppress(HostError, NodeLost):
            return self._pool.ask(member, question, image)
        return False


def run_on_slots(
    slots: Sequence[Slot], subject: Subject, trial: Trial, smoke: SmokeSettings, folder: Path, log: Path
) -> Result:
    """The containers run on the slots. The driver reads their reports, and retries."""
    members = [slot.member for slot in slots]
    oldest = min((member.machine.driver for member in members), key=lambda driver: numbers(driver or ""))
    driver = oldest if trial.host.gpu else None
    trial = replace(trial, host=replace(trial.host, driver=driver, machines=len(machines(members))))
    prepared = False

    def launch(job: Job) -> Sequence[tuple[Node, NodeOutput]]:
        nonlocal prepared
        if not prepared:
            assert subject.image
            count, share = trial.host.gpu_count // len(slots), smoke.share_gpus
            # Every node has the image before any starts, or the first would give up on the last.
            for each in [
                slot.start(tasks.prepare, subject.image, trial.host, count, share, MOST_TRIES * job.limit)
                for slot in slots
            ]:
                each.wait()
            prepared = True
        slots[0].progress.show(f"testing {trial.level} on {', '.join(member.address for member in members)}")
        if len(slots) == 1:
            return slots[0].start(tasks.run_whole, tasks.PackedJob.of(job)).wait()
        return _across(slots, job)

    return run_trial(subject, trial, smoke, folder, log, launch)


def _across(slots: Sequence[Slot], job: Job) -> list[tuple[Node, NodeOutput]]:
    """Runs one node in each slot, on the hosts' own networks: a bridge network ends at its engine."""
    packed, port = tasks.PackedJob.of(job), slots[0].start(tasks.free_port).wait()
    first = Node(network="host", master_addr=slots[0].member.address, master_port=port)

    def run(node: Node, has_peer_ended: Callable[[], bool]) -> tuple[Node, NodeOutput]:
        slot = slots[node.rank]
        return slot.start(tasks.run_part, packed, node, slot.member.address).wait(has_peer_ended)

    return run_together(job, [replace(first, rank=rank) for rank in range(len(slots))], run)
