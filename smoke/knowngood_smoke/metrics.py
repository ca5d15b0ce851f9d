"""Reads a check's ``metrics`` from its output, which comes in pieces and may be of any length."""

import math
import re
from typing import Dict, List, Mapping, Optional

MOST_VALUES = 10_000
"""Of a longer series, the first values and the last one are kept."""

_ESCAPE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_LONGEST_LINE = 64 << 10


class Metrics:
    def __init__(self, patterns: Mapping[str, str]) -> None:
        self._patterns = {name: re.compile(text) for name, text in patterns.items() if not flaw(text)}
        self._series: Dict[str, List[Optional[float]]] = {}
        self._unfinished = b""

    def feed(self, data: bytes) -> None:
        if not data or not self._patterns:
            return
        *lines, unfinished = re.split(rb"[\r\n]", self._unfinished + data)
        self._unfinished = unfinished[-_LONGEST_LINE:]
        for line in lines:
            text = _ESCAPE.sub("", line.decode(errors="replace"))
            for name, pattern in self._patterns.items():
                for found in pattern.finditer(text):
                    self._add(name, found.group(1) or "")

    def finish(self) -> Dict[str, List[Optional[float]]]:
        """Each metric that was found. None stands for a value that is not finite."""
        self.feed(b"\n")
        return self._series

    def _add(self, name: str, text: str) -> None:
        try:
            value = float(text.rstrip(".,"))  # [0-9.]+ also takes the full stop of a sentence.
        except ValueError:
            return
        series = self._series.setdefault(name, [])
        series[MOST_VALUES - 1 :] = [value if math.isfinite(value) else None]


def flaw(pattern: str) -> Optional[str]:
    """Why this Python, which may be older than the host's, cannot use the pattern."""
    try:
        return None if re.compile(pattern).groups else "its pattern has no group"
    except re.error as error:
        return f"this Python cannot read its pattern: {error}"
