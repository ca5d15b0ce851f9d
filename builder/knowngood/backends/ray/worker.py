"""A process on a node. It does one task at a time for the driver, which fetches its log as it grows."""

import contextlib
import functools
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future, wait

from msgspec import Struct

from knowngood.backends.docker import leftovers
from knowngood.backends.docker.backend import DockerBackend
from knowngood.backends.docker.client import connect, engine_errors
from knowngood.core import threads
from knowngood.core.errors import HostError
from knowngood.core.files import scratch_dir
from knowngood.core.model import Indexes
from knowngood.trials.backend import Progress
from knowngood.trials.nvidia import Gpu
from knowngood.trials.output import append


class NodeLost(Exception):
    """A node, its worker or its engine went away. Whatever it was doing is to be done again."""


class Update(Struct, frozen=True):
    log: str
    doing: str | None
    notes: list[str]
    done: bool
    outcome: object
    """What the task returned or raised."""


class Worker:
    def __init__(self, indexes: Indexes) -> None:
        self.log = scratch_dir() / f"{uuid.uuid4().hex}.log"
        self.log.touch()
        self.progress = Progress(lambda text: append(self.log, text.encode(errors="replace")), self._show)
        self.should_stop = threading.Event()
        self.held = contextlib.ExitStack()
        self.image = ""
        self.gpus: tuple[Gpu, ...] = ()
        self._indexes = indexes
        self._doing: str | None = None
        self._notes: list[str] = []
        self._reader = self.log.open(encoding="utf-8", errors="replace")
        self._outcome: Future[object] = Future()

    @functools.cached_property
    def backend(self) -> DockerBackend:
        client = connect()
        leftovers.sweep(client)
        return DockerBackend(client, self._indexes, self._notes.append)

    def _show(self, doing: str) -> None:
        self._doing = doing

    def start(self, task: Callable[..., object], *arguments: object) -> None:
        def work() -> object:
            try:
                return task(self, *arguments)
            except HostError as error:
                return error if self._has_engine() else NodeLost(error.message)
            except OSError as error:
                return HostError(str(error))

        self._doing = None
        self.should_stop.clear()
        self._outcome = threads.start(work)

    def update(self, should_stop: bool) -> Update:
        """What has happened since the last call. It waits a moment for the task to end."""
        if should_stop:
            self.should_stop.set()
        done = bool(wait([self._outcome], 0.3).done)
        outcome = (self._outcome.exception() or self._outcome.result()) if done else None
        notes = [self._notes.pop(0) for _ in range(len(self._notes))]
        return Update(self._reader.read(), self._doing, notes, done, outcome)

    def stop(self) -> None:
        threads.STOPPED.set()
        if "backend" in vars(self):  # It has connected to the engine.
            self.backend.stop()

    def _has_engine(self) -> bool:
        try:
            with engine_errors("say whether it runs"):
                self.backend.client.ping()
        except HostError:
            return False
        return True
