"""What one run of the suite at one level has been asked to do."""

from typing import Any, Dict, List, Mapping, NamedTuple, Optional, Sequence

from knowngood_smoke import levels


class UserCheck(NamedTuple):
    name: str
    revision: str = "1"
    script: Optional[str] = None
    command: Sequence[str] = ()
    args: Sequence[str] = ()
    cwd: Optional[str] = None
    timeout: Optional[float] = None
    root: Optional[str] = None
    """The folder that holds ``cwd`` and ``script``. The check runs in a copy of it."""
    pytest: Optional[Sequence[str]] = None
    only_tests: Optional[Sequence[str]] = None
    start: bool = False
    steps: Optional[int] = None
    metrics: Mapping[str, str] = {}
    data: Mapping[str, str] = {}
    """Paths, by their place under ``cwd``."""
    models: Mapping[str, Mapping[str, str]] = {}
    """The ``commit`` and the ``path`` of each model's files, by its name on the Hugging Face hub."""
    observe: Optional[Mapping[str, Any]] = None
    """In a comparison, the fields of ``hooks.observe.trace.Request`` but for its folder."""
    baseline: Optional[str] = None
    """The folder for ``KNOWNGOOD_BASELINE``."""
    out_limit: Optional[int] = None
    """Bytes of ``KNOWNGOOD_OUT`` to keep, in place of the usual limit."""
    replay: Optional[str] = None
    """The file for ``Request.replay``."""

    @property
    def on_every_rank(self) -> bool:
        """Whether torch's launcher starts it. Any other check is started once on each node."""
        return bool(self.script) and not self.start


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
    fail_fast: bool = False
    require: Sequence[str] = ()
    """The checks besides the core ones whose failure ends a level under ``fail_fast``."""
    project: Sequence[str] = ()
    """The distributions that were built from the user's own folders."""
    carry: Optional[str] = None
    """If the project has this digest, the host has the outcomes of the suite's checks but ``imports``."""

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
