"""Comparing installed files with the hashes in their wheels' ``RECORD``.

uv checks a wheel's hash when it downloads it, and from then on trusts the unpacked files in its cache.
"""

import base64
import csv
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from knowngood.backends.folder import uv_cache
from knowngood.core import threads

_THREADS = min(8, os.cpu_count() or 1)

Differences = dict[str, list[tuple[str, str]]]
"""By distribution, each file that is not as listed, or is listed with no hash, with the hash that it has."""


def records(venv: Path) -> set[Path]:
    return set(venv.glob("lib/python*/site-packages/*.dist-info/RECORD"))


def differences(venv: Path, chosen: Iterable[Path], fresh: range = range(0)) -> Differences:
    """For the ``chosen`` records. Where two wheels hold the same path, the file of either will do.

    ``fresh`` holds the times, by ``uv_cache.now``, at which uv may have downloaded them for this folder.
    """
    listed = defaultdict(set)
    for record in records(venv):
        for name, digest in _rows(record):
            listed[name].add(digest)

    def of_wheel(record: Path) -> tuple[str, list[tuple[str, str]]]:
        site = record.parents[1]
        hashes = ((name, _known_hash(f"{site}/{name}", digest, fresh)) for name, digest in _rows(record))
        return record.parent.stem, [(name, digest) for name, digest in hashes if digest not in listed[name]]

    return {
        release: files for release, files in threads.in_order(of_wheel, sorted(chosen), _THREADS) if files
    }


def _rows(record: Path) -> Iterator[tuple[str, str]]:
    with record.open(newline="", encoding="utf-8", errors="replace") as stream:
        for row in csv.reader(stream):
            if len(row) > 1 and not re.search(r"-info/RECORD(\.\w+)?$", row[0]):
                yield row[0], row[1].rstrip("=")


def _known_hash(path: str, listed: str, fresh: range) -> str:
    """A library that is linked to the cache is not read again while its size and time stay the same."""
    if not os.path.isfile(path):
        return "missing"
    status = os.stat(path)
    if status.st_nlink == 1 or not listed or not uv_cache.is_large_library(path, status):
        return _hash(path, listed)
    confirmed = uv_cache.note(listed, status.st_ino, status.st_size, status.st_mtime_ns)
    # uv has just checked its wheel's hash, and no other folder has it, through which it could be edited.
    is_new = status.st_nlink == 2 and status.st_mtime_ns in fresh
    digest = listed if is_new or confirmed.exists() else _hash(path, listed)
    if digest == listed:
        confirmed.touch()
    return digest


def _hash(path: str, like: str) -> str:
    algorithm = next((each for each in ("sha384", "sha512") if like.startswith(each)), "sha256")
    digest = hashlib.new(algorithm)
    with open(path, "rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return f"{algorithm}={base64.urlsafe_b64encode(digest.digest()).decode().rstrip('=')}"
