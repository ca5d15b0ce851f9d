"""What every backend owes the flow, on the real runtimes and scheduler."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import time

import psutil

from backends.places import PLACES, each_of, place  # noqa: F401 (a fixture)
from runtimes import ROOTLESS_USER, on_path
from tiny import finish, wait_for
from trials.stand_ins import A100

CPU_LEVELS = ("cpu", "multi-cpu", "multi-node-cpu")
OWN_CHECK = """\
env = { GREETING = "a b, $HOME `id` =\\"c\\"" }
[[smoke.check]]
name = "mine"
command = ["python", "mine.py"]
files = ["mine.py"]
[[smoke.check]]
name = "reader"
command = ["python", "reader.py"]
files = ["reader.py"]
data = { set = 'my data, v:1' }
levels = ["cpu", "multi-node-cpu"]
"""
READER = """\
import errno, os, shutil
assert os.stat("set/private").st_ino == {inode}, "it is a copy"
shutil.copyfile("set/private", os.environ["KNOWNGOOD_OUT"] + "/seen")
if {is_isolated}:
    try:
        raise SystemExit(open("set/new", "w"))
    except OSError as error:
        assert error.errno == errno.EROFS
"""
MINE = """\
import importlib.util, os, sys
assert os.environ["GREETING"] == 'a b, $HOME `id` ="c"', os.environ["GREETING"]
assert "LEAK" not in os.environ and not importlib.util.find_spec("leak")
assert not os.listdir(os.path.expanduser("~"))
assert os.environ["CUDA_VISIBLE_DEVICES"] == ""
import torch
assert torch.__version__ == {version!r}
sys.exit({status})
"""


def sleepers(seconds):
    """The processes of the suite, which are told by the time that they are to sleep."""
    # Only their variables are read, since this is asked ten times a second.
    suites = (
        it for it in psutil.process_iter(["cmdline"]) if "knowngood_smoke" in (it.info["cmdline"] or ())
    )
    found = []
    for each in suites:
        with contextlib.suppress(psutil.Error):
            found += [each] if each.environ().get("TINY_SLEEP") == seconds else []
    return found


@each_of(*PLACES, several_nodes=True)
def test_the_contract(name, place, nvidia_smi, tmp_path):  # noqa: F811
    """One test, because each backend's build is most of its time."""
    here = place(name)
    tiny = here.tiny
    (tmp_path / "leak.py").touch()
    leaks = {"LEAK": "1", "APPTAINERENV_LEAK": "1", "APPTAINER_BIND": "/nonexistent"}
    tiny.env |= leaks | {"PYTHONPATH": str(tmp_path)}

    # It provides the subject, and tests each level with the user's checks and data, and no more of the host.
    (tiny.folder / "mine.py").write_text(MINE.format(version=here.version, status=0))
    private = tiny.folder / "my data, v:1" / "private"
    private.parent.mkdir(mode=0o700)
    private.write_text("of its owner alone")
    private.chmod(0o600)
    for path in (private, private.parent):
        shutil.chown(path, ROOTLESS_USER if tiny.as_user else 4711 if os.geteuid() == 0 else os.geteuid())
    reader = READER.format(inode=private.stat().st_ino, is_isolated=here.subject == "image")
    (tiny.folder / "reader.py").write_text(reader)
    here.write(CPU_LEVELS, OWN_CHECK)
    here.run("--require-level=multi-node-cpu")
    for level in ("cpu", "multi-node-cpu"):
        kept = tiny.folder.glob(f"results/logs/*/*Z-{level}.out/reader/**/seen")
        assert {path.read_text() for path in kept} == {"of its owner alone"}
    row = here.row()
    assert (row["status"], row["subject"]) == ("cpu-only", here.subject)
    assert {
        (it["level"], it["status"], it["subject"], it["backend"], it["simulated"]) for it in row["evidence"]
    } == {(level, "passed", here.subject, here.backend, "node" in level) for level in CPU_LEVELS}

    # Proof is for that subject alone.
    own, other = ([], ["--install"]) if here.subject == "image" else (["--install"], [])
    assert tiny.run("pick", *other, status=1).stdout == ("false\n" if other else "")
    answer = json.loads(tiny.run("pick", "--json", *own).stdout)
    if here.subject == "image":
        command = [word for word in answer["run"] if word not in ("-it", "python")]
        assert command[0] == here.backend
    else:
        assert answer["image"] is None is row["image"]
        subprocess.run(answer["install"], cwd=tiny.folder, env=tiny.environment(), check=True)
        command = ["env", f"PATH=venv-{row['id']}/bin"]
    env = {name: value for name, value in tiny.environment().items() if name not in leaks}
    code = ["python", "-c", "import os, torch; print(torch.__version__, os.environ.get('GREETING'))"]
    said = subprocess.check_output([*tiny.as_user, *command, *code], cwd=tiny.folder, env=env, text=True)
    greeting = 'a b, $HOME `id` ="c"' if here.subject == "image" else None
    assert said.strip() == f"{here.version} {greeting}", shlex.join(command)

    # Nothing is done twice.
    before = tiny.results()
    here.run()
    assert tiny.results() == before

    # A fault turns the cell red.
    (tiny.folder / "mine.py").write_text(MINE.format(version=here.version, status=1))
    here.write(["cpu"], OWN_CHECK)
    here.run("--require-level=cpu", status=1)
    assert here.row()["status"] == "failed"
    tiny.run("pick", *own, status=1)

    # A GPU that the host claims, and that no rank has seen, proves nothing.
    nvidia_smi(f"GPU-{time.time_ns()}, 535.104.05, {A100}, 8.0, 0, 81920")
    # In the project's folder, since no other user can enter pytest's.
    tiny.env |= on_path(shutil.copytree(tmp_path / "bin", tiny.folder / "fake"), *here.programs)
    here.write(["gpu"])
    process = tiny.start("run", *here.options)
    process.communicate()
    assert process.returncode in (0, 3)
    (on_gpu,) = (it for it in here.row()["evidence"] if it["level"] == "gpu")
    assert (on_gpu["gpu"], on_gpu["driver"]) == (A100, "535.104.05")
    assert on_gpu["status"] in ("error", "not-run")

    # An interrupt ends the suite and records nothing.
    seconds = f"600.{time.time_ns()}"
    here.write(["cpu"], f'env = {{ TINY_SLEEP = "{seconds}" }}')
    before = tiny.results("smoke")
    process = tiny.start("run", *here.options)
    wait_for(lambda: sleepers(seconds), process)
    process.send_signal(signal.SIGINT)
    finish(process, 130, timeout=30)
    assert not psutil.wait_procs(sleepers(seconds), timeout=20)[1]
    assert tiny.results("smoke") == before

    # --drop discards the subject, and the next run does not make it again.
    here.write(["cpu"])
    with here.keeping_python():
        here.run("--drop")
        before = tiny.results()
        here.run("--drop")
    assert tiny.results() == before
    if here.subject == "image":
        tiny.run("pick", f"--backend={here.backend}", "--level=cpu", status=1)
    here.run()
    assert len(tiny.results("build")) == 2
