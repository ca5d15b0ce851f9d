"""An existing image of the matrix. It is read where another cell is locked and built."""

from pathlib import Path

from msgspec.structs import replace

from knowngood.evidence import store
from knowngood.evidence.record import Result, Static
from knowngood.flow import exported
from knowngood.flow.journal import Journal
from knowngood.flow.session import NOT_EXPORTED, Session
from knowngood.trials.backend import Backend
from knowngood.trials.found import read_image
from knowngood.trials.plan import Subject


def provide(session: Session, backend: Backend, journal: Journal) -> Result:
    """The record of what the cell's name stands for now. A new one ends the proof of any other content."""
    cell = journal.cell
    assert cell.image
    session.halt_if_gpu_is_lacking(journal)
    if session.options.images:
        return _from_export(session, backend, journal, session.options.images)
    with session.building, journal.stage("build", None) as (progress, log):
        existing = backend.existing(cell.image, session.plan.folder, progress)
    _remove_if_empty(log)
    image = existing.image
    if not session.options.retest and (last := _last_reading(session, journal)) and last.image == image:
        if last.interpreter:
            return last
        journal.halt_if_failed_before("build")
    journal.show("reading the image")
    subject = Subject(cell.id, cell.inputs(), None, image, {}, backend=backend.name)
    with session.building, journal.stage("build", None, image) as (progress, log):
        interpreter, found = read_image(
            existing, cell.interpreter, lambda job: backend.run_once(subject, job, progress), "`interpreter`"
        )
    _remove_if_empty(log)
    read = journal.result("build", None, image=image, versions=found.versions, installed=found.installed)
    static = Static(mmcv_ops=found.mmcv_ops)
    journal.add(read := replace(read, interpreter=interpreter, static=static), log)
    return read


def _last_reading(session: Session, journal: Journal) -> Result | None:
    """The newest record of a reading, unless another host or backend made it."""
    return next((it for it in journal.history().stages[:1] if it.host.id == session.machine.id), None)


def _remove_if_empty(log: Path) -> None:
    if not log.stat().st_size:
        log.unlink()


def _from_export(session: Session, backend: Backend, journal: Journal, folder: Path) -> Result:
    """The image that the name stood for when it was exported. This host's engine is not asked."""
    records = reversed(store.load(folder / "results", journal.cell.ids))
    read = next((it for it in records if it.interpreter and it.inputs == journal.cell.inputs()), None)
    if read and read.image:
        with session.building, journal.stage("build", None) as (progress, log):
            image = backend.load(exported.layout(folder), read.image, progress)
        _remove_if_empty(log)
        if image and (last := _last_reading(session, journal)) and last.interpreter and last.image == image:
            return last
        if image:
            kept = ("versions", "installed", "interpreter", "static")
            own = journal.result("build", None, image=image, **{name: getattr(read, name) for name in kept})
            journal.add(own, log)
            return own
    return journal.halt_at_every_level(session.plan.smoke.levels, NOT_EXPORTED)
