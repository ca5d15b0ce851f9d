"""A build that cannot run on a GPU, against one that has only not been tested on it."""

import pytest

from evidence.lab import Lab
from knowngood import facts
from knowngood.evidence.hardware import why_it_cannot_run
from knowngood.evidence.record import BinaryKernels, Problem
from publish.samples import row, run

MATRIX = '[[matrix]]\npython = "3.10"\ntorch = ["2.1.2", "2.13.0"]\n'


@pytest.mark.parametrize("has_run", [True, False])
def test_pick_tells_them_apart(tmp_path, knowngood, has_run):
    lab = Lab(tmp_path, MATRIX)
    lab.add(*(lab.smoke(cell=cell) for cell in lab.plan.cells if has_run))
    done = knowngood("pick", "--gpu", "5090")
    untested, barred = (line for line in done.err.splitlines() if line.startswith("  py"))
    assert (done.code, done.out) == (1, "")
    assert "torch2.13.0" in untested and "not tested on sm_120" in untested and "cannot" not in untested
    assert barred.endswith("torch2.1.2-cu121: cannot run on sm_120: no sm_120 kernels in torch")
    assert "No cell" not in done.err
    assert "No cell with these versions can run" in knowngood("pick", "--gpu", "5090", "--torch", "2.1").err


def test_cpu_ops_do_not_hide_that_torch_lacks_the_kernels(tmp_path, knowngood):
    Lab(tmp_path, '[[matrix]]\ntorch = "2.1.2"\nmmcv = "2.1.0"\nmmcv_ops = "cpu"\n')
    assert "no sm_120 kernels in torch; its mmcv has CPU ops only" in knowngood("pick", "--gpu", "5090").err
    assert "cannot run on a GPU: its mmcv has CPU ops only" in knowngood("pick", "--gpu", "a100").err


def test_a_package_that_was_left_out_is_not_said_to_have_cpu_ops():
    left_out = why_it_cannot_run(row("not-run", ops={"flash-attn": "cpu"}), "8.0")
    assert left_out.startswith("its flash-attn was left out, as it has only CUDA ops")
    built = row("not-run", ops={"detectron2": "cpu"}, installed={"detectron2": "0.6"})
    assert why_it_cannot_run(built, "8.0") == "its detectron2 has CPU ops only"


def test_a_strangers_table_does_not_speak_of_this_host(tmp_path, knowngood):
    lab = Lab(tmp_path, MATRIX)
    waiting = Problem("not-run", "needs_gpu is set, and this host has no GPU")
    lab.add(lab.smoke(problem=waiting))
    (tmp_path / "table.json").write_text(knowngood("table", "--format", "json").out)
    err = knowngood("pick", "--from", "table.json", "--gpu", "a100").err
    assert "not tested on sm_80: it waits for a test machine with a GPU" in err
    assert "this host" not in err


@pytest.mark.parametrize(
    ("kernels", "reason"),
    [
        (BinaryKernels(["8.0", "8.6"]), "no sm_90 kernels in flash-attn"),
        (BinaryKernels(["8.0"], ["8.0"]), None),
        (BinaryKernels(["8.0", "9.0a"]), None),
        (BinaryKernels([]), None),
    ],
)
def test_only_what_is_known_rules_out_a_gpu(kernels, reason):
    assert why_it_cannot_run(row("not-run", kernels={"flash-attn": kernels}), "9.0") == reason


def test_a_cuda_that_cannot_target_the_gpu_needs_no_kernel_data():
    assert (
        why_it_cannot_run(row("not-run", torch="9.0.0", cuda="11.8"), "12.0") == "no sm_120 kernels in torch"
    )


def test_a_torch_with_no_data_and_a_real_pass_are_never_ruled_out():
    assert facts.torch_kernels("9.0.0", "13.0") is None
    assert why_it_cannot_run(row("not-run", torch="9.0.0", cuda="13.0"), "12.0") is None
    assert why_it_cannot_run(row("passed", run("gpu", sm="12.0")), "12.0") is None
