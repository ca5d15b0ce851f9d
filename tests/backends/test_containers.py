"""On the real engine, with a shell script in place of the suite."""

import contextlib
import json
import os
import select
import socket
import threading
import time
import tracemalloc

import docker
import pytest
from msgspec import structs

from knowngood.backends import launch
from knowngood.backends.docker import sandbox
from knowngood.backends.docker.leftovers import sweep
from knowngood.backends.docker.machine import engine_machine
from knowngood.core.errors import HostError
from knowngood.core.model import SmokeSettings, UserCheck
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.levels import judge
from knowngood.trials import job, output, run
from knowngood.trials.attempt import join
from knowngood.trials.backend import MountMissing
from trials.stand_ins import SUBJECT, machine, report, run_in_docker, trial_at

SOUND = f"echo '{json.dumps(report('cpu'))}'"


@pytest.fixture
def suite(client, shell_image, owned, tmp_path):
    def attempt(script, level="cpu", image=shell_image, engine=client, on=None, env=(), **settings):
        smoke = SmokeSettings(env=(("SUITE", script), *env), **settings)
        subject = structs.replace(SUBJECT, image=image)
        attempt.result = run_in_docker(engine, subject, trial_at(level, on), smoke, tmp_path, attempt.log)
        return judge(attempt.result, PassCriteria.of(smoke, tmp_path))

    attempt.log = tmp_path / "logs" / "smoke.log"
    return attempt


def test_the_container_is_as_designed(suite, shell_image):
    script = f"""set -ex
        [ "$(id -un)" = knowngood ]; [ "$(id -u)" != 0 ]; touch "$HOME/file"
        cp /bin/true /tmp/true; /tmp/true
        grep -q 'CapBnd:.0*$' /proc/self/status; grep -q 'NoNewPrivs:.1' /proc/self/status
        [ "$(grep -c '^[^I]' /proc/net/route)" = 0 ]; getent hosts "$(cat /etc/hostname)"
        [ "$NVIDIA_VISIBLE_DEVICES/${{CUDA_VISIBLE_DEVICES-unset}}" = void/ ]
        [ "$(df -k --output=size /dev/shm | tail -1)" -gt 1000000 ]
        [ "$PYTHONPATH" = {job.MOUNT}/suite:/own ]; grep -q ' {job.MOUNT} ro' /proc/self/mountinfo
        cat {job.MOUNT}/suite/knowngood_smoke/catalogue.py > /dev/null
        {SOUND}"""
    mislabelled = structs.replace(shell_image, content="of another image", pushed="elsewhere")
    found = suite(script, image=mislabelled, env=(("CUDA_VISIBLE_DEVICES", "0"),))
    assert found.status == "passed", found.excerpt
    assert suite.result.image == shell_image


PASSWD = b"root:x:0:0::/root:/bin/sh\nubuntu:x:1000:1000::/home/ubuntu:/bin/sh\nnobody:x:65534:65534::/none:"


@pytest.mark.parametrize(
    ("configured", "user", "name", "home"),
    [
        ("", "1001:1001", "knowngood", "/home/knowngood"),
        ("root", "1001:1001", "knowngood", "/home/knowngood"),
        ("0:5", "1001:1001", "knowngood", "/home/knowngood"),
        ("ubuntu", "ubuntu", "ubuntu", "/home/ubuntu"),
        ("nobody", "nobody", "nobody", "/home/knowngood"),
        ("4711", "4711:4711", "knowngood", "/home/knowngood"),
    ],
)
def test_every_image_gets_a_named_user_who_is_not_root(configured, user, name, home):
    account = sandbox.choose_account(configured, PASSWD)
    assert (account.user, account.name, account.home) == (user, name, home)
    assert f"\n{name}:".encode() in (account.passwd or PASSWD)


def test_users_files_are_readable_and_read_only(suite, tmp_path):
    (tmp_path / "my data").mkdir(mode=0o700)
    (tmp_path / "my data" / "private").touch(mode=0o600)
    (tmp_path / "unnamed").touch()
    checks = (
        UserCheck("mine", command=("cat", "$(x)"), files=("my data",), required=False),
        UserCheck("elsewhere", command=("true",), levels=("gpu",)),
    )
    script = f"""set -e; printf '%s\\n' "$@" >&2; cd {job.MOUNT}/checks/0
        cat 'my data/private'; [ ! -e unnamed ]; touch new 2>&1 | grep -q Read-only; {SOUND}"""
    assert suite(script, checks=checks).status == "passed"
    lines = suite.log.read_text().splitlines()
    (described,) = json.loads(lines[lines.index("--user-checks") + 1])
    assert (described["command"], described["cwd"]) == (["cat", "$(x)"], f"{job.MOUNT}/checks/0")


def run_with(client, image, script, folder, **changes):
    work = job.make_job(SUBJECT, trial_at("cpu"), SmokeSettings(env=(("SUITE", script),)), folder, {})
    return sandbox.run_node(client, image.id, structs.replace(work, **changes), job.Node(), None)


