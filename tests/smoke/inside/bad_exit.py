"""Every check passes, and the interpreter crashes on its way out."""

import atexit
import os
from contextlib import ExitStack


def _abort_at_exit(run):
    atexit.register(os.abort)
    return ExitStack()


FAULTS = {"matmul": _abort_at_exit}
