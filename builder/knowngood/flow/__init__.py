"""The whole flow of a cell: lock, render, build, test, push. A stage is skipped if its outcome stands."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import TypeVar

from knowngood.core.errors import HostError
from knowngood.core.model import Cell, Indexes, Plan
from knowngood.flow import images, pushes, testing
from knowngood.flow.display import Display
from knowngood.flow.journal import Journal, record_outage
from knowngood.flow.session import Options, Session
from knowngood.flow.shards import sharing_order
from knowngood.recipe import carried
from knowngood.trials.backend import Backend, Say
from knowngood.trials.machine import detect

B = TypeVar("B", bound=Backend)


def run_cell(session: Session, backend: Backend, journal: Journal) -> None:
    recipe, made = images.prepare(session, backend, journal)
    if made:
        testing.test(session, backend, journal, recipe, made)
        if recipe:
            pushes.push_if_proven(session, backend, journal, recipe, made)
        images.drop_if_asked(session, backend, journal, made)


def work_on_cells(
    plan: Plan,
    options: Options,
    open_backend: Callable[[Indexes, Say], AbstractContextManager[B]],
    work: Callable[[Session, B, Journal], None],
) -> list[Journal]:
    """Does the work for each possible cell. With none, the backend is not even opened."""
    if not (cells := _possible(plan)):
        return []
    with Display(len(cells)) as display, ExitStack() as opened:
        try:
            backend = opened.enter_context(open_backend(plan.indexes, display.say))
            session = Session(plan, options, backend.machine, backend)
            backend.announce([cell for cell in cells if not session.lacks_gpu_for(cell)], options.drop)
        except HostError as error:
            record_outage(plan, cells, error)
            raise
        return session.work_through(cells, display, partial(work, session, backend))


def render_cells(plan: Plan, options: Options) -> list[Journal]:
    """Locking and rendering need no backend."""
    cells, session = _possible(plan), Session(plan, options, detect())

    def render(journal: Journal) -> None:
        recipe = session.recipe(journal)
        if recipe.lock.carried():  # So that the Dockerfile builds without knowngood.
            with journal.stage("build", recipe) as (progress, _):
                carried.write(
                    plan.recipes_dir, recipe.lock, session.with_carried(recipe, progress.log).carried
                )

    with Display(len(cells)) as display:
        return session.work_through(cells, display, render)


def _possible(plan: Plan) -> list[Cell]:
    return sorted((cell for cell in plan.cells if cell.status == "possible"), key=sharing_order)
