"""The known causes of the failures in a table."""

import functools

from msgspec.structs import replace

from knowngood.diagnose.logs import diagnose
from knowngood.evidence.model import Cause, Row, Table


def with_causes(table: Table) -> Table:
    """The table with ``cause`` set on each failed or flaky row whose error is a known one."""
    return replace(table, cells=[_with_cause(row) for row in table.cells])


def _with_cause(row: Row) -> Row:
    if row.status not in ("failed", "flaky"):
        return row
    return replace(row, cause=_cause(f"{row.excerpt or ''}\n{row.reason}"))


@functools.lru_cache(maxsize=1024)
def _cause(text: str) -> Cause | None:
    found = diagnose(text)
    return Cause(cause=found[0].cause, blame=found[0].blame, fix=found[0].fix) if found else None
