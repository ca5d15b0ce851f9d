"""The file through which the hooks tell the supervisor what they saw."""

import contextlib
import json
import os
from typing import Any, Dict, List


def path_in(folder: str) -> str:
    """The file of the job that has this folder."""
    return os.path.join(folder, "records")


class Writer:
    def __init__(self, path: str) -> None:
        self._path = path
        # Kept from the start, since a test may replace these functions with mocks.
        self._open, self._write, self._close = os.open, os.write, os.close
        self._encode = json.JSONEncoder().encode

    def add(self, **record: str) -> None:
        """Appends one line in one write, so that the lines of several processes do not mix."""
        try:
            descriptor = self._open(self._path, os.O_WRONLY | os.O_APPEND)
        except (FileNotFoundError, PermissionError):
            return  # The process runs on another machine or as another user.
        try:
            self._write(descriptor, self._encode(record).encode() + b"\n")
        finally:
            self._close(descriptor)


def read(path: str) -> List[Dict[str, Any]]:
    """The records, oldest first, without any that a full disk cut short."""
    records = []
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as stream:
        for line in stream:
            with contextlib.suppress(ValueError):
                records.append(json.loads(line))
    return records
