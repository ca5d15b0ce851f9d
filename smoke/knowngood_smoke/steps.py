"""The supervisor's side of ``steps``: when the ranks may end, how each has fared, and what was measured."""

import statistics
from pathlib import Path
from typing import Any, Dict, List, Optional

from knowngood_smoke.hooks import records
from knowngood_smoke.outcomes import TIMED_OUT, Outcome
from knowngood_smoke.peers import Peers
from knowngood_smoke.processes import is_alive

_WARM_UP = 3
_PEAKS = ("peak_memory", "peak_gpu_memory")

Summary = Dict[str, Any]


class _Process:
    """What one process has recorded."""

    def __init__(self) -> None:
        self.latest: Dict[str, Any] = {}
        self.steps: Dict[int, Dict[str, Any]] = {}
        self.skips = 0

    def add(self, record: Dict[str, Any]) -> None:
        self.latest.update(record)
        self.skips += "skipped" in record
        if "step" in record:
            self.steps[record["step"]] = record
            self.latest.pop("status", None)

    def measures(self) -> Dict[str, Any]:
        steps = list(self.steps.values())
        measures: Dict[str, Any] = {name: max((each[name] for each in steps), default=0) for name in _PEAKS}
        if any(each["loss"] is not None for each in steps) or self.latest.get("diverged"):
            measures["loss"] = [each["loss"] for each in steps]
        ends = [each["at"] for each in steps][max(0, min(_WARM_UP, len(steps) // 2) - 1) :]
        if len(ends) > 1:
            measures["step_seconds"] = statistics.median(b - a for a, b in zip(ends, ends[1:]))
        return {name: value for name, value in measures.items() if value}


class Training:
    """``limit`` is None for a check without ``steps``, of whose training only a divergence is recorded."""

    def __init__(self, limit: Optional[int], reader: records.Reader, peers: Peers) -> None:
        self._limit, self._reader, self._peers = limit, reader, peers
        self._processes: Dict[int, _Process] = {}
        self._known = 0

    def _by_rank(self) -> Dict[Optional[int], List[_Process]]:
        """Under None are the processes that are no rank among several."""
        self._reader.read()
        for record in self._reader.records[self._known :]:
            if "pid" in record:
                self._processes.setdefault(record["pid"], _Process()).add(record)
            elif "status" in record:  # Of a Python that a shell script started, and that failed.
                for process in self._processes.values():
                    process.add(record)
        self._known = len(self._reader.records)
        ranks: Dict[Optional[int], List[_Process]] = {}
        for process in self._processes.values():
            ranks.setdefault(process.latest["rank"], []).append(process)
        return ranks

    def is_decided(self, has_ended: bool) -> bool:
        """Whether a rank has failed, or none has a step left to take. If so, it lets them end."""
        ranks = self._by_rank()
        marks = {
            mark for each in self._processes.values() for mark in ("flaw", "complete") if mark in each.latest
        }
        is_settled = bool(ranks) and all(
            any("complete" in each.latest for each in processes)
            or not any(is_alive(each.latest["pid"]) for each in processes)
            for processes in ranks.values()
        )
        nodes = self._peers.exchange([sorted(marks), is_settled or has_ended])
        marks = {mark for theirs, _ in nodes for mark in theirs}
        is_decided = "flaw" in marks or ("complete" in marks and all(settled for _, settled in nodes))
        if is_decided:
            Path(records.stop_file(self._reader.path)).touch()
        return is_decided

    def summaries(self) -> List[List[Summary]]:
        """For each node, one for each rank that the hooks saw, from the process of it that got furthest."""
        mine = []
        for rank, processes in sorted(self._by_rank().items(), key=lambda item: item[0] or 0):
            best = max(
                processes,
                key=lambda it: ("flaw" in it.latest, bool(it.latest.get("diverged")), len(it.steps)),
            )
            mine.append(
                dict(best.latest, rank=rank, step=len(best.steps), skips=best.skips, measures=best.measures())
            )
        return self._peers.exchange(mine)

    def judge(self, outcomes: List[Outcome], ranks: List[List[Summary]]) -> List[Outcome]:
        """``ranks`` has, for each outcome, the ranks that it stands for."""
        flaws = [(it["when"], index) for index, theirs in enumerate(ranks) for it in theirs if "flaw" in it]
        if not flaws:
            return [self._judge(outcome, theirs) for outcome, theirs in zip(outcomes, ranks)]
        # One rank's loss spoils the weights of all, so the earliest flaw is the cause.
        first, culprit = min(flaws)
        judged = []
        for outcome, theirs in zip(outcomes, ranks):
            flaw = next((it["flaw"] for it in theirs if it.get("when") == first), None)
            victim = f"stopped by the failure of rank {outcomes[culprit].rank}"
            judged.append(outcome._replace(status="failed" if flaw else "victim", detail=flaw or victim))
        return judged

    def _judge(self, outcome: Outcome, ranks: List[Summary]) -> Outcome:
        diverged = next((it["diverged"] for it in ranks if it.get("diverged")), None)
        steps, skips = (
            min((it["step"] for it in ranks), default=0),
            max((it["skips"] for it in ranks), default=0),
        )
        skipped = f"; the gradient scaler skipped {skips} more" if skips else ""
        if ranks and all("complete" in it for it in ranks):
            # A failure on the way out is of our making. One before that is worth a note, and no more.
            is_own = outcome.status == "failed" and not outcome.detail.startswith(TIMED_OUT)
            note = (
                f"after those it {outcome.detail}"
                if is_own and not any("ending" in it for it in ranks)
                else ""
            )
            return outcome._replace(status="passed", detail=f"trained for {_steps(steps)}{skipped}").noting(
                note
            )
        if outcome.status == "passed" and diverged:
            return outcome._replace(status="failed", detail=f"{diverged}, and is not finite from there on")
        if not self._limit or outcome.status == "victim":
            return outcome
        if outcome.status != "passed":
            return outcome.noting(f"it had taken {steps} of {_steps(self._limit)}{skipped}")
        if not steps:
            return outcome._replace(
                status="failed", detail=f"it ended before its first optimizer step{skipped}"
            )
        taken = f"{steps} of {_steps(self._limit)}{skipped}"
        for rank in (it for it in ranks if "complete" not in it):
            if "status" in rank:
                detail = f"a Python that it started exited with status {rank['status']} after {taken}"
                return outcome._replace(status="failed", detail=detail)
            if "handler" in rank:
                detail = (
                    f"it ended after {taken}, in a `try` that hides any error ({rank['handler']}). "
                    f"If its log shows none, set steps = {steps}"
                )
                return outcome._replace(status="failed", detail=detail)
        return outcome._replace(detail=f"it ended by itself after {taken}")


def _steps(count: int) -> str:
    return f"{count} step{'' if count == 1 else 's'}"


def measures(ranks: List[Summary]) -> Dict[str, Any]:
    """The loss and the time of the first rank that trained, and the peaks of the largest."""
    each_rank = [each["measures"] for each in ranks if each["measures"]]
    peaks = {name: max(each.get(name, 0) for each in each_rank) for name in _PEAKS} if each_rank else {}
    return {**(each_rank or [{}])[0], **{name: value for name, value in peaks.items() if value}}
