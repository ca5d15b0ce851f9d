"""The command lines and environments with which jobs start."""

import json
import os
import sys
import tempfile
from typing import Dict, List, Optional

from knowngood_smoke import interconnect, versions
from knowngood_smoke.job import Job
from knowngood_smoke.peers import Peers
from knowngood_smoke.reach import Project
from knowngood_smoke.settings import Settings, UserCheck
from knowngood_smoke.workspace import Workspace

_WATCHDOG = "knowngood_smoke.watchdog"


class Launcher:
    def __init__(self, settings: Settings, installed: Dict[str, str], peers: Peers) -> None:
        self._settings, self._peers = settings, peers
        self.project: Optional[Project] = None
        """If set, the ranks of the suite's own checks are watched for imports of it."""
        self._has_torchrun = versions.satisfies(installed, "torch>=1.10")
        self._has_module_option = versions.satisfies(installed, "torch>=1.4")

    def workers(self, alone: bool = False) -> Job:
        """``alone``: only the node's first rank, without torch's launcher."""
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
        if settings.world_size > 1 and settings.on_gpu:
            env.update(interconnect.nccl_logging(env, folder))
        if settings.fail_fast and settings.user_checks:
            env["PYTHONNOUSERSITE"] = "1"  # Those run first, and may install packages in the home.
        arguments = [folder, settings.level, str(settings.nproc), json.dumps(settings.versions)]
        worker = [sys.executable, "-m", "knowngood_smoke.worker", *arguments]
        if alone:
            env.update(RANK=str(settings.ranks[0]), LOCAL_RANK="0", WORLD_SIZE=str(settings.world_size))
            command = [sys.executable, "-m", _WATCHDOG, folder, ".", *worker]
            return Job(command, env, folder, settings.ranks[:1], self._peers)
        env = self.project.watching(env) if self.project else env
        command = [*self._torchrun(folder), _WATCHDOG, folder, ".", *worker]
        return Job(command, env, folder, settings.ranks, self._peers)

    def user_check(self, check: UserCheck, workspace: Workspace) -> Job:
        settings, folder = self._settings, workspace.folder
        env = workspace.environment(self._environment())
        env["KNOWNGOOD_LEVEL"] = settings.level
        program = check.command
        if check.script:
            program = [sys.executable, workspace.moved(check.script)]
        elif check.pytest is not None:
            # Without this option, one file that cannot be imported would leave all other tests unknown.
            program = [sys.executable, "-m", "pytest", "--continue-on-collection-errors", *check.pytest]
        watched = [_WATCHDOG, folder, workspace.cwd, *program, *check.args]
        if check.on_every_rank:
            command = [*self._torchrun(folder), *watched]
            return Job(command, env, folder, settings.ranks, self._peers, check.metrics)
        for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):
            env.pop(name, None)
        env.update(
            NNODES=str(settings.nnodes),
            NODE_RANK=str(settings.node_rank),
            NPROC_PER_NODE=str(settings.nproc),
            MASTER_ADDR=settings.master_addr,
            MASTER_PORT=str(self._peers.free_port()),
        )
        command = [sys.executable, "-m", *watched]
        return Job(command, env, folder, settings.ranks[:1], self._peers, check.metrics)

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
