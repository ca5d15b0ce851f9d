"""The ``@check`` decorator."""

from typing import Callable, Dict, NamedTuple, Sequence, Tuple

from knowngood_smoke.context import Run
from knowngood_smoke.levels import ALL

Body = Callable[[Run], None]


class Check(NamedTuple):
    name: str
    revision: str
    core: bool
    levels: Tuple[str, ...]
    needs: Tuple[str, ...]
    cpu_needs: Tuple[str, ...]
    distributed: bool
    timeout: int
    body: Body


REGISTERED: Dict[str, Check] = {}


def check(
    name: str,
    *,
    core: bool = True,
    levels: Sequence[str] = ALL,
    needs: Sequence[str] = (),
    cpu_needs: Sequence[str] = (),
    distributed: bool = False,
    timeout: int = 60,
    revision: int = 1,
) -> Callable[[Body], Body]:
    """Register a check.

    ``needs`` are packages, as ``mmcv`` or ``mmcv>=1.3``; ``cpu_needs`` are added at the CPU levels.
    A ``distributed`` check gets a process group. Raise ``revision`` when a check becomes stricter:
    passes of the earlier revision then count as stale.
    """

    def register(body: Body) -> Body:
        if name in REGISTERED:
            raise ValueError(f"two checks are named {name}")
        REGISTERED[name] = Check(
            name,
            str(revision),
            core,
            tuple(levels),
            tuple(needs),
            tuple(cpu_needs),
            distributed,
            timeout,
            body,
        )
        return body

    return register
