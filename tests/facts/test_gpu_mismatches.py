import pytest

from knowngood.core.errors import InputError
from knowngood.core.versions import numbers
from knowngood.facts import Kernels
from knowngood.facts.gpus import (
    GpuMismatch,
    driver_predates,
    find_gpu,
    first_driver,
    gpu_mismatches,
    is_amd,
    why_unsupported,
)
from knowngood.facts.tables import rows


def test_a_build_that_fits_or_is_unknown_has_no_mismatch() -> None:
    assert gpu_mismatches("2.1.2", "12.1", sm="9.0", driver="535.104.05") == []
    assert gpu_mismatches("2.1.2", "cpu", driver="390") == []
    assert gpu_mismatches("99.0.0", None, sm="9.0", driver="520") == []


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


def test_a_driver_that_is_older_than_the_gpu_is_a_mismatch_for_any_build() -> None:
    found = gpu_mismatches("2.8.0", "12.8", sm="12.0", driver="565.77")
    assert found == [GpuMismatch("gpu_driver", "torch", "570")]
    gpu = find_gpu("5090")
    assert driver_predates("565", gpu) == "driver 565 predates RTX 5090 (sm_120), which needs 570 or later"
    assert [driver_predates(driver, gpu) for driver in ("570", "570.86.16", "unknown")] == [None] * 3


def test_every_card_for_x86_since_volta_has_a_first_driver() -> None:
    cards = (row["compute_capability"] for row in rows("gpus") if not row["host"])
    assert [sm for sm in cards if numbers(sm.split(";")[-1]) >= (7, 0) and not first_driver(sm)] == []


@pytest.mark.parametrize("name", ["GH200", "NVIDIA GB200", "GB10", "DGX Spark", "Jetson AGX Orin", "sm_87"])
def test_a_gpu_that_comes_only_with_an_arm_cpu_is_not_supported(name) -> None:
    assert "Arm hosts are not supported" in why_unsupported(find_gpu(name))


@pytest.mark.parametrize("name", ["H200", "B200", "sm_90", "T4", "7.5", "sm_130"])
def test_its_twin_for_x86_is_supported(name) -> None:
    assert why_unsupported(find_gpu(name)) is None


@pytest.mark.parametrize("name", ["MI300X", "mi-250", "AMD Instinct MI210", "gfx90a", "RX 7900 XTX", "rocm"])
def test_an_amd_gpu_is_refused_in_plain_words(name) -> None:
    with pytest.raises(InputError, match="AMD GPUs and ROCm are not supported"):
        find_gpu(name)


def test_rocm_is_told_from_cuda() -> None:
    assert all(map(is_amd, ["rocm6.2", "ROCm 6.2", "2.4.0+rocm6.1", "hip"]))
    assert not any(map(is_amd, ["cu121", "12.1", "linux_amd64", "A100 MIG 1g.5gb", "81920 MiB", "superchip"]))
