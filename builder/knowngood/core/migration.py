"""The one format of locks, results and tables, and how those of older releases are read.

Format 2 only added optional fields to format 1, so old results and tables decode as they are.
"""

from typing import Any

from knowngood.core.model import Cell

FORMAT = 2
"""What is written."""
READABLE = range(1, FORMAT + 1)

FIRST_VERSION = "0.1.0"
"""The only release that left its version out of its records."""


def is_first_release_lock(lock: dict[str, Any]) -> bool:
    """Whether version 0.1 wrote this lock. Its results name their recipe, and not their environment."""
    return not lock.get("apt")


def upgraded_lock(lock: dict[str, Any], cell: Cell | None) -> dict[str, Any]:
    """The JSON of a lock in today's format. ``cell`` is the one in whose folder it lies, if any."""
    filled: dict[str, Any] = {"format": FORMAT}
    if is_first_release_lock(lock):
        # What 0.1 installed. Stored hashes cover this list, so it must not follow `system_packages`.
        torch = [pin.get("version", "") for pin in lock["pins"] if pin.get("name") == "torch"]
        compiler = [] if any(version.startswith(("0.", "1.")) for version in torch) else ["g++"]
        filled["apt"] = ["ca-certificates", "libgl1", "libglib2.0-0", *compiler]
    if cell and lock.get("archs_asked") is None and lock["inputs"] == cell.inputs():
        filled["archs_asked"] = cell.archs
    return lock | filled


def backend_in_report(backend: str, has_image: bool) -> str:
    """Version 0.1 named no backend in a report, and the default is wrong for a test with no container."""
    return backend if has_image else "process"
