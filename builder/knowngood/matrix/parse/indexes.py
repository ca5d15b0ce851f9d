"""``[indexes]``, and the environment variables that win over it."""

import os
import posixpath
import re
from urllib.parse import urlsplit

from knowngood.core import redact
from knowngood.core.errors import InputError
from knowngood.core.model import Indexes
from knowngood.facts.indexes import PYPI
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


def project_url(value: object) -> str:
    """One of the project's own indexes. As in a requirements file, it may hold ``${NAME}``."""
    said = values.text(value).strip()
    if said != PYPI:
        plain = re.sub(r"\$\{\w+\}", "1", said)
        redact.learn(Indexes(wheels=said if "://" in said else None))
        url(f"https://{plain}" if said.startswith("${") else plain)
    return re.sub("^https?", lambda scheme: scheme[0].lower(), said, flags=re.IGNORECASE).rstrip("/")


def page_or_folder(value: object) -> str:
    said = values.text(value).strip()
    return posixpath.normpath(said) if said.startswith("./") else project_url(said)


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
