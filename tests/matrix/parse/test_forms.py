"""Files as people type and save them give the clean file's result."""

import pytest
from msgspec.structs import replace

from knowngood.matrix.plan import load_plan
from matrices import cell, cells

CLEAN = """gpus = ["A100"]
resolve_as_of = "2024-01-05"

[[matrix]]
python = ["3.10"]
torch = ["2.1.2"]
cuda = ["11.8"]
mmcv = ["2.1.0"]
needs_gpu = true
packages = { mmdet = ["3.3.0"] }

[smoke]
require = ["index-reduce-int64"]
env = { NCCL_P2P_DISABLE = "1" }
"""


@pytest.fixture
def load(tmp_path):
    def load(data):
        (tmp_path / "matrix.toml").write_bytes(data if isinstance(data, bytes) else data.encode())
        return load_plan(tmp_path / "matrix.toml")

    return load


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        *(('["3.10"]', form) for form in ("3.10", "[3.10]", '"py310"', '" Python 3.10 "', '["3.10", 3.10]')),
        *(('["11.8"]', form) for form in ('"cu118"', "11.8", '"11.8.0"', '"CUDA 11.8"', "118", '"CU118"')),
        *(('["2.1.2"]', form) for form in ("2.1", '"2.1.*"', '"v2.1.2"', '"==2.1.2"', '"2.1.2+CU118"')),
        ('["2.1.2"]\ncuda = ["11.8"]', '"2.1.2+cu118"'),
        ('cuda = ["11.8"]', 'torchvision = "0.16.2+cu118"'),
        ("needs_gpu = true", 'Needs-GPU = "Yes"\ntorchvision = 0.16\nmmcv_ops = "AUTO"'),
        ('["2.1.0"]', "2.1"),
        ('mmcv = ["2.1.0"]', ""),
        ("[[matrix]]", "[Matrix]"),
        ('{ mmdet = ["3.3.0"] }', '{ MMDet = 3.3, numpy = "none" }'),
        ('["A100"]', '"NVIDIA a100-SXM4-80GB"'),
        ('"2024-01-05"', "2024-01-05"),
        ('"2024-01-05"', '"2024/1/5"'),
        ('["index-reduce-int64"]', '"Index_Reduce_Int64"'),
        ('"1"', "1"),
        ('"11.8"', '"\uff11\uff11\uff0e\uff18"'),
        (" = ", "\xa0=\xa0"),
    ],
)
def test_typed_forms(load, clean, typed):
    assert clean in CLEAN
    plan = load(CLEAN.replace(clean, typed))
    if "torchvision" in typed:  # The same version, but now the user has named it.
        assert all("torchvision" not in cell.derived for cell in plan.cells)
        cells = tuple(replace(cell, derived=("torchvision", *cell.derived)) for cell in plan.cells)
        plan = replace(plan, cells=cells)
    assert plan == load(CLEAN)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        ("# 旋转检测\n" + CLEAN).encode("gbk"),
        f"```toml\n{CLEAN}```\n".encode(),
    ],
    ids=["bom", "crlf", "cr", "utf-16", "gbk-comment", "fenced"],
)
def test_saved_forms(load, data):
    assert load(data) == load(CLEAN)


def test_unquoted_versions_keep_their_zeros():
    assert cell("python = 3.9; torch = 1.10").torch == "1.10.2"
    assert cell("python = 3.10; torch = 2.10").id == "py3.10-torch2.10.0-cu128"


def test_a_python_patch_is_dropped_and_said():
    planned = cell('python = "3.8.18"; torch = "1.12.1"')
    assert planned.python == "3.8" and "3.8.18 is taken as 3.8" in planned.notes[0]


def test_a_label_narrows_the_cuda_axis_for_its_own_torch_only():
    planned = cells('torch = ["2.1.2+cu121", "2.2.2"]; cuda = ["11.8", "12.1"]')
    assert [(c.torch, c.cuda) for c in planned] == [("2.1.2", "12.1"), ("2.2.2", "11.8"), ("2.2.2", "12.1")]


def test_an_image_tag_keeps_its_case():
    assert (
        cell('torch = 2.1; base_image = "Example.org:5000/Base:V1"').base_image == "example.org:5000/base:V1"
    )
