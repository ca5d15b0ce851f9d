"""Leases, which keep two tests from running on one GPU.

A lease is a container that is named after the GPU and never started. The engine gives a name out once, to
whichever thread, process or user asks first, and a lease whose owner died is swept like any other container.
"""

import contextlib
import random
import re
import threading
import time
from collections.abc import Iterator, Sequence

import docker

from knowngood.backends.docker import containers, leftovers
from knowngood.core import threads
from knowngood.core.errors import HostError
from knowngood.trials.nvidia import Gpu, busy_error, busy_gpus

WAIT_FOR_TESTS = 4 * 3600.0
WAIT_FOR_OTHER_WORK = 60.0

_one_at_a_time = threading.Lock()


def _take(client: docker.DockerClient, image: str, gpu: Gpu, lifetime: float) -> contextlib.ExitStack | None:
    lease = contextlib.ExitStack()
    name = "knowngood-lease-" + re.sub(r"[^\w-]", "-", gpu.uuid)
    try:
        lease.enter_context(containers.container(client, image, lifetime, name=name))
    except containers.NameTaken:
        return None
    return lease


@contextlib.contextmanager
def lease(
    client: docker.DockerClient, image: str, candidates: Sequence[Gpu], count: int, lifetime: float
) -> Iterator[tuple[Gpu, ...]]:
    """Waits for ``count`` of the candidates. It holds all of them or none, so two runs cannot deadlock."""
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
                    if (one := _take(client, image, gpu, lifetime)) is None:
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
        elif now - enough_at >= WAIT_FOR_OTHER_WORK:
            raise busy_error(candidates, busy)
        if now - began >= WAIT_FOR_TESTS:
            raise HostError(
                "the GPUs are busy: other knowngood runs did not give them up",
                "`docker ps --all --filter name=knowngood-lease` shows the leases.",
            )
        if not leftovers.sweep(client):
            threads.pause(random.uniform(0.5, 1.0) * min(5.0, 0.5 + (now - began) / 4))
