import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from knowngood.backends import leases
from knowngood.backends.docker.containers import claim_on_gpus
from knowngood.backends.docker.leftovers import sweep
from knowngood.backends.owners import EXPIRES, OWNER, is_abandoned, owner
from knowngood.core.errors import HostError
from knowngood.trials.nvidia import Gpu

RUN = """
import sys, threading
from pathlib import Path
from knowngood.backends.docker import leftovers
from knowngood.backends.docker.client import connect
from knowngood.core.model import Indexes, SmokeSettings
from knowngood.evidence.record import Image
from knowngood.backends import leases
from knowngood.backends.docker.containers import claim_on_gpus
from knowngood.trials import machine, nvidia, plan as trials
from knowngood.backends.docker.backend import DockerBackend

image, gpu = sys.argv[1:]
client = connect()
backend = DockerBackend(client, Indexes(), print)
smoke = SmokeSettings(env=(("SUITE", "sleep 600"),), levels=("multi-node-cpu",))
subject = trials.Subject("cell", "", None, Image("", image, ""), {})
(trial,) = trials.plan_trials(subject, machine.Machine("host"), smoke)

def work():
    with leases.lease([nvidia.Gpu(0, gpu, "any", None)], 1, claim_on_gpus(client, image, 600)):
        for _ in range(2):
            try:
                print(backend.test(subject, trial, smoke, Path(), Path("log"), len))
            except KeyboardInterrupt:
                print("interrupted")

threading.Thread(target=work).start()
sys.stdin.readline()
leftovers.stop_own(client)
"""


def new_gpus(count):
    return [Gpu(index, f"GPU-{uuid.uuid4()}", "any", None) for index in range(count)]


def changed(part, value):
    parts = owner().split("/")
    parts[part] = value
    return "/".join(parts)


@pytest.mark.parametrize(
    ("name", "while_due", "once_overdue"),
    [
        pytest.param(owner(), False, False, id="alive"),
        pytest.param(changed(4, "1"), True, True, id="its pid was reused"),
        pytest.param(changed(1, "earlier"), True, True, id="before a reboot"),
        pytest.param(changed(2, "1"), False, True, id="in another pid namespace"),
        pytest.param("other/boot/1/1/1", False, True, id="on another machine"),
        pytest.param("from a later version", False, True, id="unreadable"),
    ],
)
def test_whose_objects_may_be_removed(name, while_due, once_overdue):
    assert is_abandoned({OWNER: name, EXPIRES: str(int(time.time()) + 60)}) == while_due
    assert is_abandoned({OWNER: name, EXPIRES: "1"}) == once_overdue


@pytest.fixture
def other_run(client, shell_image, owned, nvidia_smi, tmp_path):
    """Another process, which holds a GPU and has two nodes running."""
    nvidia_smi()
    (gpu,) = new_gpus(1)
    command = [sys.executable, "-c", RUN, shell_image.id, gpu.uuid]
    with subprocess.Popen(
        command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as it:
        try:
            name, deadline = owner(it.pid), time.monotonic() + 120
            while sum(each.get("State") == "running" for each in owned(name)) < 2:
                assert time.monotonic() < deadline and it.poll() is None
                time.sleep(0.1)
            yield it, name, gpu
        finally:
            it.kill()
    sweep(client)


def test_a_live_run_is_left_alone_and_a_killed_one_cleared(
    client, shell_image, owned, other_run, monkeypatch
):
    process, name, gpu = other_run
    before = owned(name)
    volumes = {mount["Name"] for each in before for mount in each.get("Mounts", []) if "Name" in mount}
    sweep(client)
    assert len(owned(name)) == len(before) == 6 and len(volumes) == 2
    with monkeypatch.context() as patch:
        patch.setattr(leases, "WAIT_FOR_TESTS", 0)
        with (
            pytest.raises(HostError, match="busy"),
            leases.lease([gpu], 1, claim_on_gpus(client, shell_image.id, 60)),
        ):
            pass

    process.send_signal(signal.SIGKILL)
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # It stays a zombie.
    with leases.lease([gpu], 1, claim_on_gpus(client, shell_image.id, 60)) as taken:
        assert taken == (gpu,) and owned(name) == []
    assert not volumes & {each["Name"] for each in client.api.volumes()["Volumes"] or []}


def test_stop_own_ends_running_and_later_trials(owned, other_run):
    process, name, _ = other_run
    assert process.communicate("\n", timeout=60)[0].split() == ["interrupted"] * 2
    assert owned(name) == []


def test_threads_never_hold_one_gpu_together(client, shell_image, owned, nvidia_smi):
    nvidia_smi()
    gpus, in_use, guard = new_gpus(3), set(), threading.Lock()

    def work(count):
        with leases.lease(gpus, count, claim_on_gpus(client, shell_image.id, 60)) as taken:
            with guard:
                assert in_use.isdisjoint(taken)
                in_use.update(taken)
            time.sleep(1)
            with guard:
                in_use.difference_update(taken)
        return len(set(taken))

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, [2, 2, 1])) == [2, 2, 1]


def test_a_gpu_with_other_work_on_it_is_passed_over(client, shell_image, owned, nvidia_smi, monkeypatch):
    monkeypatch.setattr(leases, "WAIT_FOR_OTHER_WORK", 0)
    busy, free = gpus = new_gpus(2)
    nvidia_smi(f"{busy.uuid}, 535, any, 8.0, 70000, 81920", f"{free.uuid}, 535, any, 8.0, 900, 81920")
    with leases.lease(gpus, 1, claim_on_gpus(client, shell_image.id, 60)) as taken:
        assert taken == (free,)
    with (
        pytest.raises(HostError, match="GPU 0 is busy: 70000"),
        leases.lease(gpus, 2, claim_on_gpus(client, shell_image.id, 60)),
    ):
        pass


def test_a_lease_holds_across_backends_in_both_directions(
    client, shell_image, owned, nvidia_smi, monkeypatch
):
    nvidia_smi()
    monkeypatch.setattr(leases, "WAIT_FOR_TESTS", 0)
    gpus = new_gpus(1)
    kinds = [
        lambda: leases.lease(gpus, 1, claim_on_gpus(client, shell_image.id, 60)),
        lambda: leases.lease(gpus, 1),
    ]
    for first, second in (kinds, kinds[::-1]):
        with first(), pytest.raises(HostError, match="did not give them up"), second():
            pass
        with second() as taken:
            assert taken == tuple(gpus)
