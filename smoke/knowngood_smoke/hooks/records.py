"""The file through which the hooks tell the supervisor what they saw."""

import contextlib
import json
import os
from typing import Any, Dict, List


def path_in(folder: str) -> str:
    """The file of the job that has this folder."""
    return os.path.join(folder, "records")


def stop_file(path: str) -> str:
    """The file that the supervisor makes once the ranks of a check with ``steps`` may end."""
    return path + ".stop"


def printable(text: str) -> str:
    """Without the lone surrogates of an undecodable name, which the host's JSON reader refuses."""
    return text.encode(errors="backslashreplace").decode()


class Writer:
    def __init__(self, path: str) -> None:
        self._path = path
        # Kept from the start, since a test may replace these functions with mocks.
        self._open, self._write, self._close = os.open, os.write, os.close
        self._encode = json.JSONEncoder().encode

    def add(self, **record: object) -> None:
        """Appends one line in one write, so that the lines of several processes do not mix."""
        try:
            descriptor = self._open(self._path, os.O_WRONLY | os.O_APPEND)
        except (FileNotFoundError, PermissionError):
            return  # The process runs on another machine or as another user.
        try:
            self._write(descriptor, self._encode(record).encode() + b"\n")
        finally:
            self._close(descriptor)


class Reader:
    def __init__(self, path: str) -> None:
        self.path, self._offset = path, 0
        self.records: List[Dict[str, Any]] = []
        """Oldest first, without any that a full disk cut short."""

    def read(self) -> None:
        """Adds the records that have come since the last call."""
        with contextlib.suppress(FileNotFoundError), open(self.path, "rb") as stream:
            stream.seek(self._offset)
            for line in stream:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                with contextlib.suppress(ValueError):
                    self.records.append(json.loads(line))
