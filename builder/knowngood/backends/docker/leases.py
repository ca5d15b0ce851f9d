"""Leases on GPUs that also hold among all who use one engine, such as knowngoods that run in containers.

Such a lease is a container that is named after the GPU and never started. The engine gives a name out once,
and a lease whose owner died is swept like any other container.
"""

import contextlib
import re
from collections.abc import Sequence

import docker

from knowngood.backends import leases
from knowngood.backends.docker import containers, leftovers
from knowngood.trials.nvidia import Gpu


def lease(
    client: docker.DockerClient, image: str, candidates: Sequence[Gpu], count: int, lifetime: float
) -> contextlib.AbstractContextManager[tuple[Gpu, ...]]:
    def on_engine(gpu: Gpu, held: contextlib.ExitStack) -> bool:
        name = "knowngood-lease-" + re.sub(r"[^\w-]", "-", gpu.uuid)
        try:
            held.enter_context(containers.container(client, image, lifetime, name=name))
        except containers.NameTaken:
            return leftovers.sweep(client) > 0 and on_engine(gpu, held)
        return True

    return leases.lease(candidates, count, on_engine)
