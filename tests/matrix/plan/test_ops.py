import pytest

from matrices import cell


@pytest.mark.parametrize(
    ("torch", "asked", "kind", "fallback", "ending"),
    [
        ("2.1.2+cu121", "auto", "prebuilt", True, "mmcv2.1.0"),
        ("2.1.2+cu121", "prebuilt", "prebuilt", False, "-prebuilt"),
        ("2.1.2+cu121", "source", "source", False, "-source"),
        ("2.1.2+cu121", "cpu", "cpu", False, "-cpuops"),
        ("2.1.2+cpu", "auto", "prebuilt", True, "mmcv2.1.0"),
        ("2.1.2+cpu", "cpu", "cpu", False, "-source"),
        ("2.1.2+cpu", "source", "cpu", False, "-source"),
        ("2.6.0+cu124", "auto", "source", False, "mmcv2.1.0"),
        ("2.6.0+cu124", "source", "source", False, "mmcv2.1.0"),
        ("2.6.0+cu124", "prebuilt", "prebuilt", False, "-prebuilt"),
        ("2.6.0+cpu", "auto", "cpu", False, "mmcv2.1.0"),
        ("2.15.0", "auto", "source", False, "mmcv2.1.0"),
    ],
)
def test_how_the_ops_are_got(torch, asked, kind, fallback, ending):
    planned = cell(f'torch = "{torch}"; mmcv = "2.1.0"; mmcv_ops = "{asked}"')
    assert (planned.status, planned.mmcv_ops, planned.mmcv_fallback) == ("possible", kind, fallback)
    assert planned.id.endswith(ending) and planned.notes[-1].startswith("mmcv: ")


@pytest.mark.parametrize("mmcv", ["none", "0.6.2"])
def test_no_ops_without_an_mmcv_that_has_them(mmcv):
    planned = cell(f'torch = "1.8.0"; mmcv = "{mmcv}"; mmcv_ops = "cpu"')
    assert planned.mmcv_ops is None and "cpuops" not in planned.id


@pytest.mark.parametrize(
    ("torch", "image", "note"),
    [
        ("1.12.1+cu102", None, "not run until devel_image"),
        ("1.12.1+cu113", "nvidia/cuda:11.3.1-cudnn8-devel-ubuntu20.04", "in nvidia/cuda:11.3.1"),
        ("2.1.2+cu118", "nvidia/cuda:11.8.0-cudnn8-devel-ubuntu22.04", "in nvidia/cuda:11.8.0"),
        ("2.1.2+cu121", None, "conda-forge"),
    ],
)
def test_where_nvcc_comes_from(torch, image, note):
    planned = cell(f'torch = "{torch}"; mmcv = "2.1.0"')
    assert planned.devel_image == image and note in planned.notes[-1]


def test_the_users_devel_image_wins_and_a_mismatch_is_noted():
    planned = cell('torch = "2.1.2+cu118"; mmcv = "2.1.0"', 'devel_image = "nvidia/cuda:10.2-devel"')
    assert planned.devel_image == "nvidia/cuda:10.2-devel" and "-devel." in planned.id
    assert "not the cell's 11.8" in planned.notes[-1]


@pytest.mark.parametrize(
    ("torch", "gpus", "archs"),
    [
        ("2.1.2+cu121", [], ()),
        ("2.1.2+cu121", ["H100", "A100", "A30", "4090"], ("8.0", "8.9", "9.0")),
        ("1.12.1+cu113", ["4090", "H100"], ("8.6",)),
        ("1.13.1+cu117", ["4090"], ("8.6",)),
        ("1.4.0+cu101", ["T4", "A100", "V100"], ("7.0", "7.5+PTX")),
        ("2.7.0+cu128", ["B300", "5090", "V100"], ("10.0", "12.0")),
        ("2.15.0", ["H100"], ("9.0",)),
    ],
)
def test_target_architectures(torch, gpus, archs):
    assert cell(f'torch = "{torch}"; mmcv = "2.1.0"', f"gpus = {gpus}").archs == archs


@pytest.mark.parametrize(
    "block",
    ['torch = "2.1.2"', 'torch = "2.1.2+cpu"; mmcv = 2.1', 'torch = 2.1; mmcv = 2.1; mmcv_ops = "cpu"'],
)
def test_recipes_that_compile_no_cuda_ignore_gpus_and_devel_image(block):
    named, plain = cell(block, 'gpus = "A100"; devel_image = "example.org/devel"'), cell(block)
    assert (named.id, named.inputs(), named.notes) == (plain.id, plain.inputs(), plain.notes)
