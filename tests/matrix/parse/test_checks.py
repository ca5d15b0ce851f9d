"""The keys of ``[[smoke.check]]`` that start, train and test the user's code."""

import pytest

from knowngood.core.model import LEVELS
from knowngood.matrix.plan import plan_text
from matrices import refusal

SCRIPT = 'script = "train.py"\n'


@pytest.fixture
def file(tmp_path):
    (tmp_path / "train.py").touch()
    return tmp_path / "matrix.toml"


def text(keys, smoke=""):
    return f'[[matrix]]\ntorch = "2.1.2"\n[smoke]\n{smoke}\n[[smoke.check]]\nname = "mine"\n{keys}\n'


def read(keys, file, smoke=""):
    (check,) = plan_text(text(keys, smoke), file).smoke.checks
    return check


def test_a_training_check(file):
    keys = """steps = "20"
data = { "./data/tiny/" = "~/not/here" }
models = "https://huggingface.co/distilbert/distilgpt2"
metrics = { accuracy = 'acc (?:is )?([0-9.]+)' }"""
    check = read(SCRIPT + keys, file)
    assert (check.steps, check.levels, check.models) == (20, LEVELS, ("distilbert/distilgpt2",))
    assert check.data == (("data/tiny", "~/not/here"),)
    assert check.metrics == (("accuracy", "acc (?:is )?([0-9.]+)"),)


@pytest.mark.parametrize(
    ("value", "arguments"),
    [
        ('''"tests -m 'not slow'"''', ("tests", "-m", "not slow")),
        ('"python -m pytest tests"', ("tests",)),
        *((empty, ()) for empty in ('""', "[]", "true", '"pytest"')),
    ],
)
def test_pytests_arguments(file, value, arguments):
    assert read(f'pytest = {value}\nfiles = "."', file).pytest == arguments


@pytest.mark.parametrize("keys", [SCRIPT + "start = true", 'pytest = ""\nfiles = "."'])
@pytest.mark.parametrize(
    ("smoke", "levels"),
    [
        ("", ("cpu", "gpu")),
        ('levels = ["cpu", "multi-cpu"]', ("cpu", "gpu")),
        ('levels = ["multi-cpu", "multi-node-cpu", "gpu"]', ("multi-cpu", "gpu")),
    ],
)
def test_one_process_runs_once_on_each_kind_of_hardware(file, keys, smoke, levels):
    assert read(keys, file, smoke).levels == levels


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (SCRIPT + 'pytest = ""', "not both"),
        ('pytest = "tests"', "has no files"),
        ('pytest = ""\nfiles = "."\nargs = "-q"', "args does not go with pytest"),
        ('pytest = ""\nfiles = "."\nsteps = 2', "steps does not go with pytest"),
        (SCRIPT + "start = true\nsteps = 2", "ends before its first step"),
        (SCRIPT + "start = true\nmetrics = { a = '(1)' }", "before it has numbers"),
        (SCRIPT + 'start = true\nlevels = "multi-cpu"', "runs as one process"),
        (SCRIPT + "steps = 0", "whole number"),
        (SCRIPT + "metrics = { a = 'acc [0-9]+' }", "has 0"),
        (SCRIPT + "metrics = { a = '(acc) ([0-9]+)' }", "has 2"),
        (SCRIPT + "metrics = { a = 'acc ([0-9]+' }", "not a regular expression"),
        (SCRIPT + "metrics = { step_seconds = '(1)' }", "records itself"),
        (SCRIPT + 'data = "~/tiny"', "must be one table"),
        (SCRIPT + 'data = { "~/tiny" = "data" }', "place first"),
        (SCRIPT + 'data = { "a/../../b" = "x" }', "not a place inside"),
        (SCRIPT + 'data = { train.bin = "x" }', "in quotes"),
        (SCRIPT + 'data = { a = "x", "a/b" = "y" }', "lies in 'a'"),
        (SCRIPT + 'data = { a = "x", "a/" = "y" }', "set twice"),
        (SCRIPT + 'data = { "train.py" = "x" }', "would hide"),
        (SCRIPT + 'data = { a = "s3://bucket/x" }', "is a URL"),
        (SCRIPT + 'models = ["../gpt2"]', "not a model's id"),
    ],
)
def test_mistakes(file, keys, words):
    assert words in refusal(text(keys), file)
