"""The ``Backend`` that provides subjects with another one, and submits each trial as a job."""

import contextlib
import shlex
import shutil
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from filelock import FileLock, Timeout
from msgspec.structs import replace

from knowngood.backends.local.runner import LocalBackend
from knowngood.backends.slurm import job, queue
from knowngood.backends.slurm.options import SbatchOptions
from knowngood.core import redact, threads
from knowngood.core.errors import HostError, KnowngoodError, NotRunnable
from knowngood.core.files import cache_dir
from knowngood.core.model import ALL_LEVELS, SHARED_GPU, Cell, SmokeSettings, fingerprint, is_gpu_level
from knowngood.core.release import source_hash
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.record import Host, Image, Result
from knowngood.evidence.store import outputs_of
from knowngood.recipe.stored import Recipe
from knowngood.trials.backend import Backend, Progress, Say
from knowngood.trials.blame import as_problem
from knowngood.trials.found import Existing
from knowngood.trials.job import Job
from knowngood.trials.machine import Machine, host_id
from knowngood.trials.output import NodeOutput, append
from knowngood.trials.plan import Subject, Trial, shape, wants_shared_gpu, without_gpu
from knowngood.trials.run import run_trial

MOST_JOBS = 16
"""In the queue at once."""
FILE_SYSTEM_LAG = 60.0
"""How long a network file system may take to show the result of a job that has completed."""
_ENDINGS = {"CANCELLED": "was cancelled", "TIMEOUT": "ran out of time", "PREEMPTED": "was pre-empted"}
_FIXES = {"TIMEOUT": "Ask for more with --time.", "OUT_OF_MEMORY": "Ask for more with --mem."}


@contextlib.contextmanager
def open_slurm(
    inner: LocalBackend, options: SbatchOptions, project: Path, jobs: int, say: Say
) -> Iterator[Backend]:
    backend = SlurmBackend(inner, options, project, jobs, say)
    queue.check(options.words)
    try:
        yield backend
    finally:
        backend.close()


