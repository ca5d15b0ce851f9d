"""One launch of this node's ranks, watched in lockstep with the other nodes."""

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import time
from typing import Any, Callable, Dict, List, Mapping, Optional, Sequence

from knowngood_smoke import space
from knowngood_smoke.metrics import Metrics
from knowngood_smoke.outcomes import TIMED_OUT, Outcome, blame, failed_by_itself
from knowngood_smoke.output import Output
from knowngood_smoke.peers import Peers
from knowngood_smoke.processes import ProcessTree, die_with_parent
from knowngood_smoke.summaries import Summaries
from knowngood_smoke.watchdog import pipe

_TICK = 0.05
_CHUNK = 1 << 16
_GRACE = 3.0
_TIME_TO_END = 10.0


class _Rank:
    """The supervisor's end of a rank's pipes, and what has come through them."""

    def __init__(self, folder: str, local_rank: int, rank: int, metrics: Mapping[str, str]) -> None:
        self.rank = rank
        self.metrics = Metrics(metrics)
        self.summaries = Summaries()
        self.output = Output(f"rank {rank}")
        self.pipes = {}
        for kind in ("events", "output", "steps"):
            os.mkfifo(pipe(folder, kind, local_rank))
            # Open at both ends, a pipe neither blocks the other side's open nor reports an end of file.
            self.pipes[kind] = os.open(pipe(folder, kind, local_rank), os.O_RDWR | os.O_NONBLOCK)
        self.events: Dict[str, Any] = {}
        self.last_event_at = 0.0
        self._unfinished = b""

    def read(self) -> bool:
        """Whether an event came. Events are read before output, so that what preceded one is not missed."""
        *lines, self._unfinished = (self._unfinished + _read_available(self.pipes["events"])).split(b"\n")
        for line in lines:
            self.events.update(json.loads(line.decode()))
            self.last_event_at = time.monotonic()
        data = _read_available(self.pipes["output"])
        self.output.feed(data)
        self.summaries.feed(data)
        self.metrics.feed(data)
        return bool(lines)

    def outcome(self, goal: str, started: float) -> Optional[Outcome]:
        """How the step ended on this rank, or None if it is still running."""
        seconds = max(0.0, self.last_event_at - started)
        code = self.events.get("code")
        if goal == "pid":
            return Outcome(self.rank, "passed") if self.events else None
        if goal == "code" and code == 0:
            return Outcome(self.rank, "passed", seconds=seconds)
        if code is not None:
            facts = {"excerpt": self.output.excerpt()}
            return Outcome(self.rank, "failed", self.output.describe_exit(code), seconds, facts=facts)
        if goal == "answer" and "answer" in self.events:
            return Outcome(self.rank, seconds=seconds, alive=True, **self.events["answer"])
        return None


