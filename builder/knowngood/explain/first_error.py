"""Find the first error of a log, known or not, looking past those that only follow from another."""

import re
from enum import IntEnum

from msgspec import Struct

from knowngood.explain.catalogue import symptoms
from knowngood.explain.window import Window


class Weight(IntEnum):
    """How likely a line is to be the real error, likeliest first."""

    RAISED = 0
    """An exception or a compiler's error."""
    LOGGED = 1
    SYMPTOM = 2
    FRAGMENT = 3
    """A traceback that is cut off before its exception."""


class ErrorLine(Struct, frozen=True):
    weight: Weight
    offset: int
    line_number: int
    line: str


# Each starts with a literal, which the regex engine finds quickly; the look-behinds follow it.
_FORMS = [
    (weight, re.compile(pattern))
    for weight, pattern in (
        (Weight.RAISED, rb"Error(?<=\wError)(?::(?!:)(?! *[\d.]+\s)|(?=[\r\n]|\Z))"),
        (Weight.RAISED, rb"Exception(?<![:.]Exception)(?::(?!:)|(?=[\r\n]|\Z))"),
        (Weight.RAISED, rb"error(?:(?<=: error)|(?<=fatal error)|(?<=\w\.error)) ?: "),
        (Weight.RAISED, rb"what\(\): "),
        # Whatever ends a plain traceback, such as StopIteration or socket.timeout.
        (
            Weight.RAISED,
            rb'", line \d+, in \S{1,80}\n(?:    .{0,400}\n){1,3}(?!Traceback)(\w[\w.]{3,80})(?:: |\n)',
        ),
        (Weight.LOGGED, rb"ERROR(?<!\wERROR)(?=[]:]| +[|-] )"),
        (Weight.LOGGED, rb"rror(?<![^\n][Ee]rror)(?<=[Ee]rror): (?![\d.]+\s)"),
        (Weight.SYMPTOM, rb"Segmentation fault|Signal \d+ \(SIG"),
        (Weight.SYMPTOM, rb"\(core dumped\)"),
        (Weight.SYMPTOM, rb"Killed(?<![^\n]Killed)(?=\n|\Z)"),
        (Weight.FRAGMENT, rb"Traceback \(most recent call last\)"),
    )
]
# Where a message ends in a log that has lost its line ends.
_NEXT_RECORD = re.compile(
    rb"traceback \(| [\w.]{1,80}(?:error|exception):| \w+:torch\.|\[rank|\d\d:\d\d:\d\d"
)


class FirstError:
    def __init__(self) -> None:
        self.best: ErrorLine | None = None

    def look(self, window: Window) -> None:
        for weight, pattern in _FORMS:
            if self._has_better(weight, window.offset + window.start):
                continue
            for match in window.matches(pattern, window.text, repeats=1):
                if self._has_better(weight, window.offset + match.start()):
                    break
                error = _as_error(window, match, weight)
                if error and not self._has_better(error.weight, error.offset):
                    self.best = error

    def _has_better(self, weight: Weight, offset: int) -> bool:
        return self.best is not None and (self.best.weight, self.best.offset) <= (weight, offset)


def _as_error(window: Window, match: re.Match[bytes], weight: Weight) -> ErrorLine | None:
    at, end = match.span(match.lastindex or 0)
    start, stop = window.bounds(at)
    lead = window.folded[max(start, at - 80) : at]
    if re.search(rb"\b(?:except|raise|class|import|as) [\w., (]*$", lead):
        return None
    if window.is_source(at, end) or window.is_survived(at, end):
        return None
    if window.text[end - 1 : stop].strip() == b":":
        # The message is on the next line.
        end = stop = window.bounds(min(stop + 1, len(window.text)))[1]
    rest = _NEXT_RECORD.split(window.folded[at : min(stop, at + 1000)], maxsplit=1)[0]
    if symptoms().search(b" ".join(lead.rsplit(b" ", 2)[-2:]) + rest):
        weight = max(weight, Weight.SYMPTOM)
    return ErrorLine(weight, window.offset + at, window.line_number(at), window.quote(at, end))
