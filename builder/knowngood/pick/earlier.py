"""The locks behind proven rows: today's, and those from before the user edited their code, for `shell`."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from knowngood.core.model import Cell, Plan
from knowngood.evidence.archive import kept_recipe
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.history import History
from knowngood.evidence.model import Table
from knowngood.evidence.record import Interpreter, Result
from knowngood.evidence.store import load, reader
from knowngood.evidence.table import row_of
from knowngood.pick.choose import Choice
from knowngood.recipe.lock.model import FILE_NAME, Lock
from knowngood.recipe.lock.request import serves
from knowngood.recipe.stored import Stored, any_lock, decode_lock, recipe_hash, stored_files

State = dict[tuple[str, object], str]
"""What had last been tested: each check's revision, each source's hash, and each cell's environment."""


def proven_lock(choice: Choice, plan: Plan) -> Lock | None:
    """The lock of a row of today's table. ``None`` for an image that knowngood did not build."""
    return next((any_lock(plan.recipes_dir, cell) for cell in plan.cells if cell.id == choice.row.id), None)


def proven_interpreter(choice: Choice, plan: Plan) -> Interpreter | None:
    """How the tests started the Python of an existing image. ``None`` for any other."""
    inputs = next((cell.inputs() for cell in plan.cells if cell.id == choice.row.id and cell.image), None)
    results = reversed(load(plan.results_dir, [choice.row.id]) if inputs else [])
    own = (it for it in results if (it.inputs, it.content) == (inputs, choice.evidence[0].content))
    return next((it.interpreter for it in own if it.interpreter), None)


def recipe_files(plan: Plan, cell: Cell, recipe: str | None) -> dict[str, bytes]:
    """The files of the recipe with this hash or, if they were not kept, those of the cell's present one."""
    return kept_recipe(plan.results_dir, recipe) or stored_files(plan.recipes_dir, cell)


def earlier_tables(plan: Plan) -> Iterator[tuple[Table, dict[str, Lock]]]:
    """For each version of the code that was tested, newest first, its table and each row's lock.

    Only the code is taken back. Today's matrix, requirements and suite apply, and so does every result,
    so an environment that has since failed with that same code has no pass.
    """
    read, criteria = reader(plan.results_dir), PassCriteria.of(plan.smoke, plan.folder)
    cells = {cell.id: cell for cell in plan.cells if cell.status == "possible"}
    records = {name: read(cell.ids) for name, cell in cells.items()}
    recipes: dict[tuple[str, str], Stored] = {}

    @functools.cache
    def stored(name: str, recipe: str | None) -> Stored | None:
        files = recipe_files(plan, cells[name], recipe)
        lock = decode_lock(files[FILE_NAME], FILE_NAME, cells[name]) if FILE_NAME in files else None
        if lock is None or not serves(lock, replace(cells[name], trees=())):
            return None
        return Stored(recipe_hash(files), lock, lock.environment(cells[name]))

    def tested(name: str, result: Result) -> State:
        runs = (run for attempt in result.attempts for run in attempt.checks)
        state: State = {("check", run.name): run.revision for run in runs if run.name in criteria.revisions}
        if cells[name].image:
            return state
        recipe = stored(name, result.recipe)
        if (
            not recipe
            or not recipe.lock
            or not recipe.environment
            or recipe.environment != result.environment
        ):
            return {}
        recipes[name, recipe.environment] = recipe
        return state | _sources(recipe.lock) | {("cell", name): recipe.environment}

    tests = [(name, result) for name in cells for result in records[name].results if result.stage == "smoke"]
    for state in reversed(_states(tested(*each) for each in sorted(tests, key=lambda each: each[1].time))):
        revisions = {name: state.get(("check", name), now) for name, now in criteria.revisions.items()}
        then, rows, locks = dataclasses.replace(criteria, revisions=revisions), [], {}
        for name, cell in cells.items():
            recipe = recipes.get((name, state.get(("cell", name), "")))
            if cell.image:
                rows.append(row_of(plan, History(cell, None, records[name], then)))
            elif recipe and recipe.lock and _sources(recipe.lock).items() <= state.items():
                rows.append(row_of(plan, History(replace(cell, trees=()), recipe, records[name], then)))
                locks[name] = recipe.lock
        yield Table(cells=rows), locks


def _sources(lock: Lock) -> State:
    local = (build for build in lock.builds if build.origin and build.origin.path)
    return {("source", build.origin): lock.pin_of(build).sha256 for build in local}


def _states(tests: Iterable[State]) -> list[State]:
    """Oldest first. A state ends where a test has another value for any of its keys."""
    states: list[State] = [{}]
    for test in tests:
        if any(states[-1].get(key, value) != value for key, value in test.items()):
            states.append(dict(states[-1]))
        states[-1] |= test
    return states
