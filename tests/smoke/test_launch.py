"""The threads and the time that the suite gives its checks."""

import re
from pathlib import Path

import pytest

from knowngood_smoke import launch
from knowngood_smoke.catalogue import CHECKS
from knowngood_smoke.peers import Peers
from knowngood_smoke.settings import Settings, UserCheck
from knowngood_smoke.workspace import Workspace

H200 = Path(__file__).parents[1] / "backends" / "samples" / "h200-multi-node-gpu.txt"


@pytest.fixture
def launcher(monkeypatch, tmp_path):
    """Makes a launcher whose jobs are only the environments that they would start with."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(launch, "Job", lambda command, env, *rest: env)
    monkeypatch.setattr(launch.tempfile, "tempdir", str(tmp_path))

    def make(level, nproc=1):
        settings = Settings(level, nproc, 1, 0, "127.0.0.1", 29500, {}, None, [], [])
        return launch.Launcher(settings, {"torch": "2.1.2"}, Peers(1, 0, "127.0.0.1", 29500))

    return make


@pytest.mark.parametrize(
    ("level", "nproc", "threads"),
    [("cpu", 1, None), ("multi-cpu", 2, "1"), ("gpu", 1, "1"), ("multi-gpu", 2, "1")],
)
def test_only_the_cpu_level_takes_every_core(launcher, level, nproc, threads):
    assert launcher(level, nproc).workers().get("OMP_NUM_THREADS") == threads


def test_the_users_number_of_threads_is_kept(launcher, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "6")
    assert launcher("gpu").workers()["OMP_NUM_THREADS"] == "6"


@pytest.mark.parametrize("check", [UserCheck("mine", script="train.py"), UserCheck("mine", command=["true"])])
def test_a_users_check_is_not_limited(launcher, check):
    assert "OMP_NUM_THREADS" not in launcher("gpu").user_check(check, Workspace(check, 60))


def test_the_sweep_may_take_three_times_as_long_as_on_a_shared_h200():
    seconds = dict(re.findall(r"(ops-\w+) passed in ([\d.]+) s", H200.read_text()))
    limits = {check.name: check.timeout for check in CHECKS if check.name in seconds}
    assert len(limits) == 11
    assert [name for name, limit in limits.items() if limit < 3 * float(seconds[name])] == []
