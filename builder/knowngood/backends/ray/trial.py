"""A trial whose containers run on slots of the cluster. The driver reads their reports and retries."""

from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from knowngood.backends.ray import tasks
from knowngood.backends.ray.placement import machines
from knowngood.backends.ray.slot import Slot
from knowngood.core.model import SmokeSettings
from knowngood.core.versions import numbers
from knowngood.evidence.record import Result
from knowngood.trials.job import Job, Node
from knowngood.trials.output import NodeOutput
from knowngood.trials.plan import Subject, Trial
from knowngood.trials.run import MOST_TRIES, run_together, run_trial


def run_on_slots(
    slots: Sequence[Slot], subject: Subject, trial: Trial, smoke: SmokeSettings, folder: Path, log: Path
) -> Result:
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
