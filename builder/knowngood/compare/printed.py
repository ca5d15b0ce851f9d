"""Turns printed text into events: its words, and each number that may be a result.

What the project's own code prints must agree word for word. In any other text, such as a library's log, only
the numbers of the lines that both runs have are compared. Times, dates, paths and versions are left out.
"""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import replace

from knowngood.compare.events import Event
from knowngood.core.text import without_escapes

_NUMBER = r"(?:(?<![\w.])[-+])?(?<![\w.])(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?:nan|inf)\b)"
_TIME = (
    r"time|timing|took|taken|elapsed|duration|latency|runtime|seconds|secs?|ms|speed|throughput|fps"
    r"|per_s(?:ec(?:ond)?)?"
)
_MEMORY = r"mem|memory|rss|ram|vram|[kmg]i?b"
_ENDING = r"(?:_s|_used|_usage|_peak|_total|(?:_per_|/)\w+)?"
_UNIT = (
    r"(?:[mµun]?s|(?:milli|micro)?sec(?:ond)?s?|min(?:ute)?s?(?! [-\d])|hours?|[KMG]i?B|fps"
    r"|\w+ ?(?:/|per )s(?:ec(?:ond)?)?)\b"
)
_NO_RESULT = re.compile(
    "|".join(
        [
            r"grad_fn=<\w+>|\bnp\.\w+(?=\()|\b0x[0-9a-f]{6,}",  # Parts of a repr.
            r"(?<![\w.)\]])(?:\w+:/)?(?:/[\w.+@~-]+){2,}/?(?::\d+)?",  # A path or a URL.
            r"\b\d{4}[-/]\d\d[-/]\d\d|\b\d\d/\d\d(?= \d\d:)|\b\d+:\d\d(?::\d\d(?:[.,]\d+)?)?\b(?!\.)",
            r"\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec) +\d+,? +\d{4}",
            rf"{_NUMBER} ?{_UNIT}(?! ?[=:])",
            rf"(?i:(?<![a-z])(?:{_TIME}|{_MEMORY}|pid|port){_ENDING}[^\w\n]{{1,5}}?{_NUMBER})",
        ]
    )
)
_DOTTED = re.compile(r"(?<![\w.])v?(\d+(?:\.\d+)+)((?:[+.]?[a-z]\w*)*)")
_NAMES_VERSION = re.compile(r"(?i)(version|python|torch\w*|cuda|cudnn|numpy)\W{0,4}$")
_TOKEN = re.compile(rf"({_NUMBER})|[^\W\d]\w*")
_REPR = re.compile(r"\b[A-Z]\w*(?:\(| [({]\n)")
_TOPICS = {
    kind: re.compile(rf"(?i)(?<![a-z])(?:{words}){_ENDING}$")
    for kind, words in (("time", _TIME), ("memory", _MEMORY))
}


def topic_of(metric: str) -> str | None:
    """``time`` or ``memory``, if the metric's name says that it is one and so cannot repeat exactly."""
    return next((kind for kind, words in _TOPICS.items() if words.search(metric)), None)


def expand(events: Iterable[Event], versions: Collection[str]) -> Iterator[Event]:
    """The events, with those of text taken apart. ``versions`` are those of the cell's packages."""
    pending: list[Event] = []
    for event in events:
        if pending and (event.kind, event.name) != ("text", pending[0].name):
            yield from _of_pieces(pending, versions)
            pending = []
        if event.kind != "text":
            yield event
            continue
        pending.append(event)
        if (event.text or "").endswith(("\n", "\r")):
            yield from _of_pieces(pending, versions)
            pending = []
    if pending:
        yield from _of_pieces(pending, versions)


def _of_pieces(pieces: Sequence[Event], versions: Collection[str]) -> Iterator[Event]:
    """``print`` writes each of its arguments by itself."""
    first, text = pieces[0], without_escapes(" ".join(each.text or "" for each in pieces))

    def without_version(found: re.Match[str]) -> str:
        is_named = "version" in first.about or _NAMES_VERSION.search(
            text, max(0, found.start() - 20), found.start()
        )
        is_installed = is_named and any(f"{each}.".startswith(f"{found[1]}.") for each in versions)
        return "\0" if found[1].count(".") > 1 or is_installed else found[0]

    cleaned = _NO_RESULT.sub(" ", _DOTTED.sub(without_version, text))
    if "version" in first.about and "\0" not in cleaned:
        cleaned = re.sub(r"\b\d{4,5}\b|\(\d+(, \w+)+\)|\w+_info\(.*\)", "\0", cleaned)  # As 8902, or (3, 10).
    if first.place and "\0" not in cleaned and not _REPR.search(cleaned):
        words, numbers = _tokens(cleaned)
        yield replace(first, text=words, line=text.strip())
        if len(numbers) > 1 or "time" not in first.about:
            yield from _numbers(replace(first, name=f"{first.place} {words}", line=text.strip()), numbers)
        return
    for line in re.split(r"[\r\n]", cleaned):
        words, numbers = _tokens(line)
        if "warn" not in words.lower() and "%|" not in line:  # The last is a progress bar.
            yield from _numbers(replace(first, name=words, place=None, line=line.strip()), numbers)


def _tokens(text: str) -> tuple[str, list[str]]:
    found = list(_TOKEN.finditer(text))
    return " ".join("#" if each[1] else each[0] for each in found), [each[1] for each in found if each[1]]


def _numbers(base: Event, numbers: Sequence[str]) -> Iterator[Event]:
    for position, text in enumerate(numbers):
        dtype = "int" if text.lstrip("+-").isdecimal() else ""
        yield number(
            replace(base, kind="printed", part=str(position), text=None, dtype=dtype),
            float(text),
            last_place(text),
        )


def number(base: Event, value: float | None, unit: float) -> Event:
    """``None`` stands for any value that is not finite."""
    if value is None or not math.isfinite(value):
        signs = (value is None or math.isnan(value), value == math.inf, value == -math.inf)
        return replace(base, values=(0.0,), not_finite=tuple(map(int, signs)))
    return replace(base, values=(value,), norm=abs(value), mean=value, unit=unit)


def last_place(text: str) -> float:
    """What one more in the last digit is worth, if the number has digits enough for that to be rounding."""
    mantissa, _, exponent = text.lower().partition("e")
    whole, _, decimals = mantissa.partition(".")
    has_enough = len(decimals) >= 3 or (decimals and len((whole + decimals).lstrip("+-0")) >= 4)
    return 10.0 ** max(-300, min(300, int(exponent or 0) - len(decimals))) if has_enough else 0.0
