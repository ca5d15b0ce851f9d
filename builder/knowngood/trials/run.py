"""A trial from start to record, whichever backend launches its jobs."""

import json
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
from knowngood.evidence.outcomes import read_attempt
from knowngood.evidence.record import Attempt, Problem, Result, now
from knowngood.evidence.store import outputs_of
from knowngood.trials import blame, inputs, left_out, remedies, system
from knowngood.trials.attempt import Joined, Report, after_retry, join, read_report
from knowngood.trials.backend import MountMissing
from knowngood.trials.job import Job, Node, make_job, own_checks, suite_snapshot
from knowngood.trials.output import NodeOutput, append
from knowngood.trials.plan import Subject, Trial

Launch = Callable[[Job], Sequence[tuple[Node, NodeOutput]]]
"""Runs every node of a job, wherever that is."""

PEER_GRACE = 20.0
"""How long the other nodes may take to end by themselves after one has broken down."""
MOST_TRIES = 2 + len(remedies.REMEDIES)
_CHANGED = "the files or data of a [[smoke.check]] changed while it was being tested"
_LONGEST_TEST_LIST = 60_000  # The ids travel in one argument, and Linux limits that to 128 KB.


def run_trial(
    subject: Subject, trial: Trial, smoke: SmokeSettings, folder: Path, log: Path, launch: Launch
) -> Result:
    """Launches the job, once more if it fails, and then with each remedy that may tell why."""
    threads.pause()
    began = time.monotonic()
    given = {} if trial.blocked else inputs.of_checks(own_checks(smoke, subject, trial), folder)
    criteria = PassCriteria.of(smoke, folder)  # Only now, since that may have locked a model.
    tries: list[Joined] = []
    problem = trial.blocked

    def attempt(job: Job, title: str, first: Attempt | None = None) -> tuple[Joined, str]:
        """``first`` is given if the job repeats only a part of it."""
        append(log, f"== {job.level}: {title}, {now()}\n".encode())
        for name, why in job.not_run.items():
            append(log, f"{job.level}: {name} did not run: {why.reason}\n".encode())
        if job.only == ():
            return Joined(Attempt(job.world_size, not_run=job.not_run)), "not-run"
        joined = join(job, launch(job))
        made = left_out.explained(joined.attempt, smoke.checks, folder)
        joined = structs.replace(joined, attempt=after_retry(first, made, job) if first else made)
        if subject.kind == "folder":
            expected = criteria.expected(job.level, subject.versions)
            joined = structs.replace(joined, attempt=system.excuse(joined.attempt, expected, subject.apt))
        if fault := blame.exclusive_gpu(job.level, joined.attempt) or blame.host_problem(joined.attempt):
            joined = structs.replace(joined, attempt=structs.replace(joined.attempt, problem=fault))
        versions = joined.versions if subject.is_found else subject.versions
        return joined, judge_attempt(joined.attempt, job.level, versions, criteria, trial.only).status

    def first_try() -> tuple[Job, Joined, str]:
        """A check is left out if a node turns out to lack its data or models."""
        while True:
            job = make_job(subject, trial, smoke, folder, criteria.revisions, given)
            try:
                return job, *attempt(job, "first try")
            except MountMissing as missing:
                if not (lacking := inputs.without(missing.path, missing.message, given)):
                    raise
                given.update(lacking)

    def retry(job: Job, failed: Joined) -> tuple[Joined, str]:
        """Repeats what failed and, if that now passes, goes on to what the first try did not reach."""
        expected = criteria.expected(job.level, failed.versions if subject.is_found else subject.versions)
        found = read_attempt(failed.attempt, expected, expected if trial.only is None else trial.only)
        ran = {run.name for run in failed.attempt.checks}
        if found.crash or found.outdated or not ran.issuperset(found.failed):
            return attempt(job, "retry")
        tests = {name: ids for name, ids in failed.failed_tests.items() if ids and name in found.failed}
        tests = tests if len(json.dumps(tests)) < _LONGEST_TEST_LIST else {}
        again = job.repeating([*found.failed, *failed.attempt.unreached], tests)
        return attempt(again, f"retry of {', '.join(found.failed)}", failed.attempt)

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
            job, joined, status = first_try()
            tries.append(joined)
            _keep(joined, outputs_of(log))
            if status == "failed" and not trial.observe:
                joined, status = retry(job, joined)
                tries.append(joined)
                problem = diagnose(job, joined) if status == "failed" else None
            # A pass is of the files that were hashed only if they are still the same.
            ran = structs.replace(smoke, checks=tuple(own_checks(smoke, subject, trial)))
            revisions = PassCriteria.of(ran, folder).revisions
            if any(revisions[check["name"]] != check["revision"] for check in job.user_checks):
                problem = Problem("error", _CHANGED)
    except (HostError, InputError, NotRunnable, OSError) as error:
        problem = blame.as_problem(error)
    threads.pause()  # A test that was interrupted must not be recorded.

    seen = next((each for each in tries if each.versions), Joined(Attempt(0)))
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


def _keep(joined: Joined, folder: Path) -> None:
    """Writes what the checks left in ``KNOWNGOOD_OUT``."""
    for check, files in joined.kept.items():
        for name, data in files.items():
            (folder / check / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / check / name).write_bytes(data)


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
