"""Working through a plan's cells, several at a time, and stopping at once when asked to."""

import queue
import threading
from collections.abc import Callable, Sequence

from filelock import FileLock, Timeout
from packaging.version import Version

from knowngood.core.model import Cell
from knowngood.flow.display import Display
from knowngood.flow.journal import Journal
from knowngood.flow.stages import Stages


def sharing_order(cell: Cell) -> tuple[object, ...]:
    """Sorts cells so that those which share layers are neighbours."""
    return (
        cell.base_image,
        cell.cuda or "",
        Version(cell.torch),
        Version(cell.python),
        cell.mmcv or "",
        cell.id,
    )


def work_through(
    cells: Sequence[Cell], stages: Stages, display: Display, workers: int, work: Callable[[Journal], None]
) -> list[Journal]:
    waiting: queue.SimpleQueue[Cell] = queue.SimpleQueue()
    finished: queue.SimpleQueue[Journal | BaseException] = queue.SimpleQueue()
    results_dir = stages.plan.results_dir
    (results_dir / ".locks").mkdir(parents=True, exist_ok=True)

    def one(cell: Cell) -> Journal:
        def show(doing: str) -> None:
            display.show(cell.id, doing)

        claim = FileLock(results_dir / ".locks" / cell.id)
        try:
            claim.acquire(timeout=0)
        except Timeout:
            show("waiting for another run that has this cell")
            claim.acquire()
        try:
            journal = Journal(cell, stages.plan, stages.requirements, stages.machine.id, show)
            work(journal)
            return journal
        finally:
            claim.release()

    def worker() -> None:
        try:
            while True:
                finished.put(one(waiting.get_nowait()))
        except queue.Empty:
            pass
        except BaseException as error:
            finished.put(error)

    for cell in cells:
        waiting.put(cell)
    # Daemon threads, so that an interrupt never waits for a download or for the engine.
    for _ in range(min(workers, len(cells))):
        threading.Thread(target=worker, daemon=True).start()
    journals = []
    for _ in cells:
        outcome = finished.get()
        if isinstance(outcome, BaseException):
            raise outcome
        display.finish(outcome, stages.requirements)
        journals.append(outcome)
    return journals
