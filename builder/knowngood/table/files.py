"""Reading a ``table.json``, from a path or a URL."""

import codecs
import re
from pathlib import Path
from urllib.parse import urlsplit, urlunsplit

import msgspec

from knowngood.errors import HostError, InputError
from knowngood.results.text import one_line
from knowngood.table.model import FORMAT, Table

FILE_NAME = "table.json"

_LARGEST = 1 << 30
_SOURCE = "It should be the output of `knowngood table --format json`, or a published site's table.json."


class _Header(msgspec.Struct):
    format: int


def read_table(path_or_url: str | Path) -> Table:
    """A site's folder or address stands for its ``table.json``."""
    source = str(path_or_url)
    if re.match("https?://", source, re.IGNORECASE):
        name, data = _download(source)
        if data.lstrip()[:9].lower() == b"<!doctype" and not name.endswith(".json"):
            name, data = _download(re.sub(r"(?=[?#]|$)", "/", source, count=1))
    else:
        name, data = _read(source)
    try:
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            data = data.decode("utf-16").encode()
        data = data.removeprefix(codecs.BOM_UTF8)
        found = msgspec.json.decode(data, type=_Header).format
        if found > FORMAT:
            raise InputError(
                f"{name} has the newer table format {found}, and this knowngood reads up to {FORMAT}",
                "Upgrade knowngood.",
            )
        return msgspec.json.decode(data, type=Table)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(one_line(f"{name} is not a knowngood table: {error}"), _SOURCE) from None


def _read(source: str) -> tuple[str, bytes]:
    if source.startswith("file://"):
        from urllib.request import url2pathname

        source = url2pathname(urlsplit(source).path)
    path = Path(source)
    try:
        path = path / FILE_NAME if path.is_dir() else path
        return str(path), path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", _SOURCE) from None


def _download(url: str) -> tuple[str, bytes]:
    import requests

    from knowngood.net import ca_bundle

    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise InputError(f"the table's address is not a URL: {error}") from None
    site = parts.path.removesuffix("index.html")
    if not site or site.endswith("/"):
        parts = parts._replace(path=f"{site or '/'}{FILE_NAME}")
    name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"  # No password, no token.
    data = bytearray()
    verify = str(ca_bundle() or "") or True
    try:
        with requests.get(urlunsplit(parts), timeout=30, stream=True, verify=verify) as response:
            if not response.ok:
                blame = (
                    HostError if response.status_code >= 500 or response.status_code == 429 else InputError
                )
                raise blame(f"{name} answered with HTTP {response.status_code}")
            for block in response.iter_content(1 << 20):
                data += block
                if len(data) > _LARGEST:
                    raise InputError(f"{name} is over 1 GiB, too large for a table", _SOURCE)
    except requests.exceptions.InvalidURL:
        raise InputError(f"{name} is not a valid URL") from None
    except requests.RequestException as error:
        raise HostError(
            f"cannot download {name} ({type(error).__name__})",
            "Check the address and the network. For a private CA, set SSL_CERT_FILE.",
        ) from None
    return name, bytes(data)
