"""Taking what may be private out of the parts of a row that come from logs and settings."""

import functools
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from knowngood.core.model import Plan
from knowngood.core.redact import Redactor, hide, variables
from knowngood.core.redact.public import PublicRedactor
from knowngood.core.redact.shapes import secrets_in
from knowngood.evidence.model import CheckStatus, Evidence, Row, Table


def without_secrets(row: Row, known: Redactor) -> Row:
    """The row without secrets, for the user's own terminal. A published one is cleaned further."""
    return cleaned(row, lambda text: hide(known.hide(text)), variables.to_show)


def cleaned(row: Row, text: Callable[[str], str], env: Callable[[Mapping[str, str]], dict[str, str]]) -> Row:
    """The row with its free text put through ``text``, and its variables through ``env``."""

    def optional(value: str | None) -> str | None:
        return value and text(value)

    def evidence(item: Evidence) -> Evidence:
        settings = item.settings and replace(item.settings, env=env(item.settings.env))
        failed = {name: [_test_id(it, text) for it in ids] for name, ids in item.last_failed_tests.items()}
        return replace(item, reason=optional(item.reason), settings=settings, last_failed_tests=failed)

    def check(item: CheckStatus) -> CheckStatus:
        if not item.detail and not item.tests:
            return item
        # If two ids become one, a failure is what stays.
        best_first = sorted(item.tests.items(), key=lambda pair: (pair[1] != "passed", pair[1] == "failed"))
        tests = {_test_id(name, text): outcome for name, outcome in best_first}
        return replace(item, detail=optional(item.detail), tests=dict(sorted(tests.items())))

    cause = row.cause
    return replace(
        row,
        reason=optional(row.reason),
        level_reasons={level: text(why) for level, why in row.level_reasons.items()},
        notes=[text(note) for note in row.notes],
        excerpt=optional(row.excerpt),
        cause=cause and replace(cause, cause=text(cause.cause), fix=text(cause.fix)),
        evidence=[evidence(item) for item in row.evidence],
        checks=[check(item) for item in row.checks],
    )


def _test_id(name: str, text: Callable[[str], str]) -> str:
    """A test's parameters can hold a path, a URL or a token. What comes before them is the project's code."""
    test, bracket, parameters = name.partition("[")
    return f"{test}[{text(parameters.removesuffix(']'))}]" if bracket else name


def public_redactor(table: Table, plan: Plan | None) -> PublicRedactor:
    """One that knows the secrets of the table's settings and of the matrix file."""
    settings = (item.settings for row in table.cells for item in row.evidence if item.settings)
    env = {pair for each in settings for pair in each.env.items()}
    public = PublicRedactor(env=env)
    if plan:
        options = {each for cell in plan.cells if cell.project for _, each in cell.project.options}
        words = {value for each in options for name, value in each.env if variables.is_secret(name, value)}
        words.update(
            *(secrets_in((*check.command, *check.args, *(check.pytest or ()))) for check in plan.smoke.checks)
        )
        public = PublicRedactor(plan.indexes, env.union(plan.smoke.env), plan.folder, words)
    return public


def redact(table: Table, plan: Plan | None = None) -> Table:
    """The table with its free text cleaned. Versions, verdicts and image references stay as they are."""
    public = public_redactor(table, plan)
    hidden = functools.cache(public.hide)  # Cells share most of their texts.
    rows = [replace(cleaned(row, hidden, public.variables), log=None, check_logs={}) for row in table.cells]
    return replace(table, cells=rows)
