"""The suggested image has the fix, and suits the rest of the log's stack."""

import pytest

from evidence.lab import DIGEST, Lab
from knowngood.explain import diagnose
from knowngood.explain.images import nearest_image
from knowngood.facts.gpus import gpu_mismatches
from knowngood.importer.reports.environment import read_environment

OLD = '[[matrix]]\npython = "3.8"\ntorch = "1.13.1"\nmmcv = "1.7.2"\n'
NEW = '[[matrix]]\npython = "3.9"\ntorch = "2.1.2"\nmmcv = "2.1.0"\n'
INDEX_REDUCE = "RuntimeError: \"index_reduce_func_cuda_exclude_input_init\" not implemented for 'Long'\n"
LIBGL = "ImportError: libGL.so.1: cannot open shared object file\n"


def suggested(tmp_path, matrix, log):
    lab = Lab(tmp_path, matrix)
    for cell in lab.plan.cells:
        lab.add(lab.build(cell=cell), lab.smoke(cell=cell), lab.push(DIGEST, cell=cell))
    image = nearest_image(lab.table(), diagnose(log), read_environment(log))
    return image and (next(cell for cell in lab.plan.cells if cell.id == image.cell), image.note)


@pytest.mark.parametrize(
    ("log", "mmcv"),
    [
        (
            "PyTorch: 2.1.2\nAssertionError: MMCV==2.1.0 is used but incompatible. "
            "Please install mmcv>=1.3.17, <=1.8.0.",
            "1.7.2",
        ),
        (f"PyTorch: 1.12.1\nMMRotate: 1.0.0rc1+\n{INDEX_REDUCE}", "2.1.0"),
        (f"PyTorch: 2.1.2\nMMRotate: 0.3.4\n{LIBGL}", "1.7.2"),
        (f"PyTorch: 1.13.1\nMMCV: 2.0.1\n{LIBGL}", "2.1.0"),
        # The fix replaces this mmdet too, so its bounds do not count.
        ("PyTorch: 2.1.2\nMMDetection: 3.3.0\nModuleNotFoundError: No module named 'mmcv.runner'", "1.7.2"),
    ],
)
def test_the_nearest_torch_gives_way_to_the_fix_and_the_stack(tmp_path, log, mmcv):
    assert suggested(tmp_path, OLD + NEW, log)[0].mmcv == mmcv


@pytest.mark.parametrize(
    "log",
    [
        f"PyTorch: 1.12.1\nMMRotate: 1.0.0rc1+\n{INDEX_REDUCE}",
        f"{LIBGL}AttributeError: module 'torch' has no attribute 'compile'\n",
    ],
)
def test_no_image_is_better_than_one_that_would_fail(tmp_path, log):
    assert suggested(tmp_path, OLD, log) is None


def test_an_image_without_kernels_for_the_logs_gpu_is_not_offered(tmp_path):
    matrix = '[[matrix]]\npython = "3.10"\ntorch = ["2.1.2", "2.8.0"]\n'
    assert suggested(tmp_path, matrix, f"PyTorch: 2.1.2\nGPU 0: RTX 5090\n{LIBGL}")[0].torch == "2.8.0"


def test_a_build_with_no_kernel_data_is_ruled_out_by_its_cuda():
    assert [not gpu_mismatches("2.99.0", "12.6", sm=sm) for sm in ("9.0", "12.0")] == [True, False]


def test_a_wanted_package_that_the_image_lacks_is_named(tmp_path):
    _, note = suggested(tmp_path, NEW, "ImportError: cannot import name 'AdamW' from 'transformers'")
    assert "lacks transformers<4.50" in note
