"""The limit of the build benchmark: each distinct thing downloaded, unpacked and compiled once.

There is no engine. Its time is the CPU time that this takes, spread evenly over the cores.
Debian's packages are left out.
"""

import os
import resource
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from knowngood.backends.folder.build import sdist
from knowngood.backends.folder.tools import Tools, plain_environment
from knowngood.core.model import Indexes
from knowngood.facts import packages
from knowngood.recipe.lock.model import Lock
from knowngood.recipe.render.actions import hook_build
from knowngood.recipe.render.installers import requirements, script
from knowngood.trials.backend import Progress


def install(lock: Lock, python: str, work: Path) -> None:
    # Paths are part of the key of an object file, so each Python compiles under the same ones.
    venv, scratch, said = work / "venv", work / "scratch", list[str]()
    tools, is_first = Tools(Indexes(), Progress(log=said.append)), not any((work / "objects").iterdir())
    interpreter = tools.conda(lock.layer("python"), work / f"python-{python}")
    toolchain = tools.conda(lock.layer("toolchain"), work / "toolchain")
    tools.make_venv(venv, interpreter)
    pins = {pin.name: pin for layer in ("build", "nvidia", "torch", "packages") for pin in lock.layer(layer)}
    # Not as in a folder, whose files are copied and hashed again.
    (listing := work / "pins.txt").write_bytes(requirements("pins", [*pins.values()]).data)
    options = ("--no-deps", "--require-hashes", "--link-mode=hardlink", f"--cache-dir={work / 'uv'}")
    tools.uv("pip", "install", f"--python={venv}", *options, "-r", listing)
    (bytecode := work / "bytecode.py").write_bytes(script("bytecode.py").data)
    tools.run([venv / "bin/python", "-I", "-S", bytecode, venv / "lib"], plain_environment(venv))
    source, hook = sdist(tools, interpreter, lock.layer("mmcv")[0]), packages.get("mmcv").folder / "compile"
    scratch.mkdir()
    env = plain_environment(venv) | hook_build(lock, *lock.extensions).env(str(toolchain), None)
    command = [venv / "bin/python", "-B", hook / "mmcv_setup.py", source, venv, work / "objects"]
    tools.run(command, env | {"TMPDIR": str(scratch)})
    if not is_first and "compiled 1/1 " not in "".join(said):
        raise SystemExit("A further Python compiled more than the bindings, so this is not the limit.")
    shutil.rmtree(scratch)
    shutil.rmtree(venv)


def measure(locks: Mapping[str, Lock]) -> dict[str, float]:
    def seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) / len(os.sched_getaffinity(0))

    figures = {}
    with tempfile.TemporaryDirectory() as work:
        Path(work, "objects").mkdir()
        for name, pythons in (("cold_build", ("3.9", "3.10")), ("add_cell", ("3.11",))):
            start = seconds()
            for python in pythons:
                install(locks[python], python, Path(work))
            figures[name] = seconds() - start
    return figures
