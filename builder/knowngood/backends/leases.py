"""Leases, which keep two tests on one host from running on one GPU, whatever their backends and users.

A lease is a socket in Linux's abstract namespace, named after the GPU. The kernel gives a name out once, to
any user, and takes it back however its holder ends.
"""

import contextlib
import errno
import random
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from knowngood.core import threads
from knowngood.core.errors import HostError
from knowngood.core.model import SmokeSettings
from knowngood.evidence.record import Result
from knowngood.trials.backend import Say
from knowngood.trials.job import Job, Node
from knowngood.trials.nvidia import Gpu, busy_error, busy_gpus
from knowngood.trials.output import NodeOutput
from knowngood.trials.plan import Subject, Trial
from knowngood.trials.run import run_trial

WAIT_FOR_TESTS = 4 * 3600.0
WAIT_FOR_OTHER_WORK = 60.0

Claim = Callable[[Gpu, contextlib.ExitStack], bool]
"""Takes a further lock on the GPU, to be held by the stack, and says whether it got it."""

_one_at_a_time = threading.Lock()


def _take(gpu: Gpu, also: Claim | None) -> contextlib.ExitStack | None:
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0knowngood-lease-{gpu.uuid}")
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return None
        return held.pop_all() if also is None or also(gpu, held) else None


@contextlib.contextmanager
def lease(
    candidates: Sequence[Gpu], count: int, also: Claim | None = None, is_patient: bool = True
) -> Iterator[tuple[Gpu, ...]]:
    """Waits for ``count`` of the candidates. It holds all of them or none, so two runs cannot deadlock.

    It always waits for other tests, and with ``is_patient`` also for a while for other work.
    """
    began = enough_at = time.monotonic()
    while True:
        with contextlib.ExitStack() as held:
            taken: list[Gpu] = []
            leased_to_others = 0
            with _one_at_a_time:
                busy = busy_gpus()
                for gpu in candidates:
                    if len(taken) == count:
                        break
                    if (one := _take(gpu, also)) is None:
                        leased_to_others += 1
                    elif gpu.uuid in busy:
                        one.close()
                    else:
                        held.enter_context(one)
                        taken.append(gpu)
                if len(taken) < count:
                    held.close()
            if len(taken) == count:
                yield tuple(taken)
                return
        now = time.monotonic()
        if len(taken) + leased_to_others >= count:
            enough_at = now  # Only other tests are in the way, and they will end.
        elif not is_patient or now - enough_at >= WAIT_FOR_OTHER_WORK:
            raise busy_error(candidates, busy)
        if now - began >= WAIT_FOR_TESTS:
            raise HostError(
                "the GPUs are busy: other knowngood runs did not give them up",
                "`ss -xap` and `docker ps --all` show them, as knowngood-lease-*.",
            )
        threads.pause(random.uniform(0.5, 1.0) * min(5.0, 0.5 + (now - began) / 4))


class Ready(NamedTuple):
    """A job that waits only for its GPUs."""

    launch: Callable[[Sequence[Gpu]], Sequence[tuple[Node, NodeOutput]]]
    also: Claim | None = None


def run_with_gpus(
    prepare: Callable[[Job], Ready],
    subject: Subject,
    trial: Trial,
    smoke: SmokeSettings,
    folder: Path,
    log: Path,
    show: Say,
) -> Result:
    """``run_trial`` on this host. GPUs are leased once the first job is ready, and kept for its retries."""
    with contextlib.ExitStack() as held:
        gpus: Sequence[Gpu] = trial.candidates[: trial.host.gpu_count] if smoke.share_gpus else ()

        def launch(job: Job) -> Sequence[tuple[Node, NodeOutput]]:
            nonlocal gpus
            ready = prepare(job)
            show(f"testing {trial.level}")
            if count := trial.host.gpu_count - len(gpus):
                # Someone is waiting for `check`, and would rather be told that the GPUs are busy.
                is_patient = not subject.is_found or subject.image is not None
                gpus = held.enter_context(lease(trial.candidates, count, ready.also, is_patient))
            return ready.launch(gpus)

        return run_trial(subject, trial, smoke, folder, log, launch)
