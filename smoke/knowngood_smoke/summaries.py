"""Reads the summaries that pytest and unittest print.

The hooks do not reach a Python that ignores or replaces PYTHONPATH, as ``PYTHONPATH=src pytest`` in a
Makefile does. Its output is then all that tells whether a test ran.
"""

import re
from typing import Dict, List

_COLOUR = re.compile(rb"\x1b\[[\d;]*m|\r(?=\n)")
_OVERLAP = 2048
_UNITTEST = re.compile(
    r"(?P<before>^[.sxuEF]*\n)?^-{70}\nRan (?P<ran>\d+) tests? in \d+\.\d{3}s\n\n"
    r"(?:OK|NO TESTS RAN|FAILED)(?: \((?P<counts>.*)\))?\n",
    re.MULTILINE,
)
# What -v prints for a pass.
_UNITTEST_OK = re.compile(r"^test\w* \([\w.]+\)(\n.*)? \.\.\. ok\n", re.MULTILINE)
_PYTEST = re.compile(
    r"^(?:=+ )?((?:no tests (?:ran|collected)|[\d/]+ [a-z]+)[a-z\d ,()]*) in \d+\.\d\d(?:s| seconds)"
    r"(?: \([\d:]+\))?(?: =+)?\n",
    re.MULTILINE,
)
# A line like pytest's summary counts only after its header, its marks of progress or its list of tests.
_PYTEST_BEGAN = re.compile(
    r"^(=+ test session starts =+|[.sxXFE]+( +\[ *\d+%\])?|\S+\.py::\S.*)\n",
    re.MULTILINE,
)
# With -qq these marks are all that it prints.
_MARKS = re.compile(r"^([.sxXFE]+) +\[ *\d+%\]\n", re.MULTILINE)
_HINTS = (b" in ", b"%]", b"session starts", b"\ns\n", b"ss\n", b" ok\n")
_BY_MARK = {"s": "skipped", "x": "xfailed", "F": "failed", "E": "failed"}
_BY_COUNT = {"skipped": "skipped", "expected failures": "xfailed", "failures": "failed", "errors": "failed"}


class Summaries:
    """What one rank's output says. It comes in pieces, and a summary may be anywhere in it."""

    def __init__(self) -> None:
        self._end = b"\n"
        self._pytest_began = self._unittest_passed = False
        self._seen: Dict[str, Dict[str, str]] = {}

    def records(self) -> List[Dict[str, str]]:
        """As the hooks write them, but with one for each outcome that occurred, and not for each test."""
        return list(self._seen.values())

    def feed(self, data: bytes) -> None:
        if not data:
            return
        data = self._end + data
        self._end = data[-_OVERLAP:]
        if not any(hint in data for hint in _HINTS):
            return
        # The first line may be the end of a longer one.
        text = _COLOUR.sub(b"", data).decode(errors="replace").partition("\n")[2]
        self._pytest_began |= bool(_PYTEST_BEGAN.search(text))
        for marks in _MARKS.findall(text):
            self._add("pytest", "passed" if set(marks) & set(".X") else _BY_MARK[marks[0]])
        for summary in _PYTEST.findall(text) if self._pytest_began else []:
            self._add(
                "pytest", *re.findall(r"(?<!no tests )\b(?:collected|deselected|skipped|x?failed)", summary)
            )
            if re.search(r"\d x?passed", summary):
                self._add("pytest", "passed")
        self._unittest_passed |= bool(_UNITTEST_OK.search(text))
        for found in _UNITTEST.finditer(text):
            counts = dict(each.split("=") for each in re.findall(r"[a-z][a-z ]*=\d+", found["counts"] or ""))
            self._add("unittest", *(_BY_COUNT[name] for name in counts if name in _BY_COUNT))
            # A class that is skipped whole counts as a skip and not as a test, so the marks are read too.
            self._unittest_passed |= "." in (found["before"] or "")
            if self._unittest_passed or int(found["ran"]) > sum(map(int, counts.values())):
                self._add("unittest", "passed")

    def _add(self, runner: str, *outcomes: str) -> None:
        self._seen[runner] = {"runner": runner}
        self._seen.update({outcome: {"outcome": outcome} for outcome in outcomes})
