"""One rank: ``worker FOLDER LEVEL NPROC VERSIONS``. It runs the supervisor's steps, one at a time.

A step is the name of a check, or a colon and the name of one of Worker's methods.
"""

import gc
import json
import os
import sys
import traceback
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Dict, Optional

from knowngood_smoke import gpu, interconnect, levels
from knowngood_smoke.catalogue import CHECKS
from knowngood_smoke.context import Run, Skip, Wrong, require
from knowngood_smoke.lazy import dist, torch
from knowngood_smoke.outcomes import Problem
from knowngood_smoke.watchdog import pipe, send_event


class Worker:
    def __init__(self, folder: str, level: str, nproc: int, versions: Dict[str, str]) -> None:
        self.folder, self.nproc, self.versions = folder, nproc, versions
        self.on_gpu = level in levels.GPU
        self.rank, self.local_rank = int(os.environ["RANK"]), int(os.environ["LOCAL_RANK"])
        self.world_size = int(os.environ["WORLD_SIZE"])
        self.device: Any = None
        self.joined = False
        self.facts: Dict[str, Any] = {}

    def serve(self) -> None:
        with open(pipe(self.folder, "steps", self.local_rank)) as steps:
            for line in steps:
                if line == ":exit\n":
                    self.shut_down()
                    return
                self.facts = {}
                answer = self.run_step(line.strip())
                send_event(self.folder, answer={**answer, "facts": self.facts})

    def run_step(self, step: str) -> Dict[str, str]:
        try:
            if step.startswith(":"):
                getattr(self, step[1:])()
            else:
                self.check(step)
        except Skip as skip:
            return {"status": "skipped", "detail": str(skip)}
        except Exception as error:
            detail = str(error) if isinstance(error, (Wrong, Problem)) else f"{type(error).__name__}: {error}"
            problem: Optional[Problem] = error if isinstance(error, Problem) else None
            if problem is None:
                traceback.print_exc()
                problem = gpu.host_problem(detail) if self.on_gpu and self.device else None
            if problem:
                self.facts["problem"] = problem.as_json()
            return {"status": "failed", "detail": detail.strip()[:1500]}
        return {"status": "passed", "detail": ""}

    def start(self) -> None:
        import torch.utils.data.distributed  # Old releases leave it out of `import torch`.

        arch_flags = torch._C._cuda_getArchFlags() if hasattr(torch._C, "_cuda_getArchFlags") else None
        self.facts["arch_flags"] = arch_flags
        if self.on_gpu:
            cuda = self.versions.get("cuda", "cpu")
            self.facts.update(gpu.inspect(self.local_rank, self.nproc, cuda, arch_flags))
        else:
            self.device = torch.device("cpu")

    def initialize(self) -> None:
        gpu.initialize(self.local_rank)
        self.device = torch.device("cuda", self.local_rank)

    def warm_up(self) -> None:
        gpu.warm_up()

    def join(self) -> None:
        dist.init_process_group("nccl" if self.on_gpu else "gloo", init_method="env://")
        self.joined = True
        place = (dist.get_rank(), dist.get_world_size())
        require(place == (self.rank, self.world_size), "joined as rank {} of {}".format(*place))
        if self.on_gpu:
            self.probe()  # NCCL connects at its first collective.

    def probe(self) -> None:
        """Fails or hangs if a failure has poisoned the CUDA context or put the ranks out of step."""
        token = torch.ones(7, device=self.device) * 3
        if self.joined:
            dist.all_reduce(token)
        expected = [3.0 * (self.world_size if self.joined else 1)] * 7
        require(token.tolist() == expected, f"the first sum gave {token.tolist()}, expected {expected}")

    def measure(self) -> None:
        self.facts.update(interconnect.measure(self.device, self.folder))

    def check(self, name: str) -> None:
        folder = Path(self.folder, f"rank-{self.rank}", name)
        folder.mkdir(parents=True)
        run = Run(self.device, self.rank, self.world_size, self.versions, folder)
        torch.manual_seed(0)
        next(check for check in CHECKS if check.name == name).body(run)
        run.synchronize()  # CUDA errors are asynchronous, and would otherwise fail the next check.

    def imports(self) -> None:
        """That check, on the CPU, in a worker that has not loaded torch. It starts processes of its own."""
        run = Run(SimpleNamespace(type="cpu"), self.rank, self.world_size, self.versions, Path(self.folder))
        next(check for check in CHECKS if check.name == "imports").body(run)

    def shut_down(self) -> None:
        if self.joined:
            gc.collect()  # DDP wrappers sit in reference cycles, and keep the group's threads alive.
            dist.barrier()
            dist.destroy_process_group()


if __name__ == "__main__":
    Worker(sys.argv[1], sys.argv[2], int(sys.argv[3]), json.loads(sys.argv[4])).serve()
