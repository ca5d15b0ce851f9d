"""Copied to torch/__init__.py: a torch whose GPU does nothing, and takes for ever at the call in SLOW_AT.

With COMPILING set it adds to the driver's cache meanwhile, and otherwise only once, at the start.
"""

import itertools
import os
import sys
import time
from pathlib import Path
from unittest.mock import MagicMock


def stall(*_):
    for number in itertools.count():
        name = f"code{number}" if not number or os.environ.get("COMPILING") else "index"
        Path(os.environ["CUDA_CACHE_PATH"], name).touch()
        time.sleep(0.1)


def __getattr__(name):
    if name.startswith("__") or name in ("distributed", "version"):
        raise AttributeError(name)
    return stall if name == os.environ.get("SLOW_AT") else MagicMock()


def ones(*_, device):
    return stall() if os.environ.get("SLOW_AT") == "ones" else MagicMock()


version = MagicMock(cuda="10.1")
_C = MagicMock(_cuda_getArchFlags=lambda: os.environ["ARCHS"])
for module in ("utils", "utils.data", "utils.data.distributed", "nn", "nn.functional"):
    sys.modules[f"torch.{module}"] = MagicMock()
