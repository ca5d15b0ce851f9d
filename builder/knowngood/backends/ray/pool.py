"""The cluster's nodes: which can work, slots on them through Ray, and what follows the loss of one."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError
from ray.util.placement_group import placement_group, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from knowngood.backends.ray import tasks
from knowngood.backends.ray.placement import Member, Need
from knowngood.backends.ray.slot import Slot, fetch
from knowngood.backends.ray.worker import NodeLost, Worker
from knowngood.core import threads
from knowngood.core.errors import HostError
from knowngood.core.model import Indexes
from knowngood.core.release import VERSION
from knowngood.trials.backend import Progress, Say

T = TypeVar("T")

TRIES = 3
"""A limit, so that work which itself brings nodes down cannot bring down the whole cluster."""
_STOP_SECONDS = 7.5
_ANSWER_SECONDS = 120
_ASK_SECONDS = 1800


class Pool:
    def __init__(self, indexes: Indexes, say: Say) -> None:
        self._indexes = indexes
        self._say = say
        self._worker: Any = ray.remote(Worker)
        self._members: dict[str, Member] = {}
        self._out: set[str] = set()
        self._surveying = threading.Lock()
        self._using_ray = threads.Activity()

    def live(self) -> list[Member]:
        """The members that can work now. A node with no CPUs, like many heads, is not among them."""
        with self._surveying, self._using_ray.going_on():
            listed = ray.nodes()  # type: ignore[no-untyped-call]
            nodes = {n["NodeID"]: n for n in listed if n["Alive"] and n["Resources"].get("CPU")}
            for id in self._members.keys() - nodes.keys():
                self._leave_out(id, self._members[id].address, "it has left the cluster")
            new = {id: node for id, node in nodes.items() if id not in self._members and id not in self._out}
            asked = {id: _describe(id, int(node["Resources"].get("GPU", 0))) for id, node in new.items()}
            for id, node in new.items():
                address = node["NodeManagerAddress"]
                try:
                    machine, boot = fetch(asked[id], _ANSWER_SECONDS)
                except (HostError, NodeLost) as error:
                    self._leave_out(id, address, str(error))
                    continue
                if machine.no_gpu and machine.no_gpu.status == "error":
                    self._say(f"{address}: {machine.no_gpu.reason}")
                self._members[id] = Member(id, address, node["Resources"]["CPU"], machine, boot)
            return [member for member in self.known() if member.id not in self._out]

    def known(self) -> list[Member]:
        """All members, lost ones too: a test for their kind of GPU must end in an error, not be left out."""
        return sorted(self._members.values(), key=lambda member: (member.address, member.id))

    def ask(self, member: Member, function: Callable[..., T], *arguments: object) -> T:
        """Calls a function on that member, without reserving any of its resources."""
        with self._using_ray.going_on():
            answer: T = fetch(_on(member.id, function, *arguments), _ASK_SECONDS)
        return answer

    def work(
        self,
        need: Callable[[Sequence[Member]], Need | None],
        task: Callable[[Sequence[Slot]], T],
        progress: Progress,
    ) -> T:
        """Does the task on slots that meet the need, and again elsewhere if one of them is lost."""
        losses = 0
        while wanted := need(self.live()):
            slots: list[Slot] = []
            try:
                with self._reserve(wanted, progress, slots):
                    if slots:
                        progress.log(f"on {', '.join(slot.member.address for slot in slots)}\n")
                        return task(slots)
            except NodeLost as lost:
                progress.log(f"a node was lost ({lost}), so this does not count\n")
                progress.show("starting again, after the loss of a node")
                for slot in slots:
                    self._examine(slot.member)
                if (losses := losses + 1) == TRIES:
                    raise HostError(f"a node was lost under this work {TRIES} times: {lost}") from None
        raise HostError("the nodes that could do this work were lost", "Bring them back and run again.")

    def wait_until_idle(self) -> None:
        """Waits for each thread to give up its slots, since Ray must not shut down under them."""
        self._using_ray.wait_for_end(_STOP_SECONDS + 1)

    def _leave_out(self, id: str, address: str, why: str) -> None:
        if id not in self._out:
            self._out.add(id)
            self._say(f"the node {address} is left out: {why}")

    def _examine(self, member: Member) -> None:
        try:
            with self._using_ray.going_on():
                fetch(_describe(member.id, 0), _ANSWER_SECONDS)
        except (HostError, NodeLost) as error:
            self._leave_out(member.id, member.address, str(error))

    @contextlib.contextmanager
    def _reserve(self, need: Need, progress: Progress, slots: list[Slot]) -> Iterator[None]:
        """Fills ``slots``, or leaves it empty if a member that could have served is lost meanwhile."""
        ids = {member.id: member for member in need.among}
        bundle = {name: float(amount) for name, amount in (("CPU", need.cpus), ("GPU", need.gpus)) if amount}
        with self._using_ray.going_on(), contextlib.ExitStack() as stack:
            group = placement_group(
                [bundle] * need.nodes,
                strategy="STRICT_SPREAD",
                bundle_label_selector=[{"ray.io/node-id": f"in({','.join(ids)})"}] * need.nodes,
            )
            stack.callback(remove_placement_group, group)
            stack.callback(_dismiss, slots)
            while not (ready := group.wait(1)) and ids.keys() <= {member.id for member in self.live()}:
                pass
            places = placement_group_table(group)["bundles_to_node_id"] if ready else {}
            if all(place in ids for place in places.values()):
                for number, place in sorted(places.items()):
                    actor = self._worker.options(
                        num_cpus=need.cpus,
                        num_gpus=need.gpus,
                        scheduling_strategy=PlacementGroupSchedulingStrategy(group, number),
                    ).remote(self._indexes)
                    slots.append(Slot(ids[place], actor, progress, self._say))
            yield


def _on(id: str, function: Callable[..., object], *arguments: object) -> Any:
    place = NodeAffinitySchedulingStrategy(id, soft=False)
    return (
        ray.remote(function).options(num_cpus=0, max_retries=0, scheduling_strategy=place).remote(*arguments)
    )


def _describe(id: str, gpu_count: int) -> Any:
    return _on(id, tasks.describe, VERSION, gpu_count)


def _dismiss(slots: Sequence[Slot]) -> None:
    """Has the workers clean up. They end when their placement group is removed."""
    with contextlib.suppress(RayError):
        if stopping := [slot.actor.stop.remote() for slot in slots]:
            ray.wait(stopping, num_returns=len(stopping), timeout=_STOP_SECONDS)
