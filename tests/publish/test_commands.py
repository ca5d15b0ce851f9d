"""The matrix block and pip's command that the page offers."""

import shlex

import pytest
from msgspec.structs import replace

from knowngood.core.model import Cell
from knowngood.evidence.table import load_table
from knowngood.matrix.plan import load_plan
from knowngood.publish.commands import matrix_block, pip_command
from knowngood.recipe.lock.model import Lock, Pin
from publish.samples import PINS

CELL = Cell("id", "3.10", "2.1.2")
LOCK = Lock(inputs="", date=None, cuda="11.8", pins=PINS)


@pytest.mark.parametrize(
    "keys",
    [
        'cuda = ["11.8", "cpu"]',
        'torchvision = "none"',
        'mmcv = "2.1.0"\nmmcv_ops = ["cpu", "source", "auto"]',
        'ops = "cpu"\npackages = { torch-scatter = "2.1.2" }',
        'mmcv = "2.1.0"\nmmcv_ops = "source"\nops = "prebuilt"',
        'packages = { mmdet = "3.3.0", "ruamel.yaml" = "0.18.6" }\nresolve_as_of = "2024-02-12"',
        'resolve_as_of = "latest"',
        'packages = { "ray[tune,data]" = "2.9.0", timm = "*" }',
    ],
)
def test_a_rows_block_plans_that_very_cell(tmp_path, keys):
    file = tmp_path / "matrix.toml"
    file.write_text(f'[[matrix]]\ntorch = "2.1.2"\n{keys}\n')
    for row in load_table(load_plan(file)).cells:
        file.write_text(matrix_block(row))
        assert [cell.id for cell in load_plan(file).cells] == [row.id]


def test_a_block_holds_a_range_at_the_version_that_was_locked(tmp_path):
    (file := tmp_path / "matrix.toml").write_text('[[matrix]]\ntorch = "2.1.2"\npackages."ray[tune]" = ">=2"')
    (row,) = load_table(load_plan(file)).cells
    assert '"ray[tune]" = "===2.9.0"' in matrix_block(replace(row, installed={"ray": "2.9.0"}))


def test_pip_gets_the_locked_versions_and_torchs_index():
    assert shlex.split(pip_command(CELL, LOCK)) == [
        *("python3.10", "-m", "venv", "venv", "&&", "venv/bin/pip", "install"),
        "--extra-index-url=https://download.pytorch.org/whl/cu118",
        *("torch==2.1.2+cu118", "typing_extensions==4.9.0", "torchvision==0.16.2"),
    ]


@pytest.mark.parametrize(("layer", "source"), [("mmcv", "pypi"), ("own", "index"), ("own", "path")])
def test_pip_is_not_offered_for_what_it_would_get_wrong(layer, source):
    pins = (*PINS, Pin(layer, "mine", "1.0", source, "mine-1.0.tar.gz", "0" * 64))
    assert pip_command(CELL, replace(LOCK, pins=pins)) == ""