def test_private_data_is_mounted_read_only(client, shell_image, owned, tmp_path):
    folder, file = tmp_path / 'a, "b": c', tmp_path / "one file"
    folder.mkdir(mode=0o700)
    for path in (folder / "private", file):
        path.write_text("data ")
        path.chmod(0o600)
    if os.geteuid() == 0:
        os.chown(file, 4711, 4711)
    script = f"""set -e; id -un; touch ~/new; touch '{folder}/new' 2>&1 | grep -q Read-only
        touch /new 2>&1 | grep -q 'Read-only\\|denied'; cat '{folder}/private' '{file}'"""
    ended = run_with(client, shell_image, script, tmp_path, mounts=(str(folder), str(file)))
    assert (ended.exit.code, ended.last_line.split()[-2:]) == (0, [b"data", b"data"]), ended.excerpt


def test_data_that_the_engine_does_not_share_is_not_run(client, shell_image, owned, tmp_path, monkeypatch):
    """An engine elsewhere finds nothing at the path, or another folder. Here it is sent to such a path."""
    (tmp_path / "data").mkdir()
    (tmp_path / "other").mkdir()
    os.utime(tmp_path / "other", (1e9, 1e9))
    for seen in ("absent", "other"):
        monkeypatch.setattr(
            launch, "with_nested", lambda all, seen=seen: [all[0]._replace(source=tmp_path / seen)]
        )
        with pytest.raises(MountMissing, match="does not see"):
            run_with(client, shell_image, SOUND, tmp_path, mounts=(str(tmp_path / "data"),))
    assert not (tmp_path / "absent").exists()
    with pytest.raises(MountMissing, match="node 0 does not have it"):
        run_with(client, shell_image, SOUND, tmp_path, mounts=(str(tmp_path / "absent"),))


def test_a_container_that_never_started_is_an_error(client, shell_image, owned, tmp_path):
    with pytest.raises(HostError, match="could not be started"):
        run_with(client, shell_image, SOUND, tmp_path, python=("nonesuch",))


def test_the_snap_gets_neither_option_that_it_refuses(client, shell_image, owned, tmp_path, monkeypatch):
    info = client.info() | {"DockerRootDir": "/var/snap/docker/common/var-lib-docker"}
    monkeypatch.setattr(sandbox, "engine_info", lambda _: info)
    script = "echo $$ $(grep NoNewPrivs /proc/self/status)"
    assert run_with(client, shell_image, script, tmp_path).last_line == b"1 NoNewPrivs: 0"


def test_infiniband_devices_go_to_a_node_with_gpus(client, shell_image, owned, tmp_path, monkeypatch):
    """A null device stands for the card, and the engine is not asked for the GPU."""
    (tmp_path / "uverbs0").symlink_to("/dev/null")
    monkeypatch.setattr("knowngood.trials.machine.INFINIBAND", tmp_path)
    host, _ = sandbox._placement(job.Node(gpus=machine(1).gpus))
    assert sandbox._placement(job.Node())[0]["devices"] == []
    monkeypatch.setattr(sandbox, "_placement", lambda _: (host | {"device_requests": None}, {}))
    assert run_with(client, shell_image, f"[ -c {tmp_path}/uverbs0 ]", tmp_path).exit.code == 0


def test_a_truncated_report_fails_twice(suite):
    found = suite(f"echo the cause >&2; {SOUND} | head -c 200")
    assert found.status == "failed" and "cut short" in found.reason and "the cause" in found.excerpt
    assert suite.log.read_text().count("the cause") == len(suite.result.attempts) == 2


def test_endless_output_fills_neither_memory_nor_disk(suite, monkeypatch):
    monkeypatch.setattr(output, "FLOOD", 48 << 20)
    tracemalloc.start()
    try:
        found = suite("echo first; yes $(printf %0999d 0)")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (found.status, found.reason) == ("failed", output.FLOODED)
    assert peak < 32 << 20 and suite.log.stat().st_size < 2 << 20 and len(found.excerpt) < 5000
    assert "first" in suite.log.read_text() and "bytes left out" in suite.log.read_text()


def test_a_hang_ends_at_the_limit(suite, monkeypatch):
    monkeypatch.setattr(run, "make_job", lambda *all: structs.replace(job.make_job(*all), limit=0.5))
    found = suite(f"{SOUND}; sleep 600")
    assert found.status == "failed" and "hung" in found.reason


def test_a_kill_for_memory_is_an_error(suite, client, monkeypatch, missing):
    if not client.info()["MemoryLimit"]:
        missing("this engine cannot limit memory")
    monkeypatch.setattr(sandbox, "MEMORY_SHARE", (48 << 20) / client.info()["MemTotal"])
    found = suite("head -c 300000000 /dev/zero | tail; exit 1")
    assert found.status == "error" and "memory" in found.reason


def when_running(owned, action):
    def wait():
        for _ in range(600):
            if running := [each for each in owned() if each.get("State") == "running"]:
                return action(running[0]["Id"])
            time.sleep(0.1)
        return None

    thread = threading.Thread(target=wait)
    thread.start()
    return thread


