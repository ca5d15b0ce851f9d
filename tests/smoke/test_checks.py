"""Every core check passes in a sound environment, and goes red when that is broken."""

import json
import subprocess

import msgspec
import pytest
import uv

from knowngood.evidence.record import CheckRun, Static
from knowngood_smoke.catalogue import CHECKS, applicable
from knowngood_smoke.interconnect import nccl_transport
from smoke.inside import package_faults, sabotages, stand_ins

# Those whose packages are in the test image.
CORE = [check for check in CHECKS if check.core and check.name not in package_faults.FAULTS]


@pytest.fixture(scope="module")
def sound(box):
    return {level: box.suite(level) for level in ("cpu", "multi-cpu")}


@pytest.fixture(scope="module")
def sabotaged(box):
    def launch(level, distributed):
        names = [check.name for check in CORE if check.distributed == distributed]
        return box.suite(level, only=names, BREAK="stand_ins sabotages")

    return {False: launch("cpu", False), True: launch("multi-cpu", True)}


@pytest.mark.parametrize("level", ["cpu", "multi-cpu"])
def test_a_sound_environment_passes_every_core_check_on_every_rank(sound, level):
    ended = sound[level]
    report = ended.report
    assert (ended.code, report["problem"]) == (0, None), ended.log[-5000:]
    runs = msgspec.convert(report["checks"], list[CheckRun])
    assert [run.name for run in runs] == [check.name for check in applicable(level, report["versions"])]
    everyone = [(rank, "passed") for rank in range(report["world_size"])]
    for run in runs:
        assert not run.core or [(rank.rank, rank.status) for rank in run.ranks] == everyone


def test_a_capability_is_recorded_and_does_not_fail_the_run(sound):
    ended = sound["cpu"]
    assert ended.statuses("empty-batch") == ["passed"]
    assert ended.statuses("torch-compile") == ["skipped"]
    assert ended.statuses("index-reduce-int64") == ["failed"]
    assert "not implemented for 'Long'" in ended.ranks("index-reduce-int64")[0]["detail"]


def test_a_level_with_several_ranks_measures_their_link(sound):
    link = sound["multi-cpu"].report["interconnect"]
    assert link["transport"] == "gloo/TCP" and link["bus_bandwidth"] > 0
    assert "interconnect" not in sound["cpu"].report


@pytest.mark.parametrize(
    ("vias", "transport"),
    [
        (["[send] via NET/IB/0/GDRDMA", "via P2P/CUMEM/read"], "NET/IB + P2P"),
        (["[receive] via NET/Socket/1 comm 0x7f64", "via direct shared memory"], "NET/Socket + SHM"),
        (["[send] via NET/AWS Libfabric/3", "via SHM/direct/direct"], "NET/AWS Libfabric + SHM"),
        ([], "NCCL"),
    ],
)
def test_the_transport_is_read_from_the_log_of_nccl(vias, transport):
    log = "".join(f"node:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] {via}\n" for via in vias)
    assert nccl_transport(log) == transport


def test_static_facts_are_read_without_a_gpu(sound):
    static = msgspec.convert(sound["cpu"].report["static"], Static)
    assert static.kernels["torch"].sm == ["3.7", "5.0", "6.0", "7.0"]
    assert "7.0" in static.kernels["torchvision"].sm
    assert ("mmcv" in static.kernels, static.mmcv_ops, static.unresolved) == (False, "cpu", [])


def test_no_core_check_lacks_a_sabotage():
    assert sorted(sabotages.FAULTS) == sorted(check.name for check in CORE)


@pytest.mark.parametrize("check", CORE, ids=lambda check: check.name)
def test_a_core_check_sees_its_sabotage(sabotaged, check):
    ended = sabotaged[check.distributed]
    assert ended.code == 1
    for rank in ended.ranks(check.name):
        assert rank["status"] == "failed"
        assert sabotages.COMPLAINTS[check.name] in rank["detail"]


def test_the_checks_that_need_a_gpu_agree_with_cpu_stand_ins(box, sound):
    ran = {check["name"] for ended in sound.values() for check in ended.report["checks"]}
    assert set(stand_ins.FAULTS) == {check.name for check in CORE} - ran
    ended = box.suite("multi-cpu", only=stand_ins.FAULTS, BREAK="stand_ins")
    for name in stand_ins.FAULTS:
        assert ended.statuses(name) == ["passed", "passed"], ended.log[-5000:]


def test_versions_must_be_exactly_those_expected(box):
    expected = {"python": "3.1", "cuda": "11.3", "torch": "1.12", "mmcv": "2.0.1", "absent": "1.0"}
    ended = box.suite("cpu", "--expect", json.dumps(expected), only=["versions"])
    complaints = ended.ranks("versions")[0]["detail"].split("; ")
    assert ended.code == 1
    assert complaints[0].endswith(", expected 3.1")
    assert complaints[1:] == [
        "cuda is 10.2, expected 11.3",
        "torch is 1.12.1, expected 1.12",
        "absent is not installed, expected 1.0",
    ]


def test_numpy_2_under_an_old_torch_fails_the_bridge(make_box, sound, tmp_path):
    python = sound["cpu"].report["versions"]["python"]
    install = [uv.find_uv_bin(), "pip", "install", "--native-tls", f"--python-version={python}"]
    subprocess.run(
        [*install, "--only-binary=:all:", "numpy==2.0.2", "--target", tmp_path / "numpy2"], check=True
    )
    box = make_box({tmp_path / "numpy2": "/numpy2"})
    ended = box.suite("cpu", only=["numpy-bridge", "matmul"], PYTHONPATH="/suite:/numpy2")
    assert (ended.code, ended.report["versions"]["numpy"]) == (1, "2.0.2")
    assert ended.statuses("matmul") == ["passed"]
    assert ended.ranks("numpy-bridge")[0]["detail"] == "RuntimeError: Numpy is not available"
