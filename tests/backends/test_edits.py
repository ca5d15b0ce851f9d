"""What the image or folder of an edited package shares with the one before, and what then carries over."""

import json
import subprocess

import pytest

from backends.images.test_mmcv import with_build_tools
from backends.places import SUITE, each_of, place  # noqa: F401 (a fixture)
from backends.test_projects import fill, write
from commands import run_knowngood
from indexes import wheel
from knowngood.backends.folder.backend import path_of
from knowngood.backends.folder.seal import is_intact
from knowngood.evidence import store
from tiny import NO_ENGINE

SETUP = "import setuptools\nsetuptools.setup(name='mine', version='1', {})\n"
PATH = '[package.mine]\npath = "lib"'
TOOL = {
    "small.py": "import sys\ndef main(): print(sys.prefix)",
    "small-1.0.dist-info/entry_points.txt": "[console_scripts]\nsmall = small:main\n",
}


def project(tiny, *options):
    """Gives a function that edits the project, builds it, and returns the image."""
    with_build_tools(tiny).release(files=SUITE)
    tiny.index.add("pypi/small/", *wheel("small", "1.0", TOOL))
    tiny.index.add("pypi/small/", *wheel("small", "2.0", {"small.py": ""}))
    fill(tiny.folder / "lib", {"setup.py": SETUP.format("py_modules=['mine']")})

    def edit(code, small="1.0", smoke=""):
        fill(tiny.folder / "lib", {"mine.py": code})
        write(tiny, PATH, f'packages = {{ small = "{small}" }}', smoke)
        tiny.run("run", *options, status=3 if smoke else 0)
        return max(tiny.results("build"), key=lambda result: result.time).image

    return edit


@each_of("docker")
def test_an_image_keeps_its_foundation_until_something_beneath_the_project_changes(name, place):  # noqa: F811
    edit = project(place(name).tiny)
    one, two, three = edit("a = 1"), edit("a = 2"), edit("a = 2", small="2.0")
    assert one.content != two.content
    assert one.foundation == two.foundation != three.foundation


def torch_of(image):
    return next(path_of(image.content).glob("lib/*/site-packages/torch/__init__.py"))


def test_a_folder_is_linked_from_the_one_before_unless_that_was_changed(tiny_without_docker):
    edit = project(tiny_without_docker, "--backend=folder")
    one = edit("a = 1")
    subprocess.run([path_of(one.content) / "bin/python", "-I", "-c", "import mine, torch"], check=True)
    two = edit("a = 2")
    assert one.foundation == two.foundation and torch_of(one).samefile(torch_of(two))
    assert is_intact(path_of(one.content))
    venv = path_of(two.content)
    assert [path.name.partition(".")[0] for path in venv.rglob("*.pyc") if "mine" in path.name] == []
    assert any(torch_of(two).parent.glob("__pycache__/*.pyc"))
    assert subprocess.check_output([venv / "bin/small"], text=True) == f"{venv}\n"

    original = torch_of(two).read_text()
    torch_of(two).write_text("edited = True\n")
    three = edit("a = 3")
    assert three.foundation != one.foundation and torch_of(three).read_text() == original
    assert not is_intact(path_of(one.content))


def test_a_project_that_replaces_a_file_of_torch_harms_no_other_folder(tiny_without_docker):
    tiny = tiny_without_docker
    edit = project(tiny, "--backend=folder")
    one = edit("a = 1")
    original = torch_of(one).read_text()
    fill(tiny.folder / "lib", {"setup.py": SETUP.format("py_modules=['mine'], packages=['torch']")})
    fill(tiny.folder / "lib", {"torch/__init__.py": "replaced = True"})
    assert torch_of(edit("a = 1")).read_text() == "replaced = True"
    assert torch_of(one).read_text() == original


def test_a_check_that_changes_its_folder_before_the_suites_checks_earns_no_pass(tiny_without_docker):
    command = ["python", "-c", "import torch; open(torch.__file__, 'a').write('mended = True')"]
    smoke = f'[[smoke.check]]\nname = "mend"\ncommand = {json.dumps(command)}'
    project(tiny_without_docker, "--backend=folder")("", smoke=smoke)
    (row,) = tiny_without_docker.rows()
    assert row["status"] == "error" and "its folder was changed during the test" in row["reason"]


MATRIX = f'{PATH}\n[matrix]\npython = "3.8"\ntorch = "1.8.0"\ntorchvision = "none"\n[smoke]\nlevels = ["cpu"]'
# torch asks for tqdm as it is imported. The fault spares the process in which `imports` runs.
FAULT = """
import sys, torch.nn.functional as functional
if "worker" in sys.argv[0]:
    right = functional.conv2d
    functional.conv2d = lambda *arguments, **options: right(*arguments, **options) * 1.01
"""


@pytest.mark.slow
def test_with_a_real_torch_only_what_cannot_reach_the_edit_carries_over(tmp_path):
    def edit(**modules):
        files = {f"{name}.py": code for name, code in modules.items()}
        fill(tmp_path / "lib", files | {"setup.py": SETUP.format(f"py_modules={[*modules]}")})
        (tmp_path / "matrix.toml").write_text(MATRIX)
        run_knowngood(tmp_path, "run", "--backend=folder", env=NO_ENGINE)
        return json.loads(run_knowngood(tmp_path, "table", "--format=json").stdout)["cells"][0]

    assert edit(mine="a = 1")["carried"] == {}
    (first,) = (result for result in store.load(tmp_path / "results") if result.stage == "smoke")
    row = edit(mine="a = 2")
    (origin,) = row["carried"]["cpu"]
    assert (row["status"], origin["result"]) == ("cpu-only", first.id)
    assert {check["name"] for check in row["checks"]} - set(origin["checks"]) == {"imports"}
    assert any("carried over" in note for note in row["notes"])
    assert "No module named 'absent'" in edit(mine="import absent")["reason"]

    row = edit(mine="", tqdm="")
    assert (row["status"], row["carried"]) == ("cpu-only", {})
    assert "convolution failed" in edit(mine="", tqdm=FAULT)["reason"]