class Job:
    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        folder: str,
        ranks: Sequence[int],
        peers: Peers,
        metrics: Optional[Mapping[str, str]] = None,
    ) -> None:
        self._folder, self._peers = folder, peers
        self._processes = ProcessTree()
        self._ranks = [
            _Rank(folder, local_rank, rank, metrics or {}) for local_rank, rank in enumerate(ranks)
        ]
        self._output = Output("launcher")
        self._space = space.Watch()
        self._pipe, self._writer = os.pipe()
        os.set_blocking(self._pipe, False)
        self._launcher = subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=self._writer,
            stderr=self._writer,
            start_new_session=True,
            preexec_fn=die_with_parent,
        )

    def run_step(self, step: str, limit: float, coupled: bool, goal: str = "answer") -> List[Outcome]:
        """Sends a step to this node's workers, and returns the outcomes on all nodes."""
        for rank in self._ranks:
            rank.events.pop("answer", None)
            rank.output.finish()
            os.write(rank.pipes["steps"], step.encode() + b"\n")
        return self.wait(goal, limit, coupled)

    def wait(
        self, goal: str, limit: float, coupled: bool, is_decided: Optional[Callable[[bool], bool]] = None
    ) -> List[Outcome]:
        """The outcomes on all nodes, once each rank has a ``pid``, an ``answer`` or an exit ``code``.

        ``is_decided`` is told whether this node's ranks have ended, and must answer alike on all nodes. Once
        it says yes, the ranks have a short time left.
        """
        started, self._space = time.monotonic(), space.Watch()
        while True:
            exit_code = self._launcher.poll()
            self._read(_TICK)
            mine = [rank.outcome(goal, started) or self._orphaned(rank, exit_code) for rank in self._ranks]
            reports = self._peers.exchange([mine, time.monotonic() - started])
            everyone = [Outcome(*each) if each else None for outcomes, _ in reports for each in outcomes]
            ended = [each for each in everyone if each]
            elapsed = max(seconds for _, seconds in reports)
            if is_decided and is_decided(all(mine)):
                limit, is_decided = elapsed + _TIME_TO_END, None
            # Once a rank has failed, the others get time to fail in the same way, and no more.
            shorter = [2 * each.seconds + _GRACE for each in ended if coupled and failed_by_itself(each)]
            if len(ended) < len(everyone) and elapsed < min([limit, *shorter]):
                continue
            if len(ended) < len(everyone):
                reports = self._peers.exchange(self._interrupt(mine, limit, elapsed))
                ended = [Outcome(*each) for outcomes in reports for each in outcomes]
            if goal != "pid":
                for rank in self._ranks:
                    rank.output.finish()
            own = [rank.rank for rank in self._ranks]
            return [self._space.explain(each) if each.rank in own else each for each in blame(ended, coupled)]

    def printed_tests(self) -> List[Dict[str, Any]]:
        """What the output of this node's ranks says of tests, in the form of the hooks' records."""
        return [record for rank in self._ranks for record in rank.summaries.records()]

    def metrics(self) -> List[Dict[str, List[Optional[float]]]]:
        """The numbers that each of this node's ranks printed."""
        return [rank.metrics.finish() for rank in self._ranks]

    def kill(self) -> None:
        self._processes.kill()

    def close(self) -> None:
        """Kill every process of the job, and remove its folder."""
        self.kill()
        self._launcher.poll()
        self._read(0)
        self._output.finish()
        for rank in self._ranks:
            rank.output.finish()
        rank_pipes = [each for rank in self._ranks for each in rank.pipes.values()]
        for descriptor in (self._pipe, self._writer, *rank_pipes):
            os.close(descriptor)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _orphaned(self, rank: _Rank, code: Optional[int]) -> Optional[Outcome]:
        """A failure for a rank whose launcher has exited with ``code``, or None while that still runs."""
        if code is None:
            return None
        detail = f"torch's launcher {self._output.describe_exit(code)}"
        return Outcome(rank.rank, "failed", detail, facts={"excerpt": self._output.excerpt()})

    def _interrupt(self, outcomes: List[Optional[Outcome]], limit: float, elapsed: float) -> List[Outcome]:
        """Abort the ranks that have not finished. As they die, faulthandler says where they were."""
        running = [
            rank for rank, outcome in zip(self._ranks, outcomes) if not outcome and "pid" in rank.events
        ]
        for rank in running:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(rank.events["pid"], signal.SIGABRT)
        deadline = time.monotonic() + _GRACE
        while time.monotonic() < deadline and not all("code" in rank.events for rank in running):
            self._read(_TICK)

        def stuck(rank: _Rank) -> Outcome:
            status = "waiting" if rank.output.was_waiting() else "hung"
            detail = f"{TIMED_OUT} {limit:g} s{rank.output.place()}"
            return Outcome(rank.rank, status, detail, elapsed, facts={"excerpt": rank.output.excerpt()})

        return [outcome or stuck(rank) for rank, outcome in zip(self._ranks, outcomes)]

    def _read(self, duration: float) -> None:
        """Take in output until an event comes or the time is up, however much output there is."""
        pipes = [self._pipe, *(rank.pipes[kind] for rank in self._ranks for kind in ("events", "output"))]
        deadline = time.monotonic() + duration
        while True:
            select.select(pipes, [], [], min(space.INTERVAL, max(0.0, deadline - time.monotonic())))
            self._space.look()
            self._output.feed(_read_available(self._pipe))
            events = [rank.read() for rank in self._ranks]
            if any(events) or time.monotonic() >= deadline:
                return


def _read_available(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, _CHUNK)
    except BlockingIOError:
        return b""
