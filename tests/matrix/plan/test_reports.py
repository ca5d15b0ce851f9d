"""The planner against what people have reported to work, or not to."""

from fnmatch import fnmatch
from pathlib import Path

import pytest
import tomli

from commands import run_knowngood
from knowngood.matrix.plan import plan_text
from matrices import cell

REPORTS = tomli.loads(Path(__file__).with_name("reports.toml").read_text())["report"]
OWN_KEYS = ("python", "torch", "torchvision", "cuda", "mmcv")


@pytest.mark.parametrize("report", REPORTS, ids=lambda report: report["source"])
def test_the_verdict_and_the_hint(report):
    values = dict(report["cell"])
    top = f'gpus = ["{values.pop("gpu")}"]' if "gpu" in values else ""
    lines = (f'{key if key in OWN_KEYS else "packages." + key} = "{it}"' for key, it in values.items())
    planned = cell("; ".join(lines), top)
    assert planned.status == ("impossible" if "nearest" in report else "possible")
    assert fnmatch(planned.nearest or "", report.get("nearest", ""))


@pytest.mark.parametrize(
    ("block", "words", "nearest"),
    [
        (
            'python = "3.8"; torch = "2.4.1"; packages.transformers = "4.47.0"',
            "python >=3.9",
            "py3.9-torch2.4.1-*",
        ),
        ('python = "3.12"; torch = "2.4.1"; packages.numpy = "1.23.5"', "distutils", "py3.11-torch2.4.1-*"),
        (
            'torch = "2.7.0+cu128"; packages.bitsandbytes = "0.45.2"',
            "no library",
            "*2.7.0-cu126-bitsandbytes*",
        ),
        ('torch = "2.6.0"; packages.bitsandbytes = "0.44.1"', "triton.ops", "*2.5.1-cu124-bitsandbytes*"),
        (
            'torch = "2.4.1"; packages = { transformers = "4.40.0", tokenizers = "0.15.2" }',
            "tokenizers >=0.19",
            "*2.4.1-cu121-transformers4.40.0",
        ),
    ],
)
def test_what_a_library_needs_is_named_and_the_hint_keeps_the_library(block, words, nearest):
    planned = cell(block)
    assert words in planned.reason
    assert fnmatch(planned.nearest, nearest)


@pytest.mark.parametrize(
    "block",
    [
        'torch = "2.7.0+cpu"; packages = { bitsandbytes = "0.44.1", triton = "3.0.0" }',
        'python = "3.12"; torch = "2.3.1"; packages.triton = "3.0.0"',
    ],
)
def test_a_rule_for_other_builds_leaves_a_cell_alone(block):
    assert cell(block).status == "possible"


@pytest.mark.parametrize(
    ("bad", "good", "words"),
    [
        ('torch = "2.2.0"; packages.numpy = "2.0.2"', 'torch = "2.3.0"; packages.numpy = "2.0.2"', "numpy<2"),
        ('torch = "1.11.0+cu113"; mmcv = "1.4.5"', 'torch = "1.11.0+cu113"; mmcv = "1.4.6"', "THC"),
    ],
)
def test_a_pin_that_is_likely_to_fail_is_tried_with_a_note(bad, good, words):
    assert any("likely to fail" in note and words in note for note in cell(bad).notes)
    assert not any("likely to fail" in note for note in cell(good).notes)


def test_a_frozen_triton_or_torchaudio_does_not_rule_out_another_torch(tmp_path):
    (tmp_path / "frozen.txt").write_text("triton==2.1.0\ntorchaudio==2.1.2\n")
    text = 'requirements = "frozen.txt"\n[[matrix]]\ntorch = "2.6.0"\n'
    (planned,) = plan_text(text, tmp_path / "matrix.toml").cells
    assert planned.status == "possible"


def test_a_hint_that_is_likely_to_fail_says_so(tmp_path):
    (tmp_path / "matrix.toml").write_text(
        'gpus = ["RTX 5060"]\n[[matrix]]\ntorch = "1.9.1"\nmmcv = "1.4.0"\n'
    )
    assert "in the nearest cell, mmcv 1.4.0 is likely to fail" in run_knowngood(tmp_path, "plan").stdout
