"""A real Ray cluster of two nodes, in a network namespace that has nothing but loopback.

Both nodes use this machine's engine, and containers that join the host's network get the engine's. The
nodes' addresses are loopback ones so that they mean this machine there too.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HEAD, OTHER = "127.0.0.2", "127.0.0.3"
ADDRESS = f"{HEAD}:6379"
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "disabled"}


class Cluster:
    def __init__(self, hidden):
        """The nodes find the folder ``hidden`` empty, as machines that share no files with the driver."""
        self.hidden = hidden
        self.folder = Path(tempfile.mkdtemp(prefix="ray"))  # Short, for the paths of Ray's sockets.
        self.nodes = {}
        self._holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "ip link set lo up && echo up && read _"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.is_isolated = self._holder.stdout.readline() == b"up\n"

    def inside(self, *command):
        assert self.is_isolated
        return ["nsenter", f"--net=/proc/{self._holder.pid}/ns/net", *map(str, command)]

    def start(self, address, gpus=0, env=None):
        ray = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats"]
        ray += [f"--node-ip-address={address}", "--num-cpus=1", f"--num-gpus={gpus}"]
        ray += ["--object-store-memory=100000000"]
        if address == HEAD:
            ray += ["--head", "--include-dashboard=false", f"--temp-dir={self.folder}"]
        else:
            ray += [f"--address={ADDRESS}", "--min-worker-port=20000", "--max-worker-port=29000"]
        hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', self.hidden]
        log = self.folder / f"{address}.log"
        with log.open("wb") as stream:
            node = self.nodes[address] = subprocess.Popen(
                self.inside(*hide, *ray),
                stdout=stream,
                stderr=stream,
                cwd=self.folder,
                env=os.environ | QUIET | {"PYTHONUNBUFFERED": "1"} | (env or {}),
                start_new_session=True,
            )
        deadline = time.monotonic() + 180
        while "Ray runtime started" not in log.read_text():
            assert node.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)

    def kill(self, address):
        """Every process of the node at once, as a power cut would."""
        node = self.nodes.pop(address)
        while members := _session(node.pid):
            for pid in members:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.05)
        node.wait()

    def close(self):
        for address in list(self.nodes):
            self.kill(address)
        self._holder.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)


def _session(leader):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, ValueError):
            state, _, _, session = stat.read_text().rpartition(")")[2].split()[:4]
            if int(session) == leader and state != "Z":
                found.append(int(stat.parent.name))
    return found
