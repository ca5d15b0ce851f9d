import http.server
import shutil
import threading

import pytest

from knowngood import doctor
from knowngood.core.model import Cell
from knowngood.evidence.record import Problem
from knowngood.trials.machine import Machine
from trials.stand_ins import machine


class Index(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path.startswith("/up") else 404)
        self.end_headers()

    do_HEAD = do_GET


@pytest.fixture
def examine(knowngood, nvidia_smi):
    """Runs `doctor` with every index but PyPI on loopback. Those that are ``down`` answer 404 there."""
    nvidia_smi()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        threading.Thread(target=server.serve_forever).start()

        def run(*down, **env):
            for name in {"torch", "conda", "openmmlab", *down}:
                url = f"http://me:s3cret@127.0.0.1:{server.server_port}/{'down' if name in down else 'up'}"
                env[f"KNOWNGOOD_{name.upper()}_INDEX"] = url
            done = knowngood("doctor", **env)
            assert "s3cret" not in done.stdout + done.stderr
            return done.returncode, " ".join(done.stdout.split())

        yield run
        server.shutdown()


def test_no_gpu_and_no_torch_index_are_only_warnings(examine, client):
    status, text = examine("torch")
    assert f"ok engine Docker {client.version()['Version']}" in text and "ok BuildKit" in text
    assert "warning driver no GPU" in text and "warning torch index" in text and "ok pypi index" in text
    assert status == (3 if "problem image disk" in text or "problem cache disk" in text else 0)


def test_no_engine_and_no_pypi_are_problems_with_fixes(examine, tmp_path):
    status, text = examine("pypi", DOCKER_HOST=f"unix://{tmp_path}/absent")
    assert status == 3 and "problem engine" in text and "fix: Start Docker" in text
    assert "problem pypi index" in text and "KNOWNGOOD_PYPI_INDEX" in text


def test_the_driver_is_held_against_the_matrix():
    cells = [Cell(cuda, "3.10", "2.1.2", cuda=cuda) for cuda in ("11.8", "12.1", "cpu")]
    assert doctor.driver(machine(2), cells).status == "ok"
    old = doctor.driver(machine(2, driver="470.57.02"), cells)
    assert old.detail.endswith("too old for CUDA 12.1") and "525.60.13" in old.fix
    assert doctor.driver(Machine("host", no_gpu=Problem("error", "mismatch")), cells).status == "problem"


def test_a_gpu_without_the_runtime():
    assert "nvidia-ctk" in doctor.runtime(machine(1, runtime=False)).fix


@pytest.mark.parametrize(("free", "status"), [(1e9, "problem"), (10e9, "warning"), (100e9, "ok")])
def test_disk(tmp_path, monkeypatch, free, status):
    usage = shutil.disk_usage(tmp_path)._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert doctor.disk("disk", tmp_path).status == status


def test_arm_and_rocm_are_named_as_unsupported(tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "AMD_GPU", tmp_path / "kfd")
    assert not list(doctor.unsupported_hardware())
    (tmp_path / "kfd").touch()
    monkeypatch.setattr(doctor.platform, "machine", lambda: "aarch64")
    arm, rocm = doctor.unsupported_hardware()
    assert arm.status == "problem" and "Arm hosts are not supported" in arm.detail
    assert rocm.status == "warning" and "ROCm are not supported" in rocm.detail


@pytest.mark.parametrize(
    ("podman", "cdi", "words"),
    [
        ("4.9.3", "0.7.0", "no-additional-gids"),
        ("4.9.3", "0.5.0", "with CDI"),
        ("5.1.0", "0.7.0", "with CDI"),
    ],
)
def test_podman_must_be_able_to_read_the_cdi_file(podman, cdi, words):
    for text in (
        f"cdiVersion: {cdi}\nkind: nvidia.com/gpu",
        f'{{"cdiVersion":"{cdi}","kind":"nvidia.com/gpu"}}',
    ):
        assert words in doctor.cdi_devices(podman, [text])
    assert "no GPUs" in doctor.cdi_devices(podman, [])
