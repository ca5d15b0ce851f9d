"""What one run of the suite at one level has been asked to do."""

from typing import Dict, List, NamedTuple, Optional, Sequence

from knowngood_smoke import levels


class UserCheck(NamedTuple):
    name: str
    revision: str = "1"
    script: Optional[str] = None
    command: Sequence[str] = ()
    args: Sequence[str] = ()
    cwd: Optional[str] = None
    timeout: Optional[float] = None


class Settings(NamedTuple):
    level: str
    nproc: int
    nnodes: int
    node_rank: int
    master_addr: str
    master_port: int
    versions: Dict[str, str]
    timeout: Optional[float]
    only: Sequence[str]
    user_checks: Sequence[UserCheck]

    @property
    def on_gpu(self) -> bool:
        return self.level in levels.GPU

    @property
    def world_size(self) -> int:
        return self.nnodes * self.nproc

    @property
    def ranks(self) -> List[int]:
        """The global ranks of this node."""
        return list(range(self.node_rank * self.nproc, (self.node_rank + 1) * self.nproc))

    def wants(self, name: str) -> bool:
        return not self.only or name in self.only
