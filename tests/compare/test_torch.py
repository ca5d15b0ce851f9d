"""With a real torch, each planted change is found where it began, and rounding is no difference."""

import shutil
from pathlib import Path

import pytest

from commands import run_knowngood
from compare.forked import Forks
from knowngood.backends.folder.backend import path_of
from knowngood.evidence import comparison
from tiny import NO_ENGINE

pytestmark = pytest.mark.slow

MATRIX = """
[matrix]
python = "3.12"
torch = "2.13.0"
[[smoke.check]]
name = "nothing"
command = "true"
"""


@pytest.fixture(scope="module")
def forks(tmp_path_factory):
    """In the folder that the suite's tests of torch 2 use too."""
    folder = tmp_path_factory.mktemp("compare")
    (folder / "matrix.toml").write_text(MATRIX)
    shutil.copytree(Path(__file__).parents[2] / "dockerfiles", folder / "dockerfiles")
    run_knowngood(folder, "compare", "*", "*", "--backend=folder", "--kind=outcome", env=NO_ENGINE)
    made = Forks(path_of(comparison.load(folder / "results")[0].baseline.content) / "bin/python")
    yield made
    made.close()


@pytest.mark.parametrize(
    ("common", "change", "began"),
    [
        ("workers", "transform", "the input batch, in the output of Scale, at step 1"),
        ("", "weights", "the initial weights, in Sequential.4.weight"),
        ("", "output rounding", "the output of Sequential.2, at step 3"),
        ("", "gradient", "the gradient of Sequential.1.bias, at step 1"),
        ("", "update", "the optimizer's update of Sequential.0.weight, at step 1"),
    ],
)
def test_a_changed_computation_is_found_where_it_began(forks, common, change, began):
    found = forks.compare(common, f"{common} {change}")
    ((kind, where),) = ((each.kind, each.began) for each in found.differences)
    assert (kind, where[: len(began)], found.undecided) == ("value", began, [])


def test_rounding_is_no_difference_although_adam_makes_it_grow(forks):
    found = forks.compare("", "rounding")
    assert (found.differences, found.undecided) == ([], []) and found.count > 100
    assert found.curves[0].before != found.curves[0].after


def test_a_change_behind_another_random_stream_is_found_by_replaying_the_draws(forks):
    random, value = forks.compare("", "draw output").differences
    assert (random.kind, random.step, value.kind, value.step) == ("random", 1, "value", 3)
    assert random.began.startswith("torch.multinomial at trainer.py") and "Sequential.2" in value.began


def test_a_script_that_is_not_repeatable_is_told_so(forks):
    found = forks.compare("chance", "chance")
    assert found.differences == [] and "not repeatable: the loss" in found.undecided[0].reason
