"""The ``@check`` decorator, and each check's revision as ``ledger.json`` gives it."""

import json
import re
from pathlib import Path
from typing import Callable, Dict, Mapping, NamedTuple, Optional, Sequence, Tuple

from knowngood_smoke.context import Run
from knowngood_smoke.levels import ALL

Body = Callable[[Run], None]
Condition = Callable[[Mapping[str, str]], object]

LEDGER = Path(__file__).with_name("ledger.json")
_ENTRIES = json.loads(LEDGER.read_text(encoding="utf-8"))
_FIRST = {"added_in": "0", "revision": 1, "passes_since": 1, "failures_since": 1}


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
    passes_since: int = 1
    """The oldest revision whose passes count."""
    failures_since: int = 1
    """The oldest revision whose failures count."""
    when: Optional[Condition] = None
    added_in: str = "0"
    """The first version of knowngood that had it."""

    def pass_counts(self, revision: str) -> bool:
        """Whether a pass at that revision still counts. One at an unknown revision does not."""
        number = _known(revision, self.revision)
        return number is not None and number >= self.passes_since

    def failure_counts(self, revision: str) -> bool:
        """Whether a failure at that revision still counts. One at an unknown revision does."""
        number = _known(revision, self.revision)
        return number is None or number >= self.failures_since


def _known(revision: str, newest: str) -> Optional[int]:
    """The revision as a number, if it is one from 1 to ``newest``."""
    if re.fullmatch(r"[1-9][0-9]{0,8}", revision) and int(revision) <= int(newest):
        return int(revision)
    return None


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
    when: Optional[Condition] = None,
) -> Callable[[Body], Body]:
    """Register a check.

    ``needs`` are packages, as ``numpy`` or ``torch>=1.6``; ``cpu_needs`` are added at the CPU levels.
    ``when`` is given the versions, for a condition that ``needs`` cannot state.
    A ``distributed`` check gets a process group.
    """

    def register(body: Body) -> Body:
        if name in REGISTERED:
            raise ValueError(f"two checks are named {name}")
        entry = _ENTRIES.get(name, _FIRST)
        REGISTERED[name] = Check(
            name,
            str(entry["revision"]),
            core,
            tuple(levels),
            tuple(needs),
            tuple(cpu_needs),
            distributed,
            timeout,
            body,
            entry["passes_since"],
            entry["failures_since"],
            when,
            entry["added_in"],
        )
        return body

    return register
