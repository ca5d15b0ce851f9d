"""When a cell needs a new image, and when its image is dropped."""

from msgspec.structs import replace

from knowngood.core.release import source_hash
from knowngood.evidence.archive import keep_recipe
from knowngood.evidence.history import History
from knowngood.evidence.levels import judge
from knowngood.evidence.record import Result
from knowngood.flow.journal import Journal
from knowngood.flow.pushes import needs_push
from knowngood.flow.session import Options, Session
from knowngood.flow.testing import open_trials
from knowngood.recipe.stored import Recipe
from knowngood.trials.backend import Backend
from knowngood.trials.plan import Subject


def must_build(options: Options, history: History) -> bool:
    """Whether to build although an image may stand: on request, or to retry a build that failed."""
    failed = history.failed_stage
    is_worth_a_retry = failed is not None and (options.retest or failed.source != source_hash())
    return options.rebuild or is_worth_a_retry


def provide(session: Session, backend: Backend, journal: Journal, recipe: Recipe) -> Result | None:
    """The record of an image to test: one that the backend has, or else one that was pushed, or a new one.

    Gives ``None`` if the image was dropped on purpose and nothing is left to do with it.
    """
    options, history = session.options, journal.history()
    if not (options.retest or options.rebuild or history.has_pushed_image):
        journal.halt_if_failed_before("build")
    pushed = None
    if not must_build(options, history):
        for content, made in history.images.items():
            assert made.image
            if image := backend.find(recipe, replace(made.image, pushed=history.pushed.get(content))):
                return replace(made, image=image)
        if options.drop and _is_finished(session, backend, history, recipe):
            return None
        # Evidence adds up only on one content, so an image that was pushed is better than a new build.
        pushed = history.newest_pushed()
    journal.show("waiting to build")
    with session.building, journal.stage("build", recipe) as (progress, log):
        image, seconds = backend.provide(recipe, pushed.image if pushed else None, progress)
        if pushed and pushed.image and pushed.image.content == image.content:
            origin = pushed
        else:
            origin = journal.result("build", recipe, versions=recipe.lock.versions(recipe.cell))
            keep_recipe(session.plan.results_dir, recipe.files)  # To be published with the image.
    return journal.record_image("build", origin, image, log, round(seconds, 1))


def _is_finished(session: Session, backend: Backend, history: History, recipe: Recipe) -> bool:
    """Whether the image that this host last worked on has had all its tests and its push."""
    contents = (it.image.content for it in history.current if it.image and it.host.id == session.machine.id)
    made = next((history.images[content] for content in contents if content in history.images), None)
    if made is None or made.image is None:
        return False
    if session.options.registry and needs_push(session.plan, history, made.image, session.options.registry):
        return False
    return not open_trials(session, backend, history, Subject.of(recipe, made))


def drop_if_asked(session: Session, backend: Backend, journal: Journal, made: Result) -> None:
    # After an error the image stays, or the next run would have to build it anew to try again.
    statuses = (judge(result, session.requirements).status for result in journal.added)
    if session.options.drop and made.image and "error" not in statuses:
        journal.show("dropping the image")
        backend.discard(journal.cell, made.image)
