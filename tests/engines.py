"""Further Docker engines, which start empty and can be of another release or image store than the host's."""

import contextlib
import json
import os
import subprocess
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

import docker
import pytest

from knowngood.backends.building import debian
from knowngood.backends.docker.client import connect
from knowngood.core.errors import HostError
from knowngood.core.files import cache_root
from lanes import CAN_START_ENGINE, OWN_ENGINE, engine_lane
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
def own_bridge(address):
    """An engine that is told to use no bridge removes docker0, which is the host's engine's."""
    name = f"kg{uuid.uuid4().hex[:8]}"
    subprocess.run(["ip", "link", "add", name, "type", "bridge"], check=True)
    try:
        subprocess.run(["ip", "address", "add", address, "dev", name], check=True)
        yield name
    finally:
        subprocess.run(["ip", "link", "delete", name], check=True)


@contextlib.contextmanager
def running_engine(driver, size=None, data=None, address="198.18.7.1/29"):
    """``driver`` is a storage driver, or ``containerd``.

    The images are temporary, and ``size`` puts them on a tmpfs. With ``data`` they are kept in that folder.
    """
    with tempfile.TemporaryDirectory() as folder, own_bridge(address) as bridge:
        data = data or Path(folder, "data")
        host, path = f"unix://{folder}/sock", [os.environ["PATH"]]
        config = {"data-root": str(data), "pidfile": f"{folder}/pid", "hosts": [host]}
        config |= {"bridge": bridge, "iptables": False, "ip-forward": False, "ip-masq": False}
        if driver == "containerd":
            config |= {"features": {"containerd-snapshotter": True}, "ip6tables": False}
            path = [*new_docker(), *path]
        else:
            config["storage-driver"] = driver
        Path(folder, "daemon.json").write_text(json.dumps(config))
        data.mkdir(parents=True, exist_ok=True)
        prepare = f'mount -t tmpfs -o size={size} none "$0/data" &&' if size else ""
        command = ["unshare", "--mount", "sh", "-c", _START.format(prepare=prepare), folder]
        env = os.environ | {"PATH": os.pathsep.join(path)}
        with (
            Path(folder, "log").open("w") as log,
            subprocess.Popen(command, stdout=log, stderr=log, env=env) as daemon,
        ):
            try:
                wait_for(Path(folder, "sock").exists, daemon)
                mounted = Path(f"/proc/{daemon.pid}/root{data}")
                yield Engine(docker.DockerClient(host), {"DOCKER_HOST": host}, mounted)
            finally:
                daemon.terminate()


@pytest.fixture(scope="session")
def host_client(missing):
    try:
        return connect()
    except HostError as error:
        missing(error.message)


@pytest.fixture(scope="session")
def client(host_client, pytestconfig):
    """The engine of this worker's lane, which the commands that tests start use too.

    The tests' own keeps its images between runs. It uses overlay2, as most users' engines do, which adds a
    layer several times as fast as the fuse-overlayfs of some hosts.
    """
    if engine_lane(pytestconfig) != OWN_ENGINE:
        yield host_client
        return
    with (
        running_engine("overlay2", data=cache_root() / "tests/docker", address="198.18.8.1/24") as engine,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("DOCKER_HOST", engine.env["DOCKER_HOST"])
        yield connect()


@pytest.fixture
def start_engine(client, base_image, missing):
    """Call for an engine that holds only the base image."""
    if not CAN_START_ENGINE:
        missing("a second Docker engine needs root and dockerd")
    with contextlib.ExitStack() as stack:

        def start(containerd=False, size=None):
            engine = stack.enter_context(running_engine("containerd" if containerd else "overlay2", size))
            engine.client.images.load(client.images.get(base_image).save(named=True))
            return engine

        yield start
