"""Find the first error of a log, known or not, looking past those that only follow from another."""

import re
from enum import IntEnum

from msgspec import Struct

from knowngood.explain.catalogue import symptoms
from knowngood.explain.window import Window


class Weight(IntEnum):
    RAISED = 0
    """An exception or a compiler's error."""
    LOGGED = 1
    SYMPTOM = 2


class Error(Struct, frozen=True):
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
        (Weight.RAISED, rb"StopIteration(?=[\r\n]|\Z)"),
        (Weight.LOGGED, rb"ERROR(?<!\wERROR)(?=[]:]| +[|-] )"),
        (Weight.LOGGED, rb"rror(?<![^\n][Ee]rror)(?<=[Ee]rror): (?![\d.]+\s)"),
        (Weight.SYMPTOM, rb"Segmentation fault|Signal \d+ \(SIG"),
        (Weight.SYMPTOM, rb"\(core dumped\)"),
    )
]
# Where a message ends in a log that has lost its line ends.
_NEXT_RECORD = re.compile(
    rb"traceback \(| [\w.]{1,80}(?:error|exception):| \w+:torch\.|\[rank|\d\d:\d\d:\d\d"
)


class FirstError:
    def __init__(self) -> None:
        self.best: Error | None = None

    def look(self, window: Window) -> None:
        for weight, pattern in _FORMS:
            if self._beaten(weight, window.offset + window.start):
                continue
            for match in window.matches(pattern, window.text, repeats=1):
                if self._beaten(weight, window.offset + match.start()):
                    break
                error = _judge(window, match, weight)
                if error and not self._beaten(error.weight, error.offset):
                    self.best = error

    def _beaten(self, weight: Weight, offset: int) -> bool:
        return self.best is not None and (self.best.weight, self.best.offset) <= (weight, offset)


def _judge(window: Window, match: re.Match[bytes], weight: Weight) -> Error | None:
    at, end = match.span()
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
        weight = Weight.SYMPTOM
    return Error(weight, window.offset + at, window.line_number(at), window.quote(at, end))
