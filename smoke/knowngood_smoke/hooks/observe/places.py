"""The statement of the project's code that a frame is running."""

import contextlib
import functools
import linecache
import os
import re
import tokenize
from types import FrameType
from typing import Dict, List, Optional, Tuple

from knowngood_smoke.hooks import lacks
from knowngood_smoke.hooks.records import printable

_CLOCK = re.compile(r"\b(time|perf_counter|process_time|monotonic|default_timer|now)(_ns)?\(\)|timeit\(")
_ASSIGNMENT = re.compile(r"\s*([\w.]+)\s*(?:\+?=(?!=)|\.append\()(.*)", re.DOTALL)


@functools.lru_cache(maxsize=None)
def _statements(path: str) -> Dict[int, Tuple[int, str]]:
    """For each line, the first line and the text of its statement. Pythons differ in which line they name."""
    lines = linecache.getlines(path)
    if path == "<string>":
        with open("/proc/self/cmdline", errors="replace") as stream:
            lines = stream.read().partition("\0-c\0")[2].partition("\0")[0].splitlines(True)
    found, first = {}, 0
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(functools.partial(next, iter(lines), "")):
            if token.type in (tokenize.NEWLINE, tokenize.ENDMARKER) and first:
                statement = first, "".join(lines[first - 1 : token.end[0]])
                found.update(dict.fromkeys(range(first, token.end[0] + 1), statement))
                first = 0
            elif not first and token.string.strip() and token.type != tokenize.COMMENT:
                first = token.start[0]
    return found


def own_place(frame: Optional[FrameType]) -> Optional[str]:
    """As ``train.py:12``. None if the code is Python's or an installed package's."""
    if frame is None or lacks.is_installed(frame.f_code.co_filename):
        return None
    path, line = frame.f_code.co_filename, frame.f_lineno
    name = "python -c" if path == "<string>" else printable(os.path.basename(path))
    return f"{name}:{_statements(path).get(line, (line, ''))[0]}"


@functools.lru_cache(maxsize=None)
def topics(path: str, line: int) -> List[str]:
    """Whether the statement deals with a ``version``, and with a ``time`` that was read from a clock."""
    statements = _statements(path)
    text, durations = statements.get(line, (0, ""))[1], set()
    for _, each in sorted(set(statements.values())):
        assigned = _ASSIGNMENT.match(each)
        if assigned and re.search(r"-|timeit\(", assigned.group(2)) and _CLOCK.search(assigned.group(2)):
            durations.add(assigned.group(1))
    has_time = _CLOCK.search(text) or durations.intersection(re.findall(r"[\w.]+", text))
    return [topic for topic, has in (("version", "version" in text.lower()), ("time", has_time)) if has]
