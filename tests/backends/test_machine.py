import pytest
from msgspec import structs

from knowngood.backends.docker.machine import has_gpu_runtime
from knowngood.core.errors import HostError
from knowngood.core.model import LEVELS, SmokeSettings
from knowngood.trials.blame import as_problem
from knowngood.trials.machine import detect
from knowngood.trials.plan import plan_trials
from trials.stand_ins import A100, SUBJECT, VERSIONS, machine, trial_at

ROWS = (
    f"GPU-aa11, 535.104.05, {A100}, 8.0, 4, 81920",
    f"GPU-aa22, 535.104.05, {A100}, 8.0, 4, 81920",
    "GPU-bb33, 535.104.05, Tesla T4, 7.5, 4, 15360",
)


def test_each_kind_of_gpu_gets_its_own_trials(nvidia_smi):
    nvidia_smi(*ROWS)
    trials = plan_trials(SUBJECT, detect(), SmokeSettings(levels=("gpu", "multi-gpu")))
    assert [(t.level, t.host.sm, t.host.gpu_count, t.blocked and t.blocked.reason) for t in trials] == [
        ("gpu", "8.0", 1, None),
        ("gpu", "7.5", 1, None),
        ("multi-gpu", "8.0", 2, None),
        ("multi-gpu", "7.5", 0, "it needs 2 GPUs of one kind, and this host has 1"),
    ]
    assert {trial.host.driver for trial in trials} == {"535.104.05"}


@pytest.mark.parametrize(
    ("setting", "indexes"),
    [("2, 0", [2, 0]), ("GPU-bb", [2]), ("GPU-aa", []), ("1,-1,0", [1]), ("0,0", [0]), ("", []), ("7", [])],
)
def test_cuda_visible_devices(nvidia_smi, monkeypatch, setting, indexes):
    nvidia_smi(*ROWS)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    found = detect()
    assert [gpu.index for gpu in found.gpus] == indexes
    assert bool(indexes) or "CUDA_VISIBLE_DEVICES" in trial_at("gpu", found).blocked.reason


def test_an_old_driver_does_not_say_the_compute_capability(nvidia_smi):
    nvidia_smi("GPU-1, 470.57, Tesla V100-SXM2-32GB, , 0, 32510", "GPU-2, 470.57, Unheard Of, , 0, 1")
    assert [gpu.sm for gpu in detect().gpus] == ["7.0", None]


def test_mig_instances_are_single_gpus(nvidia_smi):
    slices = "".join(f"  MIG 3g.40gb     Device  {n}: (UUID: MIG-c{n})\n" for n in range(2))
    nvidia_smi(*ROWS[:2], listing=f"GPU 0: {A100} (UUID: GPU-aa11)\nGPU 1: {A100} (UUID: GPU-aa22)\n{slices}")
    found = detect()
    assert [gpu.uuid for gpu in found.gpus] == ["GPU-aa11", "MIG-c0", "MIG-c1"]
    assert "MIG" in plan_trials(SUBJECT, found, SmokeSettings(levels=("multi-gpu",)))[1].blocked.reason


@pytest.mark.parametrize(
    ("said", "status"),
    [
        ("Failed to initialize NVML: Driver/library version mismatch", "error"),
        ("No devices were found", "not-run"),
    ],
)
def test_a_broken_driver_is_not_the_same_as_no_gpu(nvidia_smi, said, status):
    nvidia_smi(script=f"#!/bin/sh\necho '{said}'; exit 18")
    assert trial_at("gpu", detect()).blocked.status == status


def test_the_shape_of_each_level():
    trials = plan_trials(SUBJECT, machine(8), SmokeSettings(gpu_count=4))
    assert [trial.level for trial in trials if not trial.blocked] == list(LEVELS)
    shapes = [(trial.host.nodes, trial.nproc, trial.host.gpu_count) for trial in trials]
    assert shapes == [(1, 1, 0), (1, 2, 0), (2, 1, 0), (1, 1, 1), (1, 4, 4), (2, 2, 4)]


def with_versions(**versions):
    return structs.replace(SUBJECT, versions=VERSIONS | versions)


@pytest.mark.parametrize(
    ("subject", "on", "reason"),
    [
        (SUBJECT, machine(0), "no GPU on this host"),
        (SUBJECT, machine(1), "needs 2 GPUs, and this host has 1"),
        (SUBJECT, machine(2, runtime=False), "no NVIDIA runtime"),
        (with_versions(cuda="cpu"), machine(2), "CPU build"),
        (structs.replace(SUBJECT, extensions={"mmcv": ()}), machine(2), "CPU ops only"),
        (SUBJECT, machine(2, driver="470.57.02"), "too old: CUDA 12.1 needs 525.60.13"),
        (with_versions(torch="1.12.1", cuda="10.2"), machine(2), "no kernels for NVIDIA A100"),
    ],
)
def test_why_a_gpu_level_does_not_run(subject, on, reason):
    blocked = trial_at("multi-gpu", on, subject).blocked
    assert blocked.status == "not-run" and reason in blocked.reason
    assert trial_at("multi-cpu", on, subject).blocked is None


