"""How the ranks of a level reach each other, and how fast. It is a measurement, and fails nothing."""

import contextlib
import os
import re
import statistics
import time
from typing import Any, Dict, Mapping

from knowngood_smoke.lazy import dist, torch

# As in "Channel 00/0 : 0[0] -> 1[1] [send] via NET/IB/0/GDRDMA".
_VIA = re.compile(r" -> .* via (P2P|SHM|(?:COLL)?NET/[A-Za-z][\w ]*|direct shared memory)")
_ROUNDS = 5
_BYTES = {"cpu": 8 << 20, "cuda": 128 << 20}


def nccl_logging(env: Mapping[str, str], folder: str) -> Dict[str, str]:
    """The variables with which NCCL says what it chose. The user's own logging is left as it is."""
    if env.get("NCCL_DEBUG", "VERSION").upper() != "VERSION":
        return {}
    return {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": os.path.join(folder, "nccl-%p")}


def nccl_transport(log: str) -> str:
    """Each transport that NCCL's log names, as ``NET/IB + P2P``."""
    names = {"SHM" if each.startswith("direct") else each.strip() for each in _VIA.findall(log)}
    return " + ".join(sorted(names)) or "NCCL"


def measure(device: Any, folder: str) -> Dict[str, Any]:
    """The transport, and the bus bandwidth of an all-reduce in GB/s, as nccl-tests defines it."""
    size, ranks = _BYTES[device.type], dist.get_world_size()
    tensor, seconds = torch.zeros(size // 4, device=device), []
    for _ in range(1 + _ROUNDS):
        started = time.perf_counter()
        dist.all_reduce(tensor)
        if device.type == "cuda":
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    transport = f"gloo/{os.environ.get('GLOO_DEVICE_TRANSPORT', 'TCP')}"
    if device.type == "cuda":
        log, path = "", os.path.join(folder, f"nccl-{os.getpid()}")
        with contextlib.suppress(FileNotFoundError), open(path, errors="replace") as stream:
            log = stream.read()
        transport = nccl_transport(log)
    bandwidth = size / statistics.median(seconds[1:]) * 2 * (ranks - 1) / ranks / 1e9
    return {"transport": transport, "bus_bandwidth": float(f"{bandwidth:.3g}")}
