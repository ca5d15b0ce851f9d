"""`pick --format`. The pylock.toml is installed by the real uv and pip, from a loopback index."""

import contextlib
import json
import subprocess
import sys

import pytest
import tomli
from msgspec.structs import replace

from backends.images.test_mmcv import with_build_tools
from backends.places import place  # noqa: F401 (a fixture)
from evidence.conftest import knowngood  # noqa: F401 (a fixture)
from evidence.lab import DIGEST, ONE_CELL, Lab
from indexes import Index, wheel
from knowngood.core.errors import NegativeAnswer
from knowngood.core.model import Indexes, Source
from knowngood.pick.choose import Want, choose
from knowngood.pick.earlier import proven_lock
from knowngood.pick.pylock import pylock
from knowngood.recipe.lock.model import UNVERSIONED, Build, Pin, ProjectLock
from knowngood.recipe.lock.resolver import UV
from shell.package import write_package

LISTING = (
    "import importlib.metadata as it, json, torch, small, mine; "
    "print(json.dumps({each.name: each.version for each in it.distributions()}))"
)


def test_uv_and_pip_install_the_proven_files(place, tmp_path):  # noqa: F811
    here = place("folder")
    tiny = here.tiny
    with_build_tools(tiny)
    tiny.index.add("pypi/small/", *wheel("small", "1.0", {"small.py": ""}))
    write_package(
        tmp_path / "lib", {"mine": "mine"}, {"mine/__init__.py": f"# {here.version}"}, compiles=False
    )
    with (tmp_path / "lib/backend.py").open("a") as backend:
        backend.write("build_editable = build_wheel\n")
    here.write(smoke='[matrix.packages]\nsmall = ">=1"\n[package.mine]\npath = "lib"')
    here.run()
    tiny.index.add("pypi/small/", *wheel("small", "2.0", {"small.py": ""}))

    tiny.index.login = "me:s3cret-of-the-index"
    done = tiny.run("pick", "--format", "pylock")
    tiny.index.login = None
    assert "s3cret" not in done.stdout + done.stderr
    for note in ("needs your login", "holds no system packages", "its own choice of tools: mine"):
        assert note in done.stderr and note in done.stdout.partition("lock-version")[0]
    (tmp_path / "pylock.toml").write_text(done.stdout)
    assert tomli.loads(done.stdout)["requires-python"] == "==3.10.*"

    opened = tiny.run("shell", "python", "-c", LISTING)
    assert "last environment" not in opened.stderr
    proven = json.loads(opened.stdout)
    assert proven["small"] == "1.0" and proven["torch"] == f"{here.version}+cu113"
    python = tiny.run("shell", "python", "-c", "import sys; print(sys._base_executable)").stdout.strip()
    pip = [
        UV,
        "tool",
        "run",
        "--quiet",
        f"--python={sys.executable}",
        "pip>=26.3",
        "--python=by-pip/bin/python",
    ]
    for venv, install in {
        "by-uv": [UV, "pip", "install", "--python=by-uv"],
        "by-pip": [*pip, "install", "--no-require-hashes"],
    }.items():
        subprocess.run([UV, "venv", "--quiet", f"--python={python}", venv], cwd=tmp_path, check=True)
        subprocess.run([*install, "-r", "pylock.toml"], cwd=tmp_path, check=True)
        assert json.loads(subprocess.check_output([tmp_path / venv / "bin/python", "-c", LISTING])) == proven


@pytest.fixture
def pylock_with(tmp_path):
    """Gives the packages of the pylock.toml of a made-up lock that has these builds, and no torch."""
    lab = Lab(tmp_path)
    lab.add(lab.smoke())
    (choice,), _ = choose(lab.table(), Want())
    lock = proven_lock(choice, lab.plan)

    def write(pin, *builds, pypi=None):
        pins = (replace(lock.layer("python")[0], source="conda-forge:linux-64"), pin)
        made = replace(lock, pins=pins, own=ProjectLock(builds=builds))
        chosen = replace(choice, row=replace(choice.row, installed=made.packages()))
        return tomli.loads(pylock(chosen, made, lab.plan, Indexes(pypi=pypi), print))["packages"]

    return write


def test_a_repository_keeps_its_commit_unless_it_is_compiled_against_torch(pylock_with):
    pin = Pin("own", "ops", UNVERSIONED, "git", "ops.tar", "0" * 64)
    build = Build("ops", Source(git="https://example.org/ops.git", rev="ab" * 20, subdirectory="py"))
    vcs = {"type": "git", "url": "https://example.org/ops.git", "commit-id": "ab" * 20, "subdirectory": "py"}
    assert pylock_with(pin, build) == [{"name": "ops", "vcs": vcs}]
    with pytest.raises(NegativeAnswer, match="cannot carry ops"):
        pylock_with(pin, replace(build, compiles=True, uses_torch=True))


def test_a_token_in_the_path_of_an_index_stays_out(pylock_with):
    with contextlib.closing(Index()) as index:
        index.prefix = "/t/Zx81kQ0pLm4vT7yWb2Nc9Rd5"
        name, data = wheel("small", "1.0")
        pin = Pin("packages", "small", "1.0", "pypi", name, index.add("pypi/small/", name, data))
        with pytest.raises(NegativeAnswer, match="may hold a token"):
            pylock_with(pin, pypi=index.url("pypi"))


def test_a_devcontainer_has_what_the_tests_had(knowngood, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "share"))
    (tmp_path / "set").mkdir()
    (tmp_path / "set/x").touch()
    smoke = """
[smoke]
env = { MODE = "fast", HF_TOKEN = "hf_Zx81kQ0pLm4vT7yWb2Nc9Rd5" }
[[smoke.check]]
name = "train"
command = ["true"]
levels = ["gpu"]
data = { "data/tiny" = "../set" }
"""
    lab = Lab(tmp_path / "project", ONE_CELL + smoke)
    lab.add(lab.smoke("gpu"), lab.push())
    monkeypatch.chdir(lab.folder)
    done = knowngood("pick", "--gpu", "a100", "--format", "devcontainer")
    made = json.loads(done.out)
    assert made["image"] == DIGEST and "--gpus all" in " ".join(made["runArgs"])
    assert (
        f"type=bind,source={tmp_path}/set,destination=${{localWorkspaceFolder}}/data/tiny,ro"
        in made["runArgs"]
    )
    assert made["initializeCommand"] == "mkdir -p data/tiny"
    assert (made["containerEnv"]["MODE"], made["containerEnv"]["HF_TOKEN"]) == (
        "fast",
        "${localEnv:HF_TOKEN}",
    )
    assert "hf_Zx" not in done.out + done.err and not (lab.folder / "data").exists()
    assert knowngood("pick", "--format", "devcontainer").code == 1  # Nothing has passed on the CPU.
