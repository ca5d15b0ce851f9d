"""What every backend owes the flow, on the real runtimes and scheduler."""

import json
import shlex
import shutil
import signal
import subprocess
import time

import psutil

from backends.places import PLACES, each_of, place  # noqa: F401 (a fixture)
from runtimes import on_path
from tiny import finish, wait_for
from trials.stand_ins import A100

CPU_LEVELS = ("cpu", "multi-cpu", "multi-node-cpu")
OWN_CHECK = """\
env = { GREETING = "a b, $HOME `id` =\\"c\\"" }
[[smoke.check]]
name = "mine"
command = ["python", "mine.py"]
files = ["mine.py"]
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
    found = psutil.process_iter(["environ", "cmdline"])
    return [
        each
        for each in found
        if (each.info["environ"] or {}).get("TINY_SLEEP") == seconds
        and "knowngood_smoke" in each.info["cmdline"]
    ]


@each_of(*PLACES, several_nodes=True)
def test_the_contract(name, place, nvidia_smi, tmp_path):  # noqa: F811
    """One test, because each backend's build is most of its time."""
    here = place(name)
    tiny = here.tiny
    (tmp_path / "leak.py").touch()
    leaks = {"LEAK": "1", "APPTAINERENV_LEAK": "1", "APPTAINER_BIND": "/nonexistent"}
    tiny.env |= leaks | {"PYTHONPATH": str(tmp_path)}

    # It provides the subject, and tests it at each level with the user's check and nothing of the host's.
    (tiny.folder / "mine.py").write_text(MINE.format(version=here.version, status=0))
    here.write(CPU_LEVELS, OWN_CHECK)
    here.run("--require-level=multi-node-cpu")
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
    here.run("--drop")
    before = tiny.results()
    here.run("--drop")
    assert tiny.results() == before
    if here.subject == "image":
        tiny.run("pick", f"--backend={here.backend}", "--level=cpu", status=1)
    here.run()
    assert len(tiny.results("build")) == 2
