"""Work on other threads, and the one flag that stops all of it."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from typing import TypeVar

S = TypeVar("S")
T = TypeVar("T")

STOPPED = threading.Event()
"""Set once the run is interrupted. Whatever waits or loops must look at it."""


def pause(seconds: float = 0.0) -> None:
    """Sleeps, and raises ``KeyboardInterrupt`` as soon as the run is interrupted."""
    if STOPPED.wait(seconds):
        raise KeyboardInterrupt


def start(function: Callable[..., T], *arguments: object) -> Future[T]:
    """Calls it on a daemon thread. The standard executor's threads would make an interrupt wait for them."""
    outcome: Future[T] = Future()

    def work() -> None:
        try:
            outcome.set_result(function(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return outcome


def finish(outcomes: Sequence[Future[T]]) -> None:
    """Raises the first error, but only when all have ended, since they may write to the caller's log."""
    wait(outcomes)
    for outcome in outcomes:
        outcome.result()


def each(function: Callable[[S], T], items: Sequence[S], workers: int) -> Iterator[T]:
    """What the function returns for each item, as the calls end. The first error is raised at once."""
    ended: queue.SimpleQueue[Future[T]] = queue.SimpleQueue()
    for number, item in enumerate(items):
        if number >= workers:
            yield ended.get().result()
        start(function, item).add_done_callback(ended.put)
    for _ in range(min(workers, len(items))):
        yield ended.get().result()


def in_order(function: Callable[[S], T], items: Sequence[S], workers: int) -> list[T]:
    """As ``each``, but in the order of the items."""
    found = dict(each(lambda number: (number, function(items[number])), range(len(items)), workers))
    return [found[number] for number in range(len(items))]


class Activity:
    """Counts the threads that are doing something which an interrupt must let them finish."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._count = 0

    @contextlib.contextmanager
    def going_on(self) -> Iterator[None]:
        """Raises ``KeyboardInterrupt`` if the run has already been interrupted."""
        with self._changed:
            pause()
            self._count += 1
        try:
            yield
        finally:
            with self._changed:
                self._count -= 1
                self._changed.notify_all()

    def wait_for_end(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._count, seconds)
