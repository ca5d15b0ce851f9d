"""Takes credentials, host names and home paths out of a table before others see it."""

import contextlib
import os
import re
import socket
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urlsplit

from msgspec.structs import astuple, replace

from knowngood.model import Plan
from knowngood.publish import patterns
from knowngood.publish.patterns import HOST, SECRET
from knowngood.table.model import WITHHELD, Evidence, Row, Table

Text = TypeVar("Text", str, str | None)

_PLAIN_VALUE = re.compile(r"|-?\d{1,4}|true|false|on|off|yes|no", re.IGNORECASE)
_TUNING_NAME = re.compile(
    r"(?:NCCL|GLOO|TORCH|TORCHINDUCTOR|TORCHDYNAMO|PYTORCH|TRITON|CUDA|CUBLAS|CUDNN|NVIDIA|OMP|MKL|UCX|FI|LD|LC)_"
    r"|PYTHON|LANG$|TZ$"
)
_ADDRESS_NAME = re.compile(r"HOST(?!_ENABLE)|ADDR|SERVER|ENDPOINT|URL|PROXY|COMM_ID", re.IGNORECASE)
# Shorter words would be found all over any log.
_SHORTEST_SECRET = 4
_SHORTEST_INHERITED_SECRET = 8


def redact(table: Table, plan: Plan | None = None) -> Table:
    """The table with its free text cleaned. Versions, verdicts and image references stay as they are."""
    settings = [e.settings for row in table.cells for e in row.evidence if e.settings]
    variables = {pair for each in settings for pair in each.env.items()}
    words = _words_of_this_host()
    if plan:
        variables.update(plan.smoke.env)
        words.update(_words_in_urls(filter(None, astuple(plan.indexes))))
        if len(folder := plan.folder.absolute().parts) > 2:
            words[str(Path(*folder))] = "."
    hidden = [value for name, value in variables if not _is_tuning(name, value)]
    words.update({value: SECRET for value in hidden if len(value) >= _SHORTEST_SECRET})
    words.update(_words_in_urls(hidden))
    cleaner = _Cleaner(words)
    return replace(table, cells=[cleaner.row(row) for row in table.cells])


def _is_tuning(name: str, value: str) -> bool:
    """Any variable may hold a secret, so only switches and the settings of known libraries are shown."""
    if _PLAIN_VALUE.fullmatch(value):
        return not (patterns.SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET)
    return bool(_TUNING_NAME.match(name)) and not (
        patterns.SECRET_NAME.search(name) or _ADDRESS_NAME.search(name)
    )


def _words_of_this_host() -> dict[str, str]:
    name = socket.gethostname()
    words = {each: HOST for each in (name, name.partition(".")[0]) if each != "localhost"}
    with contextlib.suppress(RuntimeError):
        if len(Path.home().parts) > 1:
            words[str(Path.home())] = "~"
    for variable, value in os.environ.items():
        if re.search(r"PROXY|INDEX", variable, re.IGNORECASE):
            words.update(_words_in_urls(value.split()))
        elif patterns.SECRET_NAME.search(variable) and len(value) >= _SHORTEST_INHERITED_SECRET:
            words[value] = SECRET
    return words


def _words_in_urls(urls: Iterable[str]) -> dict[str, str]:
    words = {}
    for url in urls:
        with contextlib.suppress(ValueError):
            parts = urlsplit(url)
            if parts.hostname and not patterns.is_public(parts.hostname):
                words[parts.hostname] = HOST
            # A login with no password is a token.
            secret = parts.password or parts.username or ""
            if len(secret) >= _SHORTEST_SECRET:
                words.update({secret: SECRET, unquote(secret): SECRET})
    return words


class _Cleaner:
    def __init__(self, words: Mapping[str, str]) -> None:
        self._words = patterns.Words(words)
        self._seen: dict[str, str] = {}

    def text(self, text: Text) -> Text:
        if not text:
            return text
        if text not in self._seen:
            self._seen[text] = patterns.clean(text, self._words)
        return self._seen[text]

    def row(self, row: Row) -> Row:
        cause = row.cause
        return replace(
            row,
            reason=self.text(row.reason),
            level_reasons={level: self.text(why) for level, why in row.level_reasons.items()},
            notes=[self.text(note) for note in row.notes],
            excerpt=self.text(row.excerpt),
            log=None,
            cause=cause and replace(cause, cause=self.text(cause.cause), fix=self.text(cause.fix)),
            evidence=[self._evidence(each) for each in row.evidence],
            checks=[replace(c, detail=self.text(c.detail)) if c.detail else c for c in row.checks],
        )

    def _evidence(self, evidence: Evidence) -> Evidence:
        settings = evidence.settings
        if settings and settings.env:
            env = {
                name: value if _is_tuning(name, value) and self.text(value) == value else WITHHELD
                for name, value in settings.env.items()
            }
            settings = replace(settings, env=env)
        return replace(evidence, reason=self.text(evidence.reason), settings=settings)
