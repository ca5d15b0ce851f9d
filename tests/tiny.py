"""Cells whose torch is an empty stand-in, for tests in which torch is not the point.

They lock and build in seconds, and truly fail the smoke suite. With TINY_SLEEP in [smoke] env, importing
their torch takes that many seconds.
"""

import contextlib
import json
import os
import random
import re
import subprocess
import sys
import time

import pytest

from indexes import Index, wheel
from knowngood.backends.building import claims
from knowngood.backends.docker.images import cache
from knowngood.backends.docker.images.engine import store_of
from knowngood.evidence import store

NO_ENGINE = {"DOCKER_HOST": "unix:///nonexistent/docker.sock"}
_TORCH = 'import os, time\ntime.sleep(float(os.environ.get("TINY_SLEEP", 0)))\n__version__ = "{}"\n'


class Tiny:
    def __init__(self, folder):
        self.folder = folder
        self.index = Index()
        for name in ("pip", "setuptools", "numpy"):
            self.index.add(f"pypi/{name}/", *wheel(name, "1.0"))
        self.env = {}
        self.as_user = []
        self.versions = []
        self.started = []

    def release(self, variant="cpu", requires=(), major=0, files=None, **listing):
        """Puts a torch that nothing has cached on the index, and returns its version."""
        version = f"{major}.999.{random.SystemRandom().randrange(10**9)}"
        files = {"torch/__init__.py": _TORCH.format(version)} | (files or {})
        self.index.add(
            f"torch/{variant}/torch/", *wheel("torch", f"{version}+{variant}", files, requires), **listing
        )
        self.versions.append(version)
        return version

    def matrix(self, *versions, more="", smoke="", python='"3.10"'):
        """Writes matrix.toml. ``more`` goes into its block."""
        (self.folder / "matrix.toml").write_text(
            f'[matrix]\npython = {python}\ntorch = {json.dumps(versions)}\ntorchvision = "none"\n'
            f'cuda = "cpu"\n{more}\n[smoke]\nlevels = ["cpu"]\n{smoke}\n'
        )

    def environment(self):
        indexes = {f"KNOWNGOOD_{name.upper()}_INDEX": self.index.url(name) for name in ("torch", "pypi")}
        return os.environ | indexes | self.env

    def start(self, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [*self.as_user, sys.executable, "-m", "knowngood", *arguments]
        self.started.append(subprocess.Popen(command, cwd=self.folder, env=self.environment(), **pipes))
        return self.started[-1]

    def run(self, *arguments, status=0):
        return finish(self.start(*arguments), status)

    def rows(self):
        return json.loads(self.run("table", "--format", "json").stdout)["cells"]

    def results(self, stage=None):
        return [result for result in store.load(self.folder / "results") if stage in (None, result.stage)]


def finish(process, status=0, timeout=900):
    out, err = process.communicate(timeout=timeout)
    assert process.returncode == status, f"{out}\n{err}"
    assert "Traceback" not in err
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def wait_for(condition, process, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.1)


def copies_python(client, step):
    """The torch stage starts with such a step, which cells of any torch share."""
    return client.api.history(step)[0]["CreatedBy"].startswith("COPY /opt/python ")


@contextlib.contextmanager
def tiny_project(folder):
    made = Tiny(folder)
    try:
        yield made
    finally:
        for process in made.started:
            process.kill()
            process.communicate()
        made.index.close()


@pytest.fixture
def tiny(client, installers, tmp_path):
    steps = set(store_of(client).own_steps())
    with tiny_project(tmp_path) as made:
        yield made
    with cache.releasing_layers(client):
        remove_builds(client, made.versions, steps)


@pytest.fixture
def tiny_without_docker(tmp_path):
    with tiny_project(tmp_path) as made:
        made.env |= NO_ENGINE
        yield made


def remove_builds(client, versions, earlier_steps):
    for tags in store_of(client).own_images():
        if any(f"-torch{version}-" in tags[0] for version in versions):
            store_of(client).untag(tags)
    # Those of a made-up torch, which no other test can share.
    for tag in store_of(client).spare_steps().keys() - earlier_steps:
        with claims.if_unused(tag) as is_unused:
            if (
                is_unused
                and re.search(":(torch|image|sdists|mmcv|own)-", tag)
                and not copies_python(client, tag)
            ):
                store_of(client).untag([tag])
