import math
import random

import pytest

from knowngood.search.halving import MOST_SKIPS_AT_AN_END, ReleaseOutcome, halve

PASSED = ReleaseOutcome("passed")
FAILED = ReleaseOutcome("failed", "wrong", ("AssertionError",))
OTHERWISE = ReleaseOutcome("failed", "no such name", ("ImportError",))
UNUSABLE = [ReleaseOutcome("impossible"), ReleaseOutcome("flaky"), ReleaseOutcome("broken"), OTHERWISE]


def search(row):
    asked = []

    def outcome_at(position):
        asked.append(position)
        return row[position]

    halved = halve(len(row), outcome_at)
    assert len(asked) == len(set(asked))
    return halved, asked


@pytest.mark.parametrize(("old", "new"), [(PASSED, FAILED), (FAILED, PASSED)])
def test_every_boundary_is_found_within_the_bound(old, new):
    for count in range(2, 70):
        for first_new in range(1, count):
            halved, asked = search([old] * first_new + [new] * (count - first_new))
            assert (halved.ends, halved.is_boundary, halved.skipped) == ((first_new - 1, first_new), True, [])
            assert asked[:2] == [0, count - 1]
            assert len(asked) <= math.log2(count) + 3


def test_with_skips_the_range_is_the_narrowest_that_the_outcomes_allow():
    rng = random.Random(16)
    for _ in range(500):
        count = rng.randrange(3, 40)
        first_new = rng.randrange(1, count)
        row = [PASSED] * first_new + [FAILED] * (count - first_new)
        for position in rng.sample(range(1, count - 1), rng.randrange(count - 1)):
            row[position] = rng.choice(UNUSABLE)
        halved, _ = search(row)
        low = max(position for position, each in enumerate(row) if each == PASSED)
        assert halved.is_boundary and halved.ends == (low, row.index(FAILED))
        assert set(range(low + 1, row.index(FAILED))) <= set(halved.skipped)
        assert all(row[position] in UNUSABLE for position in halved.skipped)


def test_ends_that_agree_are_no_boundary_whatever_lies_between():
    halved, asked = search([PASSED, FAILED, FAILED, PASSED])
    assert (halved.is_boundary, asked) == (False, [0, 3])
    assert not search([FAILED, PASSED, OTHERWISE])[0].is_boundary


def test_an_end_with_no_outcome_gives_way_to_its_neighbour():
    impossible = [ReleaseOutcome("impossible")] * 5
    halved, _ = search([*impossible, PASSED, FAILED, FAILED, ReleaseOutcome("broken")])
    assert (halved.ends, halved.skipped) == ((5, 6), [0, 1, 2, 3, 4, 8])


def test_it_gives_up_on_a_cell_that_breaks_with_every_release():
    halved, asked = search([ReleaseOutcome("broken")] * 30)
    assert halved.ends is None and len(asked) == MOST_SKIPS_AT_AN_END


def test_failures_with_one_known_cause_are_alike_however_they_are_raised():
    first, second = (
        ReleaseOutcome("failed", "", (kind,), "numpy-abi") for kind in ("ImportError", "RuntimeError")
    )
    assert search([PASSED, first, second])[0].ends == (0, 1)
    assert search([PASSED, second._replace(cause="other"), second])[0].skipped == [1]
