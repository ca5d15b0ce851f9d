"""The rules by which texts, numbers, outcomes and times are compared. All readings are made up."""

import math
import random

import pytest

from knowngood.compare import printed, timing
from knowngood.compare.distance import Limits, gaps
from knowngood.compare.events import Event, keyed
from knowngood.compare.outcomes import compare_outcomes
from knowngood.compare.runs import Run
from knowngood.core.errors import InputError
from knowngood.matrix.plan import plan_text


def differs(before, after, tolerance=None, about=(), place="a.py:1"):
    sides = (
        keyed(
            {
                "main": printed.expand(
                    [Event("text", "a.py:1", 1, place=place, text=text, about=about)], versions
                )
            }
        )
        for text, versions in ((before, {"1.13.1", "11.7", "1.0"}), (after, {"2.1.2", "12.1", "2.0"}))
    )
    return bool(Limits(tolerance or {}).unexplained(gaps(*sides)))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("drew 3", "drew 4"),
        ("checksum 123456789", "checksum 123456790"),
        ("accuracy 0.9", "accuracy 0.8"),
        ("weight 0.290", "weight 0.292"),
        ("result 1.0", "result 2.0"),
        ("x=-0.5", "x=0.5"),
        ("out nan", "out 0.0"),
        ("equal True", "equal False"),
        ("the cat sat", "the dog sat"),
        ("ids [1, 2]", "ids [1, 2, 3]"),
        ("mean 0.3 min 0.1", "mean 0.4 min 0.1"),
        ("ms_ssim 0.91", "ms_ssim 0.95"),
        ("torch 1.13.1 gives 0.29", "torch 2.1.2 gives 0.51"),
        ("loss 0.5 in 1.2 s", "loss 0.6 in 1.2 s"),
        ("tensor([0.2900], grad_fn=<A>)", "tensor([0.5080], grad_fn=<A>)"),
    ],
)
def test_printed_results_differ(before, after):
    assert differs(before, after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("loss 0.1234", "loss 0.1235"),
        ("sum 1234.56789", "sum 1234.56912"),
        ("error 1.2e-07", "error 2.4e-07"),
        ("torch 1.13.1+cu117, cuda 11.7", "torch 2.1.2+cu121, cuda 12.1"),
        ("2026-01-02 10:11:12,345 INFO step 1", "2026-01-03 11:12:13,456 INFO step 1"),
        ("took 0.3", "took 15.0"),
        ("epoch 1 (0.2s, 512 img/s, 300 MB)", "epoch 1 (0.4s, 256 img/s, 400 MB)"),
        ("saved to /tmp/knowngood-a1/out/x.pt", "saved to /tmp/knowngood-b2/out/x.pt"),
        ("[0.5, 1.5]", "[np.float32(0.5), np.float32(1.5)]"),
        ("tensor(1., grad_fn=<AddmmBackward>)", "tensor(1., grad_fn=<AddmmBackward0>)"),
        ("Net(\n  (0): GELU()\n)", "Net(\n  (0): GELU(approximate='none')\n)"),
    ],
)
def test_rounding_times_paths_and_versions_do_not(before, after):
    assert not differs(before, after)


def test_the_source_says_when_a_bare_number_is_a_version_or_a_time():
    assert not differs("1.0", "2.0", about=("version",)) and not differs("0.3", "15.0", about=("time",))
    assert differs("1.0 0.29", "2.0 0.51", about=("version",))


def test_a_branch_for_each_release_is_compared_with_the_other():
    def run(place, value):
        return keyed({"main": [Event("output", "Net", 1, place=place, values=(value,), norm=value)]})

    assert gaps(run("a.py:3", 1.0), run("a.py:5", 1.0)) == []
    assert [each.size for each in gaps(run("a.py:3", 1.0), run("a.py:5", 2.0))] == [0.5]


def test_a_library_may_print_other_lines_but_not_other_numbers():
    assert not differs("loading 3 shards", "reading 4 files", place=None)
    assert differs("{'eval_loss': 0.5}", "{'eval_loss': 0.6}", place=None)


def test_a_tolerance_replaces_the_default_in_both_directions():
    assert not differs("x 0.50", "x 0.52", {"value": 0.05}) and differs("x 0.1234", "x 0.1235", {"value": 0})


def test_a_tolerance_is_read_as_a_share_and_a_misspelt_one_is_refused(tmp_path):
    def read(table):
        text = '[matrix]\ntorch = "2.1.2"\n[[smoke.check]]\nname = "a"\ncommand = "true"\n'
        return plan_text(f"{text}tolerance = {table}", tmp_path / "matrix.toml").smoke.checks[0].tolerance

    assert read('{ value = 1e-3, time = "25%" }') == (("time", 0.25), ("value", 0.001))
    for table, message in (
        ("{ vaule = 1 }", "value"),
        ("{ time = -1 }", "0 or more"),
        ("{ time = nan }", "0 or"),
    ):
        with pytest.raises(InputError, match=message):
            read(table)


def outcomes(first, before, after):
    def run(letter):
        status = {"P": "passed", "F": "failed"}.get(letter)
        return Run("passed", tests={"t": status} if status else {})

    differences, undecided = compare_outcomes("unit", run(first), [*map(run, before)], [*map(run, after)])
    return [(each.name, each.before, each.after) for each in differences], bool(undecided)


def test_a_test_differs_only_if_it_does_so_in_every_run():
    assert outcomes("P", "PP", "FF") == ([("t", "passed", "failed")], False)
    assert outcomes("P", "PP", "--") == ([("t", "passed", "missing")], False)
    assert outcomes("F", "FF", "FF") == ([], False)
    assert outcomes("P", "PP", "FP") == outcomes("F", "PP", "PP") == ([], True)


def sequential(ratio, noise, draw):
    """The verdict of pairs that are added until they decide. One run in ten is disturbed."""

    def reading(factor):
        return timing.Reading("time", factor * math.exp(draw.gauss(0, noise)) * draw.choice([1] * 9 + [1.5]))

    before, after = [], []
    for _ in range(timing.MOST_PAIRS):
        before.append(reading(1))
        after.append(reading(ratio))
        if (verdict := timing.judge("seconds", before, after, {}).verdict) != "noisy":
            break
    return verdict


@pytest.mark.parametrize("noise", [0.01, 0.05, 0.2])
def test_looking_after_each_pair_raises_few_false_alarms_and_clears_few_slowdowns(noise):
    draw = random.Random(0)
    assert [sequential(1, noise, draw) for _ in range(200)].count("differs") <= 4
    assert [sequential(1.15, noise, draw) for _ in range(200)].count("same") <= 4


def test_a_slowdown_of_15_percent_is_found_on_a_quiet_host():
    draw = random.Random(0)
    assert [sequential(1.15, 0.02, draw) for _ in range(100)].count("differs") >= 95


def test_a_change_near_the_smallest_that_counts_is_not_cleared_without_an_interval():
    def verdict(*after):
        before = [timing.Reading("time", 0.013, 0.0012)] * len(after)
        return timing.judge("step_seconds", before, [timing.Reading("time", it) for it in after], {}).verdict

    assert (verdict(0.0139, 0.0141, 0.0137, 0.0152), verdict(0.0131, 0.0128)) == ("noisy", "same")
