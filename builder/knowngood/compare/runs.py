"""One run of a check in one cell, through the cell's backend, and all that came of it."""

import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec.structs import replace

from knowngood.compare import printed
from knowngood.compare.distance import LIGHT
from knowngood.compare.events import Event, Key, Usage, keyed, read_processes
from knowngood.core.errors import HostError, NotRunnable
from knowngood.core.model import Plan, UserCheck
from knowngood.core.text import headline
from knowngood.evidence.record import CheckRun, Problem
from knowngood.evidence.store import outputs_of
from knowngood.trials.backend import Backend, Say
from knowngood.trials.output import append
from knowngood.trials.plan import Observe, Subject, Trial
from knowngood_smoke import transfer

_LARGEST_TEXT = 1 << 20
_RANKS_LINE = re.compile(r"^(?:\[node \d+\] )?\[rank 0\] (.*)", re.MULTILINE)


@dataclass(frozen=True)
class Run:
    status: str
    detail: str = ""
    tests: dict[str, str] = field(default_factory=dict)
    events: dict[Key, Event] = field(default_factory=dict)
    of_workers: dict[Key, Event] = field(default_factory=dict)
    pinned: dict[str, tuple[float, ...]] = field(default_factory=dict)
    metrics: dict[str, list[float | None]] = field(default_factory=dict)
    usages: list[Usage] = field(default_factory=list)
    seconds: float | None = None
    """The whole check's, if it started no Python that could leave its imports out."""
    is_whole: bool = True
    """No part of its trace was lost."""

    def curves(self, process: str | None = None) -> dict[str, list[float | None]]:
        """The loss of this process, or else of the first that has one, and each metric."""
        losses = [(key, each) for key, each in self.events.items() if each.kind == "loss" and not each.folded]
        first = process or min((key.series.process for key, _ in losses), default=None)
        steps = {
            it.step: None if it.not_finite else it.mean for key, it in losses if key.series.process == first
        }
        return ({"loss": list(steps.values())} if steps else {}) | self.metrics


@dataclass
class Side:
    """A cell that is ready to run one check. Each run is appended to ``log``."""

    backend: Backend
    plan: Plan
    subject: Subject
    trial: Trial
    check: UserCheck
    versions: Collection[str]
    log: Path
    show: Say
    baseline: Path | None = None
    runs: int = 0
    seconds: float = 0.0
    _traced: dict[Observe, list[Run]] = field(default_factory=dict)

    def traced(self, observe: Observe, repeat: int = 0) -> Run:
        """A run that is made once, so that a bisection does not repeat the baseline's for each release."""
        made = self._traced.setdefault(observe, [])
        while len(made) <= repeat:
            made.append(self.run(observe))
        return made[repeat]

    def run(self, observe: Observe, keeps: bool = False) -> Run:
        """With ``keeps``, its ``KNOWNGOOD_OUT`` is kept beside the log. Raises if it could not be run."""
        self.runs += 1
        self.show(f"comparing {self.check.name}, run {self.runs}")
        asked = replace(observe, baseline=self.baseline, keeps_all=keeps)
        trial = replace(self.trial, only=(self.check.name,), observe=asked)
        with tempfile.TemporaryDirectory(prefix="knowngood-") as folder:
            log = Path(folder, "run.log")
            log.touch()
            result = self.backend.test(
                self.subject, trial, self.plan.smoke, self.plan.folder, log, lambda _: None
            )
            append(self.log, log.read_bytes())
            self.seconds += result.seconds
            attempt = result.attempts[-1] if result.attempts else None
            problem = result.last_problem or (attempt.not_run.get(self.check.name) if attempt else None)
            found = (
                next((it for it in attempt.checks if it.name == self.check.name), None) if attempt else None
            )
            run = self._failure(problem) if problem or not found else self._read(found, log)
            if keeps:
                shutil.rmtree(self.outputs, ignore_errors=True)
                written = outputs_of(log) / self.check.name
                written.mkdir(parents=True, exist_ok=True)
                shutil.move(written, self.outputs)
        return run

    @property
    def outputs(self) -> Path:
        return outputs_of(self.log) / self.check.name

    def _failure(self, problem: Problem | None) -> Run:
        problem = problem or Problem("error", f"the suite did not run {self.check.name}")
        if problem.status == "failed":
            return Run("failed", problem.reason)
        if problem.status == "not-run":
            raise NotRunnable(f"it cannot run in {self.subject.cell}: {problem.reason}")
        advice = f"This says nothing about the cell. Its log is {self.log}"
        raise HostError(f"{self.subject.cell}: {problem.reason}", advice, problem.excerpt)

    def _read(self, found: CheckRun, log: Path) -> Run:
        worst = min(found.ranks, key=lambda it: ("failed", "victim", "passed", "skipped").index(it.status))
        files = sorted(
            (outputs_of(log) / (found.name + transfer.TRACE)).rglob("*.jsonl"), key=lambda it: it.name
        )
        is_whole = transfer.TRACE_LOST not in worst.detail
        try:
            processes = read_processes(path.read_bytes() for path in files)
        except (ValueError, msgspec.DecodeError):
            processes, is_whole = [], False
        measures = found.measures or {}
        metrics = {name: it for name, _ in self.check.metrics if isinstance(it := measures.get(name), list)}

        main = {each.name: each.events for each in processes if each.events and not each.is_worker}
        pinned = {it.name: it.values for events in main.values() for it in events if it.kind == "pinned"}
        main = {name: [it for it in events if it.kind != "pinned"] for name, events in main.items()}
        if not found.tests:
            main |= dict(_written(outputs_of(log) / found.name))
            if not any(it.kind in LIGHT for events in main.values() for it in events):
                lines = _RANKS_LINE.findall(log.read_text(errors="replace"))  # As a shell prints them.
                main["output"] = [Event("text", "", text="\n".join(lines))]
        else:
            main = {}  # A test runner's own lines are counts and times.
        events = {name: list(printed.expand(each, self.versions)) for name, each in main.items()}
        events["metrics"] = list(_of_metrics(metrics))
        workers = {it.name: printed.expand(it.events, self.versions) for it in processes if it.is_worker}
        return Run(
            "failed" if worst.status == "victim" else worst.status,
            worst.detail if worst.status == "passed" else headline(worst.detail, 400),
            dict(found.tests or {}),
            keyed(events),
            keyed(workers),
            pinned,
            metrics,
            [each.usage for each in processes if each.usage],
            None if processes or self.check.start else worst.seconds,
            is_whole,
        )


def _written(folder: Path) -> Iterator[tuple[str, list[Event]]]:
    """The text files of ``KNOWNGOOD_OUT``, each as if a process had printed it."""
    for path in sorted(folder.rglob("*")):
        if (
            path.is_file()
            and path.stat().st_size <= _LARGEST_TEXT
            and b"\0" not in (data := path.read_bytes())
        ):
            try:
                yield f"file {path.relative_to(folder)}", [Event("text", "", text=data.decode())]
            except UnicodeDecodeError:
                continue


def _of_metrics(metrics: dict[str, list[float | None]]) -> Iterator[Event]:
    for name, values in metrics.items():
        if not printed.topic_of(name):
            # Zeros at the end of a number are lost, so the longest says how they were printed.
            unit = min((it for value in values if (it := printed.last_place(repr(value or 0)))), default=0.0)
            dtype = "int" if all(float(value or 0).is_integer() for value in values) else ""
            for position, value in enumerate(values, 1):
                yield printed.number(Event("metric", name, position, dtype=dtype), value, unit)
