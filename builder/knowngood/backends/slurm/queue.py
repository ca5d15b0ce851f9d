"""Slurm's queue: submitting, watching and cancelling jobs, with no accounting and few questions."""

import math
import os
import re
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from knowngood.core import processes, threads
from knowngood.core.errors import HostError

PREFIX = "knowngood-"
FIRST_POLL, SLOWEST_POLL = 2.0, 60.0
_LONGEST_SILENCE = 1800
_ENDED = re.compile(
    "COMPLETED|CANCELLED|FAILED|TIMEOUT|PREEMPTED|NODE_FAIL|BOOT_FAIL|DEADLINE|OUT_OF_ME|REVOKED"
)
_MAY_PASS = re.compile("MaxSubmit|temporarily unable|Socket timed out", re.IGNORECASE)
_PATIENCE = {
    # Slurm accepts a job that exceeds one of these by itself, and then keeps it waiting for ever.
    r"Partition(Node|Time)Limit|PartitionConfig|BadConstraints|(QOS|Assoc)M\w+Per(Job|Node)|QOSMin"
    r"|Invalid(Account|QOS)|(Account|QOS)NotAllowed": 0.0,
    # With no other job of the user's in the way, it exceeds the limit. Slurm takes a while to look again.
    r"QOSMax\w+PerUser|AssocMaxJobs": 600.0,
    # It may exceed the limit, or other users' jobs may be in the way.
    r"(QOS|Assoc)Grp|Max\w+PerAccount": 6 * 3600.0,
}
"""For each reason, the seconds for which a job may wait while none of the user's jobs runs."""


class Refused(HostError):
    """Slurm will not run such a job."""


class State(NamedTuple):
    id: str
    name: str
    state: str
    reason: str

    @property
    def has_ended(self) -> bool:
        return bool(_ENDED.match(self.state))

    @property
    def patience(self) -> float:
        """A job that waits for its turn, or for free nodes, has no limit."""
        limits = (seconds for reason, seconds in _PATIENCE.items() if re.match(reason, self.reason))
        return next(limits, math.inf) if self.state == "PENDING" else math.inf

    def __str__(self) -> str:
        has_reason = self.state == "PENDING" and self.reason not in ("", "None")
        return f"job {self.id} {self.state.lower()}{f' ({self.reason})' if has_reason else ''}"


def cluster_name(seconds: float = 120) -> str:
    done = processes.output_of(["scontrol", "show", "config"], seconds)
    if found := re.search(r"^ClusterName\s*=\s*(\S+)", done.stdout, re.MULTILINE):
        return found[1]
    raise HostError(
        f"Slurm does not answer: {_said(done.stderr)}", "Run this on a login node of the cluster."
    )


def _said(text: str) -> str:
    return " ".join(text.split())[:600]


def shape(nodes: int) -> list[str]:
    """One task on each node. Slurm refuses --gpus-per-task unless it is told their number."""
    return [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"]


def check(options: Sequence[str]) -> None:
    """Raises at once what a submission would, before anything is built."""
    done = processes.output_of(["sbatch", *options, *shape(1), "--test-only", "--wrap=true"])
    if done.returncode and not _MAY_PASS.search(done.stderr):
        raise Refused(f'Slurm refuses the options of --slurm: "{_said(done.stderr)}"')


def cancel(ids: Sequence[str]) -> None:
    if ids:
        processes.output_of(["scancel", *ids], seconds=7)


class Queue:
    """Thread-safe. One call of squeue serves all jobs, and calls get rarer until the next submission."""

    def __init__(self) -> None:
        self._asking = threading.Lock()
        self._jobs: dict[str, State] = {}
        self._asked = self._answered = time.monotonic()
        self._interval = FIRST_POLL
        self._unchanged_since: dict[str, float] = {}
        self._open: set[str] = set()
        self.submitting = threads.Activity()

    def own_jobs(self) -> dict[str, State]:
        """The user's jobs, with those that ended in the last few minutes."""
        # The user's own settings for squeue could hide a job, which would then count as ended.
        unset = [f"--unset={name}" for name in os.environ if name.startswith("SQUEUE_")]
        command = ["squeue", f"--user={os.getuid()}", "--all", "--states=all", "--noheader"]
        done = processes.output_of(["env", *unset, *command, "--format=%i|%T|%r|%j"])
        if done.returncode:
            raise HostError(f"squeue fails: {_said(done.stderr)}")
        rows = (row for line in done.stdout.splitlines() if len(row := line.split("|", 3)) == 4)
        return {id: State(id, name, state, why) for id, state, why, name in rows}

    def submit(self, name: str, options: Sequence[str]) -> str:
        """The new job's id. While the user has as many jobs as the cluster allows, it waits."""
        while True:
            with self.submitting.going_on():
                done = processes.output_of(["sbatch", "--parsable", f"--job-name={name}", *options])
                if found := re.search(r"^\d+", done.stdout, re.MULTILINE):
                    return self.watch(State(found[0], name, "PENDING", ""))
            if not _MAY_PASS.search(done.stderr):
                raise Refused(f'Slurm refused the job: "{_said(done.stderr)}"')
            threads.pause(SLOWEST_POLL)
            # After a time-out the job may have been queued all the same.
            if queued := [job for job in self.own_jobs().values() if job.name == name and not job.has_ended]:
                return self.watch(queued[0])

    def watch(self, job: State) -> str:
        self._open.add(job.id)
        with self._asking:
            self._jobs[job.id], self._interval = job, FIRST_POLL
        return job.id

    def forget(self, id: str) -> None:
        self._open.discard(id)

    def cancel_all(self) -> None:
        self.submitting.wait_for_end(3)
        cancel(sorted(self._open))

    def state(self, id: str) -> State | None:
        """The job's latest known state, or ``None`` once Slurm has forgotten it."""
        with self._asking:
            if time.monotonic() - self._asked >= self._interval:
                self._poll()
            return self._jobs.get(id)

    def never_starts(self, job: State) -> bool:
        return self._answered - self._unchanged_since.get(job.id, self._answered) >= job.patience

    def _poll(self) -> None:
        self._asked, self._interval = time.monotonic(), min(SLOWEST_POLL, self._interval * 1.5)
        try:
            jobs, now = self.own_jobs(), time.monotonic()
        except HostError:
            # A controller that restarts or is overloaded loses no job.
            if time.monotonic() - self._answered > _LONGEST_SILENCE:
                raise
            return
        is_idle = all(job.state == "PENDING" or job.has_ended for job in jobs.values())
        self._unchanged_since = {
            id: self._unchanged_since.get(id, now) if is_idle and job == self._jobs.get(id) else now
            for id, job in jobs.items()
        }
        self._jobs, self._answered = jobs, now
