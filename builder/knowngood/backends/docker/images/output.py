"""Reading BuildKit's plain output for one step: how far it is and, after a failure, who is to blame."""

import re
from collections import defaultdict, deque

from knowngood.core.errors import CellFailure, HostError, KnowngoodError
from knowngood.core.faults import host_fault

_LINE = re.compile(r"#(\d+) (?:\d+\.\d+ )?(.*)")
_HEADING = re.compile(r"\[[\w-]* *\d+/\d+\] ")
_PROGRESS = re.compile(r"compiled (\d+/\d+)")
_DECISIVE = re.compile(r"\berror\b|Error\b|undefined|fatal", re.IGNORECASE)


class BuildOutput:
    """BuildKit numbers the tasks of a build, and starts each line with ``#`` and the number of its task."""

    def __init__(self) -> None:
        self._lines: defaultdict[str, deque[str]] = defaultdict(lambda: deque(maxlen=400))
        self._failed: str | None = None
        self._export: str | None = None
        self.is_exported = False
        """Whether the engine has stored the whole outcome of the build."""

    def read(self, line: str) -> str | None:
        """Takes one line. If it says how many files are compiled, returns that, as ``12/80``."""
        found = _LINE.match(line)
        task, text = found.groups() if found else ("", line.rstrip())
        if _HEADING.match(text):
            return None
        if line.startswith(f"#{task} exporting to "):
            self._export = task
        elif task == self._export and text.startswith("DONE "):
            self.is_exported = True
        if line.startswith(f"#{task} ERROR: ") and not self._failed:
            self._failed = task
        if text and text != "...":
            self._lines[task].append(text)
        progress = _PROGRESS.match(text)
        return progress[1] if progress else None

    def blame(self, failure: str | None) -> KnowngoodError:
        """The error to raise. ``failure`` is what the step says of the cell if its own command fails."""
        lines = list(self._lines[self._failed or ""])
        own = [line[:400] for line in lines if not line.startswith("ERROR: executor failed")] or lines
        decisive = [line for line in own if _DECISIVE.search(line) and not line.startswith("ERROR: process")]
        excerpt = "\n".join(dict.fromkeys([*decisive[:6], *own[-8:]]))
        if fault := host_fault("\n".join(lines), excerpt):
            return fault
        # Anything but an exit status from the step's own command is the engine's doing.
        if failure and self._failed and "exit code: " in lines[-1]:
            return CellFailure(f"{failure}: {decisive[0]}" if decisive else failure, None, excerpt)
        return HostError("the build broke off at a step that does not depend on the cell", None, excerpt)
