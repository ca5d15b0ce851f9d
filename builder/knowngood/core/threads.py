"""Work on other threads, and the one flag that stops all of it."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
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


def each(function: Callable[[S], T], items: Sequence[S], workers: int) -> Iterator[T]:
    """What the function returns for each item, as the calls end. The first error is raised at once."""
    ended: queue.SimpleQueue[Future[T]] = queue.SimpleQueue()
    for number, item in enumerate(items):
        if number >= workers:
            yield ended.get().result()
        start(function, item).add_done_callback(ended.put)
    for _ in range(min(workers, len(items))):
        yield ended.get().result()
