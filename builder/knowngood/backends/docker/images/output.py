"""Reading BuildKit's plain output: what it is doing now and, after a failure, who is to blame."""

import re
from collections import defaultdict, deque

from knowngood.core.errors import CellFailure, HostError, KnowngoodError
from knowngood.core.faults import host_fault

_LINE = re.compile(r"#(\d+) (?:\d+\.\d+ )?(.*)")
_STEP = re.compile(r"\[[\w-]* *\d+/\d+\] (.*)")
_PROGRESS = re.compile(r"compiled (\d+/\d+)")
_DECISIVE = re.compile(r"\berror\b|Error\b|undefined|fatal", re.IGNORECASE)
# The only steps in which a cell can be at fault. All others install files that the lock has already found.
_OWN_STEPS = {
    "python /knowngood/mmcv_setup.py": "mmcv does not compile",
    "--prefix /built": "a package that has no wheel does not build",
    "exit code: 86": "mmcv's compiled ops do not load",
}


class Output:
    def __init__(self) -> None:
        self._commands: dict[str, str] = {}
        self._lines: defaultdict[str, deque[str]] = defaultdict(lambda: deque(maxlen=400))
        self._failed: str | None = None
        self._export: str | None = None
        self.is_exported = False
        """Whether the engine has stored the whole outcome of the build."""

    def read(self, line: str) -> str | None:
        """Takes one line, and returns what to show if that has changed."""
        found = _LINE.match(line)
        step, text = found.groups() if found else ("", line.rstrip())
        if header := _STEP.match(text):
            self._commands[step] = header[1]
            return None
        if line.startswith(f"#{step} exporting to "):
            self._export = step
        elif step == self._export and text.startswith("DONE "):
            self.is_exported = True
        if step and text.startswith("ERROR: ") and line.startswith(f"#{step} ERROR") and not self._failed:
            self._failed = step
        if text and text != "...":
            self._lines[step].append(text)
        progress = _PROGRESS.match(text)
        return f"compiling mmcv, {progress[1]} files" if progress else None

    def blame(self) -> KnowngoodError:
        lines = list(self._lines[self._failed or ""])
        own = [line[:400] for line in lines if not line.startswith("ERROR: executor failed")] or lines
        decisive = [line for line in own if _DECISIVE.search(line) and not line.startswith("ERROR: process")]
        excerpt = "\n".join(dict.fromkeys([*decisive[:6], *own[-8:]]))
        if fault := host_fault("\n".join(lines), excerpt):
            return fault
        command = self._commands.get(self._failed or "", "")
        # Anything but an exit status from the step's own command is the engine's doing.
        if lines and "exit code: " in lines[-1]:
            for mark, reason in _OWN_STEPS.items():
                if mark in command or lines[-1].endswith(mark):
                    return CellFailure(f"{reason}: {decisive[0]}" if decisive else reason, None, excerpt)
        return HostError("the build broke off at a step that does not depend on the cell", None, excerpt)
