"""Name the cause of a failure from its log."""

from knowngood.diagnose.logs.scan import Diagnosis, Finding, scan
from knowngood.diagnose.logs.text import tidy

__all__ = ["Diagnosis", "Finding", "diagnose", "examine"]


def examine(text: str) -> Diagnosis:
    return scan([tidy(text.encode(errors="replace"))])


def diagnose(text: str) -> list[Finding]:
    """The known causes that the text shows, likeliest first."""
    return list(examine(text).findings)
