"""Words that the tables and the page share, and reasons as a visitor reads them."""

import re
from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace

from knowngood.evidence.model import Row
from knowngood.evidence.redaction import cleaned
from knowngood.facts.gpus import gpu_name

_REWORDINGS = (
    (r"needs_gpu is set, and this host has no GPU", "it waits for a test machine with a GPU"),
    (r"no GPU on this host", "the test machine had no GPU"),
    (r"\bthis (host|engine)\b", "the test machine"),
    (r"which `gpus` names", "for which it is meant"),
    (r"left out of \[smoke\] levels", "this level was left out of the tests"),
    (r"tested with another \[smoke\] (\w+)", r"tested with another \1 setting"),
)


def listed(texts: Sequence[str], most: int | None = None) -> str:
    """As ``a, b and c``, or with more than ``most`` of them, ``a, b and 5 more``."""
    if most and len(texts) > most + 1:
        texts = [*texts[:most], f"{len(texts) - most:,} more"]
    return f"{', '.join(texts[:-1])} and {texts[-1]}" if len(texts) > 1 else "".join(texts)


def natural(text: str) -> str:
    """A sort key for ids and labels, in which 9 comes before 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(8), text)


def place_name(level: str, sm: str | None) -> str:
    return f"{level} on {gpu_name(None, sm)}" if sm else level


def for_visitors(row: Row) -> Row:
    """The row with its reasons reworded, since they were written for the owner of the test machine.

    What a check or a log printed stays as it is.
    """
    reworded = cleaned(replace(row, checks=[]), _reworded, dict)
    return replace(reworded, checks=row.checks, excerpt=row.excerpt)


@lru_cache(maxsize=4096)
def _reworded(text: str) -> str:
    for pattern, words in _REWORDINGS:
        text = re.sub(pattern, words, text)
    return text
