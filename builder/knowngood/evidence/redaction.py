"""Taking what may be private out of the parts of a row that come from logs and settings."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from knowngood.core.model import Plan
from knowngood.core.redact import Redactor, hide, variables
from knowngood.core.redact.public import PublicRedactor
from knowngood.core.redact.shapes import secrets_in
from knowngood.evidence.model import Evidence, Row, Table


def without_secrets(row: Row, known: Redactor) -> Row:
    """The row without secrets, for the user's own terminal. A published one is cleaned further."""
    return cleaned(row, lambda text: hide(known.hide(text)), variables.to_show)


def cleaned(row: Row, text: Callable[[str], str], env: Callable[[Mapping[str, str]], dict[str, str]]) -> Row:
    """The row with its free text put through ``text``, and its variables through ``env``."""

    def optional(value: str | None) -> str | None:
        return value and text(value)

    def evidence(item: Evidence) -> Evidence:
        settings = item.settings and replace(item.settings, env=env(item.settings.env))
        return replace(item, reason=optional(item.reason), settings=settings)

    cause = row.cause
    return replace(
        row,
        reason=optional(row.reason),
        level_reasons={level: text(why) for level, why in row.level_reasons.items()},
        notes=[text(note) for note in row.notes],
        excerpt=optional(row.excerpt),
        cause=cause and replace(cause, cause=text(cause.cause), fix=text(cause.fix)),
        evidence=[evidence(item) for item in row.evidence],
        checks=[replace(c, detail=text(c.detail)) if c.detail else c for c in row.checks],
    )


def redact(table: Table, plan: Plan | None = None) -> Table:
    """The table with its free text cleaned. Versions, verdicts and image references stay as they are."""
    settings = (item.settings for row in table.cells for item in row.evidence if item.settings)
    env = {pair for each in settings for pair in each.env.items()}
    public = PublicRedactor(env=env)
    if plan:
        options = {each for cell in plan.cells if cell.project for _, each in cell.project.options}
        words = {value for each in options for name, value in each.env if variables.is_secret(name, value)}
        words.update(*(secrets_in(check.command + check.args) for check in plan.smoke.checks))
        public = PublicRedactor(plan.indexes, env.union(plan.smoke.env), plan.folder, words)
    rows = [
        replace(cleaned(row, public.hide, public.variables), log=None, check_logs={}) for row in table.cells
    ]
    return replace(table, cells=rows)
