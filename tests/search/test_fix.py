"""``fix`` on made-up releases, with real locks, installs and checks. Only torch and the suite stand in."""

import io
import json
import tarfile

from backends.places import each_of
from indexes import wheel

SCRIPT = """
# The user's own words.
[[smoke.check]]
name = "train"
command = ["python", "train.py"]
files = ["train.py"]
levels = ["cpu"]
"""


def write(project, code, packages="", top=""):
    project.write(packages, top)
    file = project.tiny.folder / "matrix.toml"
    file.write_text(file.read_text().partition("[[smoke.check]]")[0] + SCRIPT)
    (project.tiny.folder / "train.py").write_text(code)
    return file


def edits(answer):
    return {edit["key"]: edit["after"] for edit in answer["edits"]}


@each_of("folder", "docker")
def test_it_mends_one_failure_after_another_and_the_written_cell_is_the_proven_one(project, name):
    project = project(name)
    project.release("1.0", "from gears import old", requires=["gears"])
    for version, code in (("1.0", "old = 1"), ("1.1", "old = 1"), ("2.0", "new = 1")):
        project.release(version, code, "gears")
    project.release("1.0", "", "cogs")
    project.release("1.0", "", "bolts", requires=["cogs"])
    file = write(project, "import widget, cogs, bolts", 'widget = "===1.0"')
    before = file.read_text()

    answer = project.answer("fix")
    # bolts brings cogs, so that edit was dropped. Both were found in one round.
    assert (edits(answer), answer["tested"]) == ({"packages.gears": "<=1.1", "packages.bolts": "*"}, 4)
    assert "cannot import name 'old'" in answer["edits"][0]["line"]
    assert file.read_text() == before

    written = project.answer("fix", "--write")
    assert (written["edits"], written["tested"]) == (answer["edits"], 0)
    assert "# The user's own words." in file.read_text()
    assert [(row["id"], row["status"]) for row in project.tiny.rows()] == [(written["id"], "cpu-only")]
    assert json.loads(project.run("pick", "--json").stdout)["id"] == written["id"]
    assert project.answer("fix") == {"id": written["id"], "edits": [], "tested": 0}


def test_the_projects_own_module_is_never_taken_from_the_index_and_code_is_only_named(project):
    project = project()
    project.release("1.0", "", "helpers")
    file = write(project, "import helpers\nhelpers.count / 0\n")
    (project.tiny.folder / "helpers.py").write_text("count = 1")
    before = file.read_text()
    done = project.run("fix", "--write", status=1)
    assert '+files = ["train.py", "helpers.py"]' in done.stdout
    assert "train.py:2: helpers.count / 0" in done.stderr and "ZeroDivisionError" in done.stderr
    assert file.read_text() == before
    assert "/pypi/helpers/" not in project.tiny.index.requests

    # With the code mended, init keeps the matrix that is there, and writes the edit.
    (project.tiny.folder / "train.py").write_text("import helpers")
    answer = project.answer("init")
    assert edits(answer) == {"smoke.check.train.files": "helpers.py"}
    assert [(row["id"], row["status"]) for row in project.tiny.rows()] == [(answer["id"], "cpu-only")]


def test_a_name_that_was_registered_after_the_code_is_not_installed(project):
    project = project()
    project.release("1.0", "", "inhouse", uploaded="2024-01-01")
    write(project, "import inhouse", top='resolve_as_of = "2022-01-01"')
    done = project.run("fix", "--json", status=1)
    assert json.loads(done.stdout) == {"id": None, "edits": [], "tested": 1}
    assert "train.py:1" in done.stderr and "older than 2022-01-01" in done.stderr


def test_it_learns_from_a_failed_lock_and_a_failed_build_and_resumes(project):
    project = project()
    project.release("1.0", "", requires=["gears>=2,<3", "cogs"])
    for version in ("1.0", "2.0", "2.1"):
        project.release(version, "", "gears")
    project.release("1.0", "", "wheel")
    project.release("2.0", "", "setuptools")
    name, built = wheel("cogs", "2.0", {"cogs.py": ""})
    backend = (
        "import os\ndef build_wheel(folder, *_, **__):\n"
        "    assert os.environ.get('COGS_PURE'), 'set the variable COGS_PURE=1'\n"
        f"    open(os.path.join(folder, {name!r}), 'wb').write({built!r})\n    return {name!r}\n"
    )
    files = {
        "PKG-INFO": "Metadata-Version: 2.2\nName: cogs\nVersion: 2.0\n",
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "made"\nbackend-path = ["."]\n',
        "made.py": backend,
    }
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for path, text in files.items():
            (member := tarfile.TarInfo(f"cogs-2.0/{path}")).size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    project.tiny.index.add("pypi/cogs/", "cogs-2.0.tar.gz", data.getvalue())
    write(project, "import widget", 'widget = "*", gears = "===1.0"')
    assert "within 1 build" in project.run("fix", "--max-builds", "1", status=1).stderr
    answer = project.answer("fix", "--max-builds", "1", "--write")
    assert edits(answer) == {"packages.gears": "===2.0", "package.cogs.env.COGS_PURE": "1"}
    assert answer["tested"] == 1
    assert [(row["id"], row["status"]) for row in project.tiny.rows()] == [(answer["id"], "cpu-only")]


def test_in_a_folder_a_system_library_goes_under_apt_with_the_command_that_installs_it(project):
    project = project()
    file = write(project, "import ctypes; ctypes.CDLL('libzbar.so.0')")
    assert "apt-get install libzbar0" in project.run("fix", "--write", status=1).stderr
    assert 'apt = ["libzbar0"]' in file.read_text()


def test_a_folders_result_holds_only_for_the_programs_that_apt_gave_it(project):
    project = project()
    file = write(project, "import subprocess\nsubprocess.run(['git', '--version'])")
    before = file.read_text()
    assert edits(project.answer("fix", "--write")) == {"apt": "git"}
    assert [row["status"] for row in project.tiny.rows()] == ["cpu-only"]

    file.write_text(before)
    project.run("run")
    assert [row["status"] for row in project.tiny.rows()] == ["failed"]
