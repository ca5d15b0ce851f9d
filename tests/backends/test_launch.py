"""The flags that start a subject, and what the runtimes say when they cannot."""

import os
import pickle
import platform
import subprocess
from pathlib import Path

import pytest

from knowngood.backends import launch, nodes
from knowngood.backends.launch import Mount, RunOptions
from knowngood.backends.ray.tasks import PackedJob
from knowngood.core.errors import HostError
from knowngood.evidence.record import Attempt, Problem
from knowngood.trials import blame, system
from knowngood.trials.backend import MountMissing
from knowngood.trials.job import Job
from knowngood.trials.nvidia import Gpu
from knowngood.trials.output import Exit, NodeOutput
from runtimes import on_path

GPUS = (Gpu(2, "GPU-a", "A100", "8.0"), Gpu(3, "GPU-b", "A100", "8.0"))


def line(backend, **options):
    return " ".join(launch.command(backend, "image", RunOptions(**options)).argv)


@pytest.mark.parametrize("backend", ["docker", "podman", "apptainer", "folder"])
def test_a_hidden_value_is_passed_and_never_shown(backend):
    argv, env, _ = launch.command(backend, "image", RunOptions(hidden_env={"TOKEN": "s3cret"}))
    assert "s3cret" not in " ".join(argv)
    assert env["APPTAINERENV_TOKEN" if backend == "apptainer" else "TOKEN"] == "s3cret"


def test_the_chosen_gpus_win_over_the_users_variables():
    asked = {"gpus": GPUS, "env": {"CUDA_VISIBLE_DEVICES": "7"}, "devices": ["/dev/infiniband/uverbs0"]}
    docker, podman = line("docker", **asked), line("podman", **asked)
    assert '--gpus "device=GPU-a,GPU-b"' in docker
    assert "--device nvidia.com/gpu=GPU-a --device nvidia.com/gpu=GPU-b" in podman and "--gpus" not in podman
    for each in (docker, podman):
        assert "CUDA_VISIBLE_DEVICES=0,1" in each and "=7" not in each
        assert "--device /dev/infiniband/uverbs0" in each
    argv, env, _ = launch.command("apptainer", "image", RunOptions(**asked))
    assert env["APPTAINERENV_CUDA_VISIBLE_DEVICES"] == "2,3" and "CUDA_VISIBLE_DEVICES=7" not in argv


def test_on_wsl_podman_asks_for_all_gpus_and_chooses_by_index(monkeypatch):
    monkeypatch.setattr(platform, "release", lambda: "5.15.167.4-microsoft-standard-WSL2")
    said = line("podman", gpus=GPUS)
    assert "nvidia.com/gpu=all" in said and "GPU-a" not in said and "CUDA_VISIBLE_DEVICES=2,3" in said


@pytest.mark.parametrize(
    ("code", "text"),
    [
        (255, "exec /sbin/docker-init: operation not permitted"),
        (1, 'standard_init_linux.go:211: exec user process caused "operation not permitted"'),
        (127, "[FATAL tini (7)] exec python failed: No such file or directory"),
        (125, "Error: statfs /data: permission denied"),
        (255, "FATAL:   container creation failed: mount hook function failure"),
    ],
)
def test_a_container_that_never_started_is_the_hosts_error(code, text):
    with pytest.raises(HostError, match="could not be started"):
        nodes.if_started(NodeOutput(Exit(code), b"", text))


@pytest.mark.parametrize("code", [1, 139, 255])
def test_a_suite_that_crashed_did_start(code):
    crashed = NodeOutput(Exit(code), b"", "ImportError: undefined symbol")
    assert nodes.if_started(crashed) is crashed


def test_the_hosts_own_libraries_are_not_the_cells_fault():
    text = (
        "ImportError: /lib/x86_64-linux-gnu/libc.so.6: version `GLIBC_2.38' not found "
        "(required by /.singularity.d/libs/libGLX.so.0)"
    )
    assert "libGLX.so.0" in blame.host_problem(Attempt(1, problem=Problem("failed", text))).reason
    own = text.replace("/.singularity.d/libs", "/opt/python/lib")
    assert blame.host_problem(Attempt(1, problem=Problem("failed", own))) is None
    stack = "libtorch_cpu.so: cannot enable executable stack as shared object requires: Invalid argument"
    assert system.excuse(Attempt(1, problem=Problem("failed", stack)), {}).problem.status == "error"


def test_under_apptainers_nv_the_images_libraries_come_first_and_the_driver_is_found(
    apptainer, client, base_image, tmp_path, monkeypatch
):
    """Empty files are mounted as --nv would: one for the driver, and one that the image has too."""
    monkeypatch.setenv("PATH", on_path(apptainer)["PATH"])
    made = client.api.create_container(base_image, entrypoint=["true"])["Id"]
    try:
        (tmp_path / "root").mkdir()
        subprocess.run(["tar", "-xC", tmp_path / "root"], input=b"".join(client.api.export(made)), check=True)
    finally:
        client.api.remove_container(made)
    (tmp_path / "libs").mkdir()
    (tmp_path / "root/.singularity.d/libs").mkdir(parents=True)
    for name in ("libcuda.so.1", "libz.so.1"):
        (tmp_path / "libs" / name).touch()
    script = 'ldd /usr/bin/dpkg-deb; ldconfig -p; echo "$LD_LIBRARY_PATH $LIBRARY_PATH"'
    options = RunOptions(
        argv=["sh", "-c", script],
        env={"LD_LIBRARY_PATH": "/mine:/.singularity.d/libs"},
        gpus="all",
        mounts=[Mount(path, f"/.singularity.d/libs/{path.name}") for path in (tmp_path / "libs").iterdir()],
        workdir="/",
    )
    argv, env, _ = launch.command("apptainer", str(tmp_path / "root"), options)
    done = subprocess.run(argv, env=env, capture_output=True, text=True)
    assert "libz.so.1 => /usr/lib/x86_64-linux-gnu/libz.so.1" in done.stdout, done.stderr
    assert "libcuda.so.1 (libc6,x86-64) => /.singularity.d/libs/libcuda.so.1" in done.stdout
    assert done.stdout.endswith(
        "/mine:/usr/lib/x86_64-linux-gnu:/usr/lib64:/.singularity.d/libs /.singularity.d/libs\n"
    )


def test_a_file_system_within_read_only_data_is_read_only_too():
    mounts = launch.with_nested([Mount(Path("/dev"), "/data")])
    assert os.path.ismount("/dev/shm") and Mount(Path("/dev/shm"), "/data/shm") in mounts


def test_another_node_must_have_the_same_data(tmp_path):
    data = tmp_path / "set"
    data.mkdir()
    (data / "a").write_text("one")
    job = Job(
        "cpu",
        1,
        1,
        (),
        (),
        {},
        {},
        1,
        user_checks=({"args": [], "data": {"set": str(data)}},),
        mounts=(str(data),),
    )
    sent = pickle.dumps(PackedJob.of(job))
    os.utime(data / "a", (1, 1))  # As in a copy.
    assert pickle.loads(sent).data == nodes.data_of(job)
    for change, words in (
        (lambda: (data / "a").write_text("two"), "other files"),
        (lambda: data.rename(tmp_path / "gone"), "does not have"),
    ):
        change()
        with pytest.raises(MountMissing, match=words) as raised:
            pickle.loads(sent).unpack(tmp_path)
        assert pickle.loads(pickle.dumps(raised.value)).path == str(data)
