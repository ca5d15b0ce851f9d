"""Work on one cell at a time, for a search that chooses each cell by the results of the last."""

from collections.abc import Callable, Iterable

from knowngood.core.errors import HostError
from knowngood.core.model import Cell, Plan
from knowngood.evidence.levels import judge
from knowngood.evidence.record import Image, Problem, Result
from knowngood.flow import images, testing
from knowngood.flow.display import Display
from knowngood.flow.journal import Journal
from knowngood.flow.session import Options, Session
from knowngood.flow.testing import Narrow
from knowngood.recipe.stored import Recipe
from knowngood.trials.backend import Backend
from knowngood.trials.plan import Subject, Trial

Rounds = Callable[[Journal, Recipe], Iterable[Narrow]]
"""Gives the tests that a cell still needs. Each is run before the next is asked for."""


class Prober:
    """What it builds is removed once the next cell is built, so the two share all that they can."""

    def __init__(self, plan: Plan, options: Options, backend: Backend, display: Display) -> None:
        self.backend, self.say, self.display = backend, display.say, display
        self.session = Session(plan, options, backend.machine, backend)
        self.tested: set[str] = set()
        """The cells that it has built or tested, or tried to."""
        self._last_built: tuple[Cell, Image] | None = None
        self._kept: tuple[Cell, Image] | None = None

    def use(self, plan: Plan) -> None:
        """Goes on with the checks of an edited matrix."""
        if (plan.smoke, plan.folder) == (self.session.plan.smoke, self.session.plan.folder):
            self.session.plan = plan  # A new session would hash the checks' files again.
        else:
            self.session = Session(plan, self.session.options, self.backend.machine, self.backend)

    def keep(self, cell: Cell) -> None:
        """Spares what it has just built for this cell, in place of what it spared before."""
        if self._last_built and self._last_built[0].id == cell.id:
            self._kept, self._last_built = self._last_built, self._kept

    def spare_all(self) -> None:
        """Forgets what it has built so far, which is then never removed."""
        self._last_built = self._kept = None

    def tidy(self) -> None:
        """Removes the last thing that it built, if another is spared."""
        if self._kept and self._last_built:
            self._replace_last_built(*self._kept)

    def lock(self, cell: Cell) -> Recipe | Problem:
        """Locks the cell, and builds nothing. Raises if the host is at fault."""
        recipes: list[Recipe] = []
        journal = self._work_on(cell, lambda journal: recipes.append(self.session.recipe(journal)))
        return journal.problem or recipes[0]

    def visit(self, cell: Cell, rounds: Rounds) -> Journal:
        """Locks the cell, and builds it only if it needs a test. Raises if the host is at fault."""

        def work(journal: Journal) -> None:
            recipe, made = self.session.recipe(journal), None
            for narrow in rounds(journal, recipe):
                if made is None:
                    made = self._provide(journal, recipe)
                    self.tested.add(cell.id)
                testing.test(self.session, self.backend, journal, recipe, made, narrow)
                if journal.has_error():
                    return

        return self._work_on(cell, work)

    def _work_on(self, cell: Cell, work: Callable[[Journal], None]) -> Journal:
        (journal,) = self.session.work_through([cell], self.display, work)
        for result in journal.added:
            if result.stage == "build":
                self.tested.add(cell.id)
            if (found := judge(result, self.session.criteria)).status == "error":
                log = f" Its log is {self.session.plan.results_dir / result.log}" if result.log else ""
                advice = f"This says nothing about the cell. Run the command again to go on from here.{log}"
                raise HostError(f"{cell.id}: {found.reason}", advice, found.excerpt)
        return journal

    def provide(self, cell: Cell) -> tuple[Journal, Recipe | None, Result | None]:
        """Builds the cell if need be, and tests nothing. Gives what ``images.prepare`` does, or no record."""
        prepared: list[tuple[Recipe | None, Result | None]] = [(None, None)]

        def work(journal: Journal) -> None:
            prepared.append(images.prepare(self.session, self.backend, journal, self._provide))

        return self._work_on(cell, work), *prepared[-1]

    def _provide(self, journal: Journal, recipe: Recipe) -> Result:
        was_there = self._has_folder(recipe)
        made = images.provide(self.session, self.backend, journal, recipe)
        assert made and made.image
        if not was_there and any(result.stage == "build" for result in journal.added):
            self._replace_last_built(journal.cell, made.image)
        return made

    def is_complete(self, journal: Journal, recipe: Recipe, narrow: Narrow) -> bool:
        """Whether something that could be handed out has had all of these tests."""
        history = journal.history()
        for content, made in history.images.items():
            if made.image and made.subject == self.backend.subject:
                subject = Subject.of(recipe, made, self.backend.name)
                left = map(narrow, testing.open_trials(self.session, self.backend, history, subject))
                needs_no_copy = made.subject == "folder" or content in history.pushed
                if not any(left) and (needs_no_copy or self.backend.find(recipe, made.image)):
                    return True
        return False

    def why_blocked(self, recipe: Recipe, is_wanted: Callable[[Trial], object]) -> str | None:
        """Why a wanted trial of this lock could not run here, as far as that is known before a build."""
        versions = recipe.lock.versions(recipe.cell)
        subject = Subject(recipe.cell.id, "", None, None, versions, recipe.lock.kernels())
        trials = filter(is_wanted, self.backend.plan(subject, self.session.plan.smoke))
        return next((it.blocked.reason for it in trials if it.blocked and it.blocked.status != "error"), None)

    def _has_folder(self, recipe: Recipe) -> bool:
        """Cells with one lock share one folder, which is then not this search's to remove."""
        content = recipe.lock.content()
        return self.backend.subject == "folder" and bool(self.backend.find(recipe, Image("", "", content)))

    def _replace_last_built(self, cell: Cell, image: Image) -> None:
        in_use = {image.content, self._kept and self._kept[1].content}
        if self._last_built and self._last_built[1].content not in in_use:
            self.backend.discard(*self._last_built)
        self._last_built = cell, image
