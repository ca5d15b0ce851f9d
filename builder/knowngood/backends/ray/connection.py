"""Joining a Ray cluster as its driver."""

import contextlib
import logging
import re
import signal
import socket
import sys
from collections.abc import Iterator

import ray

from knowngood.backends.ray.backend import RayBackend
from knowngood.backends.ray.pool import Pool
from knowngood.core import processes
from knowngood.core.errors import HostError, InputError
from knowngood.core.model import Indexes
from knowngood.trials.backend import Say

_ADDRESS = re.compile(r"(?:\[([0-9a-fA-F:]+)\]|(\w[\w.-]*)):([0-9]{1,5})", re.ASCII)
_FIX = "Run this on a node of the cluster, with the address that `ray start --head` printed."


@contextlib.contextmanager
def open_ray(
    address: str, registry: str, jobs: int, drop: bool, indexes: Indexes, say: Say
) -> Iterator[RayBackend]:
    with _connected(address):
        pool = Pool(indexes, say)
        try:
            if not pool.live():
                raise HostError(
                    "no node of the cluster can build or test",
                    "A node needs CPUs in Ray, Docker and this knowngood. `knowngood doctor` checks one.",
                )
            yield RayBackend(pool, registry, jobs, drop, say)
        except BaseException:
            processes.stop_all()
            pool.wait_until_idle()
            raise


def check_address(address: str) -> None:
    """Ray itself would try a wrong address for many minutes."""
    if address == "auto":
        return
    if not (found := _ADDRESS.fullmatch(address)) or not 0 < int(found[3]) < 65536:
        raise InputError("--ray takes the head's HOST:PORT, or auto", _FIX)
    try:
        socket.create_connection((found[1] or found[2], int(found[3])), timeout=10).close()
    except (OSError, UnicodeError) as error:
        raise HostError(f"no Ray cluster answers at {address}: {error}", _FIX) from None


@contextlib.contextmanager
def _connected(address: str) -> Iterator[None]:
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise HostError(f"cannot join the Ray cluster at {address}", _FIX, str(error)) from None
    finally:
        signal.signal(signal.SIGTERM, handler)  # Ray puts its own in place.
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Ray prints its news of lost nodes.
            yield
    except ray.exceptions.RayError as error:
        raise HostError(
            f"the Ray cluster at {address} stopped answering", "Start it, and run again.", str(error)
        ) from None
    finally:
        ray.shutdown()