class SlurmBackend(Backend):
    """Each job has a folder in the cache, named after its test, so that a later run can find it again."""

    def __init__(
        self, inner: LocalBackend, options: SbatchOptions, project: Path, jobs: int, say: Say
    ) -> None:
        self.name, self.subject = inner.name, inner.subject
        self._inner, self._options, self._say = inner, options, say
        self._id = host_id(f"{inner.name} under Slurm", inner.host or queue.cluster_name())
        self._project = fingerprint([str(project.resolve()), self._id])[:8]
        self._queue = queue.Queue()
        self._earlier = {each.name: each for each in self._queue.own_jobs().values() if not each.has_ended}
        self._providing, self._queued = threading.Semaphore(jobs), threading.Semaphore(MOST_JOBS)
        self._folders = cache_dir("slurm")
        self._folders.chmod(0o700)  # An order holds [smoke] env, and is unpickled.

    @property
    def machine(self) -> Machine:
        return Machine(self._id)

    def capacity(self) -> int:
        return MOST_JOBS

    def announce(self, cells: Sequence[Cell], drop: bool) -> None:
        self._inner.announce(cells, drop)

    def find(self, recipe: Recipe, image: Image) -> Image | None:
        return self._inner.find(recipe, image)

    def provide(self, recipe: Recipe, pushed: Image | None, progress: Progress) -> tuple[Image, float]:
        with self._providing:
            return self._inner.provide(recipe, pushed, progress)

    def existing(self, name: str, folder: Path, progress: Progress) -> Existing:
        with self._providing:
            return self._inner.existing(name, folder, progress)

    def run_once(self, subject: Subject, job: Job, progress: Progress) -> NodeOutput:
        """Here and not in the queue, since it only lists an image's packages."""
        with self._providing:
            return self._inner.run_once(subject, job, progress)

    def load(self, layout: Path, image: Image, progress: Progress) -> Image | None:
        with self._providing:
            return self._inner.load(layout, image, progress)

    def tag(self, cell: Cell, wanted: Sequence[Image], may_stay: Collection[str]) -> str | None:
        return self._inner.tag(cell, wanted, may_stay)

    def push(self, image: Image, registry: str, cell_id: str, is_best: bool, progress: Progress) -> Image:
        return self._inner.push(image, registry, cell_id, is_best, progress)

    def discard(self, cell: Cell, image: Image) -> None:
        self._inner.discard(cell, image)

    def plan(self, subject: Subject, smoke: SmokeSettings) -> list[Trial]:
        """One trial for each level. Which GPU it gets, only the job will know."""
        no_gpu = without_gpu(subject)
        trials = []
        for level in (each for each in ALL_LEVELS if each in smoke.levels):
            if level == SHARED_GPU and not wants_shared_gpu(subject, smoke, self._options.gpu_count or 2):
                continue
            nodes, nproc = shape(level, smoke)
            host = Host(self._id, nodes=nodes, request=self._options.request)
            trials.append(Trial(level, host, no_gpu if is_gpu_level(level) else None, nproc))
        return trials

    def test(
        self, subject: Subject, trial: Trial, smoke: SmokeSettings, folder: Path, log: Path, show: Say
    ) -> Result:
        if not trial.blocked:
            progress = Progress(lambda text: append(log, redact.hide(text).encode()), show)
            redact.learn(env=smoke.env)
            try:
                with self._providing:
                    sandbox = self._inner.sandbox(subject, progress)
                with self._queued:
                    return self._as_job(job.Order(sandbox, subject, trial, smoke, folder), log, progress)
            except (KnowngoodError, OSError) as error:
                trial = replace(trial, blocked=as_problem(error))
        host = Host(self._id, nodes=trial.host.nodes, request=trial.host.request)
        return run_trial(subject, replace(trial, host=host), smoke, folder, log, launch=lambda _: [])

    def _as_job(self, order: job.Order, log: Path, progress: Progress) -> Result:
        needs, subject = PassCriteria.of(order.smoke, order.project), order.subject
        asked = [order.trial.level, order.trial.only, self._options.words, source_hash()]
        key = fingerprint(
            [
                subject.cell,
                subject.image,
                subject.environment,
                asked,
                needs.settings,
                needs.revisions,
                needs.suite,
            ]
        )
        folder = self._folders / f"{queue.PREFIX}{self._project}-{key[:12]}"
        with _owner(folder):
            try:
                if not (folder / job.RESULT).exists():
                    self._wait(self._start(order, folder, progress), order, folder, progress)
                result: Result = job.read(folder / job.RESULT)
                if (outputs := outputs_of(folder / job.LOG)).exists():
                    shutil.copytree(outputs, outputs_of(log), dirs_exist_ok=True)
                return result
            finally:
                for name in (job.LOG, "output"):
                    if (folder / name).exists():
                        progress.log((folder / name).read_text(errors="replace"))
                shutil.rmtree(folder, ignore_errors=True)

    def _start(self, order: job.Order, folder: Path, progress: Progress) -> str:
        if (earlier := self._earlier.pop(folder.name, None)) and folder.exists():
            self._say(f"{order.subject.cell}: job {earlier.id} of an earlier run is still at work")
            return self._queue.watch(earlier)
        queue.cancel([earlier.id] if earlier else [])
        shutil.rmtree(folder, ignore_errors=True)
        job.write(folder / job.ORDER, order)
        nodes = order.trial.host.nodes if order.trial.level.startswith("multi-node") else 1
        ours = [*queue.shape(nodes), "--no-requeue", f"--chdir={folder}", "--output=output"]
        script = f"--wrap=exec {shlex.join(job.batch_command(folder))}"
        try:
            id = self._queue.submit(folder.name, [*self._options.words, *ours, script])
        except queue.Refused as refusal:
            # The same options were accepted for one node, so this cluster does not offer the level.
            raise NotRunnable(refusal.message) if nodes > 1 else refusal from None
        progress.log(f"Slurm job {id}\n")
        return id

    def _wait(self, id: str, order: job.Order, folder: Path, progress: Progress) -> None:
        """Returns once the job has left its result. Any other end is the host's fault."""
        level, completed_at, shown = order.trial.level, None, None
        while not (folder / job.RESULT).exists():
            state = self._queue.state(id)
            if state and self._queue.never_starts(state):
                queue.cancel([id])
                kind = NotRunnable if level.startswith("multi-node") else HostError
                verb = "did not start" if state.patience else "would never start"
                raise kind(f'Slurm {verb} the job, for the reason "{state.reason}"')
            if state and not state.has_ended:
                if str(state) != shown:
                    progress.show(f"{level}: {(shown := str(state))}")
            elif state and state.state != "COMPLETED":
                raise _ended_early(id, state.state, folder)
            elif time.monotonic() - (completed_at := completed_at or time.monotonic()) > FILE_SYSTEM_LAG:
                raise _ended_early(id, "ended", folder)
            threads.pause(0.5)
        self._queue.forget(id)

    def close(self) -> None:
        """Cancels our jobs, and those that a killed run of this project left and this one had no use for."""
        self._queue.cancel_all()
        ours = f"{queue.PREFIX}{self._project}-"
        for name in {*self._earlier, *(path.name for path in self._folders.iterdir() if path.is_dir())}:
            if name.startswith(ours):
                with contextlib.suppress(Timeout), _owner(self._folders / name).acquire(timeout=0):
                    if left := self._earlier.get(name):
                        queue.cancel([left.id])
                        self._say(f"cancelled job {left.id}, which an earlier run left")
                    shutil.rmtree(self._folders / name, ignore_errors=True)


def _owner(folder: Path) -> FileLock:
    """Held by the run that waits for the folder's job."""
    return FileLock(cache_dir("locks") / f"{folder.name}.lock")


def _ended_early(id: str, state: str, folder: Path) -> HostError:
    output = folder / "output"
    said = "\n".join(output.read_text(errors="replace").splitlines()[-15:]) if output.exists() else ""
    fix = _FIXES.get(state)
    if state in ("FAILED", "ended") and (
        not output.exists() or "No such file" in said or "not found" in said
    ):
        fix = f"The nodes must see knowngood's installation, the project and {cache_dir()}."
    how = _ENDINGS.get(state, "ended" if state == "ended" else f"ended as {state}")
    return HostError(f"the Slurm job {id} {how} before its test was done", fix, said)
