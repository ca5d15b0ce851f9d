"""A run on a Ray cluster, from the driver's side."""

import contextlib
import logging
import re
import signal
import socket
import sys
from collections import Counter
from collections.abc import Iterator

import ray

from knowngood.backends.ray.pool import Pool
from knowngood.backends.ray.stages import ClusterStages
from knowngood.core import processes
from knowngood.core.errors import HostError, InputError
from knowngood.core.files import scratch_dir
from knowngood.core.model import Plan
from knowngood.core.text import counted
from knowngood.flow import run_cell
from knowngood.flow.display import Display
from knowngood.flow.journal import Journal
from knowngood.flow.schedule import sharing_order, work_through
from knowngood.flow.stages import CORES_PER_TEST, Options

_ADDRESS = re.compile(r"(?:\[([0-9a-fA-F:]+)\]|(\w[\w.-]*)):([0-9]{1,5})", re.ASCII)
_FIX = "Run this on a node of the cluster, with the address that `ray start --head` printed."


def run_on_cluster(plan: Plan, options: Options, address: str) -> list[Journal]:
    _check(address)
    cells = sorted((cell for cell in plan.cells if cell.status == "possible"), key=sharing_order)
    if not cells:
        return []
    scratch_dir()  # Holding one tells `clean` that the caches are in use.
    with _connected(address), Display(len(cells)) as display:
        pool = Pool(display.say)
        try:
            if not (members := pool.live()):
                raise HostError(
                    "no node of the cluster can build or test",
                    "A node needs CPUs in Ray, Docker and this knowngood. `knowngood doctor` checks one.",
                )
            gpus = Counter(gpu.name for member in members for gpu in member.machine.gpus)
            kinds = ", ".join(f"{count} x {name}" for name, count in sorted(gpus.items()))
            display.say(f"{counted(len(members), 'node')}, with {kinds or 'no GPU'}")
            stages = ClusterStages(plan, options, pool, display.say)
            # Enough cells in hand that Ray always has work for every node and GPU.
            room = gpus.total() + sum(max(1, int(member.cpus) // CORES_PER_TEST) for member in members)
            workers = len(members) if options.drop else options.jobs + room
            return work_through(cells, stages, display, workers, lambda each: run_cell(stages, each, "smoke"))
        except BaseException:
            processes.stop_all()
            pool.wait_until_idle()
            raise


def _check(address: str) -> None:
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
