"""The table as JSON and as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from knowngood.core.model import LEVELS, SHARED_GPU
from knowngood.core.text import one_line
from knowngood.evidence.model import Table
from knowngood.publish.table.summary import gpus_passed, is_simulated


def to_json(table: Table) -> bytes:
    stream = io.BytesIO()
    stream.writelines(json_parts(table))
    return stream.getvalue()


def json_parts(table: Table) -> Iterator[bytes]:
    """A line for each cell: valid JSON that also suits grep and diff. A large table is hundreds of MB."""
    yield b'{"format":%d,"cells":[\n' % table.format
    for number, row in enumerate(table.cells):
        yield (b",\n" if number else b"") + msgspec.json.encode(row)
    yield b"\n]}\n"


def to_csv(table: Table) -> str:
    header = ("id", "python", "torch", "torchvision", "cuda", "mmcv", "mmcv_ops", "packages", "status")
    rows = (
        (
            *(row.id, row.python, row.torch, row.torchvision, row.cuda, row.mmcv, row.mmcv_ops),
            " ".join(f"{name}=={version}" for name, version in row.packages.items()),
            row.status,
            *(row.levels.get(level) for level in LEVELS),
            " ".join(level for level in row.levels if is_simulated(row, level)),
            "; ".join(gpus_passed(row)),
            "; ".join(sorted({check.name for check in row.checks if check.status == "failed"})),
            *(row.reason, row.image, row.subject, row.levels.get(SHARED_GPU)),
        )
        for row in table.cells
    )
    after = ("simulated", "gpus", "failed_checks", "reason", "image", "subject", SHARED_GPU)
    return csv_text([(*header, *LEVELS, *after), *rows])


def csv_text(rows: Iterable[Sequence[str | None]]) -> str:
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows([_inert(field) for field in row] for row in rows)
    return stream.getvalue()


def _inert(field: str | None) -> str:
    """The field with an apostrophe in front if a spreadsheet would take it for a formula."""
    text = one_line(field or "")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
