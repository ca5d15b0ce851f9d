"""The example of docs/adding-packages.md, as one new folder in a copy of knowngood."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import knowngood

MANUAL = Path(__file__).parents[2] / "docs" / "adding-packages.md"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    root = tmp_path_factory.mktemp("copy")
    shutil.copytree(Path(knowngood.__file__).parent, root / "knowngood")
    folder = root / "knowngood/facts/packages/widget"
    folder.mkdir()
    for name, language in (("package.toml", "toml"), ("releases.csv", "csv")):
        (folder / name).write_text(re.search(f"```{language}\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1])

    def run(*arguments, text=""):
        (root / "input").write_text(text)
        return subprocess.run([sys.executable, *arguments], cwd=root, capture_output=True, text=True)

    return run


def plan(python, block):
    done = python("-m", "knowngood", "plan", "--json", "-f", "input", text=f"[[matrix]]\n{block}")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["cells"]


def test_its_releases_and_its_python_are_used(python):
    listed, unlisted = plan(python, 'torch = "2.1.2"\npackages.widget = ["1.1", "3.0.0"]')
    assert (listed["id"], listed["status"]) == ("py3.10-torch2.1.2-cu121-widget1.1.1", "possible")
    assert (unlisted["status"], unlisted["notes"]) == (
        "possible",
        ["which torch widget 3.0.0 accepts is unknown"],
    )


def test_its_bounds_rule_cells_out(python):
    block = 'torch = ["1.13.1", "2.1.2", "2.4.1"]\npackages = { widget = "1.0.0", numpy = "1.26.4" }'
    old, newer, newest = plan(python, block)
    assert old["reason"] == "widget 1.0.0 refuses numpy 1.26.4 at import: it needs <1.24"
    assert old["nearest"] == "py3.10-torch1.13.1-cu117-widget1.0.0"
    assert "refuses torch 2.1.2" in newer["reason"]
    assert newer["nearest"] == "py3.10-torch2.1.2-cu121-numpy1.26.4-widget1.1.0"
    assert newest["nearest"] == "py3.10-torch2.4.1-cu121-numpy1.26.4"


def test_its_constraints_and_bounds_reach_the_resolver(python):
    code = (
        "import json; from knowngood.recipe.lock.constraints import additions, limits;"
        "cells = [{'widget': '1.0.0'}, {'widget': '2.0.0'}, {'torch': '2.1.2'}];"
        "print(json.dumps([additions(pins) + limits(pins) for pins in cells]))"
    )
    old, new, unpinned = json.loads(python("-c", code).stdout)
    assert {"six", "pillow<10", "numpy<1.24"} <= set(old)
    assert new == []
    assert [limit for limit in unpinned if "widget" in limit] == ["widget!=1.0.0"]


def test_its_alias_is_known_to_the_matrix_and_to_import(python):
    block = '[[matrix]]\ntorch = "2.1.2"\npackages.widgetlib = "1.0.0"'
    assert "Did you mean 'widget'?" in python("-m", "knowngood", "plan", "-f", "input", text=block).stderr
    matrix = python("-m", "knowngood", "import", "input", text="torch==2.1.2\nwidgetlib==1.0.0\n").stdout
    reported, nearest, *_ = re.findall(r'widget = "(.*?)"', matrix)
    assert (reported, nearest) == ("1.0.0", "1.1.0")
