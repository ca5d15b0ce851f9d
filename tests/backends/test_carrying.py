"""An image's ways from the engine that built it to a host that has none."""

import json
import shutil

import pytest

from backends.places import place  # noqa: F401 (a fixture)
from project.checkouts import commit, fill
from registry import registry, start_registry  # noqa: F401 (fixtures)
from tiny import NO_ENGINE

pytestmark = pytest.mark.engine

OWN_CHECK = '[[smoke.check]]\nname = "mine"\ncommand = "python code/mine.py"\nfiles = ["."]\n'
NO_NETWORK = {f"KNOWNGOOD_{name}_INDEX": "http://127.0.0.1:1" for name in ("PYPI", "TORCH", "CONDA")}


def exported(here):
    """Exports the project, and moves to a new one that holds only the matrix file and the check."""
    tiny = here.tiny
    (tiny.folder / "code").mkdir()
    (tiny.folder / "code/mine.py").write_text("import torch")
    here.write(smoke=OWN_CHECK)
    env, tiny.env = tiny.env, {}
    tiny.run("export", "--out=carried")
    (built,) = tiny.results("build")
    home, tiny.env = tiny.folder, env | NO_NETWORK
    tiny.folder = home.with_name(f"{home.name}-elsewhere")
    shutil.copytree(home / "code", tiny.folder / "code")
    shutil.copy(home / "matrix.toml", tiny.folder)
    return home, built.image


@pytest.mark.parametrize("name", ["apptainer", "podman", "docker"])
def test_an_exported_image_is_tested_as_that_very_image(name, place, client):  # noqa: F811
    here = place(name)
    home, image = exported(here)
    client.api.remove_image(image.id, force=True)
    here.tiny.env |= {} if name == "docker" else NO_ENGINE
    here.run("--images", str(home / "carried"), "--require-level=cpu")
    here.tiny.folder = home / "carried"
    here.run("--images=.", "--require-level=cpu")

    here.tiny.folder = home
    here.tiny.run("merge", "carried")
    (item,) = here.row()["evidence"]
    assert (item["status"], item["image"], item["content"], item["backend"]) == (
        "passed",
        image.tag,
        image.content,
        name,
    )


def test_a_project_with_an_images_folder_and_a_secret_runs_in_its_export(place):  # noqa: F811
    here = place("docker")
    home = here.tiny.folder
    commit(home, {"images/index.json": "a picture", "mine.py": "assert open('images/index.json').read()"})
    fill(home, {".env": "MADEUP1pw"})
    check = OWN_CHECK.replace("code/", "")
    here.write(smoke=f'env = {{ HF_TOKEN = "MADEUP2pw" }}\n{check}')
    here.tiny.run("export", "--out=carried")
    files = (path for path in (home / "carried").rglob("*") if path.is_file() and "blobs" not in path.parts)
    assert [path for path in files if b"MADEUP" in path.read_bytes()] == []

    here.tiny.folder = home / "carried"
    here.tiny.env |= NO_NETWORK | {"HF_TOKEN": "MADEUP2pw"}
    here.run("--images=.", "--require-level=cpu")
    here.tiny.folder = home
    here.tiny.run("merge", "carried")
    assert [item["status"] for item in here.row()["evidence"]] == ["passed"]


def test_a_layer_that_changed_on_the_way_is_refused(place):  # noqa: F811
    here = place("apptainer")
    home, _ = exported(here)
    here.tiny.env |= NO_ENGINE
    with max((home / "carried/images/blobs/sha256").iterdir(), key=lambda it: it.stat().st_size).open(
        "r+b"
    ) as layer:
        layer.seek(1 << 20)
        layer.write(b"changed")
    assert "is damaged" in here.run("--images", str(home / "carried"), status=3).stderr
    assert here.row()["status"] == "error"

    matrix = here.tiny.folder / "matrix.toml"
    matrix.write_text(matrix.read_text().replace('"3.10"', '"3.11"'))
    here.run("--images", str(home / "carried"))
    assert "export it too" in here.row()["reason"]


@pytest.mark.parametrize("name", ["apptainer", "podman"])
def test_a_pushed_image_is_taken_by_its_digest(name, place, registry, tmp_path):  # noqa: F811
    here = place(name)
    here.write()
    env, here.tiny.env = here.tiny.env, {}
    here.tiny.run("run", "--registry", registry.repository())
    (tmp_path / "registries.conf").write_text(
        f'[[registry]]\nlocation = "{registry.address}"\ninsecure = true\n'
    )
    here.tiny.env = (
        env | NO_ENGINE | NO_NETWORK | {"CONTAINERS_REGISTRIES_CONF": f"{tmp_path}/registries.conf"}
    )
    here.run()
    evidence = here.row()["evidence"]
    assert [(item["backend"], item["status"]) for item in evidence] == [
        ("docker", "passed"),
        (name, "passed"),
    ]
    assert evidence[0]["image"] == evidence[1]["image"] and "@sha256:" in evidence[0]["image"]
    assert json.loads(here.tiny.run("pick", "--json").stdout)["run"][0] == name
    if name == "podman":
        here.tiny.run("publish", "--out=site", "--backend=podman", "--registry", registry.repository("again"))
        assert here.row()["id"] in registry.tags("again")


def test_apptainer_with_no_image_and_no_engine_says_how_to_get_one(place):  # noqa: F811
    here = place("apptainer")
    here.write()
    here.tiny.env |= NO_ENGINE
    assert "knowngood export" in here.run(status=3).stderr
