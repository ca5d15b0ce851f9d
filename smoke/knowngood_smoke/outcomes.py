"""A step's outcome on each rank, and which rank caused a failure."""

import re
from typing import Any, Dict, List, NamedTuple, Optional

from knowngood_smoke.hooks.records import printable

TIMED_OUT = "timed out after"
LOST_PEER = re.compile(
    r"Connection (closed|reset) by (remote )?peer|[gG]loo.*(Broken pipe|Socket (unexpectedly )?closed)"
    r"|ncclRemoteError|remote process exited"
)


class Problem(Exception):
    """Why a level ended early: ``failed``, ``error`` (the host's fault) or ``not-run``."""

    def __init__(self, status: str, reason: str, excerpt: str = "") -> None:
        super().__init__(reason)
        self.status, self.reason, self.excerpt = status, reason, excerpt[-2000:]

    def as_json(self) -> Dict[str, str]:
        return {"status": self.status, "reason": self.reason, "excerpt": self.excerpt}


class Outcome(NamedTuple):
    rank: int
    status: str
    """``passed``, ``failed`` or ``skipped``. Before ``blame``, also ``hung`` and ``waiting`` (hung in a
    collective); after it, also ``victim``."""
    detail: str = ""
    seconds: float = 0.0
    alive: bool = False
    """Whether the process can take another step."""
    facts: Optional[Dict[str, Any]] = None

    def noting(self, note: str) -> "Outcome":
        """With the note as a further line of its detail, if there is one."""
        return self._replace(detail="\n".join(filter(None, [self.detail, note])))

    def as_json(self) -> Dict[str, Any]:
        return {
            "rank": self.rank,
            "status": self.status,
            "detail": printable(self.detail),
            "seconds": round(self.seconds, 3),
        }


def failed_by_itself(outcome: Outcome) -> bool:
    return outcome.status == "failed" and not LOST_PEER.search(outcome.detail)


def blame(outcomes: List[Outcome], coupled: bool) -> List[Outcome]:
    """The outcomes, with each culprit ``failed`` and each rank that it held up a ``victim``.

    Only ranks that communicate are ``coupled``, and can be victims. A rank that failed by itself is a
    culprit; with none, a rank that hung outside a collective. If all were waiting, all have failed.
    """
    unsuccessful = [each for each in outcomes if each.status not in ("passed", "skipped")]
    culprits = unsuccessful
    if coupled:
        hung = [each for each in unsuccessful if each.status == "hung"]
        culprits = list(filter(failed_by_itself, unsuccessful)) or hung or unsuccessful
    judged = []
    for each in outcomes:
        if each in culprits:
            each = each._replace(status="failed")
        elif each in unsuccessful:
            each = each._replace(status="victim", detail=f"stopped by the failure of rank {culprits[0].rank}")
        judged.append(each)
    return judged
