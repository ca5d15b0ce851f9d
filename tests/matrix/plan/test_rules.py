import pytest

from matrices import cell, cells, refusal


@pytest.mark.parametrize(
    ("block", "id", "torchvision", "source"),
    [
        ('torch = "2.1"', "py3.11-torch2.1.2-cu121", "0.16.2", "pypi"),
        ('torch = "2.1"; cuda = "11.8"', "py3.11-torch2.1.2-cu118", "0.16.2", "torch:cu118"),
        ('torch = "2.1"; cuda = "cpu"', "py3.11-torch2.1.2-cpu", "0.16.2", "torch:cpu"),
        ('torch = "1.13.1"', "py3.10-torch1.13.1-cu117", "0.14.1", "pypi"),
        ('torch = "1.13.1"; torchvision = "none"', "py3.11-torch1.13.1-cu117-notorchvision", None, "pypi"),
        (
            'torch = "1.7.0"; torchvision = "0.8.0"',
            "py3.8-torch1.7.0-cu102-torchvision0.8.0",
            "0.8.0",
            "pypi",
        ),
        ('torch = "2.1.1"; torchvision = "0.16"', "py3.11-torch2.1.1-cu121", "0.16.1", "pypi"),
        ('torch = "1.8"', "py3.9-torch1.8.1-cu102", "0.9.1", "pypi"),
        ('torch = "1.8.2+cu111"', "py3.8-torch1.8.2-cu111", "0.9.2", "torch:lts/1.8/cu111"),
        ('torch = "2.13"; mmcv = "2.2.0"', "py3.12-torch2.13.0-cu130-mmcv2.2.0", "0.28.0", "pypi"),
        ('torch = "2.15.0"', "py3.15-torch2.15.0-pypi", "0.29.2", "pypi"),
        ('torch = "2.15.0"; cuda = "13.0"', "py3.15-torch2.15.0-cu130", "0.29.2", "torch:cu130"),
        ('torch = "2.15.0"; cuda = "13.2"', "py3.15-torch2.15.0-cu132", "0.29.2", "pypi"),
        ('torch = "2.14.1"', "py3.14-torch2.14.1-pypi", "0.29.2", "pypi"),
        ('torch = "2.40"; cuda = "13.0"', "py3.15-torch2.40.0-cu130", "auto", None),
        ('torch = "2.16.0"; cuda = "13.0"', "py3.15-torch2.16.0-cu130", "0.29.2", "torch:cu130"),
        ('torch = "2.40"', "py3.15-torch2.40.0-pypi", "auto", "pypi"),
    ],
)
def test_what_is_left_out_is_derived(block, id, torchvision, source):
    planned = cell(block)
    assert (planned.id, planned.torchvision, planned.torch_source) == (id, torchvision, source)
    assert (planned.status, planned.reason, planned.nearest) == ("possible", None, None)


@pytest.mark.parametrize(
    ("packages", "mmcv"),
    [
        ('mmdet = "3.3.0"', "2.1.0"),
        ('mmdet = "2.28.2"', "1.7.2"),
        ('mmdet = "2.28.2", mmrotate = "0.3.3"', "1.7.0"),
        ('mmrotate = "1.0.0rc1"', "2.0.1"),
        ('mmsegmentation = "1.0.0rc4"', "2.0.0rc3"),
        ('mmdet = "3.9.0"', "2.1.0"),
        ('numpy = "1.26.4"', None),
    ],
)
def test_mmcv_is_the_newest_that_the_packages_accept(packages, mmcv):
    planned = cell(f'torch = "1.13.1"; packages = {{ {packages} }}')
    assert (planned.mmcv, planned.status) == (mmcv, "possible")


@pytest.mark.parametrize(
    ("package", "python"), [('mmrotate = "1.0.0rc1"', "3.9"), ('numpy = "1.24.4"', "3.11")]
)
def test_a_derived_python_is_one_that_the_packages_accept(package, python):
    planned = cell(f'torch = "2.4.1"; packages = {{ {package} }}')
    assert (planned.python, planned.status) == (python, "possible")


