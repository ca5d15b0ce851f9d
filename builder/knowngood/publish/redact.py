"""A table as others may see it."""

from msgspec.structs import replace

from knowngood.core.model import Plan
from knowngood.core.redact.public import PublicRedactor
from knowngood.evidence.model import Table
from knowngood.evidence.redaction import cleaned


def redact(table: Table, plan: Plan | None = None) -> Table:
    """The table with its free text cleaned. Versions, verdicts and image references stay as they are."""
    settings = (item.settings for row in table.cells for item in row.evidence if item.settings)
    env = {pair for each in settings for pair in each.env.items()}
    public = (
        PublicRedactor(plan.indexes, env.union(plan.smoke.env), plan.folder)
        if plan
        else PublicRedactor(env=env)
    )
    rows = [replace(cleaned(row, public.hide, public.variables), log=None) for row in table.cells]
    return replace(table, cells=rows)
