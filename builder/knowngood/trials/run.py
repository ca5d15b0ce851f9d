"""A trial from start to record, whichever backend launches its jobs."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import as_completed
from pathlib import Path

from msgspec import structs

from knowngood.core import threads
from knowngood.core.errors import HostError, InputError, NotRunnable
from knowngood.core.model import SmokeSettings
from knowngood.core.release import VERSION
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.levels import judge_attempt
from knowngood.evidence.record import Attempt, Problem, Result, now
from knowngood.trials import blame, remedies, system
from knowngood.trials.attempt import Joined, Report, join, read_report
from knowngood.trials.job import Job, Node, make_job, suite_snapshot
from knowngood.trials.output import NodeOutput, append
from knowngood.trials.plan import Subject, Trial

Launch = Callable[[Job], Sequence[tuple[Node, NodeOutput]]]
"""Runs every node of a job, wherever that is."""

PEER_GRACE = 20.0
"""How long the other nodes may take to end by themselves after one has broken down."""
MOST_TRIES = 2 + len(remedies.REMEDIES)


def run_trial(
    subject: Subject, trial: Trial, smoke: SmokeSettings, folder: Path, log: Path, launch: Launch
) -> Result:
    """Launches the job, once more if it fails, and then with each remedy that may tell why."""
    threads.pause()
    began = time.monotonic()
    criteria = PassCriteria.of(smoke, folder)
    tries: list[Joined] = []
    problem = trial.blocked

    def attempt(job: Job, title: str) -> tuple[Joined, str]:
        append(log, f"== {job.level}: {title}, {now()}\n".encode())
        joined = join(job, launch(job))
        if subject.kind == "folder":
            expected = criteria.expected(job.level, subject.versions)
            joined = structs.replace(joined, attempt=system.excuse(joined.attempt, expected, subject.apt))
        if fault := blame.exclusive_gpu(job.level, joined.attempt) or blame.host_problem(joined.attempt):
            joined = structs.replace(joined, attempt=structs.replace(joined.attempt, problem=fault))
        versions = joined.versions if subject.is_found else subject.versions
        return joined, judge_attempt(joined.attempt, job.level, versions, criteria, trial.only).status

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
            job = make_job(subject, trial, smoke, folder, criteria.revisions)
            for title in ("first try", "retry"):
                joined, status = attempt(job, title)
                tries.append(joined)
                if status != "failed":
                    break
            else:
                problem = diagnose(job, joined)
            if smoke.checks and PassCriteria.of(smoke, folder).revisions != criteria.revisions:
                problem = Problem("error", "the files of a [[smoke.check]] changed while it was being tested")
    except (HostError, InputError, NotRunnable, OSError) as error:
        problem = blame.as_problem(error)
    threads.pause()  # A test that was interrupted must not be recorded.

    seen = next((each for each in reversed(tries) if each.versions), Joined(Attempt(0)))
    return Result(
        cell=subject.cell,
        inputs=subject.inputs,
        recipe=subject.recipe,
        environment=subject.environment,
        knowngood=VERSION,
        stage="smoke",
        subject=subject.kind,
        backend=subject.backend,
        level=trial.level,
        host=structs.replace(trial.host, sm=trial.host.sm or seen.sm) if trial.host.gpu else trial.host,
        image=subject.image,
        versions=(seen.versions if subject.is_found else None) or subject.versions,
        installed=seen.installed if subject.is_found else {},
        settings=criteria.settings,
        suite=suite_snapshot()[0],
        static=seen.static,
        only=None if trial.only is None else list(trial.only),
        attempts=[each.attempt for each in tries],
        problem=problem,
        seconds=round(time.monotonic() - began, 3),
    )


def run_together(
    job: Job, nodes: Sequence[Node], run_node: Callable[[Node, Callable[[], bool]], tuple[Node, NodeOutput]]
) -> list[tuple[Node, NodeOutput]]:
    """Runs a job's nodes at once. Each is given a function that says when to give up on its peers."""
    deadline = float("inf")
    running = [threads.start(run_node, node, lambda: time.monotonic() > deadline) for node in nodes]
    for ended in as_completed(running):
        if ended.exception():
            deadline = 0.0
            continue
        report = read_report(job, *ended.result())
        if not isinstance(report, Report) or report.problem:
            deadline = min(deadline, time.monotonic() + PEER_GRACE)
    return [each.result() for each in running]