@pytest.mark.parametrize(
    ("block", "reason", "nearest"),
    [
        ('python = 3.12; torch = "2.1.2"', "no wheel for Python 3.12", "py3.11-torch2.1.2-cu121"),
        ('python = 3.11; torch = "1.13.1"', "torchvision 0.14.1 has no wheel", "py3.10-torch1.13.1-cu117"),
        ('python = 2.7; torch = "1.4.0"', "need Python 3.6", "py3.6-torch1.4.0-cu101"),
        ('torch = "2.0.1"; cuda = 12.1', "no wheel for CUDA 12.1", "py3.11-torch2.0.1-cu118"),
        ('torch = "2.6.0"; cuda = 12.1', "no wheel for CUDA 12.1", "py3.13-torch2.6.0-cu124"),
        (
            'torch = "2.1.2"; torchvision = "0.15.2"',
            "pairs with torchvision 0.16.2",
            "py3.11-torch2.1.2-cu121",
        ),
        ('torch = "2.16.0"; torchvision = "0.29.0"', "pairs with torchvision", "py3.15-torch2.16.0-cu132"),
        ('torch = "2.1.9"', "never released", "py3.11-torch2.1.2-cu121"),
        ('torch = "1.0.1"; python = "3.6"', "the checks need torch 1.1 or later", "py3.6-torch1.1.0-cu90"),
        (
            'torch = "2.1.2"; mmcv = "2.2.0"; packages.mmdet = "3.3.0"',
            "mmdet 3.3.0 refuses mmcv 2.2.0 at import: it needs >=2.0.0rc4,<2.2.0",
            "py3.11-torch2.1.2-cu121-mmcv2.1.0-mmdet3.3.0",
        ),
        (
            'torch = "2.1.2"; mmcv = "none"; packages.mmsegmentation = "0.30.0"',
            "without mmcv",
            "py3.11-torch2.1.2-cu121-mmcv1.7.2-mmsegmentation0.30.0",
        ),
        (
            'torch = "2.1.2"; mmcv = "2.1.0"; packages.mmrotate = "1.0.0rc1"',
            "each of those refuses mmcv 2.1.0",
            "py3.9-torch2.1.2-cu121-mmcv2.0.1-mmrotate1.0.0rc1",
        ),
        (
            'python = "3.10"; torch = "2.1.2"; packages.mmrotate = "1.0.0rc1"',
            "its models import Sequence from collections",
            "py3.9-torch2.1.2-cu121-mmcv2.0.1-mmrotate1.0.0rc1",
        ),
        (
            'torch = "2.1.2"; mmcv_ops = "cpu"; packages = { mmrotate = "1.0.0rc1", mmdet = "3.3.0" }',
            "refuses mmdet 3.3.0",
            "py3.9-torch2.1.2-cu121-mmcv2.0.1-mmdet3.1.0-mmrotate1.0.0rc1-cpuops",
        ),
        (
            'torch = "2.1.2"; packages = { mmdet = "3.3.0", mmengine = "0.5.0" }',
            "refuses mmengine 0.5.0",
            "py3.11-torch2.1.2-cu121-mmcv2.1.0-mmdet3.3.0",
        ),
    ],
)
def test_impossible_cells(block, reason, nearest):
    planned = cell(block)
    assert (planned.status, planned.nearest) == ("impossible", nearest)
    assert reason in planned.reason


def test_every_reason_is_given():
    reason = cell('python = 3.12; torch = "1.12.1"; cuda = 12.1; mmcv = "none"; packages.mmdet = 3.3').reason
    assert all(words in reason for words in ("Python 3.12", "CUDA 12.1", "without mmcv"))


@pytest.mark.parametrize(
    ("gpu", "block", "nearest"),
    [
        ("A100", 'torch = "1.12.1"', "py3.10-torch1.12.1-cu113"),
        ("H100", 'torch = "1.12.1"', "py3.10-torch2.0.0-cu118"),
        ("RTX 5090", 'torch = "2.4.1"', "py3.12-torch2.7.0-cu128"),
        ("V100", 'torch = "2.13.0"', "py3.14-torch2.13.0-cu126"),
        ("H100", 'torch = "1.9.1"', "py3.9-torch2.0.0-cu118"),
        ("RTX 5090", 'torch = "1.9.1"', "py3.9-torch2.7.0-cu128"),
        ("RTX 5090", 'torch = "2.7.1+cu118"', "py3.13-torch2.7.1-cu128"),
        ("RTX 5090", 'torch = "2.7.1+cu126"', "py3.13-torch2.7.1-cu128"),
        ("B200", 'torch = "2.6.0+cu118"', "py3.13-torch2.7.0-cu128"),
        ("V100", 'torch = "2.7.1+cu128"', "py3.13-torch2.7.1-cu126"),
        ("V100", 'torch = "2.15.0"', "py3.14-torch2.14.0-cu126"),
        ("V100", 'torch = "2.16.0"', "py3.14-torch2.14.0-cu126"),
        ("Tesla K80", 'torch = "2.8.0"', "py3.13-torch2.7.1-cu118"),
        # These have no row of kernels, so their CUDA alone rules them out.
        ("A100", 'torch = "1.6.0+cu101"', "py3.8-torch1.7.0-cu110"),
        ("RTX 5090", 'torch = "2.40.0+cu126"', "py3.15-torch2.16.0-cu132"),
        ("Quadro P4000", 'torch = "2.40.0+cu139"', "py3.14-torch2.14.0-cu126"),
        ("sm_30", 'torch = "2.1.2"', "py3.11-torch2.1.2-cpu"),
    ],
)
def test_no_kernels_for_any_gpu(gpu, block, nearest):
    planned = cell(block, f'gpus = "{gpu}"')
    assert (planned.status, planned.nearest) == ("impossible", nearest)
    assert f"no kernels for {gpu}" in planned.reason


