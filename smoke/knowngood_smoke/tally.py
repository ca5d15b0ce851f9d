"""A user's check that runs pytest or unittest passes only if some test did, on some rank."""

import re
from typing import Dict, List, NamedTuple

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
