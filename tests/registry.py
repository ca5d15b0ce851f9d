"""Debian's docker-registry on loopback, and tiny images to push to it.

Import the fixtures that a test module needs: ``from registry import registry, start_registry``.
"""

import base64
import contextlib
import io
import json
import shutil
import socket
import subprocess
import tarfile
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest
import requests
from docker.errors import NotFound

from knowngood.backends.oci import image_content
from knowngood.evidence.record import Image

USER, PASSWORD = "tester", "correct-horse"
_BCRYPT = "$2b$04$6A3ZA22FYb6Ybx44.TYcl.GnNUjxOp3UGBuxqA56vXeDgnKnhOlqu"


@dataclass
class Registry:
    address: str
    process: subprocess.Popen
    log: Path
    """The server's own output, with a line for every request."""
    auth: tuple | None

    def repository(self, name="images"):
        return f"{self.address}/{name}"

    def get(self, path):
        with requests.Session() as session:
            session.trust_env = False
            return session.get(f"http://{self.address}/v2/{path}", auth=self.auth, timeout=10)

    def tags(self, name="images"):
        return sorted(self.get(f"{name}/tags/list").json().get("tags") or [])

    def docker_config(self, folder, password=PASSWORD):
        """Writes what ``docker login`` would, and returns the folder to name in DOCKER_CONFIG."""
        login = base64.b64encode(f"{USER}:{password}".encode()).decode()
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps({"auths": {self.address: {"auth": login}}}))
        return str(folder)

    def stop(self):
        self.process.kill()
        self.process.wait()


def _start(program, folder, password):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": address},
    }
    if password:
        (folder / "htpasswd").write_text(f"{USER}:{_BCRYPT}\n")
        config["auth"] = {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}}
    (folder / "config.yml").write_text(json.dumps(config))
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen([program, "serve", folder / "config.yml"], stdout=log, stderr=log)
    return Registry(address, process, folder / "log", (USER, PASSWORD) if password else None)


@pytest.fixture
def start_registry(client, missing, tmp_path_factory):
    """Call to start an empty registry. The engine's names for what it held are removed with it."""
    program = shutil.which("docker-registry")
    if not program:
        missing("docker-registry is not installed (apt-get install docker-registry)")
    started = []

    def start(password=False):
        server = _start(program, tmp_path_factory.mktemp("registry"), password)
        started.append(server)
        deadline = time.monotonic() + 30
        while server.process.poll() is None and time.monotonic() < deadline:
            try:
                server.get("").raise_for_status()
                return server
            except requests.ConnectionError:
                time.sleep(0.05)
        pytest.fail(f"the registry did not start:\n{server.log.read_text()}")

    yield start
    for server in started:
        server.stop()
        for image in client.api.images():
            for name in [*(image["RepoTags"] or []), *(image["RepoDigests"] or [])]:
                if name.startswith(f"{server.address}/"):
                    forget(client, name)


@pytest.fixture
def registry(start_registry):
    return start_registry()


def forget(client, reference):
    """Removes a name, or by id an image with all its names, if the engine still has it."""
    with contextlib.suppress(NotFound):
        client.api.remove_image(reference, force=True)


@pytest.fixture
def tiny_image(client):
    """Call for a new image of one small file, unlike any other."""
    made = []

    def make():
        word = uuid.uuid4().hex
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.addfile(tarfile.TarInfo(word))
        client.api.import_image_from_data(archive.getvalue(), repository="knowngood-test", tag=word)
        found = client.api.inspect_image(f"knowngood-test:{word}")
        made.append(found["Id"])
        return Image(f"knowngood-test:{word}", found["Id"], image_content(found), size=found["Size"])

    yield make
    for image in made:
        forget(client, image)
