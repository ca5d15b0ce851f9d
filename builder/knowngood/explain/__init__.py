"""Name the cause of a failure from its log."""

from collections import deque
from collections.abc import Iterator

from knowngood.explain.scan import Diagnosis, scan
from knowngood.explain.text import read, tidy
from knowngood.facts.causes import Finding

__all__ = ["Diagnosis", "LogFile", "diagnose", "examine"]

_PIECES_KEPT = 4


def examine(text: str) -> Diagnosis:
    return scan([tidy(text.encode(errors="replace"))])


def diagnose(text: str) -> list[Finding]:
    """The known causes that the text shows, likeliest first."""
    return list(examine(text).findings)


class LogFile:
    """A log or report that is read only once, since it may be standard input."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._head: list[bytes] = []
        self._tail: deque[bytes] = deque(maxlen=_PIECES_KEPT)

    def diagnose(self) -> Diagnosis:
        return scan(self._pieces())

    def kept(self) -> str:
        """After ``diagnose``, about the first and the last megabyte: where an environment is printed."""
        return b"".join([*self._head, *self._tail]).decode(errors="replace")

    def _pieces(self) -> Iterator[bytes]:
        for piece in read(self._name):
            (self._head if len(self._head) < _PIECES_KEPT else self._tail).append(piece)
            yield piece
