"""Commands that write where the user says replace only what knowngood wrote there."""

import pytest

from evidence.conftest import knowngood  # noqa: F401 (a fixture)
from knowngood.cli.wheel import place_wheel
from knowngood.core.errors import InputError
from knowngood.recipe.stored import write_recipe

REPORT = "Python version: 3.10.12\nPyTorch version: 2.1.2+cu121\n"


def names(folder):
    return {path.name for path in folder.iterdir()}


@pytest.mark.parametrize("arguments", [["."], ["report.txt"], ["report.txt", "--json"]])
def test_import_writes_what_it_would_print(knowngood, tmp_path, arguments):  # noqa: F811
    (tmp_path / "requirements.txt").write_text("torch==2.1.2\n")
    (tmp_path / "report.txt").write_text(REPORT)
    printed = knowngood("import", *arguments).out
    done = knowngood("import", *arguments, "-o", "matrix.toml")
    assert (done.code, done.out) == (0, "")
    assert "2.1.2" in printed and (tmp_path / "matrix.toml").read_text() == printed
    assert names(tmp_path) == {"requirements.txt", "report.txt", "matrix.toml"}


@pytest.mark.parametrize("target", ["file", "empty", "folder", "dangling", "missing/matrix.toml"])
def test_import_refuses_a_target_before_it_reads_anything(knowngood, tmp_path, target):  # noqa: F811
    (tmp_path / "file").write_text("mine")
    (tmp_path / "empty").touch()
    (tmp_path / "folder").mkdir()
    (tmp_path / "dangling").symlink_to("nothing")
    done = knowngood("import", "no-such-report", "-o", target)
    assert done.code == 2 and target in done.err
    assert names(tmp_path) == {"file", "empty", "folder", "dangling"}
    assert (tmp_path / "file").read_text() == "mine"


def test_an_import_that_fails_leaves_no_file(knowngood, tmp_path):  # noqa: F811
    (tmp_path / "report.txt").write_text("no versions here")
    for source in (".", "report.txt"):
        assert knowngood("import", source, "-o", "matrix.toml").code == 2
    assert names(tmp_path) == {"report.txt"}


def test_a_wheel_replaces_only_one_that_knowngood_put_there(tmp_path):
    wheel = tmp_path / "mine-1-py3-none-any.whl"
    for data in (b"first", b"second"):
        wheel.write_bytes(data)
        placed = place_wheel(wheel, tmp_path / "out")
        assert placed.read_bytes() == data
    placed.write_bytes(b"the user's")
    with pytest.raises(InputError, match="would be overwritten"):
        place_wheel(wheel, tmp_path / "out")
    assert placed.read_bytes() == b"the user's"


def test_a_report_is_not_written_over_another_kind_of_file(knowngood, tmp_path):  # noqa: F811
    (tmp_path / "notes.json").write_text('{"format": 1, "mine": true}')
    done = knowngood("check", "--report", "notes.json")
    assert done.code == 2 and "no earlier report" in done.err
    assert "mine" in (tmp_path / "notes.json").read_text()


@pytest.mark.parametrize("name", ["Dockerfile", "packages.txt"])
def test_a_recipe_is_not_written_over_the_users_own_file(tmp_path, name):
    folder = tmp_path / "py3.10-torch2.1.2-cu121"
    write_recipe(folder, {"Dockerfile": b"# Rendered by knowngood\n", "lock.json": b"{}"})
    (folder / name).write_text("mine")
    files = {"Dockerfile": b"# Rendered by knowngood\nCOPY packages.txt /\n", "packages.txt": b"six"}
    with pytest.raises(InputError, match=f"{name} was not written by knowngood"):
        write_recipe(folder, files | {"lock.json": b"{}"})
    assert (folder / name).read_text() == "mine"
