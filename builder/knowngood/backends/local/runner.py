"""A trial whose nodes are all processes of this machine."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

from knowngood.backends import leases, network
from knowngood.backends.local.sandbox import RUNNING, Sandbox, run_node
from knowngood.core import processes
from knowngood.core.files import cache_path
from knowngood.core.model import SmokeSettings
from knowngood.evidence.record import Result
from knowngood.trials.backend import Backend, Progress, Runner, Say
from knowngood.trials.job import Job, Node
from knowngood.trials.machine import Machine, detect, host_id
from knowngood.trials.nvidia import Gpu
from knowngood.trials.output import NodeOutput, append
from knowngood.trials.plan import Subject, Trial
from knowngood.trials.run import run_together

_STOP_SECONDS = 8.0


class LocalRunner(Runner):
    """``host`` is the user's name for this host."""

    name: str

    def __init__(self, host: str | None = None) -> None:
        self.host = host

    @cached_property
    def machine(self) -> Machine:
        return detect(host_id(self.name, self.host))

    def sandbox(self, subject: Subject, progress: Progress) -> Sandbox:
        """Makes the subject ready to be started, on this machine or on one that shares its files."""
        raise NotImplementedError

    def test(
        self, subject: Subject, trial: Trial, smoke: SmokeSettings, folder: Path, log: Path, show: Say
    ) -> Result:
        progress = Progress(lambda text: append(log, text.encode()), show)
        return test_here(lambda: self.sandbox(subject, progress), subject, trial, smoke, folder, log, show)


class LocalBackend(LocalRunner, Backend):
    """A backend whose subjects are files and processes, with no daemon."""

    def run_once(self, subject: Subject, job: Job, progress: Progress) -> NodeOutput:
        return run_node(self.sandbox(subject, progress), job, Node(), None)


def jit_cache(subject: Subject) -> Path | None:
    return cache_path("jit", subject.image.content[:24]) if subject.image else None


def test_here(
    make_sandbox: Callable[[], Sandbox],
    subject: Subject,
    trial: Trial,
    smoke: SmokeSettings,
    folder: Path,
    log: Path,
    show: Say,
) -> Result:
    def launch(sandbox: Sandbox, job: Job, gpus: Sequence[Gpu]) -> list[tuple[Node, NodeOutput]]:
        def run(node: Node, has_peer_ended: Callable[[], bool]) -> tuple[Node, NodeOutput]:
            return node, run_node(sandbox, job, node, log, jit_cache(subject), has_peer_ended)

        port = network.free_port()
        nodes = [Node(rank, own, "host", "127.0.0.1", port) for rank, own in enumerate(job.share_out(gpus))]
        return run_together(job, nodes, run)

    def prepare(job: Job) -> leases.Ready:
        return leases.Ready(partial(launch, make_sandbox(), job))

    return leases.run_with_gpus(prepare, subject, trial, smoke, folder, log, show)


@contextlib.contextmanager
def tidy_on_interrupt() -> Iterator[None]:
    """Lets the running nodes end their processes and remove their files."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        processes.stop_all()
        raise
    finally:
        RUNNING.wait_for_end(_STOP_SECONDS)
