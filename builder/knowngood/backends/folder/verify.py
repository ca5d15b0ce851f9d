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

from knowngood.core import threads

_THREADS = min(8, os.cpu_count() or 1)

Differences = dict[str, list[tuple[str, str]]]
"""By distribution, each file that is not as listed, or is listed with no hash, with the hash that it has."""


def records(venv: Path) -> set[Path]:
    return set(venv.glob("lib/python*/site-packages/*.dist-info/RECORD"))


def differences(venv: Path, chosen: Iterable[Path]) -> Differences:
    """For the ``chosen`` records. Where two wheels hold the same path, the file of either will do."""
    listed = defaultdict(set)
    for record in records(venv):
        for name, digest in _rows(record):
            listed[name].add(digest)
    files = [(record, *row) for record in sorted(chosen) for row in _rows(record)]
    hashes = threads.in_order(lambda each: _hash(each[0].parents[1] / each[1], each[2]), files, _THREADS)
    found: Differences = defaultdict(list)
    for (record, name, _), digest in zip(files, hashes, strict=True):
        if digest not in listed[name]:
            found[record.parent.stem].append((name, digest))
    return found


def _rows(record: Path) -> Iterator[tuple[str, str]]:
    with record.open(newline="", encoding="utf-8", errors="replace") as stream:
        for row in csv.reader(stream):
            if len(row) > 1 and not re.search(r"-info/RECORD(\.\w+)?$", row[0]):
                yield row[0], row[1].rstrip("=")


def _hash(path: Path, like: str) -> str:
    algorithm = next((each for each in ("sha384", "sha512") if like.startswith(each)), "sha256")
    if not path.is_file():
        return "missing"
    digest = hashlib.new(algorithm)
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return f"{algorithm}={base64.urlsafe_b64encode(digest.digest()).decode().rstrip('=')}"
