"""Which knowngood this is."""

import functools
import hashlib
import importlib.metadata
from pathlib import Path

VERSION = importlib.metadata.version("knowngood")


@functools.cache
def source_hash() -> str:
    """A hash of the version and of all code, rules and data. Any upgrade or local edit changes it."""
    root = Path(__file__).parents[1]
    digest = hashlib.sha256(VERSION.encode())
    for path in sorted(root.rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]
