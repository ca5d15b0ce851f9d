"""Building a source's wheel on the host, by the script that also builds it in an image."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from knowngood.backends.folder.compile import hosts_toolkit, kept_wheel, sdist
from knowngood.backends.folder.tools import Tools, plain_environment
from knowngood.core import redact
from knowngood.core.errors import CellFailure, HostError
from knowngood.core.files import cache_dir
from knowngood.core.model import fingerprint
from knowngood.recipe.lock import secrets
from knowngood.recipe.lock.model import Build, Lock
from knowngood.recipe.render import own
from knowngood.trials.system import missing_packages


def toolkit(tools: Tools, lock: Lock, name: str, with_cuda: bool, prefix: Path | None = None) -> list[Path]:
    """The compilers, and then the folder that has nvcc."""
    compilers = tools.conda(lock.layer("compilers"), prefix)
    if not with_cuda:
        return [compilers]
    return [compilers, hosts_toolkit(lock.cuda, name) if lock.own.nvcc_image else compilers]


def built_wheel(tools: Tools, lock: Lock, build: Build, carried: Mapping[str, bytes]) -> Path:
    """The wheel, from the cache if a cell with the same Python, torch and tools has built it."""
    pin, scripts, settings = lock.pin_of(build), own.build_scripts(), own.settings(lock, build)
    below = [*lock.layer("python"), *(lock.layer("nvidia") + lock.layer("torch") if build.uses_torch else ())]
    key = fingerprint([below, pin, build.pins, [file.data for file in (*scripts, settings)]])

    def make(work: Path) -> None:
        python, venv = tools.conda(lock.layer("python")), work / "venv"
        compilers = toolkit(tools, lock, build.name, bool(build.archs)) if build.compiles else []
        if build.uses_torch:
            tools.make_venv_with_torch(lock, venv, python)
        else:
            tools.make_venv(venv, python)
        tools.progress.show(f"building {build.name}")
        tools.install(venv, [tool for tool in build.pins if tool.source == "pypi"])
        for tool in (tool for tool in build.pins if tool.source != "pypi"):
            (work / tool.file).write_bytes(carried[tool.file])
            tools.pip_install(venv, "--no-index", work / tool.file)
        for file in (*scripts, settings):
            (work / file.name).write_bytes(file.data)
        if pin.source == "pypi":
            shutil.copyfile(sdist(tools, python, pin), work / pin.file)
        else:
            (work / pin.file).write_bytes(carried[pin.file])
        files = [work / name for name in (scripts[0].name, settings.name, pin.file, "wheel")]
        env = plain_environment(venv, lock.own.apt) | {"TMPDIR": str(work / "tmp"), "HOME": str(work / "tmp")}
        env |= {name: os.fsdecode(carried[secret]) for name, secret in secrets.withheld(build).items()}
        redact.learn(env=[(name, env[name]) for name in secrets.withheld(build)])
        try:
            command = [venv / "bin/python", *files, cache_dir("compile"), *compilers]
            tools.run(command, env, f"{build.name} does not build")
        except CellFailure as error:
            if missing := missing_packages(lock.own.apt):
                fix = f"A folder installs no system package: try again after `apt-get install {missing}`."
                raise HostError(error.message, fix, error.excerpt) from None
            raise

    return kept_wheel(tools, key, make, build.compiles)
