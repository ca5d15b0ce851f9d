"""A process on a node. It does one step at a time for the driver, which fetches its log as it grows."""

import contextlib
import functools
import threading
import uuid
from collections.abc import Callable

import docker
from msgspec import Struct

from knowngood.backends.docker import leftovers
from knowngood.backends.docker.client import connect, engine_errors
from knowngood.core import processes
from knowngood.core.errors import HostError
from knowngood.core.files import scratch_dir
from knowngood.trials.nvidia import Gpu
from knowngood.trials.output import append


class NodeLost(Exception):
    """A node, its worker or its engine went away. Whatever it was doing is to be done again."""


class News(Struct, frozen=True):
    log: str
    doing: str | None
    notes: list[str]
    done: bool
    outcome: object
    """What the step returned or raised."""


class Worker:
    def __init__(self) -> None:
        self.log = scratch_dir() / f"{uuid.uuid4().hex}.log"
        self.log.touch()
        self.doing: str | None = None
        self.notes: list[str] = []
        self.called_off = threading.Event()
        self.held = contextlib.ExitStack()
        self.image = ""
        self.gpus: tuple[Gpu, ...] = ()
        self._reader = self.log.open(encoding="utf-8", errors="replace")
        self._done = threading.Event()
        self._outcome: object = None

    @functools.cached_property
    def client(self) -> docker.DockerClient:
        client = connect()
        leftovers.sweep(client)
        return client

    def write(self, text: str) -> None:
        append(self.log, text.encode(errors="replace"))

    def show(self, doing: str) -> None:
        self.doing = doing

    def start(self, step: Callable[..., object], *arguments: object) -> None:
        def work() -> None:
            try:
                self._outcome = step(self, *arguments)
            except HostError as error:
                self._outcome = error if self._has_engine() else NodeLost(error.message)
            except OSError as error:
                self._outcome = HostError(str(error))
            except BaseException as error:
                self._outcome = error
            self._done.set()

        self.doing = None
        self._done.clear()
        self.called_off.clear()
        threading.Thread(target=work, daemon=True).start()

    def news(self, call_off: bool) -> News:
        if call_off:
            self.called_off.set()
        done = self._done.wait(0.3)
        notes = [self.notes.pop(0) for _ in range(len(self.notes))]
        return News(self._reader.read(), self.doing, notes, done, self._outcome if done else None)

    def stop(self) -> None:
        """Ends its builds and removes its containers, with the leases on its GPUs."""
        processes.stop_all()
        if "client" in vars(self):
            leftovers.stop_own(self.client)

    def _has_engine(self) -> bool:
        try:
            with engine_errors("say whether it runs"):
                self.client.ping()
        except HostError:
            return False
        return True
