"""Tells a driver that is busy compiling PTX from a hang, by what it writes to its cache."""

import contextlib
import os
import time

ALLOWANCE = 5
"""How many times longer a step may take where the driver compiles each kernel as it is first used."""


def compiled_within(seconds: float) -> bool:
    """Whether the driver has stored compiled code that recently."""
    cache = os.environ.get("CUDA_CACHE_PATH") or os.path.expanduser("~/.nv/ComputeCache")
    since = time.time() - seconds
    for folder, _, names in os.walk(cache):
        for name in names:
            with contextlib.suppress(OSError):  # The driver has just dropped it.
                # The index is also written when an entry is only read.
                if name != "index" and os.stat(os.path.join(folder, name)).st_mtime > since:
                    return True
    return False
