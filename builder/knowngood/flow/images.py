"""When a cell needs a new image, and when its image is dropped."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from knowngood.core.model import SubjectKind
from knowngood.core.release import source_hash
from knowngood.evidence.archive import keep_recipe
from knowngood.evidence.history import History
from knowngood.evidence.record import Result
from knowngood.flow import existing, exported, tags
from knowngood.flow.journal import Journal
from knowngood.flow.pushes import needs_push
from knowngood.flow.session import NOT_EXPORTED, Options, Session
from knowngood.flow.testing import open_trials
from knowngood.recipe.stored import Recipe
from knowngood.trials.backend import Backend
from knowngood.trials.plan import Subject


def must_build(options: Options, history: History, subject: SubjectKind) -> bool:
    """Whether to build although an image may stand: on request, or to retry a build that failed."""
    failed = history.failed_stage
    if failed is None or failed.subject != subject:
        return options.rebuild
    return options.rebuild or options.retest or failed.source != source_hash()


def prepare(
    session: Session,
    backend: Backend,
    journal: Journal,
    own_provide: Callable[[Journal, Recipe], Result] | None = None,
) -> tuple[Recipe | None, Result | None]:
    """The cell's recipe, of which an existing image has none, and what either ``provide`` gives."""
    if journal.cell.image:
        return None, existing.provide(session, backend, journal)
    recipe = session.recipe(journal)
    return recipe, own_provide(journal, recipe) if own_provide else provide(session, backend, journal, recipe)


def provide(session: Session, backend: Backend, journal: Journal, recipe: Recipe) -> Result | None:
    """The record of an image to test: one that the backend has, or else one that was pushed, or a new one.

    Gives ``None`` if the image was dropped on purpose and nothing is left to do with it.
    """
    if made := _find_or_make(session, backend, journal, recipe):
        tags.update(session, backend, journal, made)
    return made


def _find_or_make(session: Session, backend: Backend, journal: Journal, recipe: Recipe) -> Result | None:
    options, history = session.options, journal.history()
    if options.images:
        return _from_export(session, backend, journal, recipe, options.images)
    own = {content: made for content, made in history.images.items() if made.subject == backend.subject}
    can_pull = backend.subject == "image" and history.has_pushed_image
    if not (options.retest or options.rebuild or can_pull):
        journal.halt_if_failed_before("build")
    pushed = None
    if not must_build(options, history, backend.subject):
        for content, made in own.items():
            assert made.image
            if image := backend.find(recipe, replace(made.image, pushed=history.pushed.get(content))):
                return replace(made, image=image)
        if options.drop and _is_finished(session, backend, history, recipe):
            return None
        # Evidence adds up only on one content, so an image that was pushed is better than a new build.
        pushed = history.newest_pushed() if can_pull else None
    journal.show("waiting to build")
    with session.building, journal.stage("build", recipe) as (progress, log):
        recipe = session.with_carried(recipe, progress.log)
        image, seconds = backend.provide(recipe, pushed.image if pushed else None, progress)
        if pushed and pushed.image and pushed.image.content == image.content:
            origin = pushed
        else:
            origin = journal.result("build", recipe, versions=recipe.lock.versions(recipe.cell))
            keep_recipe(session.plan.results_dir, recipe.files)  # To be published with the image.
    return journal.record_image("build", origin, image, log, round(seconds, 1))


def _from_export(
    session: Session, backend: Backend, journal: Journal, recipe: Recipe, folder: Path
) -> Result | None:
    """The record of an image that the exported folder holds. The backend may have it from an earlier run."""
    history = journal.history()
    for content in exported.contents(folder, journal.cell):
        if (made := history.images.get(content)) and made.image:
            if image := backend.find(recipe, made.image):
                return replace(made, image=image)
            if session.options.drop and _is_finished(session, backend, history, recipe):
                return None
            with session.building, journal.stage("build", recipe) as (progress, log):
                image = backend.load(exported.layout(folder), made.image, progress)
            if image:
                return journal.record_image("build", made, image, log)
    return journal.halt_at_every_level(session.plan.smoke.levels, NOT_EXPORTED)


def _is_finished(session: Session, backend: Backend, history: History, recipe: Recipe) -> bool:
    """Whether the image that this host last worked on has had all its tests and its push."""
    contents = (it.image.content for it in history.current if it.image and it.host.id == session.machine.id)
    made = next((history.images[content] for content in contents if content in history.images), None)
    if made is None or made.image is None:
        return False
    if session.options.registry and needs_push(session.plan, history, made.image, session.options.registry):
        return False
    return not open_trials(session, backend, history, Subject.of(recipe, made, backend.name))


def drop_if_asked(session: Session, backend: Backend, journal: Journal, made: Result) -> None:
    # After an error the image stays, or the next run would have to build it anew to try again.
    if session.options.drop and made.image and not journal.has_error():
        journal.show("dropping the image")
        backend.discard(journal.cell, made.image)
        tags.update(session, backend, journal, made)  # It goes back to an earlier pass, if one is left.
