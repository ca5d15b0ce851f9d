"""The hook that makes edits count, on wheels that the build's own script completes, in a real venv."""

import json
import os
import runpy
import shutil
import subprocess
import venv
import zipfile
from pathlib import Path

import pytest

import knowngood.recipe.render
from knowngood.shell import inside
from shell.package import fill, write_package

wheel_check = runpy.run_path(
    str(Path(knowngood.recipe.render.__file__).with_name("scripts") / "wheel_check.py")
)
FILES = {
    "__init__.py": "",
    "core.py": "value = 1\ndef fail():\n    raise ValueError\n",
    "old.py": "old = 1",
    "sub/__init__.py": "",
    "sub/deep.py": "deep = 1",
    "sub/setting.txt": "1",
}


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Installs the package in ``source``, and gives a function that runs code as `shell` would."""
    source = tmp_path / "source"

    def install(places, files, compiles=True):
        write_package(source, places, {"tests/__init__.py": ""} | files, compiles)
        before = wheel_check["digests"](source)
        with monkeypatch.context() as patch:
            patch.chdir(source)
            wheel = tmp_path / runpy.run_path("backend.py")["build_wheel"](str(tmp_path))
        settings = {"name": "mine", "archs": [], "is_tree": True, "imports": []}
        wheel_check["finish"](wheel, source, settings, before)
        venv.create(tmp_path / "venv", symlinks=True)
        run.site = next(tmp_path.glob("venv/lib/*/site-packages"))
        zipfile.ZipFile(wheel).extractall(run.site)
        shutil.copytree(Path(inside.__file__).parent, tmp_path / "scripts")
        return run

    def run(code, cwd=tmp_path, hooked=True):
        env = {"KNOWNGOOD_SOURCES": json.dumps({"mine": str(source)}), "PYTHONDONTWRITEBYTECODE": "1"}
        env |= {"KNOWNGOOD_EDITABLE": str(tmp_path / "scripts")} if hooked else {}
        command = [tmp_path / "venv/bin/python", "-c", code]
        done = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
        return (done.stdout + done.stderr).strip()

    run.source = source
    return install


@pytest.mark.parametrize("compiles", [True, False])
@pytest.mark.parametrize("top", ["mine", "src/mine", "lib"])
def test_edited_new_and_deleted_files_count_at_once(installed, top, compiles):
    run = installed({"mine": top}, {f"{top}/{name}": text for name, text in FILES.items()}, compiles)
    assert run("import mine.old, mine.sub.deep as it; print(it.deep)") == "1"

    edits = {"core.py": "value = 2", "new.py": "new = 2", "sub/setting.txt": "2", "more/it.py": "it = 2"}
    fill(run.source / top, edits)
    (run.source / top / "old.py").unlink()
    code = """
import pkgutil, mine.core, mine.new, mine.more.it
print(mine.core.value, mine.new.new, mine.more.it.it, int(pkgutil.get_data("mine.sub", "setting.txt")))
import mine.old
"""
    for cwd in (run.source, run.source.parent):
        said = run(code, cwd)
        assert said.startswith("2 2 2 2\n") and said.endswith("No module named 'mine.old'")
    assert run("import mine.core, mine.old; print(mine.core.value)", hooked=False) == "1"


def test_compiled_and_generated_files_stay_beside_the_users_code(installed):
    files = {f"mine/{name}": text for name, text in FILES.items()}
    run = installed({"mine": "mine"}, files | {"mine/version.py": "built = False"})
    before = sorted(run.source.rglob("*"))
    code = """
import pathlib, mine._json, mine.version, mine.sub.deep, mine.core
library = pathlib.Path(mine.sub.deep.__file__).resolve().parents[1] / "_json.so"
print(mine._json.encode_basestring("a"), mine.version.built, library.exists())
mine.core.fail()
"""
    said = run(code, run.source)  # From here, Python alone would find the source, which has no _json.
    assert said.startswith('"a" True True\n')
    assert f'File "{run.source}/mine/core.py", line 3' in said
    assert sorted(run.source.rglob("*")) == before


def test_a_running_python_sees_a_new_module_and_reloads_an_edited_one(installed):
    run = installed({"mine": "lib"}, {f"lib/{name}": text for name, text in FILES.items()})
    code = """
import importlib, os, pathlib, mine.core
pathlib.Path("source/lib/core.py").write_text("value = 22")
pathlib.Path("source/lib/late.py").write_text("late = 3")
os.remove("source/lib/old.py")
print(importlib.util.find_spec("mine.old"))
import mine.late
print(importlib.reload(mine.core).value, mine.late.late)
"""
    assert run(f"import importlib.util{code}") == "None\n22 3"


def test_modules_moved_subpackages_and_shared_namespaces(installed):
    places = {
        "mine": "src/mine",
        "mine/extra": "extras",
        "tool.py": "src/tool.py",
        "org/part": "src/org/part",
    }
    files = {"src/mine/__init__.py": "#", "extras/more.py": "n = 10", "src/tool.py": "n = 11"}
    run = installed(places, files | {"src/org/part/__init__.py": "n = 12"}, compiles=False)
    fill(run.site, {"org/other.py": "n = 1"})
    edited = ("extras/more.py", "src/tool.py", "src/org/part/__init__.py", "src/fresh.py")
    fill(run.source, dict.fromkeys(edited, "n = 2"))
    names = "mine.extra.more, tool, org.part, fresh, org.other"
    assert run(f"import {names}; print([each.n for each in ({names})])") == "[2, 2, 2, 2, 1]"

    fill(run.source.parent, {"elsewhere/tool.py": "n = 'first on the path'"})
    assert run("import tool; print(tool.n)", run.source.parent / "elsewhere") == "first on the path"
    (run.source / "src/tool.py").unlink()
    assert "No module named 'tool'" in run("import tool")
