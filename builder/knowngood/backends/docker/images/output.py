"""Reading BuildKit's plain output for one step: whether it is stored and, if not, who is to blame."""

import re
from collections import defaultdict, deque

from knowngood.core.errors import KnowngoodError
from knowngood.core.faults import blame_step

_LINE = re.compile(r"#(\d+) (?:\d+\.\d+ )?(.*)")
_HEADING = re.compile(r"\[[\w-]* *\d+/\d+\] ")


class BuildOutput:
    """BuildKit numbers the tasks of a build, and starts each line with ``#`` and the number of its task."""

    def __init__(self) -> None:
        self._lines: defaultdict[str, deque[str]] = defaultdict(lambda: deque(maxlen=400))
        self._failed: str | None = None
        self._export: str | None = None
        self.is_exported = False
        """Whether the engine has stored the whole outcome of the build."""

    def read(self, line: str) -> None:
        found = _LINE.match(line)
        task, text = found.groups() if found else ("", line.rstrip())
        if _HEADING.match(text):
            return
        if line.startswith(f"#{task} exporting to "):
            self._export = task
        elif task == self._export and text.startswith("DONE "):
            self.is_exported = True
        if line.startswith(f"#{task} ERROR: ") and not self._failed:
            self._failed = task
        if text and text != "...":
            self._lines[task].append(text)

    def blame(self, failure: str | None) -> KnowngoodError:
        """The error to raise. ``failure`` is what the step says of the cell if its own command fails."""
        lines = list(self._lines[self._failed or ""])
        has_exited = bool(self._failed) and "exit code: " in lines[-1]
        own = [line for line in lines if not line.startswith("ERROR: executor failed")] or lines
        return blame_step(own, failure if has_exited else None, "\n".join(lines))
