"""A result: one immutable record of what happened. It holds outcomes, never a verdict."""

import uuid
from datetime import datetime, timezone
from typing import Literal

from msgspec import Struct, field

from knowngood.core.migration import FORMAT
from knowngood.core.model import Level, SubjectKind


def now() -> str:
    return as_text(datetime.now(timezone.utc))


def as_text(time: datetime) -> str:
    """UTC with a fixed width, so that times sort as text."""
    return time.strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Versioned(Struct):
    """The one field that every release can read, in a result and in a table."""

    format: int


class Image(Struct, frozen=True):
    """What was built: an image or, for the subject ``folder``, an installed lock."""

    tag: str
    """``knowngood:<cell id>-<start of the content hash>``. It starts with ``folder:`` for a folder.

    For an existing image of the matrix it is the id, ``sha256:...``, since the user's tag may move.
    """
    id: str
    content: str
    """A hash of the layer digests and the run configuration, or ``Lock.content()``. Proof belongs to this."""
    size: int = 0
    base: str | None = None
    """The digest of the base image, or its id where it has none."""
    pushed: str | None = None
    """``repository@sha256:...``, once a registry holds it."""
    builder: str | None = None
    """The version of the knowngood that built it."""
    foundation: str | None = None
    """If it has packages from the user's own folders, what stands for all the bytes beneath those."""

    @property
    def is_existing(self) -> bool:
        """It is the user's, and so is never tagged, pushed or removed."""
        return self.tag.startswith("sha256:")


class Interpreter(Struct, frozen=True):
    """The Python that has torch, in an image that knowngood did not build."""

    command: tuple[str, ...]
    """What starts it, which may begin with the image's entry point."""
    path: str
    user_base: str = ""
    """Where the image's own user has packages from ``pip install --user``, if anywhere."""
    remark: str | None = None
    """How it differs from what ``docker run IMAGE python`` starts, if it does."""


class Host(Struct, frozen=True):
    id: str = ""
    """Tells machines apart without naming them."""
    gpu: str | None = None
    sm: str | None = None
    """The compute capability, as ``8.0``."""
    gpu_count: int = 0
    """The GPUs that this test used."""
    driver: str | None = None
    nodes: int = 1
    machines: int = 1
    """Fewer machines than nodes: the nodes were simulated."""
    request: str | None = None
    """Under a scheduler, a hash of the options that chose the nodes and GPUs."""
    interconnects: tuple[str, ...] = ()
    """``infiniband`` and ``nvlink``, if the host has them."""


class RunSettings(Struct, frozen=True):
    """The keys of ``[smoke]`` that can change an outcome, with a digest in place of each secret."""

    env: dict[str, str] = {}
    gpu_count: int | None = None
    timeout: int | None = None


class Rank(Struct, frozen=True, gc=False):
    rank: int
    status: Literal["passed", "failed", "skipped", "victim"]
    """``victim``: it was stopped by another rank's failure."""
    detail: str = ""
    seconds: float = 0.0


Measures = dict[str, int | float | list[float | None]]
"""``loss`` and each metric as a series, ``step_seconds``, and ``peak_memory`` and the like in bytes.

In a series, ``None`` stands for a value that is unknown or not finite, which JSON cannot hold.
"""
TestOutcomes = dict[str, Literal["passed", "failed", "skipped"]]
"""By pytest's id of each test."""


class CheckRun(Struct, frozen=True, gc=False, omit_defaults=True):
    name: str
    revision: str
    core: bool
    ranks: list[Rank]
    measures: Measures | None = None
    tests: TestOutcomes | None = None
    several_ranks: bool | None = None
    """At a level with several ranks, whether a check with no launcher started them by itself."""


class Problem(Struct, frozen=True):
    """Why a stage or an attempt did not finish."""

    status: Literal["failed", "error", "not-run"]
    reason: str
    excerpt: str = ""


