"""Judges a user's check from its exit statuses, its output and what the hooks saw, on all nodes alike."""

from typing import Any, Dict, List

from knowngood_smoke import metrics, steps, tally
from knowngood_smoke.hooks import records
from knowngood_smoke.job import Job
from knowngood_smoke.outcomes import Outcome
from knowngood_smoke.peers import Peers
from knowngood_smoke.settings import Settings, UserCheck

_NOT_SEEN = "it ended with no sign that a Python script had loaded its imports"


class Findings:
    def __init__(self, check: UserCheck, settings: Settings, peers: Peers, path: str) -> None:
        self._check, self._settings, self._peers = check, settings, peers
        self._reader = records.Reader(path)
        self.training = steps.Training(check.steps, self._reader, peers)
        self.entry: Dict[str, Any] = {}
        """What the check's entry in the report has besides its ranks."""

    def judge(self, outcomes: List[Outcome], job: Job) -> List[Outcome]:
        nodes = self.training.summaries()
        if self._check.start:
            outcomes = self._on_each_node(outcomes, self._judge_start)
        else:
            outcomes = self._judge_run(outcomes, nodes, job)
        outcomes = self._read_metrics(outcomes, job)
        if self._settings.world_size > 1 and not self._check.on_every_rank:
            outcomes = self._require_ranks(outcomes, nodes)
        return outcomes

    def _on_each_node(self, outcomes: List[Outcome], judge: Any) -> List[Outcome]:
        """For a check with one outcome on each node, which only that node can judge."""
        return [Outcome(*each) for each in self._peers.exchange(judge(outcomes[self._settings.node_rank]))]

    def _judge_start(self, outcome: Outcome) -> Outcome:
        """A command may start several scripts, each of which must start."""
        ends = [each for each in self._reader.records if "start" in each]
        for status in ("failed", "skipped", "passed"):
            details = [each["detail"] for each in ends if each["start"] == status]
            if details and (outcome.status == "passed" or "before any parser or work" in details[0]):
                return outcome._replace(status=status, detail=details[0])
        return outcome._replace(status="failed", detail=_NOT_SEEN) if outcome.status == "passed" else outcome

    def _judge_run(
        self, outcomes: List[Outcome], nodes: List[List[steps.Summary]], job: Job
    ) -> List[Outcome]:
        seen = [each for each in self._reader.records if "pid" not in each] or job.printed_tests()
        tallies = [tally.Tally(*each) for each in self._peers.exchange(tally.count(seen))]
        if self._check.steps or not any(each.runners for each in tallies):  # A test may diverge on purpose.
            everyone = [rank for node in nodes for rank in node]
            self._measure(steps.measures(everyone))
            if self._check.on_every_rank:
                nodes = [[it for it in everyone if (it["rank"] or 0) == each.rank] for each in outcomes]
            return self.training.judge(outcomes, nodes)
        if self._check.pytest is not None:
            tests = tally.Tests(seen)
            self.entry.update(tests=tests.outcomes, all_tests_ran=tests.all_ran)
            outcomes = self._on_each_node(outcomes, tests.judge)
        elif self._check.observe is not None:  # A comparison names each test, whatever has started them.
            self.entry.update(
                tests=tally.Tests([dict({"error": ""}, **it) for it in seen if "test" in it]).outcomes
            )
        return tally.judge(outcomes, tallies)

    def _read_metrics(self, outcomes: List[Outcome], job: Job) -> List[Outcome]:
        """Each series is that of the first rank that printed it."""
        ranks = [rank for node in self._peers.exchange(job.metrics()) for rank in node]
        for name, pattern in self._check.metrics.items():
            series = next((rank[name] for rank in ranks if name in rank), None)
            if series is None:
                note = f"no value of {name}: {metrics.flaw(pattern) or 'its pattern matched no number'}"
                outcomes = [each.noting(note) if each.status == "passed" else each for each in outcomes]
                continue
            self._measure({name: series})
            if series[-1] is None:
                failure: Dict[str, Any] = {
                    "status": "failed",
                    "detail": f"the last value of {name} is not finite",
                }
                outcomes = [
                    each._replace(**failure) if each.status == "passed" else each for each in outcomes
                ]
            elif len(series) == metrics.MOST_VALUES:
                note = f"at most {metrics.MOST_VALUES} values of {name} are kept: the first ones and the last"
                outcomes = [each.noting(note) for each in outcomes]
        return outcomes

    def _measure(self, measures: Dict[str, Any]) -> None:
        if measures:
            self.entry.setdefault("measures", {}).update(measures)

    def _require_ranks(self, outcomes: List[Outcome], nodes: List[List[steps.Summary]]) -> List[Outcome]:
        """A failure stands, since it may have come before the ranks were started."""
        ranks = [{each["rank"] for each in node} - {None} for node in nodes]
        # On several nodes, each must have had a part of one job, and not a job of its own.
        has_ranks = all(ranks) and len(set().union(*ranks)) > (max(map(len, ranks)) if ranks[1:] else 1)
        if (has_ranks and self._check.pytest is None) or any(each.status != "passed" for each in outcomes):
            return outcomes
        self.entry["one_process"] = True
        how = "on each node by itself" if ranks[1:] else "as one process"
        detail = f"it ran {how}, which is no proof of {self._settings.level}"
        return [each._replace(status="skipped", detail=detail) for each in outcomes]
