"""Cells that knowngood's own catalogue has proven, for someone who has no matrix file.

``python -m tools.catalogue summary`` writes the summary of its working rows that ships in the package.
"""

import gzip
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from knowngood.core.model import Level, is_gpu_level
from knowngood.core.versions import parsed
from knowngood.evidence.hardware import cpu_ops_reason
from knowngood.evidence.model import EXTENSIONS, Row, Table
from knowngood.facts.gpus import gpu_mismatches, gpu_name
from knowngood.matrix import write
from knowngood.pick.choose import Want, choose
from knowngood.publish.commands import cuda_for, gpu_block, matrix_block
from knowngood.publish.wording import listed

SUMMARY = Path(__file__).with_name("assets") / "catalogue.json.gz"


class Offer(Struct, frozen=True):
    cell: str
    levels: list[Level]
    """Those that it has passed, on another machine."""
    note: str
    matrix: str
    """A matrix file for its versions, built for the GPUs that were asked for."""

    @classmethod
    def of(cls, row: Row, sms: Sequence[str]) -> "Offer":
        levels = [level for level, status in row.levels.items() if status == "passed"]
        day = max(item.time for item in row.evidence if item.status == "passed")[:10]
        note = f"proven elsewhere, by knowngood's catalogue on {day}, at {listed(levels)}"
        if not sms:
            limit = cpu_ops_reason(row)
            return cls(row.id, levels, f"{note}; {limit}" if limit else note, matrix_block(row))
        gpus = [gpu_name(None, sm) for sm in sms]
        matrix = f"{write.entry('gpus', gpus)}\n\n{gpu_block(row, cuda_for(row, sms[0]))}"
        note += f". This builds its versions for {listed(gpus)}, where they are not proven"
        return cls(row.id, levels, note, matrix)


@cache
def summary() -> Table:
    return msgspec.json.decode(gzip.decompress(SUMMARY.read_bytes()), type=Table)


def libraries(row: Row) -> set[str]:
    """What the cell names beside torch and torchvision."""
    return {*row.packages, *(name for name in EXTENSIONS if row.version_of(name))}


def can_serve(row: Row, sms: Sequence[str], driver: str | None) -> bool:
    """Whether one build of the row's versions suits all these GPUs and the driver."""
    cudas = {cuda_for(row, sm) for sm in sms} or {row.cuda}
    if len(cudas) > 1 or (sms and None in cudas):
        return False
    (cuda,) = cudas
    return not any(gpu_mismatches(row.torch, cuda, sm=sm, driver=driver) for sm in sms or [""])


def offer_for(want: Want) -> Offer | None:
    """The newest cell that ``pick``'s filters admit. For a GPU, a pass on the CPU has to do."""
    level = None if want.level and is_gpu_level(want.level) else want.level
    on_cpu = replace(want, sms=(), driver=None, level=level, subject="folder")
    rows = [it.row for it in choose(summary(), on_cpu)[0] if can_serve(it.row, want.sms, want.driver)]
    row = max(rows, key=lambda each: (parsed(each.torch), not libraries(each)), default=None)
    return Offer.of(row, want.sms) if row else None
