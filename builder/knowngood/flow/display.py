"""What each cell is doing, on standard error: a live view on a terminal, and plain lines elsewhere."""

import os
import time

from rich.console import Console, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from knowngood.core.redact import hide
from knowngood.core.text import one_line
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.levels import judge
from knowngood.flow.journal import Journal

DETAIL_SECONDS = 15
_STYLES = {"failed": "red", "error": "yellow", "flaky": "yellow"}


def clock(seconds: float) -> str:
    return f"{int(seconds // 60)}:{int(seconds % 60):02}"


class Display:
    def __init__(self, total: int | None) -> None:
        """A search has no total. It may lock a cell now and test it later, so it never calls one done."""
        self._console = Console(stderr=True, highlight=False, soft_wrap=True)
        self._began = time.monotonic()
        self._total, self._finished = total, 0
        self._active: dict[str, tuple[str, float]] = {}
        self._said: dict[str, float] = {}
        self._spinner = Spinner("dots")
        self._live = Live(
            console=self._console, get_renderable=self._view, transient=True, refresh_per_second=4
        )

    def __enter__(self) -> "Display":
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def say(self, message: str, style: str = "") -> None:
        line = one_line(hide(message))
        self._console.print(Text(f"[{clock(time.monotonic() - self._began)}] {line}", style))

    def show(self, cell: str, doing: str) -> None:
        """What follows a comma is a detail. In a log, a new detail gets a line only now and then."""
        now = time.monotonic()
        before, since = self._active.get(cell, ("", now))
        self._active[cell] = doing, since
        is_same_work = doing.partition(",")[0] == before.partition(",")[0]
        is_due = not is_same_work or now - self._said.get(cell, now) >= DETAIL_SECONDS
        if doing != before and is_due and not self._console.is_terminal:
            self._said[cell] = now
            self.say(f"{cell}: {doing}")

    def forget(self, cell: str) -> None:
        self._active.pop(cell, None)

    def finish(self, journal: Journal, criteria: PassCriteria) -> None:
        """Tells what came of the work done in this run. The table tells the rest."""
        self._finished += 1
        if not (active := self._active.pop(journal.cell.id, None)):
            return
        statuses = [(r.level, judge(r, criteria).status) for r in journal.added if r.stage == "smoke"]
        parts = [f"{level} {status}" for level, status in statuses if status != "not-run"]
        found = [str(status) for _, status in statuses]
        if journal.problem:
            parts.append(f"{journal.problem.status}: {journal.problem.reason}")
            found.append(journal.problem.status)
        style = next((style for status, style in _STYLES.items() if status in found), "")
        if parts or self._total is not None:
            took = clock(time.monotonic() - active[1])
            self.say(f"{journal.cell.id}: {', '.join(parts) or 'done'} ({took})", style)
        attempts = (attempt for result in journal.added for attempt in result.attempts)
        for name, why in dict.fromkeys(pair for attempt in attempts for pair in attempt.not_run.items()):
            self.say(f"{journal.cell.id}: {name} did not run: {why.reason}", "yellow")
        for folder in journal.outputs:
            self.say(f"{journal.cell.id}: what {folder.name} wrote is in {os.path.relpath(folder)}")

    def _view(self) -> RenderableType:
        view = Table.grid(padding=(0, 2))
        now = time.monotonic()
        for cell, (doing, since) in list(self._active.items()):
            view.add_row(self._spinner, Text(cell, "bold"), Text(doing), Text(clock(now - since), "dim"))
        view.add_row(
            "",
            Text(
                "searching" if self._total is None else f"{self._finished} of {self._total} cells done", "dim"
            ),
            "",
            Text(clock(now - self._began), "dim"),
        )
        return view
