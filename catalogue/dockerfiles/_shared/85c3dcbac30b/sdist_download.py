"""Download the one sdist that a requirements file pins: sdist_download.py REQUIREMENTS TARGET

A TARGET that has the sdist's own file name tells it from others of the same release.
`pip download` would run its setup.py, and mmcv's fails on new Pythons until it is patched.
"""

import hashlib
import html
import importlib
import os
import re
import sys
import urllib.request
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit


def normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def connect() -> tuple[urllib.request.OpenerDirector, str]:
    """An opener that sends the index's password to its host alone, and the index's URL without it."""
    default = importlib.import_module("pip._internal.models.index").PyPI.simple_url
    index = urlsplit(os.environ.get("PYPI_INDEX") or default)
    root = f"{index.scheme}://{index.netloc.rpartition('@')[2]}"
    passwords = urllib.request.HTTPPasswordMgrWithPriorAuth()
    if index.username:
        passwords.add_password(None, root, unquote(index.username), unquote(index.password or ""), True)
    opener = urllib.request.build_opener(urllib.request.HTTPBasicAuthHandler(passwords))
    opener.addheaders = [("Accept", "text/html, */*;q=0.1")]
    return opener, root + index.path.rstrip("/")


def main(requirements: str, target: str) -> None:
    name, version, sha256 = re.split("==| --hash=sha256:", Path(requirements).read_text().strip())
    opener, index = connect()
    with opener.open(f"{index}/{normal(name)}/", timeout=120) as page:
        links = re.findall(r"""href=["']([^"'#]+)""", page.read().decode())
        urls = [urljoin(page.url, html.unescape(link)) for link in links]
    is_own_name = normal(Path(target).name).startswith(normal(name) + "-")
    wanted = normal(Path(target).name if is_own_name else f"{name}-{version}.tar.gz")
    for url in urls:
        if normal(unquote(urlsplit(url).path).rpartition("/")[2]) == wanted:
            with opener.open(url, timeout=120) as response:
                data = response.read()
            if hashlib.sha256(data).hexdigest() != sha256:
                sys.exit(f"error: hash mismatch for the sdist of {name} {version}")
            Path(target).write_bytes(data)
            return
    sys.exit(f"error: the index lists no sdist of {name} {version}")


if __name__ == "__main__":
    main(*sys.argv[1:])
