"""What became of a check's tests. With pytest or unittest it passes only if a test did, on some rank."""

import re
from typing import Any, Dict, List, NamedTuple, Set

from knowngood_smoke.hooks.records import printable
from knowngood_smoke.outcomes import Outcome

_FILES = "The check's folder holds only its script and what its `files` names, so name the tests there"
# The statuses with which the runners say that there was nothing to run, also as make passes them on.
_NOTHING_TO_RUN = re.compile(r"exited with status ([45]\b|2: make.* Error [45]$)")
_IN_WORDS = {
    "skipped": "skipped",
    "xfailed": "expected to fail",
    "deselected": "deselected",
    "collected": "only collected",
}


class Tally(NamedTuple):
    runners: List[str]
    outcomes: List[str]
    """Each outcome that some test ended with."""
    reason: str
    """The reason that was given for the first skip."""


def count(records: List[Dict[str, str]]) -> Tally:
    """Sums up what the hooks of one node recorded."""
    outcomes = {each["outcome"] for each in records if "outcome" in each}
    if outcomes - {"collected"}:
        outcomes.discard("collected")
    reason = next((each["reason"] for each in records if each.get("reason")), "")
    return Tally(
        sorted({each["runner"] for each in records if "runner" in each}), sorted(outcomes), reason[:200]
    )


def judge(outcomes: List[Outcome], tallies: List[Tally]) -> List[Outcome]:
    """The ranks' outcomes, given the tallies of all nodes. An exit status of 0 is not enough for a pass."""
    runners = " and ".join(sorted({runner for tally in tallies for runner in tally.runners}))
    seen = {outcome for tally in tallies for outcome in tally.outcomes}
    if not runners or "passed" in seen:
        return outcomes
    if "failed" in seen:
        complaint = f"{runners} passed no test and reported a failure, although the check exited with 0"
    elif seen:
        how = " or ".join(words for outcome, words in _IN_WORDS.items() if outcome in seen)
        reason = next((f" ({tally.reason})" for tally in tallies if tally.reason), "")
        complaint = f"{runners} passed no test: all were {how or ' or '.join(sorted(seen))}{reason}"
    else:
        complaint = f"{runners} found no test. {_FILES}"
    if all(each.status == "passed" for each in outcomes):
        status = "skipped" if seen == {"skipped"} else "failed"
        return [each._replace(status=status, detail=complaint) for each in outcomes]
    # Any other failure has a cause of its own, which stays first.
    return [
        each._replace(detail=f"{complaint}\n{each.detail}")
        if _NOTHING_TO_RUN.match(each.detail) and "failed" not in seen
        else each
        for each in outcomes
    ]


class Tests:
    """The outcome of each of pytest's tests on this node."""

    def __init__(self, records: List[Dict[str, Any]]) -> None:
        self.outcomes: Dict[str, str] = {}
        self._errors: Dict[str, str] = {}
        seen: Dict[str, Set[str]] = {}
        running: Dict[str, bool] = {}
        for record in records:
            name = printable(record.get("test", "")) or "."
            if "running" in record:
                running[name] = record["running"]
            elif "error" in record or record.get("outcome") in ("collected", "deselected"):
                seen.setdefault(name, set()).add(record["outcome"])
                if record["outcome"] == "failed":
                    self._errors.setdefault(name, record["error"])
        unfinished = [name for name, is_running in running.items() if is_running]
        for name in unfinished:
            self._errors.setdefault(name, "it did not finish")
        for name, outcomes in seen.items():
            if outcomes & {"passed", "skipped", "xfailed"}:
                self.outcomes[name] = "passed" if "passed" in outcomes else "skipped"
        self.outcomes.update(dict.fromkeys(self._errors, "failed"))
        self.all_ran = all(name in self.outcomes or "deselected" in it for name, it in seen.items())

    def judge(self, outcome: Outcome) -> Outcome:
        """The outcome, with the first failed test in its detail. No exit status makes up for one."""
        if not self._errors:
            if outcome.status == "passed" and self.outcomes and not self.all_ran:
                return outcome._replace(
                    status="failed", detail="pytest ended before it had run all its tests"
                )
            return outcome
        name, error = next(iter(self._errors.items()))
        detail = f"{len(self._errors)} of {len(self.outcomes)} tests failed, first {name[:300]}: {error}"
        # Status 1 says only that a test failed.
        has_more = outcome.status != "passed" and not outcome.detail.startswith("exited with status 1:")
        return outcome._replace(status="failed", detail=f"{detail}\n{outcome.detail}" if has_more else detail)
