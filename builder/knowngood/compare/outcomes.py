"""Compares what became of a check and of each of its tests."""

from collections.abc import Sequence

from knowngood.compare.runs import Run
from knowngood.evidence.comparison import Difference, Undecided

MISSING = "missing"


def compare_outcomes(
    check: str, first: Run, before: Sequence[Run], after: Sequence[Run]
) -> tuple[list[Difference], list[Undecided]]:
    """``first`` is the run of the baseline that wrote the folder which all the others were given."""
    differences, flaky = [], []
    runs = (first, *before, *after)
    # Some tests are named after an address or a time, and then have another id in each run.
    tests = dict.fromkeys(name for run in runs for name in run.tests)
    for name in (None, *tests):
        start, *found = (run.status if name is None else run.tests.get(name, MISSING) for run in runs)
        old, new = set(found[: len(before)]), set(found[len(before) :])
        if (
            name
            and [start, *found].count(MISSING) == len(found)
            and start != "failed"
            and "failed" not in found
        ):
            continue
        if len(old) > 1 or len(new) > 1 or (start not in old and start != "passed"):
            flaky.append(name or "the check")
        elif start not in new:
            detail = (
                None if name else next((it.detail for it in (after[0], first) if it.status != "passed"), None)
            )
            if start not in old:
                detail = f"{detail or 'it fails'}. The baseline does the same when it is given its own folder"
            differences.append(Difference(check, "outcome", name or check, start, new.pop(), detail=detail))
        elif start not in old:
            flaky.append(name or "the check")
    if not flaky:
        return differences, []
    more = f" and {len(flaky) - 1} more" if flaky[1:] else ""
    return differences, [
        Undecided(check, "outcome", f"the outcome of {flaky[-1]}{more} changes from run to run")
    ]
