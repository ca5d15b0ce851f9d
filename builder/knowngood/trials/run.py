"""A trial from start to record: its GPUs, its nodes, and its retries."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import docker
from msgspec import structs

from knowngood.backends.docker import containers, jit_cache, leases, leftovers
from knowngood.backends.docker.client import image_content, inspect_image
from knowngood.backends.docker.sandbox import run_node
from knowngood.core.errors import HostError, InputError
from knowngood.core.model import SmokeSettings
from knowngood.core.release import VERSION
from knowngood.evidence.levels import judge_attempt
from knowngood.evidence.record import Attempt, Problem, Result, now
from knowngood.evidence.requirements import Requirements
from knowngood.trials import blame, remedies
from knowngood.trials.job import Job, Node, make_job, suite_snapshot
from knowngood.trials.nvidia import Gpu
from knowngood.trials.output import Ending, append
from knowngood.trials.plan import Subject, Trial, compiles_ptx
from knowngood.trials.reports import Joined, Report, join, read_report

Launch = Callable[[Job], Sequence[tuple[Node, Ending]]]
"""Runs every node of a job, wherever that is."""

PEER_GRACE = 20.0
"""How long the other nodes may take to end by themselves after one has broken down."""
MOST_TRIES = 2 + len(remedies.REMEDIES)


def run_trial(
    client: docker.DockerClient, subject: Subject, trial: Trial, smoke: SmokeSettings, folder: Path, log: Path
) -> Result:
    """Tests the image on this engine. ``folder`` holds the matrix file."""
    leftovers.pause()
    with contextlib.ExitStack() as held:
        gpus = trial.candidates[: trial.host.gpu_count] if smoke.share_gpus else ()
        image, tested = "", subject.image

        def launch(job: Job) -> Sequence[tuple[Node, Ending]]:
            nonlocal gpus, image, tested
            if not image:
                attributes = inspect_image(client, tested.id) if tested else None
                if tested is None or attributes is None:
                    raise HostError("its image is not on this engine")
                image = attributes["Id"]
                if (content := image_content(attributes)) != tested.content:
                    tested = structs.replace(tested, content=content, pushed=None)
            if count := trial.host.gpu_count - len(gpus):
                lease = leases.lease(client, image, trial.candidates, count, MOST_TRIES * job.limit)
                gpus = held.enter_context(lease)
            return run_nodes(client, image, job, gpus, log)

        result = conduct(subject, trial, smoke, folder, log, launch)
    return structs.replace(result, image=tested)


def conduct(
    subject: Subject, trial: Trial, smoke: SmokeSettings, folder: Path, log: Path, launch: Launch
) -> Result:
    """All of a trial that does not depend on where its nodes run."""
    began = time.monotonic()
    requirements = Requirements.of(smoke, folder)
    tries: list[Joined] = []
    problem = trial.blocked

    def attempt(job: Job, title: str) -> tuple[Joined, str]:
        append(log, f"== {job.level}: {title}, {now()}\n".encode())
        joined = join(job, launch(job))
        if fault := blame.host_fault(joined.attempt):
            joined = structs.replace(joined, attempt=structs.replace(joined.attempt, problem=fault))
        versions = joined.versions if subject.foreign else subject.versions
        return joined, judge_attempt(joined.attempt, job.level, versions, requirements, trial.only).status

    def diagnose(job: Job, failed: Joined) -> Problem | None:
        """Remedies add up, since curing one fault can bring out the other."""
        applied = []
        while remedy := remedies.next_remedy(subject, trial.host, job.env, failed.attempt):
            applied.append(remedy)
            job = structs.replace(job, env=job.env | {remedy.variable: remedy.value})
            failed, status = attempt(job, f"with {remedy.variable}={remedy.value}")
            if status == "passed":
                return remedies.diagnosis(applied)
        return None

    try:
        if problem is None:
            job = make_job(subject, trial, smoke, folder, requirements.revisions)
            if compiles_ptx(subject, trial.host):
                job = jit_cache.for_ptx(job, in_container=subject.image is not None)
            for title in ("first try", "retry"):
                joined, status = attempt(job, title)
                tries.append(joined)
                if status != "failed":
                    break
            else:
                problem = diagnose(job, joined)
            if smoke.checks and Requirements.of(smoke, folder).revisions != requirements.revisions:
                problem = Problem("error", "the files of a [[smoke.check]] changed while it was being tested")
    except (HostError, InputError, OSError) as error:
        problem = blame.as_problem(error)
    leftovers.pause()  # What an interruption cut short is no evidence.

    seen = next((each for each in reversed(tries) if each.versions), Joined(Attempt(0)))
    return Result(
        cell=subject.cell,
        inputs=subject.inputs,
        recipe=subject.recipe,
        environment=subject.environment,
        knowngood=VERSION,
        stage="smoke",
        level=trial.level,
        host=structs.replace(trial.host, sm=trial.host.sm or seen.sm) if trial.host.gpu else trial.host,
        image=subject.image,
        versions=(seen.versions if subject.foreign else None) or subject.versions,
        settings=requirements.settings,
        suite=suite_snapshot()[0],
        static=seen.static,
        only=None if trial.only is None else list(trial.only),
        attempts=[each.attempt for each in tries],
        problem=problem,
        seconds=round(time.monotonic() - began, 3),
    )


def run_nodes(
    client: docker.DockerClient, image: str, job: Job, gpus: Sequence[Gpu], log: Path
) -> list[tuple[Node, Ending]]:
    if job.nodes == 1:
        node = Node(gpus=tuple(gpus))
        return [(node, run_node(client, image, job, node, log))]

    done: queue.SimpleQueue[tuple[Node, Ending | BaseException]] = queue.SimpleQueue()
    call_off_at = float("inf")

    def work(node: Node) -> None:
        try:
            done.put((node, run_node(client, image, job, node, log, lambda: time.monotonic() > call_off_at)))
        except BaseException as error:
            done.put((node, error))

    parts, errors = [], []
    with containers.private_network(client, job.limit) as network:
        for rank in range(job.nodes):
            node = Node(rank, tuple(gpus[rank * job.nproc : (rank + 1) * job.nproc]), network)
            threading.Thread(target=work, args=[node], daemon=True).start()
        for _ in range(job.nodes):
            node, ending = done.get()
            if isinstance(ending, BaseException):
                errors.append(ending)
                call_off_at = 0.0
                continue
            parts.append((node, ending))
            report = read_report(job, node, ending)
            if not isinstance(report, Report) or report.problem:
                call_off_at = min(call_off_at, time.monotonic() + PEER_GRACE)
    if errors:
        raise errors[0]
    return parts
