"""The page: one file of HTML with its style, script and data inside."""

import base64
import hashlib
from collections.abc import Mapping, Sequence

import msgspec

from knowngood.evidence.model import Table
from knowngood.publish.page_data import details, overview
from knowngood.publish.redact import redact
from knowngood.publish.templates import asset, render

# Joined in this order into one module.
_SCRIPTS = ("verdicts.js", "parts.js", "grid.js", "cell.js", "app.js")


def render_page(table: Table) -> str:
    """The page by itself, with no link to another file."""
    return render_index(redact(table), None)


def render_index(table: Table, files: Mapping[str, Sequence[str]] | None) -> str:
    """The page of a site, from a redacted table. ``files`` gives each cell's paths below ``cells/``."""
    style, script = asset("page.css"), "\n".join(map(asset, _SCRIPTS))
    times = [e.time for row in table.cells for e in row.evidence if e.status != "not-run"]
    return render(
        "page.html",
        count=len(table.cells),
        newest=max(times, default="")[:10],
        is_site=files is not None,
        style=style,
        script=script,
        style_hash=_hash(style),
        script_hash=_hash(script),
        overview=_embed(overview(table)),
        details=_embed(details(table, files or {})),
    )


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _embed(value: object) -> str:
    """JSON that cannot end its script element, or open a comment in it."""
    return msgspec.json.encode(value).decode().replace("<", "\\u003c")
