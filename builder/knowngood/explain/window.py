"""A stretch of a log, and what the text around a match says about it."""

import re
from collections.abc import Iterable, Iterator

from knowngood.explain.catalogue import fold, harmless

NEAR = 4000
"""How far from a match its context reaches, in bytes."""
_LEAD = 300
_LONGEST_LINE = 1200

_LEVEL = re.compile(
    rb"(?<!nccl )warning\b|(?<!nccl )(?<![\w.])warn\b|(?<![\w./-])(?:info|debug)\b(?![./=_])"
    rb"|\[w\d* |: [iw] (?:tensorflow|external)/|(?<!\S)[iw]\d{4} \d\d:|\b(?:note|hint|tip):"
)
_IN_PROSE = re.compile(rb"(?<=[a-z] )(?:info|debug) ")
_RAISED = re.compile(
    rb"\b[\w.]{0,80}(?:error|exception) ?:|what\(\):|\b(?:error|critical|fatal)\b(?= *[]|-])"
)
_TRACEBACK = re.compile(rb"traceback \(|file '[^']*', line \d|warn(?:ings\.warn)?\(")
_SURVIVED = re.compile(
    rb"(?:fail(?:ed)?|unable|not able) to (?:load|import|open)"
    rb"|(?:could ?n[o']t|can ?not) (?:be )?(?:load|import)"
    rb"|dlerror|plugin|optional|falling back|fall ?back|retry|skipp|ignor|disabl|continuing"
)
_CARRIED_ON = re.compile(
    rb"\b(?:falling back|retrying|will retry|skipping (?:this |the )?(?:batch|step|sample)|continuing with)"
)
_QUOTING = re.compile(rb"(?:^|[:(\[\],'-]|\b(?:with|due to|of|caught|got|raised|after|on)) *$")
_NEW_RECORD = re.compile(rb"\[rank\d+\]|\d\d:\d\d:\d\d")
_SOURCE = re.compile(
    rb"\braise [\w.]+\( *[fr]?'[^']*$"
    rb"|\b(?:if you (?:see|get|hit|encounter|run into|meet)|in case of|to avoid|to prevent)\b[^.]{0,60}$"
    rb"|(?:\w ?= ?|\bif |\bin )[\[(]? *(?:'[^']*', *)*[fr]?'[^']{0,80}$"
)
# The reason for a skipped check, in the smoke suite's log and in its JSON report.
_SKIPPED = re.compile(rb" skipped on rank \d+: [^:]*$|'status': 'skipped', 'detail': '[^']*$")
_COMMENT = re.compile(rb"#(?<![#\w]#) [^#]{0,80}$")
_LISTING = re.compile(rb" *(?:-+> *|\xe2\x94\x82 +(?:\xe2\x9d\xb1 +)?)\d+ ")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Window:
    """Matches that start in ``start:end`` belong to this window; the rest of it is their context."""

    def __init__(self, text: bytes, start: int, end: int, offset: int, lines_before: int) -> None:
        self.text = text
        self.folded = fold(text)
        self.start = start
        self.end = end
        self.offset = offset
        self._lines_before = lines_before

    def matches(self, pattern: re.Pattern[bytes], text: bytes, repeats: int) -> Iterator[re.Match[bytes]]:
        """At most ``repeats`` of the matches whose surroundings differ only in their numbers."""
        seen: dict[bytes, int] = {}
        for match in pattern.finditer(text, self.start):
            at = match.start()
            if at >= self.end:
                return
            floor = max(at - 120, 0)
            key = text[max(text.rfind(b"\n", floor, at), floor) : at + 60].translate(None, b"0123456789")
            seen[key] = count = seen.get(key, 0) + 1
            if count <= repeats:
                yield match

    def line_number(self, at: int) -> int:
        return self._lines_before + self.text.count(b"\n", 0, at) + 1

    def lead(self, at: int) -> bytes:
        return self.folded[max(at - _LEAD, 0) : at]

    def around(self, at: int) -> bytes:
        return self.folded[max(at - NEAR, 0) : at + NEAR]

    def bounds(self, at: int) -> tuple[int, int]:
        """The line that holds the position, as far as the context reaches."""
        floor, ceiling = max(at - NEAR, 0), min(at + NEAR, len(self.text))
        start = max(self.text.rfind(b"\n", floor, at), self.text.rfind(b"\r", floor, at), floor - 1) + 1
        ends = (self.text.find(b"\n", at, ceiling), self.text.find(b"\r", at, ceiling))
        return start, min((end for end in ends if end >= 0), default=ceiling)

    def is_raised(self, at: int) -> bool:
        """Whether an exception's name comes just before, or ends a line a little above."""
        above = self.text[max(at - _LEAD, 0) : at]
        return bool(re.search(rb"[a-z]error: [^.]{0,40}$", self.lead(at)) or re.search(rb"Error: ?\n", above))

    def is_source(self, at: int, end: int) -> bool:
        """Whether the words are a line of a program, a config or advice, and not something that happened."""
        start = self.bounds(at)[0]
        lead = self.folded[max(start, at - _LEAD) : at]
        if _SOURCE.search(lead) and not re.search(rb"(?:msg|message|err|error|exception)='[^']*$", lead):
            return True
        listed = _COMMENT.search(lead) or _LISTING.match(lead)
        return listed is not None and not _RAISED.search(lead[listed.start() :] + self.folded[at:end])

    def is_skipped_check(self, at: int) -> bool:
        return bool(_SKIPPED.search(self.folded, max(self.bounds(at)[0], at - _LEAD), at))

    def is_survived(self, at: int, end: int) -> bool:
        """Whether the words are in a warning or a notice, after which the program went on."""
        start, stop = self.bounds(at)
        floor = max(start, at - _LEAD)
        levels = self._levels(floor, at)
        flattened = stop - start > _LONGEST_LINE or len(self._levels(start, stop)) > 1
        tail = b"" if flattened else self.folded[end:stop]
        excuse = harmless().search(self.folded, max(floor, at - 100), min(stop, end + 100))
        # Where line ends are lost, words well after the match belong to the next message.
        if excuse and not (flattened and excuse.start() > end + 30):
            return True
        if _CARRIED_ON.search(tail):
            return True
        if not levels:
            return False
        level = levels[-1]
        between = self.folded[level.end() : end]
        if _TRACEBACK.search(between) or _NEW_RECORD.search(between, 20):
            return False
        raised = _RAISED.search(between)
        message = between[: raised.start() if raised else at - level.end()]
        if _SURVIVED.search(message[-160:]):
            return True
        warned = level[0].startswith((b"warn", b"[w"))
        if raised:
            return warned and bool(_QUOTING.search(message))
        return not flattened or len(message) < (120 if warned else 25)

    def _levels(self, start: int, stop: int) -> list[re.Match[bytes]]:
        """The words that give a log record's level. In "error fetching version info" there is none."""
        found = _LEVEL.finditer(self.folded, start, stop)
        return [it for it in found if not _IN_PROSE.match(self.text, it.start())]

    def quote(self, at: int, end: int) -> str:
        """The line of a match; of a very long line, the part around it."""
        start, stop = self.bounds(at)
        if stop < end:
            stop = self.bounds(end)[1]
        if stop - start > _LONGEST_LINE:
            floor = max(start, at - _LEAD)
            raised = [m.start() for m in _RAISED.finditer(self.folded, floor, end) if m.start() <= at]
            if at - start > _LEAD:
                start = raised[-1] if raised else self.text.find(b" ", at - 120, at) + 1 or at
            stop = min(stop, end + _LEAD)
        lines = self.text[start:stop].decode(errors="replace").splitlines()
        return _UNPRINTABLE.sub("", " ".join(line.strip() for line in lines)).strip()


def windows(pieces: Iterable[bytes]) -> Iterator[Window]:
    """Overlapping windows, in one of which each position of the stream lies with its context."""
    text, start, offset, lines = b"", 0, 0, 0
    for piece in pieces:
        if len(text) > 4 * NEAR:
            end = len(text) - NEAR
            yield Window(text, start, end, offset, lines)
            dropped = end - NEAR
            lines += text.count(b"\n", 0, dropped)
            text, start, offset = text[dropped:], NEAR, offset + dropped
        text += piece
    yield Window(text, start, len(text), offset, lines)
