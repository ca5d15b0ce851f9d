"""What a check or a build in a folder can run and import: the lock, its own files, and what an image has."""

import json
import os
import shutil
import subprocess

import pytest

from backends.images.test_mmcv import with_build_tools
from backends.places import SUITE, each_of, place  # noqa: F401 (a fixture)
from backends.test_projects import fill, offer_sdist, write
from knowngood.backends.folder.programs import link_programs
from knowngood.trials.job import MOUNT


def program(path, text="#!/bin/sh\n"):
    fill(path.parent, {path.name: text})
    path.chmod(0o755)
    return path


def checks(**commands):
    return "".join(
        f'\n[[smoke.check]]\nname = "{name}"\ncommand = {json.dumps(words)}\nfiles = ["src"]\n'
        for name, words in commands.items()
    )


def statuses(tiny, *names):
    found = {check["name"]: check["status"] for check in tiny.rows()[0]["checks"]}
    return {found[name] for name in names}


@each_of("folder", "folder under Slurm")
def test_a_check_gets_no_code_from_the_host(name, place, tmp_path_factory):  # noqa: F811
    here, host = place(name), tmp_path_factory.mktemp("host")
    tiny = here.tiny
    program(host / "bin/pytest")
    program(host / "bin/nvidia-smi", "#!/bin/sh\nexit 9\n")
    program(tiny.folder / "src/bin/own-tool")
    fill(host, {"unhashed.py": ""})
    fill(tiny.folder, {"src/own.py": "", "src/more/mounted.py": ""})
    tiny.env |= {"PATH": f"{host}/bin:{tiny.environment()['PATH']}", "PYTHONPATH": str(host)}
    env = f'env = {{ PYTHONPATH = "{host}:{"../" * 20}{host}:src:{MOUNT}/checks/0/src/more", '
    env += f'PATH = "{host}/bin:src/bin:/usr/bin", '
    env += f'PYTHONHOME = "{host}", LD_PRELOAD = "{host}/lib.so" }}'
    barred = {
        "activated": ["sh", "-c", "pytest"],
        "system": ["sh", "-c", "dpkg --version"],
        "login": ["bash", "-lc", "dpkg --version"],
        "module": ["python", "-c", "import unhashed"],
        "preload": ["printenv", "LD_PRELOAD"],
    }
    allowed = {
        "relative": ["sh", "-c", "python -c 'import own, mounted' && own-tool"],
        "basics": ["/bin/sh", "-c", "ls | sed 1q && ldconfig -p && which nvidia-smi"],
        "compiler": ["sh", "-c", "echo 'int main() {}' | g++ -xc++ - -o $TMPDIR/a && $TMPDIR/a"],
    }
    here.write(smoke=env + checks(**barred, **allowed))
    here.run()
    assert statuses(tiny, *barred) == {"failed"} and statuses(tiny, *allowed) == {"passed"}
    log = tiny.folder / "results" / tiny.results("smoke")[-1].log
    assert f"{host} is left out of PYTHONPATH" in log.read_text()


@pytest.mark.parametrize("word", ["/usr/bin/dpkg", "src/script"])
def test_a_program_of_the_host_cannot_be_named_by_its_path(word, tiny_without_docker):
    tiny = tiny_without_docker
    program(tiny.folder / "src/script", "#!/usr/bin/dpkg --version\n")
    tiny.matrix(tiny.release(files=SUITE), smoke=checks(mine=[word, "--version"]))
    tiny.run("run", "--backend=folder", "--require-level=cpu", status=1)
    assert "runs /usr/bin/dpkg, which is not in the lock" in tiny.rows()[0]["level_reasons"]["cpu"]


def test_a_build_sees_the_programs_of_apt_and_not_the_activated_environment(tiny_without_docker, tmp_path):
    tiny = with_build_tools(tiny_without_docker)
    tiny.release(files=SUITE)
    for name in ("cmake", "gcc"):
        program(tmp_path / "active/bin" / name)
    (tmp_path / "active/pyvenv.cfg").touch()
    tiny.env["PATH"] = f"{tmp_path}/active/bin:{os.environ['PATH']}"
    code = "import os, shutil\nassert shutil.which('git') and not shutil.which('cmake')\n"
    offer_sdist(tiny, "picky", code + "assert '/active/' not in os.path.realpath(shutil.which('gcc'))")
    write(tiny, 'apt = ["git"]', block='packages = { picky = "1.0" }')
    tiny.run("run", "--backend=folder", "--require-level=cpu")


def test_apt_brings_the_programs_of_its_packages_and_of_what_they_need(tmp_path, missing):
    if not shutil.which("dpkg-query") or not shutil.which("git"):
        missing("it takes Debian's git")
    plain, with_git = link_programs(tmp_path / "plain"), link_programs(tmp_path / "git", ["git"])
    assert not {"git", "git-shell", "perldoc", "python3"} & set(os.listdir(plain))
    assert {"git", "git-shell", "perldoc"} <= set(os.listdir(with_git))
    assert subprocess.check_output([with_git / "git", "--version"]).startswith(b"git version")
