"""Further Docker engines, which start empty and can be of another release or image store than the host's."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

import docker
import pytest

from knowngood.backends.building import debian
from knowngood.core.files import cache_root
from tiny import wait_for

# The oldest Debian whose Docker has the containerd image store. Its programs also run on bookworm.
NEW_SUITE = os.environ.get("TEST_DOCKER_SUITE", "trixie")

# A /run of its own keeps it from the host's containerd, and its mounts go when it does.
_START = 'mount -t tmpfs none /run && {prepare} exec dockerd --config-file "$0/daemon.json"'


@dataclass
class Engine:
    client: docker.DockerClient
    env: dict
    data: Path


def new_docker():
    """Unpacks the engine of NEW_SUITE into the cache, and returns the folders that hold its programs."""
    root = cache_root() / f"tests/docker-{NEW_SUITE}"
    root.mkdir(parents=True, exist_ok=True)
    if not (root / "usr/sbin/dockerd").exists():
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "sources.list").write_text(f"deb {debian.host_mirror()} {NEW_SUITE} main\n")
            Path(folder, "lists").mkdir()
            settings = {"Etc::SourceList": f"{folder}/sources.list", "Etc::SourceParts": os.devnull}
            settings |= {"State::Lists": f"{folder}/lists", "Cache": folder}
            apt = ["apt-get", "-qq", *(f"-oDir::{name}={value}" for name, value in settings.items())]
            subprocess.run([*apt, "update"], check=True)
            for package in ("containerd", "docker.io"):
                subprocess.run([*apt, "download", f"{package}/{NEW_SUITE}"], cwd=folder, check=True)
                subprocess.run(["dpkg-deb", "-x", *Path(folder).glob(f"{package}_*.deb"), root], check=True)
    return [str(root / "usr/sbin"), str(root / "usr/bin")]


@contextlib.contextmanager
def own_bridge():
    """An engine that is told to use no bridge removes docker0, which is the host's engine's."""
    name = f"kg{uuid.uuid4().hex[:8]}"
    subprocess.run(["ip", "link", "add", name, "type", "bridge"], check=True)
    try:
        subprocess.run(["ip", "address", "add", "198.18.7.1/29", "dev", name], check=True)
        yield name
    finally:
        subprocess.run(["ip", "link", "delete", name], check=True)


@contextlib.contextmanager
def running_engine(driver, size=None):
    """``driver`` is a storage driver, or ``containerd``. ``size`` puts the engine on a tmpfs."""
    with tempfile.TemporaryDirectory() as folder, own_bridge() as bridge:
        host, path = f"unix://{folder}/sock", [os.environ["PATH"]]
        config = {"data-root": f"{folder}/data", "pidfile": f"{folder}/pid", "hosts": [host]}
        config |= {"bridge": bridge, "iptables": False, "ip-forward": False, "ip-masq": False}
        if driver == "containerd":
            config |= {"features": {"containerd-snapshotter": True}, "ip6tables": False}
            path = [*new_docker(), *path]
        else:
            config["storage-driver"] = driver
        Path(folder, "daemon.json").write_text(json.dumps(config))
        Path(folder, "data").mkdir()
        prepare = f'mount -t tmpfs -o size={size} none "$0/data" &&' if size else ""
        command = ["unshare", "--mount", "sh", "-c", _START.format(prepare=prepare), folder]
        env = os.environ | {"PATH": os.pathsep.join(path)}
        with (
            Path(folder, "log").open("w") as log,
            subprocess.Popen(command, stdout=log, stderr=log, env=env) as daemon,
        ):
            try:
                wait_for(Path(folder, "sock").exists, daemon)
                data = Path(f"/proc/{daemon.pid}/root{folder}/data")
                yield Engine(docker.DockerClient(host), {"DOCKER_HOST": host}, data)
            finally:
                daemon.terminate()


@pytest.fixture
def start_engine(client, base_image, missing):
    """Call for an engine that holds only the base image. By default it is of the same kind as the host's."""
    if os.geteuid() or not shutil.which("dockerd"):
        missing("a second Docker engine needs root and dockerd")
    like_the_hosts = "fuse-overlayfs" if client.info()["Driver"] == "fuse-overlayfs" else "overlay2"
    with contextlib.ExitStack() as stack:

        def start(containerd=False, size=None):
            engine = stack.enter_context(running_engine("containerd" if containerd else like_the_hosts, size))
            engine.client.images.load(client.images.get(base_image).save(named=True))
            return engine

        yield start
