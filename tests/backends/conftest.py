import os
import subprocess
import sys

import pytest

from knowngood.backends.docker import containers
from knowngood.backends.oci import image_content
from knowngood.backends.owners import OWNER, owner
from knowngood.evidence.record import Image

NVIDIA_SMI = """#!/bin/sh
case "$1" in
-L|topo) cat "$0.list" ;;
*driver_version*) cut -d, -f1,2,3 "$0.csv" ;;
*compute_cap) cut -d, -f1,4 "$0.csv" | grep '[0-9]\\.[0-9]$' || { echo 'not a valid field'; exit 2; } ;;
*memory*) cut -d, -f1,5,6 "$0.csv" ;;
esac
"""


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """Puts a fake on PATH. Each row is: uuid, driver, name, compute capability, MiB used, MiB in all."""
    program = tmp_path / "bin" / "nvidia-smi"
    program.parent.mkdir()
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def install(*rows, listing="", script=NVIDIA_SMI):
        program.write_text(script)
        program.chmod(0o755)
        program.with_suffix(".csv").write_text("".join(f"{row}\n" for row in rows))
        program.with_suffix(".list").write_text(listing)

    return install


@pytest.fixture(scope="session")
def shell_image(client, base_image, tmp_path_factory):
    """An image whose `python` runs the shell code in $SUITE, to stand for a broken suite."""
    script = tmp_path_factory.mktemp("shell") / "python"
    script.write_text('#!/bin/sh\neval "$SUITE"\n')
    script.chmod(0o755)
    made = client.api.create_container(base_image, entrypoint=["true"])["Id"]
    try:
        containers.put_files(client, made, "/usr/local/bin", {"python": script})
        image = client.api.commit(made, changes=["ENV NVIDIA_VISIBLE_DEVICES=all PYTHONPATH=/own"])["Id"]
    finally:
        client.api.remove_container(made)
    yield Image("shell", image, image_content(client.api.inspect_image(image)))
    client.api.remove_image(image, force=True, noprune=True)


@pytest.fixture
def owned(client):
    """Lists the containers and networks of a process, and sees that the test leaves none of its own."""

    def find(name=None, engine=client):
        mark = {"label": f"{OWNER}={name or owner()}"}
        return engine.api.containers(all=True, filters=mark) + engine.api.networks(filters=mark)

    yield find
    assert find() == []


@pytest.fixture
def knowngood(tmp_path):
    def run(*arguments, **env):
        return subprocess.run(
            [sys.executable, "-m", "knowngood", *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, **env},
            capture_output=True,
            text=True,
            timeout=900,
        )

    return run
