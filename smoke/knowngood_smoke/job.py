"""One launch of this node's ranks, watched in step with the other nodes."""

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import time
from typing import Any, Dict, List, Mapping, Optional, Sequence

from knowngood_smoke.minder import pipe
from knowngood_smoke.outcomes import TIMED_OUT, Outcome, blame, failed_by_itself
from knowngood_smoke.output import Output
from knowngood_smoke.peers import Peers
from knowngood_smoke.processes import Family, die_with_parent

_TICK = 0.05
_CHUNK = 1 << 16
_GRACE = 3.0


class _Rank:
    """The supervisor's end of a rank's pipes, and what has come through them."""

    def __init__(self, folder: str, local_rank: int, rank: int) -> None:
        self.rank = rank
        self.output = Output(f"rank {rank}")
        self.pipes = {}
        for kind in ("events", "output", "orders"):
            os.mkfifo(pipe(folder, kind, local_rank))
            # Open at both ends, a pipe neither blocks the other side's open nor reports an end of file.
            self.pipes[kind] = os.open(pipe(folder, kind, local_rank), os.O_RDWR | os.O_NONBLOCK)
        self.heard: Dict[str, Any] = {}
        self.heard_at = 0.0
        self._unfinished = b""

    def read(self) -> bool:
        """Whether there was an event. They are read first, so that the output before one is not missed."""
        *lines, self._unfinished = (self._unfinished + _available(self.pipes["events"])).split(b"\n")
        for line in lines:
            self.heard.update(json.loads(line.decode()))
            self.heard_at = time.monotonic()
        self.output.feed(_available(self.pipes["output"]))
        return bool(lines)

    def outcome(self, goal: str, started: float) -> Optional[Outcome]:
        seconds = max(0.0, self.heard_at - started)
        code = self.heard.get("code")
        if goal == "pid":
            return Outcome(self.rank, "passed") if self.heard else None
        if goal == "code" and code == 0:
            return Outcome(self.rank, "passed", seconds=seconds)
        if code is not None:
            facts = {"excerpt": self.output.excerpt()}
            return Outcome(self.rank, "failed", self.output.describe_exit(code), seconds, facts=facts)
        if goal == "answer" and "answer" in self.heard:
            return Outcome(self.rank, seconds=seconds, alive=True, **self.heard["answer"])
        return None


class Job:
    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], folder: str, ranks: Sequence[int], peers: Peers
    ) -> None:
        self._folder, self._peers = folder, peers
        self._family = Family()
        self._ranks = [_Rank(folder, local_rank, rank) for local_rank, rank in enumerate(ranks)]
        self._output = Output("launcher")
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

    def order(self, order: str, limit: float, coupled: bool, goal: str = "answer") -> List[Outcome]:
        for rank in self._ranks:
            rank.heard.pop("answer", None)
            rank.output.finish()
            os.write(rank.pipes["orders"], order.encode() + b"\n")
        return self.wait(goal, limit, coupled)

    def wait(self, goal: str, limit: float, coupled: bool) -> List[Outcome]:
        """The outcomes on all nodes, once each rank has a ``pid``, an ``answer`` or an exit ``code``."""
        started = time.monotonic()
        while True:
            gone = self._launcher.poll()
            self._read(_TICK)
            mine = [rank.outcome(goal, started) or self._orphaned(rank, gone) for rank in self._ranks]
            reports = self._peers.exchange([mine, time.monotonic() - started])
            everyone = [Outcome(*each) if each else None for outcomes, _ in reports for each in outcomes]
            ended = [each for each in everyone if each]
            elapsed = max(seconds for _, seconds in reports)
            # Once a rank has failed, the others get time to fail in the same way, and no more.
            patience = [2 * each.seconds + _GRACE for each in ended if coupled and failed_by_itself(each)]
            if len(ended) < len(everyone) and elapsed < min([limit, *patience]):
                continue
            if len(ended) < len(everyone):
                reports = self._peers.exchange(self._interrupt(mine, limit, elapsed))
                ended = [Outcome(*each) for outcomes in reports for each in outcomes]
            for rank in self._ranks:
                if goal != "pid":
                    rank.output.finish()
            return blame(ended, coupled)

    def close(self) -> None:
        """Kill every process of the job, and remove its folder."""
        self._family.kill()
        self._launcher.poll()
        self._read(0)
        self._output.finish()
        for rank in self._ranks:
            rank.output.finish()
        for descriptor in (
            self._pipe,
            self._writer,
            *(fd for rank in self._ranks for fd in rank.pipes.values()),
        ):
            os.close(descriptor)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _orphaned(self, rank: _Rank, code: Optional[int]) -> Optional[Outcome]:
        if code is None:
            return None
        detail = f"torch's launcher {self._output.describe_exit(code)}"
        return Outcome(rank.rank, "failed", detail, facts={"excerpt": self._output.excerpt()})

    def _interrupt(self, outcomes: List[Optional[Outcome]], limit: float, elapsed: float) -> List[Outcome]:
        """Abort the ranks that have not finished. As they die, faulthandler says where they were."""
        running = [
            rank for rank, outcome in zip(self._ranks, outcomes) if not outcome and "pid" in rank.heard
        ]
        for rank in running:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(rank.heard["pid"], signal.SIGABRT)
        deadline = time.monotonic() + _GRACE
        while time.monotonic() < deadline and not all("code" in rank.heard for rank in running):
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
            select.select(pipes, [], [], max(0.0, deadline - time.monotonic()))
            self._output.feed(_available(self._pipe))
            events = [rank.read() for rank in self._ranks]
            if any(events) or time.monotonic() >= deadline:
                return


def _available(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, _CHUNK)
    except BlockingIOError:
        return b""
