"""The table, as ``table --format json`` prints it and ``table.json`` stores it."""

from typing import Literal

from msgspec import Struct

from knowngood.core.model import Level, Status
from knowngood.evidence.record import Kernels, Settings

FORMAT = 1
GUARDED_FORMAT = 2
"""The same fields, in a table from which the first release would pick an image that lacks proof."""


class Evidence(Struct, frozen=True, kw_only=True):
    """The result that counts for one level of one image, on one kind of GPU and driver."""

    level: Level
    gpu: str | None
    sm: str | None
    gpu_count: int
    hosts: int
    """Distinct machines."""
    simulated: bool = False
    """Its nodes shared one machine."""
    driver: str | None
    status: Status
    reason: str | None
    image: str | None
    """The image that was tested: by digest once pushed, and until then by its local tag.

    ``None`` for a pass whose image lacks a required check, so that no reader, however old, hands it out.
    """
    content: str | None = None
    recipe: str | None
    time: str
    settings: Settings | None = None
    capabilities: list[str] = []
    """The checks beyond the core ones that passed in this very test."""
    in_doubt: bool = False
    """It is ``stale`` or an ``error``, and a failure may lie behind it. Until a retest it bars like one."""


class Check(Struct, frozen=True, kw_only=True, gc=False):
    name: str
    level: Level
    sm: str | None
    core: bool
    required: bool = False
    user: bool = False
    """One of the user's own ``[[smoke.check]]``."""
    status: Literal["passed", "failed", "skipped"]
    detail: str | None


class Cause(Struct, frozen=True, kw_only=True):
    """What the catalogue of ``explain`` makes of a failure."""

    cause: str
    blame: Literal["environment", "code", "host"]
    fix: str


class Row(Struct, frozen=True, kw_only=True):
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
    checks: list[Check]
    level_reasons: dict[Level, str] = {}
    """Why each level that has not passed has its status."""
    required: dict[str, list[Level]] = {}
    """The checks that the user requires, and the levels at which this cell runs each."""
    unproven_gpus: list[str] = []
    """For a CUDA cell that has passed: those of the matrix's ``gpus`` on which it has not."""
    only_imported: list[str] = []
    """Named packages that the suite imports and does not test further."""
    environment: str | None = None
    mmcv_ops: Literal["prebuilt", "source", "cpu"] | None = None
    nearest: str | None = None
    notes: list[str] = []
    recipe: str | None = None
    size: int | None = None
    kernels: dict[str, Kernels] = {}
    excerpt: str | None = None
    log: str | None = None
    cause: Cause | None = None


class Table(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    cells: list[Row]
