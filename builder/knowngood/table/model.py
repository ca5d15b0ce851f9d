"""The table, as ``table --format json`` prints it and ``table.json`` stores it."""

from typing import Literal

from msgspec import Struct

from knowngood.model import Level, Status
from knowngood.results.record import Kernels, Settings

FORMAT = 1


class Evidence(Struct, frozen=True, kw_only=True):
    """The result that counts for one level and kind of GPU."""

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
    """The image that was tested: by digest once pushed, and until then by its local tag."""
    content: str | None = None
    recipe: str | None
    time: str
    settings: Settings | None = None


class Check(Struct, frozen=True, kw_only=True):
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
