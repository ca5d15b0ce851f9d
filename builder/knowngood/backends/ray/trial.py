"""A trial whose containers run on seats of the cluster, while the driver conducts it."""

import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from knowngood.backends.ray import steps
from knowngood.backends.ray.placement import machines
from knowngood.backends.ray.seat import Seat
from knowngood.core.model import Plan
from knowngood.evidence.record import Result
from knowngood.trials.job import Job, Node
from knowngood.trials.output import Ending
from knowngood.trials.plan import Subject, Trial
from knowngood.trials.reports import Report, read_report
from knowngood.trials.run import MOST_TRIES, PEER_GRACE, conduct


def run_on_seats(seats: Sequence[Seat], subject: Subject, trial: Trial, plan: Plan, log: Path) -> Result:
    members = [seat.member for seat in seats]
    driver = min((member.machine.driver for member in members), key=_age) if trial.host.gpu else None
    trial = replace(trial, host=replace(trial.host, driver=driver, machines=len(machines(members))))
    prepared = False

    def launch(job: Job) -> Sequence[tuple[Node, Ending]]:
        nonlocal prepared
        if not prepared:
            assert subject.image
            count, share = trial.host.gpu_count // len(seats), plan.smoke.share_gpus
            # Every node has the image before any starts, or the first would give up on the last.
            for each in [
                seat.start(steps.prepare, subject.image, trial.host, count, share, MOST_TRIES * job.limit)
                for seat in seats
            ]:
                each.wait()
            prepared = True
        seats[0].voice.show(f"testing {trial.level} on {', '.join(member.address for member in members)}")
        if len(seats) == 1:
            return seats[0].start(steps.run_whole, steps.Parcel.of(job)).wait()
        return _across(seats, job)

    return conduct(subject, trial, plan.smoke, plan.folder, log, launch)


def _across(seats: Sequence[Seat], job: Job) -> list[tuple[Node, Ending]]:
    """On the hosts' own networks, since a bridge network ends at its engine."""
    parcel, port = steps.Parcel.of(job), seats[0].start(steps.free_port).wait()
    first = Node(network="host", master_addr=seats[0].member.address, master_port=port)
    running = [
        seat.start(steps.run_part, parcel, replace(first, rank=rank), seat.member.address)
        for rank, seat in enumerate(seats)
    ]
    parts, call_off_at = [], float("inf")
    while running:
        for each in list(running):
            for node, ending in each.poll(time.monotonic() > call_off_at):
                running.remove(each)
                parts.append((node, ending))
                report = read_report(job, node, ending)
                if not isinstance(report, Report) or report.problem:
                    call_off_at = min(call_off_at, time.monotonic() + PEER_GRACE)
    return parts


def _age(driver: str | None) -> Version:
    try:
        return Version(driver or "0")
    except InvalidVersion:
        return Version("0")
