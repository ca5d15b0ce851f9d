"""A full disk, `clean` and `--drop`. The first two get an engine of their own, on a small tmpfs."""

import os
import re
import shutil
import subprocess

import pytest

from knowngood.backends.building import claims
from knowngood.backends.docker.images import buildx, cache
from knowngood.backends.docker.images.engine import store_of
from knowngood.core.files import OUTPUT_MARK
from knowngood.core.model import Indexes
from tiny import copies_python


@pytest.fixture
def small_engine(start_engine, tiny):
    engine = start_engine(size="400m")
    tiny.env |= engine.env
    return engine.client, engine.data


def test_a_full_disk_is_an_error_that_erases_nothing(tiny, small_engine):
    tiny.matrix(tiny.release())
    tiny.run("render")
    recipe = {path: path.read_bytes() for path in tiny.folder.glob("dockerfiles/**/*") if path.is_file()}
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

    title = "LABEL org.opencontainers.image.title=cell"
    build("knowngood:cell", f"FROM {base_image}\nRUN echo ours > /ours # knowngood-step\n{title}")
    engine.api.tag("knowngood:cell", "knowngood-step", "used")
    build("knowngood-step:spare", f"FROM {base_image}\nRUN echo spare > /spare # knowngood-step")
    build("mine:latest", f"FROM {base_image}\nRUN echo theirs /knowngood/ > /theirs")
    engine.api.tag("mine:latest", "knowngood", "mine")
    folder = tiny.folder / "cache"
    tiny.env["KNOWNGOOD_CACHE_DIR"] = str(folder)
    for name in ("knowngood-files/uv", "photos"):
        (folder / name).mkdir(parents=True)
        (folder / name / "file").write_text("data")
    (folder / "knowngood-files" / OUTPUT_MARK).touch()

    def state():
        steps = " ".join(record["Description"] for record in engine.df()["BuildCache"])
        tags = {tag for image in engine.images.list() for tag in image.tags}
        return (
            tags,
            {word for word in ("ours", "spare", "theirs") if word in steps},
            {p.parent.name for p in folder.rglob("file")},
        )

    images = {base_image, "knowngood:cell", "knowngood-step:used", "mine:latest", "knowngood:mine"}
    everything = (images | {"knowngood-step:spare"}, {"ours", "spare", "theirs"}, {"uv", "photos"})
    assert "knowngood:cell" in tiny.run("clean", "--dry-run").stdout
    assert state() == everything
    tiny.run("clean", "--keep-images")
    assert state() == (images, {"ours", "theirs"}, {"photos"})
    assert "freed" in tiny.run("clean").stdout
    assert state() == ({"mine:latest", "knowngood:mine"}, {"theirs"}, {"photos"})


def layers_in_no_image(client):
    """Those that BuildKit alone keeps on disk, whether or not knowngood knows them for its own."""
    records = client.df()["BuildCache"] or ()
    return {r["ID"]: r["Description"] for r in records if r["Type"] == "regular" and not r["Shared"]}


def test_a_dropped_image_frees_its_layers_and_is_not_built_again(tiny, client):
    tiny.matrix(tiny.release())
    # What a broken-off build of another test left would keep the layers beneath it.
    cache.prune(client, (each for each in cache.own_records(client) if each.is_layer and not each.in_image))
    held, steps = layers_in_no_image(client), set(store_of(client).own_steps())
    tiny.run("run", "--drop")
    (built,) = tiny.results("build")
    assert not client.images.list(built.image.tag)
    assert layers_in_no_image(client).items() <= held.items()
    assert not [tag for tag in set(store_of(client).own_steps()) - steps if re.search("torch|image", tag)]
    results = tiny.results()
    tiny.run("run", "--drop")
    assert tiny.results() == results


def test_a_step_that_a_build_is_using_is_not_dropped(tiny, client):
    tiny.matrix(tiny.release())
    before = set(store_of(client).own_steps())
    tiny.run("build")
    added = set(store_of(client).own_steps()) - before
    (torch,) = (tag for tag in added if ":torch-" in tag and not copies_python(client, tag))
    with claims.using([torch]):
        tiny.run("run", "--drop")
    left = set(store_of(client).own_steps()) - before
    assert torch in left and not [tag for tag in left if ":image-" in tag]
