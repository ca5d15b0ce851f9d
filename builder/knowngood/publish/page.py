"""The page: one file of HTML with its style, script and data inside."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
import msgspec

from knowngood.core.model import UserCheck
from knowngood.evidence.comparison import Comparison
from knowngood.evidence.model import Table
from knowngood.evidence.redaction import redact
from knowngood.publish.bounds import Bound
from knowngood.publish.comparisons import page_data
from knowngood.publish.page_data import details, overview, project
from knowngood.publish.wording import for_visitors

_ASSETS = Path(__file__).with_name("assets")
TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_ASSETS),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
)
# Joined in this order into one module.
_SCRIPTS = (
    "verdicts.js",
    "parts.js",
    "search.js",
    "sentences.js",
    "findings.js",
    "grid.js",
    "commands.js",
    "chart.js",
    "project.js",
    "readings.js",
    "compare.js",
    "questions.js",
    "cell.js",
    "app.js",
)


class Site(NamedTuple):
    """What the page knows only when it is part of a site."""

    files: Mapping[str, Sequence[str]]
    """Each cell's paths below ``cells/``."""
    pip: Mapping[str, str]
    """The command that installs each cell's lock."""
    checks: Sequence[UserCheck]
    wheel: str | None
    """The path of knowngood's own wheel."""


def render_page(table: Table, bounds: Sequence[Bound] = (), comparisons: Sequence[Comparison] = ()) -> str:
    """The page by itself, with no link to another file."""
    return render_index(redact(table), None, bounds, comparisons)


def render_index(
    table: Table, site: Site | None, bounds: Sequence[Bound], comparisons: Sequence[Comparison]
) -> str:
    """The page, from a redacted table."""
    files, pip, checks, wheel = site or Site({}, {}, (), None)
    table = Table(cells=[for_visitors(row) for row in table.cells])
    style = (_ASSETS / "page.css").read_text(encoding="utf-8")
    script = "\n".join((_ASSETS / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    times = [e.time for row in table.cells for e in row.evidence if e.status != "not-run"]
    return TEMPLATES.get_template("page.html").render(
        count=len(table.cells),
        newest=max(times, default="")[:10],
        has_checks=any(row.checks for row in table.cells),
        is_site=site is not None,
        style=style,
        script=script,
        style_hash=_hash(style),
        script_hash=_hash(script),
        overview=_embed(overview(table, checks) | {"wheel": wheel}),
        project=_embed(project(table, bounds) | {"comparisons": list(page_data(comparisons))}),
        details=_embed(details(table, files, pip)),
    )


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _embed(value: object) -> str:
    """JSON that cannot end its script element, or open a comment in it."""
    return msgspec.json.encode(value).decode().replace("<", "\\u003c")
