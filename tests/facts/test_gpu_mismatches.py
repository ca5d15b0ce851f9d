from knowngood.facts import Kernels
from knowngood.facts.gpus import GpuMismatch, gpu_mismatches


def test_a_build_that_fits_or_is_unknown_has_no_mismatch() -> None:
    assert gpu_mismatches("2.1.2", "12.1", sm="9.0", driver="535.104.05") == []
    assert gpu_mismatches("2.1.2", "cpu", sm="9.0", driver="390") == []
    assert gpu_mismatches("99.0.0", None, sm="9.0", driver="390") == []


def test_every_reason_is_given_with_the_driver_first() -> None:
    found = gpu_mismatches(
        "2.1.2",
        "12.1",
        sm="3.5",
        driver="470",
        versions={"flash-attn": "2.5.8"},
        kernels={"mmcv": Kernels(("8.0",))},
    )
    assert [(each.kind, each.package) for each in found] == [
        ("driver", "torch"),
        ("kernels", "torch"),
        ("min_sm", "flash-attn"),
        ("kernels", "mmcv"),
    ]
    assert found[0].detail.startswith("525.")


def test_a_wheel_with_no_data_is_judged_by_its_cuda() -> None:
    assert gpu_mismatches("99.0.0", "10.2", sm="9.0") == [GpuMismatch("toolkit", "torch")]


def test_kernels_that_were_read_from_torch_replace_the_data() -> None:
    assert gpu_mismatches("2.1.2", "12.1", sm="3.5", kernels={"torch": Kernels(("3.5",))}) == []
