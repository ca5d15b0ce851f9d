"""Reading a ``table.json``, from a path or a URL."""

import io
import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote, urlsplit, urlunsplit

import msgspec

from knowngood.core.errors import HostError, InputError
from knowngood.core.migration import FORMAT
from knowngood.core.text import decode, one_line
from knowngood.evidence.model import Table
from knowngood.evidence.record import Versioned

FILE_NAME = "table.json"

LARGEST = 1 << 30
"""Bytes, once decompressed. A cell that was tested at every level on four kinds of GPU takes 100 kB."""
_BLOCK = 1 << 16
_SOURCE = "It should be the output of `knowngood table --format json`, or a published site's table.json."


def read_table(path_or_url: str | Path) -> Table:
    """The table in a file or at a URL. A site's folder or address stands for its ``table.json``."""
    source = str(path_or_url)
    if re.match("https?://", source, re.IGNORECASE):
        name, data = _download(source)
        # A site's address without the final slash gives its page.
        if data[:1024].lstrip()[:9].lower() == b"<!doctype" and not name.endswith(".json"):
            name, data = _download(re.sub(r"(?=[?#]|$)", "/", source, count=1))
    else:
        name, data = _read(source)
    try:
        text = decode(data, "strict")
        del data  # It may be a gigabyte.
        found = msgspec.json.decode(text, type=Versioned).format
        if found > FORMAT:
            raise InputError(
                f"{name} has the newer table format {found}, and this knowngood reads up to {FORMAT}",
                "Upgrade knowngood.",
            )
        return msgspec.json.decode(text, type=Table)
    except RecursionError:
        raise InputError(f"{name} is not a knowngood table: it is nested too deeply", _SOURCE) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(one_line(f"{name} is not a knowngood table: {error}"), _SOURCE) from None


def site_of(source: str) -> str:
    """The URL or absolute path of the folder that holds the table."""
    if re.match("https?://", source, re.IGNORECASE):
        return re.sub(r"/([^/]*\.json|index\.html)?$", "", re.split("[?#]", source)[0])
    path = Path(unquote(urlsplit(source).path) if source.startswith("file://") else source).absolute()
    return str(path if path.is_dir() else path.parent)


def _within_limit(name: str, declared: int, blocks: Iterable[bytes]) -> bytes:
    """The bytes of a source that says it has ``declared`` of them. A pipe or a server may send more."""
    data = io.BytesIO()
    if declared <= LARGEST:
        for block in blocks:
            data.write(block)
            if data.tell() > LARGEST:
                break
        else:
            return data.getvalue()
    raise InputError(f"{name} is larger than {LARGEST >> 20} MiB, the limit for a table", _SOURCE)


def _read(source: str) -> tuple[str, bytes]:
    """The file's name for messages, and its bytes."""
    if source.startswith("file://"):
        from urllib.request import url2pathname

        source = url2pathname(urlsplit(source).path)
    path = Path(source)
    try:
        path = path / FILE_NAME if path.is_dir() else path
        with path.open("rb") as stream:
            blocks = iter(lambda: stream.read(_BLOCK), b"")
            return str(path), _within_limit(str(path), os.fstat(stream.fileno()).st_size, blocks)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", _SOURCE) from None


def _download(url: str) -> tuple[str, bytes]:
    """The URL for messages, without its login and query, and the bytes there."""
    from knowngood.core import net  # requests is slow to import.

    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise InputError(f"the table's address is not a URL: {error}") from None
    site = parts.path.removesuffix("index.html")
    if not site or site.endswith("/"):
        parts = parts._replace(path=f"{site or '/'}{FILE_NAME}")
    name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    try:
        with net.open_url(urlunsplit(parts), timeout=30) as response:
            if not response.ok:
                status = response.status_code
                blame = HostError if status >= 500 or status == 429 else InputError
                raise blame(f"{name} answered with HTTP {status}")
            declared = response.raw.length_remaining or 0
            return name, _within_limit(name, declared, response.iter_content(_BLOCK))
    except net.InvalidURL:
        raise InputError(f"{name} is not a valid URL") from None
    except OSError as error:
        raise HostError(
            f"cannot download {name} ({type(error).__name__})",
            "Check the address and the network. For a private CA, set SSL_CERT_FILE.",
        ) from None
