"""Which images are pushed: those that the table shows as working."""

from msgspec.structs import replace

from knowngood.core.model import Plan
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.history import History
from knowngood.evidence.model import Row, Table
from knowngood.evidence.record import Image, Result
from knowngood.evidence.table import best_content, row_of
from knowngood.evidence.verdict import Query, verdict
from knowngood.flow.journal import Journal
from knowngood.flow.session import Session
from knowngood.recipe.stored import Recipe
from knowngood.trials.backend import Backend, ImageGone, Progress, Say


def needs_push(plan: Plan, history: History, image: Image, registry: str) -> bool:
    """Whether this very image is proven, and has not yet been pushed to the registry as such."""
    pushed = (result.image for result in history.current if result.stage == "push" and result.image)
    if any(it.content == image.content and str(it.pushed).startswith(f"{registry}@") for it in pushed):
        return False
    return verdict(row_of(plan, history).cell_evidence, Query(content=image.content, subject="image")).works


def push_if_proven(
    session: Session, backend: Backend, journal: Journal, recipe: Recipe, made: Result
) -> None:
    image, registry = made.image, session.options.registry
    if not (image and registry):
        return
    history = journal.history()
    if needs_push(session.plan, history, image, registry):
        # The tag <cell id> names the best image only. A rebuild must not take it from a GPU-proven one.
        is_best = best_content(row_of(session.plan, history)) == image.content
        with journal.stage("push", recipe) as (progress, log):
            pushed = backend.push(image, registry, recipe.cell.id, is_best, progress)
        journal.record_image("push", made, pushed, log)


def proven_contents(row: Row) -> dict[str, bool]:
    """Each content of the cell that passed and is to be pushed, and whether it is the cell's best."""
    if row.existing:
        return {}  # A push would tag the user's image, and send it where they never put it.
    passed = (item.content for item in row.evidence if item.status == "passed" and item.subject == "image")
    return {
        content: content == best_content(row)
        for content in dict.fromkeys(passed)
        if content and verdict(row.cell_evidence, Query(content=content, subject="image")).works
    }


def push_passed(backend: Backend, plan: Plan, table: Table, repository: str, note: Say) -> list[Result]:
    """Pushes every proven image, and returns the new records. Each is saved at once, so a repeat resumes."""
    criteria = PassCriteria.of(plan.smoke, plan.folder)
    added = []
    # The table also has rows of found environments, after the plan's cells.
    for cell, row in zip(plan.cells, table.cells, strict=False):
        for content, is_best in proven_contents(row).items():
            journal = Journal(cell, plan, criteria, "", note, backend.name)
            history = journal.history()
            made, known = history.images[content], history.pushed.get(content)
            assert made.image
            note(f"{row.id}: checking {repository}")
            try:
                image = backend.push(
                    replace(made.image, pushed=known), repository, row.id, is_best, Progress()
                )
            except ImageGone as gone:
                note(f"{row.id}: not pushed: {gone.message}. `knowngood run --only {row.id}` makes it again.")
                continue
            note(f"{row.id}: {image.pushed}")
            is_recorded = any(each.stage == "push" and each.content == content for each in journal.results)
            if image.pushed != known or not is_recorded:
                added.append(journal.record_image("push", made, image))
    return added
