"""Reading a ``table.json``, from a path or a URL."""

import codecs
import io
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit, urlunsplit

import msgspec

from knowngood.core.errors import HostError, InputError
from knowngood.core.text import one_line
from knowngood.evidence.model import GUARDED_FORMAT, Table

FILE_NAME = "table.json"

LARGEST = 1 << 30
"""Bytes, once decompressed. A cell that was tested at every level on four kinds of GPU takes 100 kB."""
_BLOCK = 1 << 16
_SOURCE = "It should be the output of `knowngood table --format json`, or a published site's table.json."


class _Header(msgspec.Struct):
    format: int


def read_table(path_or_url: str | Path) -> Table:
    """A site's folder or address stands for its ``table.json``."""
    source = str(path_or_url)
    if re.match("https?://", source, re.IGNORECASE):
        name, data = _download(source)
        if data[:1024].lstrip()[:9].lower() == b"<!doctype" and not name.endswith(".json"):
            name, data = _download(re.sub(r"(?=[?#]|$)", "/", source, count=1))
    else:
        name, data = _read(source)
    try:
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            data = data.decode("utf-16").encode()
        data = data.removeprefix(codecs.BOM_UTF8)
        found = msgspec.json.decode(data, type=_Header).format
        if found > GUARDED_FORMAT:
            raise InputError(
                f"{name} has the newer table format {found}, and this knowngood reads up to {GUARDED_FORMAT}",
                "Upgrade knowngood.",
            )
        return msgspec.json.decode(data, type=Table)
    except RecursionError:
        raise InputError(f"{name} is not a knowngood table: it is nested too deeply", _SOURCE) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(one_line(f"{name} is not a knowngood table: {error}"), _SOURCE) from None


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
    import requests

    from knowngood.core.net import ca_bundle

    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise InputError(f"the table's address is not a URL: {error}") from None
    site = parts.path.removesuffix("index.html")
    if not site or site.endswith("/"):
        parts = parts._replace(path=f"{site or '/'}{FILE_NAME}")
    name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"  # No password, no token.
    verify = str(ca_bundle() or "") or True

    def skip_redirect_body(response: requests.Response, **_: Any) -> None:
        if response.is_redirect:
            response.close()  # requests would read all of it, with no limit.

    try:
        with requests.get(
            urlunsplit(parts), timeout=30, stream=True, verify=verify, hooks={"response": skip_redirect_body}
        ) as response:
            if not response.ok:
                blame = (
                    HostError if response.status_code >= 500 or response.status_code == 429 else InputError
                )
                raise blame(f"{name} answered with HTTP {response.status_code}")
            declared = response.raw.length_remaining or 0
            return name, _within_limit(name, declared, response.iter_content(_BLOCK))
    except requests.exceptions.InvalidURL:
        raise InputError(f"{name} is not a valid URL") from None
    except requests.RequestException as error:
        raise HostError(
            f"cannot download {name} ({type(error).__name__})",
            "Check the address and the network. For a private CA, set SSL_CERT_FILE.",
        ) from None