class Interconnect(Struct, frozen=True):
    """How the ranks reached each other."""

    transport: str
    """As NCCL names it, such as ``NET/IB + P2P``, or ``gloo/TCP``."""
    bus_bandwidth: float
    """Of an all-reduce, in GB/s."""


class ProjectReach(Struct, frozen=True):
    """What the suite's own checks could reach of the packages from the user's own folders."""

    digest: str
    """Of all that those install, except for the Python files in their modules."""
    reached: str | None = None
    """How the checks could reach those Python files, if they could."""


class Carried(Struct, frozen=True):
    """Runs that were copied from a test before an edit of the project."""

    result: str
    """The id of the record in which they really ran."""
    time: str
    content: str
    checks: list[str]


class Attempt(Struct, frozen=True):
    world_size: int
    checks: list[CheckRun] = []
    problem: Problem | None = None
    not_run: dict[str, Problem] = {}
    """The user's checks that lacked something to run, such as their data or models."""
    interconnect: Interconnect | None = None
    repeated: list[str] | None = None
    """For a retry of only some checks, their names. The other runs are those of the first try."""
    unreached: list[str] = []
    """The checks that were not run, because a failure had decided the level."""
    project: ProjectReach | None = None
    carried: list[Carried] = []

    def excuses(self, name: str) -> bool:
        """Whether it says why this check has no run."""
        return name in self.not_run or name in self.unreached


class BinaryKernels(Struct, frozen=True):
    """The compute capabilities for which a package's binaries hold machine code, and PTX."""

    sm: list[str] = []
    ptx: list[str] = []


class Static(Struct, frozen=True):
    """What the binaries hold. It is never evidence that they work."""

    kernels: dict[str, BinaryKernels] = {}
    """For torch and each compiled package whose binaries could be read."""
    mmcv_ops: Literal["cpu", "cuda"] | None = None
    unresolved: list[str] = []
    """Shared libraries that are needed and missing, apart from the driver's."""
    without_modules: list[str] = []
    """The named packages that hold nothing to import, such as metapackages and wheels of data or programs."""

    @property
    def ops(self) -> dict[str, str]:
        """The kind of ops, ``cpu`` or ``cuda``, that each compiled package has."""
        return {"mmcv": self.mmcv_ops} if self.mmcv_ops else {}


class Result(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    time: str = field(default_factory=now)
    after: list[str] = []
    """The ids of results that came before this one, although a wrong clock dated them later."""
    knowngood: str | None = None
    source: str | None = None
    """A hash of knowngood's own code and data. A failed lock or build is tried again once it changes."""
    cell: str
    inputs: str
    """``Cell.inputs()``: what ties a record to the matrix file when no recipe could be made."""
    recipe: str | None
    """The hash of the recipe that built the image."""
    environment: str | None = None
    """``Lock.environment()``: the hash of what the image installs."""
    stage: Literal["lock", "build", "smoke", "push"]
    subject: SubjectKind = "image"
    backend: str = "docker"
    level: Level | None = None
    host: Host = Host()
    image: Image | None = None
    versions: dict[str, str] = {}
    """What the lock promises: ``python``, ``cuda``, and the packages that decide which checks apply."""
    installed: dict[str, str] = {}
    """For what knowngood did not make, the version of every package that it holds."""
    interpreter: Interpreter | None = None
    """In the record of reading an existing image, which takes the place of a build's."""
    settings: RunSettings = field(default_factory=RunSettings)
    suite: str | None = None
    """A hash of the suite's source."""
    static: Static | None = None
    only: list[str] | None = None
    """The checks that were asked for, if not all."""
    attempts: list[Attempt] = []
    """The first try and, after a failure, the one retry."""
    problem: Problem | None = None
    seconds: float = 0.0
    log: str | None = None
    """Relative to the results folder."""

    @property
    def content(self) -> str | None:
        return self.image.content if self.image else None

    @property
    def last_problem(self) -> Problem | None:
        """What ended the stage or, failing that, its last attempt."""
        return self.problem or (self.attempts[-1].problem if self.attempts else None)
