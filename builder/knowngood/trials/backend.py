"""What the rest of knowngood asks of a place that provides and tests subjects.

A backend does what it is told. What to redo, push or drop is decided in ``flow``, once for all backends.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from knowngood.core.errors import HostError, NotRunnable
from knowngood.core.model import Cell, SmokeSettings, SubjectKind
from knowngood.evidence.record import Image, Result
from knowngood.recipe.stored import Recipe
from knowngood.trials.found import Existing
from knowngood.trials.job import Job
from knowngood.trials.machine import Machine
from knowngood.trials.output import NodeOutput
from knowngood.trials.plan import Subject, Trial, plan_trials

Say = Callable[[str], object]

CORES_PER_TEST = 4
_NO_EXISTING = "an existing image needs --backend docker, podman or apptainer, and no --ray"


class ImageGone(HostError):
    """Neither the backend nor a registry is known to hold the content."""


class MountMissing(NotRunnable):
    """A node cannot give a check this entry of ``Job.mounts``. The message leaves the path out."""

    def __init__(self, message: str, path: str = "") -> None:
        super().__init__(message)
        self.path = path


def _ignore(_: str) -> None:
    pass


@dataclass(frozen=True)
class Progress:
    """Where a backend reports on one cell."""

    log: Say = _ignore
    show: Say = _ignore
    """Takes a few words on what is being done now, such as "pulling"."""


class Runner(Protocol):
    """The half of a backend that tests. ``knowngood check`` needs no more."""

    @property
    def machine(self) -> Machine:
        """What it has to test with. Its id is the host that results name."""

    def plan(self, subject: Subject, smoke: SmokeSettings) -> list[Trial]:
        """One trial for each level and kind of GPU. Those that cannot run here say why."""
        return plan_trials(subject, self.machine, smoke)

    def test(
        self, subject: Subject, trial: Trial, smoke: SmokeSettings, folder: Path, log: Path, show: Say
    ) -> Result:
        """Calls ``trials.run.run_trial`` with its own way to launch a job. ``folder`` holds the matrix."""


class Backend(Runner, Protocol):
    """Its methods are called from several threads, one for each cell."""

    name: str = "docker"
    """As ``--backend`` and the results have it."""
    subject: SubjectKind = "image"

    def capacity(self) -> int | None:
        """How many cells keep it busy, if it queues work by itself. ``None`` if it works on this host."""
        return None

    def announce(self, cells: Sequence[Cell], drop: bool) -> None:
        """Tells the user, before any work starts, what it has for these cells."""

    def begin(self, cell: Cell) -> None:
        """Starts in the background what ``provide`` can do with no lock, while the cell is locked."""
        return

    def find(self, recipe: Recipe, image: Image) -> Image | None:
        """The recorded image, if that very content can be tested with no build."""

    def provide(self, recipe: Recipe, pushed: Image | None, progress: Progress) -> tuple[Image, float]:
        """Pulls ``pushed`` if it can, and builds if not. Gives the image, and the seconds of work."""

    def existing(self, name: str, folder: Path, progress: Progress) -> Existing:
        """The image that an ``image`` of the matrix file in ``folder`` names now, pulled if absent."""
        raise NotRunnable(_NO_EXISTING)

    def run_once(self, subject: Subject, job: Job, progress: Progress) -> NodeOutput:
        """Runs a job of one node on this host, with no GPU, as a test would be run."""
        raise NotRunnable(_NO_EXISTING)

    def load(self, layout: Path, image: Image, progress: Progress) -> Image | None:
        """Takes the image from a folder in the OCI layout. ``None`` if it is not in there."""
        return None

    def tag(self, cell: Cell, wanted: Sequence[Image], may_stay: Collection[str]) -> str | None:
        """Puts the tag ``knowngood:<cell id>`` on the first of these images that it has.

        The tag stays where it is if that content is in ``may_stay``. Gives the content that it now names.
        """
        return None

    def push(self, image: Image, registry: str, cell_id: str, is_best: bool, progress: Progress) -> Image:
        """The image with its digest. The cell's best image also gets the tag ``<cell id>``."""

    def discard(self, cell: Cell, image: Image) -> None:
        """Frees the disk that the image takes. A registry keeps its copy, and an engine an existing image."""
