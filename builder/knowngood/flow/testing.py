"""Which tests an image still needs, and running them."""

from collections.abc import Callable

from msgspec.structs import replace

from knowngood.core import threads
from knowngood.core.model import is_gpu_level
from knowngood.evidence import carry
from knowngood.evidence.early_stop import SINGLE_RANK, failed_on_import
from knowngood.evidence.history import History
from knowngood.evidence.levels import LevelTest
from knowngood.evidence.record import Problem, Result
from knowngood.flow import tags
from knowngood.flow.journal import Journal
from knowngood.flow.session import Options, Session
from knowngood.matrix.withheld import refuse_missing
from knowngood.recipe.stored import Recipe
from knowngood.trials import found, inputs
from knowngood.trials.backend import Backend, Runner
from knowngood.trials.job import own_checks
from knowngood.trials.plan import Subject, Trial
from knowngood.trials.progress import following

Narrow = Callable[[Trial], Trial | None]
"""Gives the part of a trial that is wanted, if any."""


def whole(trial: Trial) -> Trial:
    return trial


def subject_of(recipe: Recipe | None, made: Result, backend: str) -> Subject:
    """For what ``images.prepare`` gave."""
    return Subject.of(recipe, made, backend) if recipe else found.subject_of(made, backend)


def open_trials(session: Session, runner: Runner, history: History, subject: Subject) -> list[Trial]:
    """The runner's trials, each with only the checks whose answer is not on record for this image."""
    options, trials = session.options, runner.plan(subject, session.plan.smoke)
    if not options.retest:  # A retest repeats the failure first, and may clear it.
        trials = [each for each in trials if not _is_held_back(options, history, subject, each)]
    left = (_what_is_left(each, _last_test(history, subject, each), options) for each in trials)
    # In an existing image, a check that ran before the suite's could change what those test.
    fail_fast = not (options.all_checks or subject.is_found)
    return [replace(trial, fail_fast=fail_fast) for trial in left if trial]


def _is_held_back(options: Options, history: History, subject: Subject, trial: Trial) -> bool:
    """Whether the trial has several ranks, and one rank has failed on an import on the same hardware."""
    if options.all_checks or trial.blocked or trial.level not in SINGLE_RANK:
        return False
    single = replace(trial, level=SINGLE_RANK[trial.level], host=replace(trial.host, machines=1))
    known = _last_test(history, subject, single)
    return known is not None and failed_on_import(known)


def _last_test(history: History, subject: Subject, trial: Trial) -> LevelTest | None:
    """The latest test that answers for this trial: on a driver that it could get, and on as many machines."""
    if trial.host.request:
        return _last_job(history, subject, trial)
    drivers = (trial.host.driver, *trial.other_drivers)
    for known in reversed(history.tests_of(subject.image, trial.level, trial.host)):
        if known.newest.host.driver in drivers and known.newest.host.machines >= trial.host.machines:
            return known
    return None


def _last_job(history: History, subject: Subject, trial: Trial) -> LevelTest | None:
    """The latest test that a scheduler ran for the same request. Only the job learns its GPU and driver."""
    key = (subject.image and subject.image.content, trial.level, trial.host.id)
    tests = [
        test
        for test in history.tests
        if (test.newest.content, test.newest.level, test.newest.host.id) == key
        and (test.newest.host.request == trial.host.request or not is_gpu_level(trial.level))
    ]
    return max(tests, key=lambda test: test.newest.time, default=None)


def _what_is_left(trial: Trial, known: LevelTest | None, options: Options) -> Trial | None:
    if known is None:
        return trial
    if trial.blocked:
        return None if known.newest.problem == trial.blocked else trial
    if trial.host.request and not options.retest:
        problem = known.newest.last_problem
        if problem and problem.status == "not-run" and known.newest.host.request == trial.host.request:
            return None  # Hours in a queue would only give the same reason again.
        # The job runs only the missing checks if it gets the same GPU and driver again.
        trial = replace(trial, host=replace(known.newest.host, request=trial.host.request))
    if options.retest or known.to_run is None:
        return trial
    left = tuple(name for name in known.to_run if options.all_checks or name not in known.unreached)
    return replace(trial, only=left) if left else None


def _offer(session: Session, journal: Journal, subject: Subject, trial: Trial) -> carry.Offer | None:
    """A scheduler's next job may get another machine, so nothing carries over under one."""
    options, image = session.options, subject.image
    if options.retest or options.all_checks or session.is_scheduled or trial.blocked:
        return None
    if image is None or image.foundation is None:
        return None
    found = carry.offer(journal.history(), image, subject.versions, trial.level, trial.host)
    is_of_use = found and (trial.only is None or any(run.name in trial.only for run in found.runs))
    return found if is_of_use else None


def _says_nothing_new(result: Result, known: list[Result]) -> bool:
    """Whether no check ran, for want of the same data as the last time."""

    def lacks(each: Result) -> dict[str, Problem]:
        return each.attempts[-1].not_run if each.attempts else {}

    key = (result.level, result.host, result.content)
    last = max(
        (it for it in known if (it.level, it.host, it.content) == key), key=lambda it: it.time, default=None
    )
    if last is None or result.problem or not lacks(result) or result.attempts[-1].checks:
        return False
    return all(
        why.status == "not-run" and lacks(last).get(name) == why for name, why in lacks(result).items()
    )


def test(
    session: Session,
    runner: Backend,
    journal: Journal,
    recipe: Recipe | None,
    made: Result,
    narrow: Narrow = whole,
) -> None:
    plan, subject = session.plan, subject_of(recipe, made, runner.name)

    def run(trial: Trial) -> None:
        needing = [check for check in own_checks(plan.smoke, subject, trial) if check.models]
        if needing and not trial.blocked:
            journal.show("fetching models")  # Here, since a scheduler's nodes may have no network.
            inputs.of_checks(needing, plan.folder)
        trial = replace(trial, offer=_offer(session, journal, subject, trial))
        log = journal.new_log(trial.level)
        with following(log, lambda check: journal.show(f"testing {trial.level}, {check}")):
            result = runner.test(subject, trial, plan.smoke, plan.folder, log, journal.show)
        if _says_nothing_new(result, journal.results):
            log.unlink(missing_ok=True)
        else:
            journal.add(result, log)

    def in_turn(trials: list[Trial]) -> None:
        started: set[str] = set()
        for trial in trials:
            follows_single = SINGLE_RANK.get(trial.level) in started
            if not (follows_single and _is_held_back(session.options, journal.history(), subject, trial)):
                started.add(trial.level)
                run(trial)

    # A scheduler gets each kind of GPU at once, so that waiting for one kind leaves no other idle.
    # Jobs that wait in its queue all wait at the same time.
    queues: dict[object, list[Trial]] = {}
    for trial in filter(None, map(narrow, open_trials(session, runner, journal.history(), subject))):
        kind = trial.level if trial.host.request else (trial.host.gpu, trial.host.sm)
        queues.setdefault(kind if session.is_scheduled else None, []).append(trial)
    if queues:
        refuse_missing(plan.smoke)
        journal.show("waiting to test")
        with session.testing:
            list(threads.each(in_turn, list(queues.values()), len(queues)))
        tags.update(session, runner, journal, made)
