"""What an export holds of the project, and what a second one does to the folder."""

import shutil

import pytest

from knowngood.core.errors import InputError
from knowngood.core.files import OUTPUT_MARK
from knowngood.evidence.criteria import PassCriteria
from knowngood.flow import exported
from knowngood.matrix.plan import load_plan
from knowngood.project import manifest
from project.checkouts import commit, fill

MATRIX = """
[package.lib]
path = "."
[[matrix]]
torch = "2.1.2"
[[smoke.check]]
name = "mine"
command = "python -c pass"
files = [".", "conf", "conf/named.pth"]
"""
PROJECT = {
    "setup.py": 'from setuptools import setup; setup(name="lib")',
    "lib/__init__.py": "",
    "lib/old.py": "",
    "conf/a.yaml": "",
    "conf/named.pth": "",
    ".gitignore": "*.pth\n.env",
    "matrix.toml": MATRIX,
}


@pytest.fixture
def home(tmp_path):
    commit(tmp_path / "home", PROJECT)
    return tmp_path / "home"


def export(home):
    exported.write_project(load_plan(home / "matrix.toml"), home.parent / "carry")
    return home.parent / "carry"


def hashes(folder):
    plan = load_plan(folder / "matrix.toml")
    return [it.inputs() for it in plan.cells], PassCriteria.of(plan.smoke, plan.folder).revisions


def contents(folder):
    return {str(it.relative_to(folder)): it.read_bytes() for it in folder.rglob("*") if it.is_file()}


def test_the_export_has_the_projects_hashes_and_none_of_its_untracked_secrets(home):
    (home / "conf/link.py").symlink_to("../lib/old.py")
    (home / "linked").symlink_to("lib")
    commit(home, ["images/index.json", "results/paper.csv", "site/__init__.py", "dockerfiles/Dockerfile"])
    fill(home, dict.fromkeys([".env", "conf/.env", "conf/w.pth", "lib/id_rsa", "before.json"], "MADEUP"))
    carry = export(home)
    assert hashes(carry) == hashes(home)
    assert {"images/index.json", "results/paper.csv", "site/__init__.py"} < contents(carry).keys()
    assert not any(b"MADEUP" in data for data in contents(carry).values())
    assert exported.layout(carry) != carry / "images"

    fill(carry, ["slurm-1.out", "submit.py", "lib/ckpt/9.pth"])
    assert hashes(carry) == hashes(home)
    fill(carry, {"lib/old.py": "edited"})
    assert all(theirs != ours for theirs, ours in zip(hashes(carry), hashes(home), strict=True))


def test_the_export_has_no_secret_of_the_matrix_and_still_the_same_hashes(home):
    top = 'requirements = "deps.txt"  # was https://me:MADEUP0pw@example.org/simple\n'
    top += 'indexes.pypi = "https://me:MADEUP1pw@example.org/simple"\n'
    matrix = MATRIX.replace('path = "."', 'path = "."\nenv = { GH_TOKEN = "MADEUP2pw" }')
    matrix = matrix.replace("[[smoke.check]]", '[smoke.env]\nHF_TOKEN = "MADEUP3pw"\n[[smoke.check]]')
    lines = "--extra-index-url https://me:MADEUP4pw@example.org/own\n-r more.txt\n# password: MADEUP5pw\n"
    more = "tool @ git+https://MADEUP6pw@example.org/tool.git\n"
    commit(home, {"matrix.toml": top + matrix, "deps.txt": lines, "more.txt": more})
    carry = export(home)
    assert [name for name, data in contents(carry).items() if b"MADEUP" in data] == []
    assert hashes(carry) == hashes(home)
    plans = [load_plan(folder / "matrix.toml") for folder in (home, carry)]
    assert len({str(PassCriteria.of(it.smoke, it.folder).settings) for it in plans}) == 1


def test_a_second_export_replaces_and_removes_only_its_own_files(home):
    carry = export(home)
    users = {"lib/ckpt/9.pth": "weights", "lib/mine.py": "code", "conf/a.yaml": "edited"}
    fill(carry, users)
    for name in ("lib/old.py", "conf/a.yaml"):
        (home / name).unlink()
    fill(home, {"lib/__init__.py": "new", "lib/old.py/__init__.py": ""})
    export(home)
    assert {name: (carry / name).read_text() for name in users} == users
    assert (carry / "lib/__init__.py").read_text() == "new" and (carry / "lib/old.py").is_dir()
    assert hashes(carry) == hashes(home)


@pytest.mark.parametrize("name", ["lib/old.py", "matrix.toml", "lib/new/a.py", "lib/new", "lib/new/a.py/b"])
def test_nothing_is_written_if_a_file_of_the_users_is_in_the_way(home, name):
    carry = export(home)
    fill(carry, {name: "the user's"})
    fill(home, {"lib/__init__.py": "new", "lib/new/a.py": ""})
    before = contents(carry)
    with pytest.raises(InputError, match=f"would overwrite .*: {name}"):
        export(home)
    assert contents(carry) == before


def test_nothing_is_written_through_a_link_of_the_users(home):
    carry = export(home)
    shutil.move(carry / "lib", home.parent / "moved")
    (carry / "lib").symlink_to("../moved")
    (home / "lib/old.py").unlink()
    with pytest.raises(InputError, match=r"would overwrite .*: lib"):
        export(home)
    assert (home.parent / "moved/old.py").exists()


def test_an_export_with_no_manifest_keeps_its_hashes_and_loses_no_file(home):
    commit(home, {"lib/vocab.txt": ""})
    (home / "conf/named.pth").write_text("0" * 2 * 10**6)  # Version 0.2 left it out of the source.
    carry = export(home)
    (carry / manifest.FILE_NAME).unlink()
    fill(carry, ["images/index.json", "slurm-1.out"])
    assert (carry / "images" / OUTPUT_MARK).exists()
    assert hashes(carry)[0] == hashes(home)[0]
    fill(carry, {"lib/old.py": "edited", "lib/ckpt/9.pth": "weights"})
    export(home)
    assert hashes(carry) == hashes(home)
    assert [it.read_text() for it in carry.glob("replaced-*/lib/old.py")] == ["edited"]
    assert (carry / "lib/ckpt/9.pth").read_text() == "weights"
