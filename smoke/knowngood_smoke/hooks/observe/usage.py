"""The time and the memory that a process spends on its work, apart from importing installed packages."""

import os
import re
import sys
import threading
import time
from typing import Any, Dict, List, Tuple

from knowngood_smoke.hooks import lacks
from knowngood_smoke.hooks.observe import seeds

_WARM_UP = 3
_MOST_STEPS = 100_000
_MOST_IMPORTS = 2_000

Moment = Tuple[float, float]
"""The system's monotonic clock, and the seconds for which the main thread has so far waited for a core."""


class Usage:
    def __init__(self) -> None:
        # Kept from the start, since a test may replace these functions with mocks.
        self._open, self._read, self._close, self._clock = os.open, os.read, os.close, time.monotonic
        self._began = self._now()
        self._imports: List[Tuple[Moment, Moment]] = []
        self._imported = self._memory()[0]
        """Bytes that Python itself and the imports hold."""
        self._peak = 0
        self._is_importing = False
        self._steps: List[Moment] = []

    def has_gpu(self) -> bool:
        return bool(getattr(sys.modules.get("torch.cuda"), "_initialized", False))

    def begin(self, bootstrap: Any) -> None:
        """Python calls ``_find_and_load`` for each module that is not loaded yet."""
        find_and_load, main = bootstrap._find_and_load, threading.get_ident()

        def measured(name: str, *args: Any) -> Any:
            is_outermost = not self._is_importing and threading.get_ident() == main
            if not is_outermost or name in sys.modules or _is_own(name):
                return find_and_load(name, *args)
            self._is_importing, began, held = True, self._now(), self._note_peak()
            try:
                with seeds.importing():
                    return find_and_load(name, *args)
            finally:
                self._imported += max(0, self._memory()[0] - held)
                if len(self._imports) < _MOST_IMPORTS:
                    self._imports.append((began, self._now()))
                self._is_importing = False

        bootstrap._find_and_load = measured

    def end_step(self) -> None:
        if len(self._steps) < _MOST_STEPS:
            self._steps.append(self._now())

    def summary(self) -> Dict[str, Any]:
        ended = self._now()
        self._note_peak()
        warm = max(0, min(_WARM_UP, len(self._steps) // 2) - 1)
        ends = self._steps[warm:]
        walls = sorted(b[0] - a[0] for a, b in zip(ends, ends[1:]))
        running = sorted(b[0] - a[0] - (b[1] - a[1]) for a, b in zip(ends, ends[1:]))
        cuda: Any = sys.modules.get("torch.cuda")
        gpus = range(cuda.device_count() if self.has_gpu() else 0)
        return {
            "span": (self._began, ended),
            "left_out": self._imports + ([(self._steps[0], ends[0])] if ends else []),
            "steps": len(walls),
            "step_seconds": [each[len(each) // 2] for each in (walls, running) if each],
            "peak_memory": self._peak,
            "peak_gpu_memory": max((cuda.max_memory_allocated(each) for each in gpus), default=0),
        }

    def _proc(self, name: str) -> bytes:
        try:
            descriptor = self._open(f"/proc/self/{name}", os.O_RDONLY)
        except OSError:
            return b""
        try:
            return self._read(descriptor, 1 << 14)
        finally:
            self._close(descriptor)

    def _now(self) -> Moment:
        waited = self._proc("schedstat").split()[1:2]
        return self._clock(), int(waited[0]) / 1e9 if waited else 0.0

    def _memory(self) -> Tuple[int, int]:
        """Resident bytes, now and at their peak, without mapped files such as torch's own code."""
        status = dict(re.findall(rb"(VmRSS|VmHWM|RssFile):\s*(\d+)", self._proc("status")))
        now, peak, files = (int(status.get(name, 0)) << 10 for name in (b"VmRSS", b"VmHWM", b"RssFile"))
        return now - files, peak - files

    def _note_peak(self) -> int:
        now, peak = self._memory()
        self._peak = max(self._peak, peak - self._imported)
        return now


def _is_own(name: str) -> bool:
    """Whether the module is the project's, whose import may be the very work."""
    top = name.partition(".")[0]
    if top in sys.modules:
        module = vars(sys.modules[top]) if hasattr(sys.modules[top], "__dict__") else {}
        path = module.get("__file__") or next(iter(module.get("__path__", ())), None)
        return isinstance(path, str) and not lacks.is_installed(path)
    folders = (
        each or "." for each in sys.path if isinstance(each, str) and not lacks.is_installed(each + "/")
    )
    return any(os.path.exists(f"{folder}/{top}{end}") for folder in folders for end in (".py", "/"))