def test_a_container_stopped_by_someone_else_is_an_error(suite, client, owned):
    seen = []
    thread = when_running(
        owned, lambda it: (seen.append(client.api.inspect_container(it)), client.api.kill(it))
    )
    found = suite("sleep 600")
    thread.join()
    assert found.status == "error" and "from outside" in found.reason
    assert seen[0]["HostConfig"]["LogConfig"]["Type"] == "none"
    (volume,) = (mount["Name"] for mount in seen[0]["Mounts"] if mount["Type"] == "volume")
    assert not client.api.volumes(filters={"name": volume})["Volumes"]


def test_an_engine_that_goes_away_is_an_error(suite, client, owned, tmp_path_factory, missing):
    """Only a relay in front of the engine is cut, so that other users of the engine are not disturbed."""
    real = getattr(client.api._custom_adapter, "socket_path", None) or missing(
        "the engine has no socket file"
    )
    path = tmp_path_factory.mktemp("relay") / "s"
    cut = threading.Event()

    def relay(near):
        with near, socket.socket(socket.AF_UNIX) as far, contextlib.suppress(OSError):
            far.connect(real)
            while not cut.is_set():
                for side in select.select([near, far], [], [], 0.1)[0]:
                    if not (data := side.recv(1 << 16)):
                        return
                    (far if side is near else near).sendall(data)

    def serve(server):
        with server:
            while not cut.is_set():
                if select.select([server], [], [], 0.1)[0]:
                    threading.Thread(target=relay, args=[server.accept()[0]]).start()

    threading.Thread(target=serve, args=[socket.create_server(str(path), family=socket.AF_UNIX)]).start()
    try:
        thread = when_running(owned, lambda _: cut.set())
        found = suite("sleep 600", engine=docker.DockerClient(f"unix://{path}"))
        thread.join()
    finally:
        cut.set()
        left = owned()
        sweep(client)
    assert found.status == "error" and "Docker engine did not answer" in found.reason
    assert left and not owned()


def test_a_missing_image_is_an_error(suite, shell_image):
    assert suite(SOUND, image=structs.replace(shell_image, id="sha256:" + "0" * 64)).status == "error"


def test_nodes_see_each_other_and_nothing_else(suite):
    reports = [json.dumps(report("multi-node-cpu", [rank], 2)) for rank in range(2)]
    script = f"""set -e; case "$*" in *'--nnodes 2 --node-rank '?' --master-addr node0'*) ;; *) exit 9 ;; esac
        me=$(cat /etc/hostname); touch /tmp/$me /dev/shm/$me ~/$me
        if [ $me = node1 ]; then
            for _ in $(seq 200); do getent hosts node0 && break; sleep 0.1; done; getent hosts node0
        else
            for _ in $(seq 200); do getent hosts node1 && break; sleep 0.1; done; sleep 2
        fi
        [ "$(ls /tmp/node? /dev/shm/node? ~/node? | wc -l)" = 3 ]
        if [ $me = node0 ]; then echo '{reports[0]}'; else sleep 1; echo '{reports[1]}'; fi"""
    found = suite(script, "multi-node-cpu")
    assert found.status == "passed", found
    assert "[node 1] " in suite.log.read_text()


def test_a_dead_node_does_not_leave_its_peer_waiting(suite, client, owned, monkeypatch):
    monkeypatch.setattr(run, "PEER_GRACE", 0.5)
    networks = []
    thread = when_running(owned, lambda _: networks.extend(each for each in owned() if "Internal" in each))
    found = suite('case "$*" in *"--node-rank 1"*) exit 7 ;; esac; sleep 600', "multi-node-cpu")
    thread.join()
    assert (found.status, found.reason) == ("failed", "node 1: the suite left no report (exit status 7)")
    assert [network["Internal"] for network in networks] == [True]


def test_nodes_can_run_apart_on_the_hosts_network(client, shell_image, owned, tmp_path):
    reports = [json.dumps(report("multi-node-cpu", [rank], 2)) for rank in range(2)]
    script = f"""case "$*" in
        *'--node-rank 0 --master-addr 127.0.0.1 --master-port 4711'*) echo '{reports[0]}' ;;
        *'--node-rank 1 --master-addr 127.0.0.1 --master-port 4711'*) echo '{reports[1]}' ;; esac"""
    work = job.make_job(
        SUBJECT, trial_at("multi-node-cpu"), SmokeSettings(env=(("SUITE", script),)), tmp_path, {}
    )
    nodes = [job.Node(rank, (), "host", "127.0.0.1", 4711) for rank in (1, 0)]
    joined = join(
        work, [(node, sandbox.run_node(client, shell_image.id, work, node, None)) for node in nodes]
    )
    assert joined.attempt.problem is None and len(joined.attempt.checks[0].ranks) == 2


def test_a_gpu_that_the_engine_cannot_give_is_never_a_verdict(suite, client, nvidia_smi):
    nvidia_smi()
    found = suite(f"echo '{json.dumps(report('gpu'))}'", "gpu", on=machine(1))
    assert found.status == ("error" if engine_machine(client).runtime else "not-run"), found
