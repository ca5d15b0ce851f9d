"""``[indexes]``, and the environment variables that win over it."""

import os
import re
from urllib.parse import urlsplit

from knowngood.core import redact
from knowngood.core.errors import InputError
from knowngood.core.model import Indexes
from knowngood.matrix.parse import keys, values
from knowngood.matrix.parse.reader import TomlTable

_NAMES = Indexes.__struct_fields__
_DEFAULTS = Indexes()


def url(value: object) -> str:
    """The value is never shown: it may hold a password."""
    said = values.text(value).strip()
    try:
        parts = urlsplit(said)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not re.fullmatch(r"[\w.~:/@!$&()*+,;=%\[\]-]+", said, re.ASCII) or "@" in parts.path:
        raise InputError(
            "not an http or https URL without a query",
            "Write it as https://example.org/path, and percent-encode the symbols in a password.",
        )
    return parts.scheme + said[len(parts.scheme) :].rstrip("/")


def read_indexes(table: TomlTable) -> Indexes:
    table.expect(_NAMES, keys.ADVICE)
    return Indexes(**{name: table.one(name, url, None) for name in _NAMES})


def indexes_from_env(base: Indexes = _DEFAULTS) -> Indexes:
    """``base``, with each index that ``KNOWNGOOD_<NAME>_INDEX`` names in its place.

    Every command gets its indexes here, so this is where the redactor learns of them.
    """
    urls = {}
    for name in _NAMES:
        variable = f"KNOWNGOOD_{name.upper()}_INDEX"
        value = os.environ.get(variable, "").strip()
        try:
            urls[name] = url(value) if value else getattr(base, name)
        except InputError as error:
            raise InputError(f"{variable}: {error.message}", error.fix) from None
    indexes = Indexes(**urls)
    redact.learn(base)
    redact.learn(indexes)
    return indexes
