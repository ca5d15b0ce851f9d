"""Faults that take a rank down with them."""

import ctypes
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from unittest.mock import patch


def on_rank(rank, target, disaster):
    return lambda run: patch(target, lambda *args, **kwargs: disaster()) if run.rank == rank else ExitStack()


def segfault():
    ctypes.string_at(0)


def hang():
    subprocess.Popen(["sh", "-c", "sleep 1000 &"], start_new_session=True)
    time.sleep(1000)


def babble():
    while True:
        sys.stdout.write("no end and no line break " * 1000)


def poison():
    """As after a device-side assert: the process lives on, and nothing works in it any more."""
    import torch

    def fail(*args, **kwargs):
        raise RuntimeError("device-side assert triggered")

    torch.ones = torch.tensor = torch.as_tensor = fail
    fail()


FAULTS = {
    "matmul": on_rank(0, "torch.mm", poison),
    "randperm-large": on_rank(0, "torch.randperm", babble),
    "collectives": on_rank(1, "torch.distributed.broadcast", segfault),
    "ddp-training": on_rank(1, "torch.optim.SGD.step", hang),
    "ddp-unused-parameters": on_rank(0, "torch.optim.SGD.step", os.abort),
}
