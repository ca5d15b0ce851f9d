"""Which images are pushed: those that the table shows as working."""

from msgspec.structs import replace

from knowngood.core.model import Plan
from knowngood.evidence import store
from knowngood.evidence.history import History
from knowngood.evidence.model import Row, Table
from knowngood.evidence.record import Image, Result
from knowngood.evidence.table import row_of
from knowngood.evidence.verdict import Ask, verdict
from knowngood.flow.journal import Journal
from knowngood.flow.session import Session
from knowngood.recipe.stored import Recipe
from knowngood.trials.backend import Backend, ImageGone, Progress, Say


def needs_push(plan: Plan, history: History, image: Image, registry: str) -> bool:
    """Whether this very image is proven, and has not yet been pushed to the registry as such."""
    pushed = (result.image for result in history.current if result.stage == "push" and result.image)
    if any(it.content == image.content and str(it.pushed).startswith(f"{registry}@") for it in pushed):
        return False
    return verdict(row_of(plan, history), Ask(content=image.content)).works


def push_if_proven(
    session: Session, backend: Backend, journal: Journal, recipe: Recipe, made: Result
) -> None:
    image, registry, history = made.image, session.options.registry, journal.history()
    if image and registry and needs_push(session.plan, history, image, registry):
        # The tag <cell id> names the best image only. A rebuild must not take it from a GPU-proven one.
        is_best = row_of(session.plan, history).image == history.reference(image)
        with journal.stage("push", recipe) as (progress, log):
            pushed = backend.push(image, registry, recipe.cell.id, is_best, progress)
        journal.record_image("push", made, pushed, log)


def proven_contents(row: Row) -> dict[str, bool]:
    """Each content of the cell that passed, and whether it is the one that the table names for the cell."""
    passed = {item.content: item.image for item in row.evidence if item.status == "passed" and item.content}
    return {
        content: image == row.image
        for content, image in passed.items()
        if verdict(row, Ask(content=content)).works
    }


def push_passed(backend: Backend, plan: Plan, table: Table, repository: str, note: Say) -> list[Result]:
    """Pushes every proven image of the table. Each new record is saved at once, so a repeat can resume."""
    results_of = store.reader(plan.results_dir)
    ids = {cell.id: cell.ids for cell in plan.cells}
    records = []
    for row in table.cells:
        contents = proven_contents(row)
        results = sorted(results_of(ids[row.id]).results, key=lambda r: (r.time, r.id)) if contents else []
        for content, is_main in contents.items():
            past = [r for r in results if r.image and r.image.content == content]
            tested = next(r for r in reversed(past) if r.stage == "smoke" and r.recipe)
            assert tested.image
            pushes = [r.image.pushed for r in past if r.image and r.image.pushed]
            known = pushes[-1] if pushes else None
            note(f"{row.id}: checking {repository}")
            try:
                image = backend.push(
                    replace(tested.image, pushed=known), repository, row.id, is_main, Progress()
                )
            except ImageGone as gone:
                note(f"{row.id}: not pushed: {gone.message}. `knowngood run --only {row.id}` makes it again.")
                continue
            note(f"{row.id}: {image.pushed}")
            if image.pushed != known or not any(r.stage == "push" for r in past):
                record = Result(
                    cell=row.id,
                    inputs=tested.inputs,
                    recipe=tested.recipe,
                    environment=tested.environment,
                    stage="push",
                    image=image,
                    versions=tested.versions,
                )
                store.save(plan.results_dir, store.stamped(record, results))
                records.append(record)
    return records
