"""Engines and registries that differ from host to host."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from containers import output_of
from indexes import wheel
from knowngood.backends.building import base
from knowngood.backends.docker import storage
from knowngood.backends.docker.client import connect
from knowngood.backends.docker.images import buildx
from knowngood.backends.docker.images.engine import DockerEngine
from knowngood.core.model import Indexes
from registry import forget


def test_a_base_that_could_not_be_pulled_is_asked_for_again(
    client, base_image, registry, tiny_image, monkeypatch
):
    named, said = f"{registry.repository('debian')}:slim", []
    monkeypatch.setattr(base, "DEFAULT_BASE_IMAGE", named)
    monkeypatch.setenv("KNOWNGOOD_PULL", "")  # From the registry on loopback alone.
    monkeypatch.delenv("KNOWNGOOD_BASE_IMAGE", raising=False)
    assert (
        base.ensure_base(DockerEngine(client, Indexes()), named, Indexes(), said.append) == base.BOOTSTRAPPED
    )
    assert "manifest unknown" in said[0]

    client.api.tag(tiny_image().id, registry.repository("debian"), "slim")
    client.api.push(named)
    forget(client, named)
    assert base.ensure_base(DockerEngine(client, Indexes()), named, Indexes(), said.append) == named


@pytest.mark.parametrize(("program", "used"), [("docker.real", True), ("snap", False)])
def test_the_buildx_of_a_snap_is_passed_over(tmp_path, monkeypatch, program, used):
    (tmp_path / program).write_text("#!/bin/sh\n")
    (tmp_path / program).chmod(0o755)
    (tmp_path / "docker").symlink_to(program)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(buildx, "_has_plugin", buildx._has_plugin.__wrapped__)
    assert (buildx.find_buildx() == ["docker", "buildx"]) == used


@pytest.mark.parametrize(("offered", "spoken"), [("1.41", "1.41"), ("1.53", "1.51")])
def test_the_api_is_no_newer_than_the_last_that_lists_the_build_cache(monkeypatch, offered, spoken):
    class Version(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"ApiVersion": offered}).encode())

    with HTTPServer(("127.0.0.1", 0), Version) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.server_port}")
        assert connect().api.api_version == spoken


@pytest.mark.parametrize(
    ("store", "socket", "config", "folder"),
    [
        ("classic", "system", None, "/data/docker"),
        ("containerd", "system", None, "/var/lib/containerd"),
        ("containerd", "system", 'version = 2\nroot = "/big/containerd"', "/big/containerd"),
        ("containerd", "/var/run/docker/containerd/containerd.sock", 'root = "/unused"', "/data/docker"),
    ],
)
def test_free_disk_is_measured_where_the_layers_go(tmp_path, monkeypatch, store, socket, config, folder):
    system = str(tmp_path / "containerd.sock")
    monkeypatch.setattr(storage, "_SYSTEM_SOCKET", system)
    monkeypatch.setattr(storage, "_SYSTEM_CONFIG", tmp_path / "config.toml")
    if config:
        (tmp_path / "config.toml").write_text(config)
    info = {
        "DockerRootDir": "/data/docker",
        "OperatingSystem": "Ubuntu",
        "DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]] if store == "containerd" else [],
        "Containerd": {"Address": system if socket == "system" else socket},
    }
    engine = SimpleNamespace(info=lambda: info, api=SimpleNamespace(base_url="http+docker://localhost"))
    assert storage.folder(engine) == Path(folder)
    engine.api.base_url = "http+docker://ssh"
    assert storage.folder(engine) is None


def test_cudnn_finds_nvrtc_in_torch_2_0_0_for_cuda_11_8(tiny, client):
    files = {
        "torch/lib/libnvrtc-672ee683.so.11.2": "nvrtc",
        "torch/lib/libnvrtc-builtins-2dc4bf68.so.11.8": "",
    }
    tiny.index.add("torch/cu118/torch/", *wheel("torch", "2.0.0+cu118", files))
    (tiny.folder / "matrix.toml").write_text(
        '[matrix]\npython = "3.10"\ntorch = "2.0.0"\ncuda = "11.8"\ntorchvision = "none"\n'
        # Keeps the id apart from that of a real cell, whose tags the test must not take.
        'packages = { numpy = "1.0" }\n'
    )
    tiny.versions.append("2.0.0-cu118")
    image = tiny.run("build").stdout.strip()
    link = "/opt/python/lib/python3.10/site-packages/torch/lib/libnvrtc.so"
    assert output_of(client, image, "cat", link) == b"nvrtc"
