"""The command lines and environments with which jobs start."""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Dict, List

from knowngood_smoke import hooks, versions
from knowngood_smoke.hooks import records
from knowngood_smoke.job import Job
from knowngood_smoke.peers import Peers
from knowngood_smoke.settings import Settings, UserCheck

_WATCHDOG = "knowngood_smoke.watchdog"


class Launcher:
    def __init__(self, settings: Settings, installed: Dict[str, str], peers: Peers) -> None:
        self._settings, self._peers = settings, peers
        self._has_torchrun = versions.satisfies(installed, "torch>=1.10")
        self._has_module_option = versions.satisfies(installed, "torch>=1.4")

    def workers(self) -> Job:
        settings, folder = self._settings, tempfile.mkdtemp(prefix="knowngood-")
        env = self._environment()
        env.update(
            NVIDIA_TF32_OVERRIDE="0",
            # A kernel cached by an earlier run would hide a broken compiler.
            TORCHINDUCTOR_CACHE_DIR=os.path.join(folder, "inductor"),
            TRITON_CACHE_DIR=os.path.join(folder, "triton"),
            TORCHINDUCTOR_COMPILE_THREADS="1",
        )
        if settings.world_size > 1 or settings.on_gpu:
            # OpenMP's idle threads spin, so processes that each start one for every core slow one another
            # many times over. torchrun guards only against several ranks on a node, but simulated nodes
            # share the cores too, and so do the suites on a host's several GPUs.
            env.setdefault("OMP_NUM_THREADS", "1")
        arguments = [folder, settings.level, str(settings.nproc), json.dumps(settings.versions)]
        worker = [sys.executable, "-m", "knowngood_smoke.worker", *arguments]
        command = [*self._torchrun(folder), _WATCHDOG, folder, ".", *worker]
        return Job(command, env, folder, settings.ranks, self._peers)

    def user_check(self, check: UserCheck) -> Job:
        settings, folder = self._settings, tempfile.mkdtemp(prefix="knowngood-")
        env, watchdog = self._environment(), [_WATCHDOG, folder, check.cwd or "."]
        env["KNOWNGOOD_LEVEL"] = settings.level
        env.update(_with_hooks(folder))
        if check.script:
            command = [*self._torchrun(folder), *watchdog, sys.executable, check.script, *check.args]
            return Job(command, env, folder, settings.ranks, self._peers)
        env.pop("LOCAL_RANK", None)
        env.update(
            NNODES=str(settings.nnodes),
            NODE_RANK=str(settings.node_rank),
            NPROC_PER_NODE=str(settings.nproc),
            MASTER_ADDR=settings.master_addr,
            MASTER_PORT=str(self._peers.free_port()),
        )
        command = [sys.executable, "-m", *watchdog, *check.command, *check.args]
        return Job(command, env, folder, settings.ranks[:1], self._peers)

    def _torchrun(self, folder: str) -> List[str]:
        # With a fixed address, since --standalone needs the host's name to resolve.
        settings = self._settings
        place = [
            f"--nnodes={settings.nnodes}",
            f"--node_rank={settings.node_rank}",
            f"--nproc_per_node={settings.nproc}",
            f"--master_addr={settings.master_addr}",
            f"--master_port={self._peers.free_port()}",
        ]
        if self._has_torchrun:
            launcher = ["torch.distributed.run", "--max_restarts=0", f"--log_dir={folder}/launcher"]
        else:
            launcher = ["torch.distributed.launch", "--use_env"]
        # A launcher with no -m option takes the word after "--" for the script, and hands it on to Python.
        as_module = ["-m"] if self._has_module_option else ["--", "-m"]
        return [sys.executable, "-m", *launcher, *place, *as_module]

    def _environment(self) -> Dict[str, str]:
        env = dict(os.environ, PYTHONFAULTHANDLER="1", PYTHONUNBUFFERED="1")
        if not self._settings.on_gpu:
            env["CUDA_VISIBLE_DEVICES"] = ""
        if self._settings.nnodes == 1:
            env.setdefault("GLOO_SOCKET_IFNAME", "lo")
        return env


def _with_hooks(folder: str) -> Dict[str, str]:
    """The variables with which each Python of a user's check loads the hooks."""
    Path(records.path_in(folder)).touch()
    startup = os.path.join(os.path.dirname(os.path.abspath(hooks.__file__)), "startup")
    path = os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")]))
    return {"PYTHONPATH": path, hooks.RECORDS: records.path_in(folder)}