def test_what_the_data_does_not_describe_is_tried():
    assert trial_at("gpu", subject=with_versions(torch="9.0.0", cuda="19.0")).blocked is None
    found = structs.replace(with_versions(torch="1.12.1", cuda="10.2"), kind="found")
    assert trial_at("gpu", subject=found).blocked is None


@pytest.mark.parametrize(
    ("archs", "sm", "runs"),
    [
        (("7.0", "8.6"), "9.0", False),
        (("7.0", "8.6"), "8.0", False),
        (("7.0", "8.6"), "8.9", True),
        (("7.0", "8.6+PTX"), "9.0", True),
    ],
)
def test_a_gpu_that_mmcv_lacks_is_not_run_and_the_way_out_is_named(archs, sm, runs):
    subject = structs.replace(SUBJECT, extensions={"mmcv": archs})
    blocked = trial_at("gpu", machine(1, "Some GPU", sm), subject).blocked
    assert (blocked is None) is runs
    assert runs or (blocked.status == "not-run" and "`gpus`" in blocked.reason)


CDI = {"DiscoveredDevices": [{"Source": "cdi", "ID": "nvidia.com/gpu=0"}]}


@pytest.mark.parametrize(
    ("version", "hook", "more", "expected"),
    [
        ("20.10.24+dfsg1", "nvidia-container-runtime-hook", {}, True),
        ("20.10.24+dfsg1", "other", {"Runtimes": {"nvidia": {}}}, True),
        ("29.2.0", "nvidia-cdi-hook", {}, True),
        ("29.10.1", "other", CDI, True),
        ("29.1.5", "nvidia-cdi-hook", CDI, False),
        ("29.3.0", "other", {"DiscoveredDevices": [{"Source": "cdi", "ID": "amd.com/gpu=0"}]}, False),
        ("29.3.0", "other", {"DiscoveredDevices": None}, False),
    ],
)
def test_which_engines_can_give_a_container_a_gpu(tmp_path, monkeypatch, version, hook, more, expected):
    (tmp_path / hook).touch(mode=0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert has_gpu_runtime({"ServerVersion": version, **more}) is expected


@pytest.mark.parametrize(
    ("said", "fix"),
    [
        ('could not select device driver "" with capabilities: [[gpu]]', "restart Docker"),
        ("failed to discover GPU vendor from CDI: no known GPU vendor found", "restart Docker"),
        ("AMD CDI spec not found", "restart Docker"),
        ("CDI device injection failed: unresolvable CDI devices nvidia.com/gpu=GPU-0", "cdi generate"),
    ],
)
def test_an_engine_that_refuses_the_gpu_gives_not_run_with_the_fix(said, fix):
    problem = as_problem(HostError(f"the Docker engine refused to start a container: {said}"))
    assert problem.status == "not-run" and fix in problem.reason and said in problem.excerpt


TOPOLOGY = """\t\x1b[4mGPU0\tGPU1\tGPU2\tNIC0\tCPU Affinity\x1b[0m
GPU0\t X \tNV12\tSYS\tPXB\t0-31
GPU1\tNV12\t X \tSYS\tPXB\t0-31
GPU2\tSYS\tSYS\t X \tSYS\t32-63
NIC0\tPXB\tPXB\tSYS\t X
  NV#  = Connection traversing a bonded set of # NVLinks
"""


@pytest.mark.parametrize(
    ("shown", "port", "expected"),
    [
        ("0,1", "4: ACTIVE", ("infiniband", "nvlink")),
        ("0,2", "1: DOWN", ()),
        ("1", "4: ACTIVE", ("infiniband",)),
    ],
)
def test_the_interconnects_that_the_visible_gpus_can_use(
    nvidia_smi, tmp_path, monkeypatch, shown, port, expected
):
    rows = (f"GPU-{number}, 535.104.05, A100, 8.0, 0, 81920" for number in range(3))
    nvidia_smi(*rows, listing=TOPOLOGY)
    (tmp_path / "mlx5_0/ports/1").mkdir(parents=True)
    (tmp_path / "mlx5_0/ports/1/state").write_text(f"{port}\n")
    monkeypatch.setattr("knowngood.trials.machine.INFINIBAND_PORTS", tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", shown)
    assert detect().interconnects == expected
