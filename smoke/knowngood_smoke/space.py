"""Notices that a folder in which checks write has filled up, so that a failure is not blamed on the cell.

Libraries word a failed write in many ways, and often delete the file at once. So the free space is watched.
"""

import contextlib
import errno
import os
import tempfile
from typing import Dict, Optional

from knowngood_smoke.outcomes import Outcome

INTERVAL = 0.005
"""Seconds between two looks, which is less than it takes to fill even a small disk."""

_LITTLE = 256 << 10
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


class Watch:
    """The free space during one step."""

    def __init__(self) -> None:
        folders = (tempfile.gettempdir(), os.environ.get("TMPDIR"), os.environ.get("HOME"), "/dev/shm")
        self._free: Dict[str, int] = {each: 0 for each in folders if each and os.access(each, os.W_OK)}
        self._full: Optional[str] = None

    def look(self) -> None:
        for folder, before in self._free.items():
            with contextlib.suppress(OSError):
                disk = os.statvfs(folder)
                free = self._free[folder] = disk.f_bavail * disk.f_frsize
                # At this rate it is full by the next look, and by then the file may be gone again.
                is_filling = free < 2 * (before - free)
                # Some file systems give a total of 0, which means that they do not count.
                if (disk.f_blocks and (free < _LITTLE or is_filling)) or (disk.f_files and not disk.f_favail):
                    self._full = self._full or folder

    def explain(self, outcome: Outcome) -> Outcome:
        """A failed outcome, with the lack of space added to its detail if there was one."""
        if outcome.status != "failed":
            return outcome
        if self._full or any(map(self._refuses, self._free)):
            return outcome._replace(detail=f"{outcome.detail} (no space was left in {self._full})")
        # The detail has only the last error, which may have been raised while handling this one.
        for words in map(os.strerror, _NO_SPACE):
            if words in (outcome.facts or {}).get("excerpt", "") and words not in outcome.detail:
                return outcome._replace(detail=f"{outcome.detail} (after: {words})")
        return outcome

    def _refuses(self, folder: str) -> bool:
        """Tries a write, since a user's quota does not show in the free space."""
        try:
            with tempfile.TemporaryFile(dir=folder) as file:
                file.write(os.urandom(_LITTLE))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            if error.errno in _NO_SPACE:
                self._full = folder
        return self._full is not None
