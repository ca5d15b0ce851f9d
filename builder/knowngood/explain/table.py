"""The known causes of the failures in a table."""

import functools

from msgspec.structs import replace

from knowngood.evidence.model import Cause, Table
from knowngood.explain import diagnose


def with_causes(table: Table) -> Table:
    """The table with ``cause`` set on each failed or flaky row whose error is a known one."""
    rows = [
        replace(row, cause=_cause(row.excerpt, row.reason)) if row.status in ("failed", "flaky") else row
        for row in table.cells
    ]
    return replace(table, cells=rows)


@functools.lru_cache(maxsize=1024)
def _cause(excerpt: str | None, reason: str | None) -> Cause | None:
    found = diagnose(f"{excerpt or ''}\n{reason}")
    return Cause(cause=found[0].cause, blame=found[0].blame, fix=found[0].fix) if found else None