@pytest.mark.parametrize(
    ("gpus", "block", "nearest"),
    [
        (["A100"], 'torch = "1.5.1+cu110"', "py3.8-torch1.7.0-cu110"),
        (["H100", "RTX 5090"], 'torch = "1.13.1"', "py3.10-torch2.7.0-cu128"),
        (["sm_140"], 'torch = "1.9.1"', "py3.9-torch2.7.1-cu128"),
    ],
)
def test_nearest_wants_machine_code_for_most_gpus_and_takes_ptx_last(gpus, block, nearest):
    assert cell(block, f"gpus = {gpus}").nearest == nearest


@pytest.mark.parametrize(
    ("gpus", "block", "note"),
    [
        (["T4"], 'torch = "1.12.1"', None),
        (["H100"], 'torch = "1.12.1+cpu"', None),
        (["V100", "A100"], 'torch = "1.12.1"', "no kernels for A100 (sm_80)"),
        (["A100"], 'torch = "1.4.0"', "only PTX serves A100"),
        (["V100"], 'torch = "2.40.0+cu128"', "kernels for V100 (sm_70) are unknown"),
        (["sm_140"], 'torch = "2.40.0+cu150"', "kernels for sm_140 are unknown"),
        (["V100", "T4"], 'torch = "2.40.0+cu130"', "no kernels for V100"),
        (["H100"], 'torch = "2.15.0"', "PyPI's wheel has CUDA 13.2"),
        (["GH200", "H100"], 'torch = "2.8.0"', "GH200 (sm_90) comes only with an Arm CPU"),
        (
            [],
            'torch = "2.16.1"; python = 3.16; cuda = 14.0; torchvision = "0.40.0"',
            "not in the version data",
        ),
        ([], 'torch = "0.9.0"', "not in the version data"),
        ([], 'torch = "1.4.0"; torchvision = "0.2.1"', "no compiled ops"),
        ([], 'torch = "2.1.2"; mmcv = "2.9.0"; packages.mmdet = "3.9.0"', "accepts is unknown"),
    ],
)
def test_doubt_gives_a_note_and_rules_nothing_out(gpus, block, note):
    planned = cell(block, f"gpus = {gpus}")
    assert planned.status == "possible"
    assert note in " ".join(planned.notes) if note else not planned.notes


@pytest.mark.parametrize(
    ("exclusion", "removed"),
    [
        ('python = "3.8"; torch = "2.*"', lambda c: c.python == "3.8" and c.torch[0] == "2"),
        ('python = "3.8.*"', lambda c: c.python == "3.8"),
        ("python = 3.10", lambda c: c.python == "3.10"),
        ("torch = 2.1", lambda c: c.torch == "2.1.2"),
        ('torch = ["1.12.1", ">=2.9"]', lambda c: c.torch != "2.1.2"),
        ('torch = "2.1.2+cu121"', lambda c: (c.torch, c.cuda) == ("2.1.2", "12.1")),
        ('torchvision = "0.13.1"', lambda c: c.torch == "1.12.1"),
        ('cuda = "cu121"', lambda c: c.cuda == "12.1"),
        ("cuda = 12", lambda c: (c.cuda or "").startswith("12.")),
        ('cuda = "<12"', lambda c: c.cuda == "10.2"),
        ('cuda = "CPU"; mmcv = "none"', lambda c: c.cuda == "cpu" and not c.mmcv),
        ('mmcv = "*"', lambda c: c.mmcv),
        ('mmcv_ops = "source"', lambda c: c.mmcv_ops == "source"),
        ('packages.NumPy = "1.26"', lambda c: c.packages),
    ],
)
def test_exclusions_match_the_planned_cell(exclusion, removed):
    block = (
        'python = [3.8, 3.10]; torch = ["1.12.1", "2.1.2", "2.10.0"]; cuda = ["auto", "cpu"]; '
        'mmcv = ["none", "2.1.0"]; packages.numpy = ["none", "1.26.4"]'
    )
    everything, kept = cells(block), cells(f"{block}; [[exclude]]; {exclusion}")
    assert list(kept) == [each for each in everything if not removed(each)]
    assert len(kept) < len(everything)


@pytest.mark.parametrize(
    "block", ['torch = "2.8.0"', 'torch = "2.8.0+cpu"', 'torch = "1.4.0"; python = "3.12"']
)
def test_no_cell_runs_on_a_gpu_that_comes_only_with_an_arm_host(block):
    planned = cell(block, 'gpus = ["GH200", "GB200"]')
    assert (planned.status, planned.nearest) == ("impossible", None)
    assert "Arm hosts are not supported" in planned.reason


def test_an_arm_gpu_does_not_make_up_for_one_that_torch_cannot_serve():
    assert "no kernels for V100" in cell('torch = "2.13.0"', 'gpus = ["GH200", "V100"]').reason


@pytest.mark.parametrize(
    "line", ['torch = "2.4.0+rocm6.1"', 'torch = "2.4.0"\ncuda = "rocm6.2"', 'torch = "2.4.0"\ncuda = "ROCm"']
)
def test_rocm_is_refused_plainly(line):
    assert "ROCm are not supported" in refusal(f"[[matrix]]\n{line}")
