"""The table, as ``table --format json`` prints it and ``table.json`` stores it."""

from typing import Literal

from msgspec import Struct

from knowngood.core.migration import FORMAT
from knowngood.core.model import Extension, Level, OpsKind, Status, SubjectKind
from knowngood.evidence.record import (
    BinaryKernels,
    Carried,
    Interconnect,
    Measures,
    RunSettings,
    TestOutcomes,
)

TROUBLE: tuple[Status, ...] = ("failed", "flaky", "error")
WORKING: tuple[Status, ...] = ("passed", "cpu-only")

EXTENSIONS = ("mmcv",)
"""The compiled packages that have a field of their own in a row. All others are in ``Row.packages``."""


class Evidence(Struct, frozen=True, kw_only=True):
    """The result that counts for one level of one image, on one kind of GPU and driver."""

    subject: SubjectKind = "image"
    backend: str = "docker"
    level: Level
    gpu: str | None
    sm: str | None
    gpu_count: int
    hosts: int
    """How many machines took part."""
    simulated: bool = False
    """Its nodes shared one machine or, at ``shared-gpu``, its ranks one GPU."""
    driver: str | None
    status: Status
    reason: str | None
    image: str | None
    """The image that was tested: by digest once pushed, and until then by its local tag.

    ``None`` for any other subject, and for a pass whose image lacks a required check, so that a script
    which reads only this field does not hand it out.
    """
    content: str | None = None
    recipe: str | None
    time: str
    settings: RunSettings | None = None
    capabilities: list[str] = []
    """The checks beyond the core ones that passed in this very test."""
    interconnect: Interconnect | None = None
    slow_path: str | None = None
    """If the ranks went over sockets although the host has a faster link: that, and the likely cause."""
    in_doubt: bool = False
    """It is ``stale`` or an ``error``, and may hide a failure. It counts as a failure until a retest."""
    last_status: Literal["passed", "failed"] | None = None
    """If it is ``stale``: what that test found when it ran. It is history, and proves nothing."""
    last_checks: dict[str, Literal["passed", "failed"]] = {}
    """The same, for each check that need not pass."""
    last_failed_tests: dict[str, list[str]] = {}
    """The same, for each check that stored its tests: those that failed."""


class CellEvidence(Struct, frozen=True, kw_only=True):
    """All that a cell's verdict depends on. Stored results give it, and so does a published table's row."""

    tests: list[Evidence]
    levels: dict[Level, Status]
    """The status of each level, over all GPUs."""
    level_reasons: dict[Level, str]
    required: dict[str, list[Level]]
    """The checks that the user requires, and the levels at which this cell runs each."""
    is_cpu_build: bool
    obstacle: tuple[Status, str | None] | None = None
    """The status and the reason that the plan, the lock or the build gave, if it left nothing to test."""


class CheckStatus(Struct, frozen=True, kw_only=True, gc=False):
    """The outcome of one check at one level, on one kind of GPU."""

    name: str
    level: Level
    sm: str | None
    core: bool
    required: bool = False
    user: bool = False
    """One of the user's own ``[[smoke.check]]``."""
    status: Literal["passed", "failed", "skipped"]
    detail: str | None
    measures: Measures = {}
    tests: TestOutcomes = {}


class Cause(Struct, frozen=True, kw_only=True):
    """The known cause of a failure, as ``explain`` names it."""

    cause: str
    blame: Literal["environment", "code", "host"]
    fix: str


class Row(Struct, frozen=True, kw_only=True):
    """How one cell, its evidence and its verdict are shown. docs/verdicts.md describes each field."""

    id: str
    python: str
    torch: str
    torchvision: str | None
    cuda: str | None
    mmcv: str | None
    packages: dict[str, str]
    status: Status
    reason: str | None
    image: str | None
    levels: dict[Level, Status]
    evidence: list[Evidence]
    checks: list[CheckStatus]
    subject: SubjectKind = "image"
    """What the statuses are about. ``folder``: some pass is of the lock alone, so there is no ``image``."""
    existing: str | None = None
    """For an image that knowngood did not build, its name in the matrix file. ``image`` has its digest."""
    interpreter: str | None = None
    """The path of the Python that was tested in it."""
    installed: dict[str, str] = {}
    """Every Python package of the lock but NVIDIA's or, where there is no lock, of the environment."""
    ops: dict[str, OpsKind] = {}
    """As ``mmcv_ops``, for the other packages that have compiled ops."""
    settings: dict[str, str] = {}
    """The keys that its block needs beside the versions, such as ``ops`` and ``resolve_as_of``."""
    extras: dict[str, list[str]] = {}
    """Each package that is asked for by a range or with extras, and those extras."""
    level_reasons: dict[Level, str] = {}
    """Why each level that has not passed has its status."""
    unreached: dict[Level, list[str]] = {}
    """The checks that were not run, because a failure had decided their level."""
    carried: dict[Level, list[Carried]] = {}
    """The outcomes that come from a test before an edit of the project."""
    required: dict[str, list[Level]] = {}
    """The checks that the user requires, and the levels at which this cell runs each."""
    unproven_gpus: list[str] = []
    """For a CUDA cell that has passed: those of the matrix's ``gpus`` on which it has not."""
    only_imported: list[str] = []
    """Named packages that the suite imports and does not test further."""
    environment: str | None = None
    mmcv_ops: OpsKind | None = None
    nearest: str | None = None
    notes: list[str] = []
    recipe: str | None = None
    size: int | None = None
    kernels: dict[str, BinaryKernels] = {}
    excerpt: str | None = None
    log: str | None = None
    cause: Cause | None = None
    check_logs: dict[str, str] = {}
    """For each check that failed, the log of its first failure in ``checks``."""

    @property
    def cell_evidence(self) -> CellEvidence:
        """What ``verdict`` reads. Trouble that no test shows is that of the plan, the lock or the build."""
        has_obstacle = self.status == "impossible" or (
            self.status in TROUBLE and all(item.status != self.status for item in self.evidence)
        )
        return CellEvidence(
            tests=self.evidence,
            levels=self.levels,
            level_reasons=self.level_reasons,
            required=self.required,
            is_cpu_build=self.cuda == "cpu",
            obstacle=(self.status, self.reason) if has_obstacle else None,
        )

    @property
    def extensions(self) -> tuple[Extension, ...]:
        """As ``Cell.extensions``, but with the ops that the image turned out to have."""
        others = tuple(
            Extension(name, self.installed.get(name, ""), kind, ()) for name, kind in self.ops.items()
        )
        mmcv = Extension("mmcv", self.mmcv or "", self.mmcv_ops, ())
        return (mmcv, *others) if self.mmcv or self.mmcv_ops else others

    @property
    def only_imported_note(self) -> str | None:
        names = ", ".join(self.only_imported)
        return f"imported, and not tested further by the suite: {names}" if names else None

    def version_of(self, name: str) -> str | None:
        """The version of a package, or of ``python`` or ``cuda``. ``None`` if the cell has none."""
        if name not in ("python", "torch", "torchvision", "cuda", *EXTENSIONS):
            return self.packages.get(name) or self.installed.get(name)
        version: str | None = getattr(self, name)
        return version


class Table(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    cells: list[Row]
