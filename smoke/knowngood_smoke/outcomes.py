"""What became of a step on each rank, and whose fault it was."""

import re
from typing import Any, Dict, List, NamedTuple, Optional

TIMED_OUT = "timed out after"
LOST_PEER = re.compile(
    r"Connection (closed|reset) by (remote )?peer|[gG]loo.*(Broken pipe|Socket (unexpectedly )?closed)"
    r"|ncclRemoteError|remote process exited"
)


class Problem(Exception):
    """Why a level came to no proper end: ``failed``, ``error`` (the host's fault) or ``not-run``."""

    def __init__(self, status: str, reason: str, excerpt: str = "") -> None:
        super().__init__(reason)
        self.status, self.reason, self.excerpt = status, reason, excerpt[-2000:]

    def as_json(self) -> Dict[str, str]:
        return {"status": self.status, "reason": self.reason, "excerpt": self.excerpt}


class Outcome(NamedTuple):
    rank: int
    status: str
    """``passed``, ``failed`` or ``skipped``. Until blame is laid, also ``hung`` and ``waiting`` (hung in a
    collective); after it, also ``victim``."""
    detail: str = ""
    seconds: float = 0.0
    alive: bool = False
    facts: Optional[Dict[str, Any]] = None

    def as_json(self) -> Dict[str, Any]:
        return {
            "rank": self.rank,
            "status": self.status,
            "detail": self.detail,
            "seconds": round(self.seconds, 3),
        }


def failed_by_itself(outcome: Outcome) -> bool:
    return outcome.status == "failed" and not LOST_PEER.search(outcome.detail)


def blame(outcomes: List[Outcome], coupled: bool) -> List[Outcome]:
    """Tell the culprits from their victims. Only ranks that talk to each other are ``coupled``.

    A rank that failed by itself is a culprit; with none, a rank that hung outside a collective. If all
    that can be said is that they waited for each other, they have all failed.
    """
    troubled = [each for each in outcomes if each.status not in ("passed", "skipped")]
    culprits = troubled
    if coupled:
        hung = [each for each in troubled if each.status == "hung"]
        culprits = list(filter(failed_by_itself, troubled)) or hung or troubled
    judged = []
    for each in outcomes:
        if each in culprits:
            each = each._replace(status="failed")
        elif each in troubled:
            each = each._replace(status="victim", detail=f"stopped by the failure of rank {culprits[0].rank}")
        judged.append(each)
    return judged
