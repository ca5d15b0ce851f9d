"""`shell` on each real backend. torch and the suite are stand-ins; the package, data and user are real."""

import os
import pty
import shutil
import signal
import subprocess
import sys

from backends.images.test_mmcv import with_build_tools
from backends.places import each_of, place  # noqa: F401 (a fixture)
from runtimes import ROOTLESS_USER
from shell.package import fill, write_package
from tiny import finish

SMOKE = """
env = { GREETING = "a, 'b'" }
[[smoke.check]]
name = "mine"
command = ["python", "-c", "import mine._json; assert mine.value == 1"]
[[smoke.check]]
name = "on-gpu"
command = ["true"]
levels = ["gpu"]
required = false
data = { "data/tiny" = "../tiny set" }
[package.mine]
path = "lib"
"""
LOOK = """
import getpass, os, sys, urllib.request, mine, mine._json, torch
print(mine.value, os.getcwd(), getpass.getuser(), os.environ["GREETING"], os.environ["OWN"], sep="|")
print(open("data/tiny/x.txt").read(), sys.stdin.read(), urllib.request.urlopen(sys.argv[1]).status)
open("made.txt", "w").close()
print("to stderr", file=sys.stderr)
sys.exit(7)
"""
WAIT = "import os, time; print(os.access('data/tiny/x.txt', os.W_OK), flush=True); time.sleep(600)"


def command_of(tiny, *words):
    return [*tiny.as_user, sys.executable, "-m", "knowngood", "shell", *words]


def typed(tiny, *steps):
    """Opens a shell on a terminal. Each step is a text to wait for, and what to type then."""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    command = ["setsid", "--ctty", *command_of(tiny)]
    tiny.started.append(subprocess.Popen(command, cwd=tiny.folder, env=tiny.environment(), **streams))
    os.close(theirs)
    for awaited, keys in steps:
        seen = b""
        while awaited.encode() not in seen:
            seen += os.read(ours, 4096)
        os.write(ours, keys.encode())
    status = tiny.started[-1].wait(120)
    os.close(ours)
    return status


def files_of(folder):
    return {path for path in folder.rglob("*") if "__pycache__" not in path.parts}


@each_of("docker", "rootless podman", "apptainer", "folder")
def test_working_in_the_environment(name, place):  # noqa: F811
    here = place(name)
    tiny, top = here.tiny, here.tiny.folder
    tiny.folder = top / "my, project"
    # The rootless user has a home of the tests' own, and Podman keeps its images under XDG_DATA_HOME.
    tiny.env |= {"OWN": "mine"} | ({} if tiny.as_user else {"XDG_DATA_HOME": str(top / "share")})
    write_package(
        tiny.folder / "lib", {"mine": "src/mine"}, {"src/mine/__init__.py": f"value = 1 # {here.version}"}
    )
    with_build_tools(tiny)
    fill(top, {"tiny set/x.txt": "data"})
    here.write(smoke=SMOKE)
    if tiny.as_user:
        subprocess.run(["chown", "-R", ROOTLESS_USER, top], check=True)
    here.run()
    assert here.row()["status"] == "cpu-only", here.row()["reason"]

    (tiny.folder / "lib/src/mine/__init__.py").write_text("value = 'edited'")
    before = files_of(tiny.folder)
    waiting = tiny.start("shell", "--", "python", "-c", WAIT)
    assert waiting.stdout.readline() == f"{name == 'folder'}\n"  # Only a container makes data read-only.

    words = command_of(tiny, *here.options, "-e", "OWN", "python", "-c", LOOK, tiny.index.url("pypi/pip/"))
    done = subprocess.run(
        words, cwd=tiny.folder, env=tiny.environment(), input="in", capture_output=True, text=True
    )
    user = ROOTLESS_USER if tiny.as_user else tiny.folder.owner()
    assert done.stdout == f"edited|{tiny.folder}|{user}|a, 'b'|mine\ndata in 200\n", done.stderr
    assert done.returncode == 7 and "to stderr" in done.stderr
    assert "the last environment that passed" in done.stderr
    assert (tiny.folder / "made.txt").owner() == user
    assert (tiny.folder / "data/tiny").exists()  # The other shell still needs it.

    waiting.terminate()
    finish(waiting, 128 + signal.SIGTERM, timeout=120)
    assert files_of(tiny.folder) - before == {tiny.folder / "made.txt"}

    sleep = "python -c 'import time; print(6 * 7000); time.sleep(600)'\n"
    assert typed(tiny, ("(py3.10-", sleep), ("42000", "\x03"), ("KeyboardInterrupt", "exit 5\n")) == 5

    if name == "folder":
        here.run()  # The edit gets a folder of its own, and fails its check there.
        assert here.row()["status"] == "failed"
        venv = tiny.run("shell", "printenv", "VIRTUAL_ENV").stdout.strip()
        assert "nonesuch: No such file" in tiny.run("shell", "nonesuch", status=127).stderr
        shutil.rmtree(venv)
        assert "`knowngood run --backend folder --only py3.10-" in tiny.run("shell", "true", status=3).stderr
        (tiny.folder / "lib/src/mine/__init__.py").write_text(f"value = 1 # {here.version}")
        done = tiny.run("shell", "python", "-c", "import mine._json")
        assert "installed again" in done.stderr
        shutil.rmtree(venv)
