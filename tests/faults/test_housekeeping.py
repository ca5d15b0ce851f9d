"""A full disk, `clean` and `--drop`. The first two get an engine of their own, on a small tmpfs."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import docker
import pytest

from knowngood.build import buildx, housekeeping
from knowngood.model import Indexes
from tiny import wait_for

START = """
mount -t tmpfs none /run && mount -t tmpfs -o size=400m none "$0/data" && echo {} > "$0/daemon.json" &&
exec dockerd --config-file "$0/daemon.json" --data-root "$0/data" --pidfile "$0/pid" --host "unix://$0/sock" \
    --bridge none --iptables=false --storage-driver "$1"
"""


@pytest.fixture
def small_engine(client, base_image, tiny, missing):
    """In namespaces of its own, where it cannot touch the network or the mounts of the host's engine."""
    if os.geteuid() or not shutil.which("dockerd"):
        missing("a second Docker engine needs root and dockerd")
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        Path(folder, "data").mkdir()
        driver = "fuse-overlayfs" if client.info()["Driver"] == "fuse-overlayfs" else "overlay2"
        command = ["unshare", "--net", "--mount", "sh", "-c", START, folder, driver]
        with subprocess.Popen(command, stdout=log, stderr=log) as daemon:
            try:
                wait_for(Path(folder, "sock").exists, daemon)
                tiny.env["DOCKER_HOST"] = f"unix://{folder}/sock"
                engine = docker.DockerClient(tiny.env["DOCKER_HOST"])
                engine.images.load(client.images.get(base_image).save(named=True))
                yield engine, Path(f"/proc/{daemon.pid}/root{folder}/data")
            finally:
                daemon.terminate()


def test_a_full_disk_is_an_error_that_erases_nothing(tiny, small_engine):
    tiny.matrix(tiny.release())
    tiny.run("render")
    recipe = {path: path.read_bytes() for path in tiny.folder.glob("dockerfiles/*/*")}
    _, data = small_engine
    with (data / "filler").open("wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(data).free - 8192)
    assert "they need up to about" in tiny.run("run", status=3).stderr
    (row,) = tiny.rows()
    assert row["status"] == "error"
    assert "the disk is full" in row["reason"]
    assert all(path.read_bytes() == content for path, content in recipe.items())


def test_clean_removes_only_what_knowngood_made(tiny, small_engine, base_image):
    engine, _ = small_engine

    def build(tag, text):
        command = [*buildx.ensure_buildx(Indexes()), "build", "--network=none", "--tag", tag, "-"]
        subprocess.run(command, input=text.encode(), env=buildx.environment() | tiny.env, check=True)

    build("knowngood:cell", f"FROM {base_image}\nRUN echo ours > /ours # /knowngood/")
    build("mine:latest", f"FROM {base_image}\nRUN echo theirs > /theirs")
    cache = tiny.folder / "cache"
    tiny.env["KNOWNGOOD_CACHE_DIR"] = str(cache)
    for name in ("uv", "photos"):
        (cache / name).mkdir(parents=True)
        (cache / name / "file").write_text("data")

    def state():
        steps = " ".join(record["Description"] for record in engine.df()["BuildCache"])
        tags = {tag for image in engine.images.list() for tag in image.tags}
        return (
            tags,
            {word for word in ("ours", "theirs") if word in steps},
            {p.parent.name for p in cache.glob("*/file")},
        )

    everything = ({base_image, "knowngood:cell", "mine:latest"}, {"ours", "theirs"}, {"uv", "photos"})
    assert "knowngood:cell" in tiny.run("clean", "--dry-run").stdout
    assert state() == everything
    assert "freed" in tiny.run("clean").stdout
    assert state() == ({"mine:latest"}, {"theirs"}, {"photos"})


def test_a_dropped_image_frees_its_layers_and_is_not_built_again(tiny, client):
    tiny.matrix(tiny.release())
    before = {record.id for record in housekeeping.own_cache(client)}
    tiny.run("run", "--drop")
    (built,) = tiny.results("build")
    assert not client.images.list(built.image.tag)
    added = [record for record in housekeeping.own_cache(client) if record.id not in before]
    assert not [record for record in added if "-r /knowngood/torch-index.txt" in record.description]
    results = tiny.results()
    tiny.run("run", "--drop")
    assert tiny.results() == results
