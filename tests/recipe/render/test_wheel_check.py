"""A build whose wheel lacks the project's package ends with the cause."""

import runpy
import zipfile
from pathlib import Path

import pytest

from indexes import wheel
from knowngood.recipe import render

SCRIPT = runpy.run_path(str(Path(render.__file__).parent / "scripts/wheel_check.py"))
SETTINGS = {"name": "my-lib", "archs": [], "is_tree": True, "imports": []}


def finish(folder, source, held):
    """The modules that the suite is told to import."""
    for file in source:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).touch()
    name, data = wheel("my-lib", "1.0", dict.fromkeys(held, ""))
    (folder / name).write_bytes(data)
    SCRIPT["finish"](folder / name, folder, SETTINGS, {})
    with zipfile.ZipFile(folder / name) as archive:
        return archive.read(f"my_lib-1.0.dist-info/{SCRIPT['MARK']}").decode().split()


@pytest.mark.parametrize("held", [[], ["tests/__init__.py", "tools/__init__.py", "versioneer.py"]])
@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("my_lib/model.py", "my_lib/: it has no __init__.py"),
        ("src/my_lib/__init__.py", "src/my_lib/: a src layout needs"),
        ("my_lib/__init__.py", "my_lib/: setup.py or pyproject.toml does not list it"),
    ],
)
def test_a_package_that_was_left_out_is_named_with_the_cause(tmp_path, file, cause, held):
    with pytest.raises(SystemExit, match=f"its wheel holds no module of {cause}"):
        finish(tmp_path, [file], held)


def test_a_package_may_be_installed_under_another_name(tmp_path):
    assert finish(tmp_path, ["my_lib/__init__.py"], ["other/__init__.py", "conftest.py"]) == ["other"]


def test_a_folder_of_packages_that_only_an_editable_install_would_find_is_installed(tmp_path):
    (tmp_path / "setup.py").write_text("setup(packages=find_packages())")
    source = ["ldm/util.py", "ldm/data/__init__.py", "tests/unit/__init__.py", "notes/a.py"]
    assert finish(tmp_path, source, []) == ["ldm"]
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as archive:
        assert {name for name in archive.namelist() if name.endswith(".py")} == set(source[:2])


def test_a_file_that_the_build_did_not_list_is_added_to_the_record(tmp_path):
    name, data = wheel("my-lib", "1.0", {"my_lib.py": ""})
    (tmp_path / name).write_bytes(data)
    with zipfile.ZipFile(tmp_path / name, "a") as archive:
        archive.writestr("hidden.pth", "import my_lib")
    SCRIPT["finish"](tmp_path / name, tmp_path, SETTINGS, {})
    with zipfile.ZipFile(tmp_path / name) as archive:
        record = "my_lib-1.0.dist-info/RECORD"
        listed = [row.partition(",")[0] for row in archive.read(record).decode().splitlines()]
    assert listed.count("hidden.pth") == 1 and {record, *listed} == set(archive.namelist())
