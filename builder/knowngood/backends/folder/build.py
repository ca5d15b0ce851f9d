"""Building a source's wheel on the host, by the program that also builds it in an image."""

import os
import re
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from filelock import FileLock

from knowngood.backends.folder.tools import Tools, plain_environment, unquoted
from knowngood.core import processes, redact
from knowngood.core.errors import CellFailure, HostError, NotRunnable
from knowngood.core.files import cache_dir, cache_path, scratch_dir
from knowngood.core.model import fingerprint
from knowngood.recipe.lock import wheels
from knowngood.recipe.lock.model import Lock, Pin
from knowngood.recipe.lock.resolver import Resolver
from knowngood.recipe.lock.wheels import Target
from knowngood.recipe.render.actions import Toolkit, WheelBuild
from knowngood.trials.system import missing_packages


def hosts_toolkit(cuda: str | None, name: str) -> Path:
    """The host's own CUDA toolkit, for a version of which conda-forge has no nvcc."""
    home = os.environ.get("CUDA_HOME")
    nvcc = shutil.which("nvcc", path=f"{home}/bin" if home else None)
    found = (
        re.search(r"release (\d+\.\d+)", processes.output_of([nvcc, "--version"]).stdout) if nvcc else None
    )
    if not nvcc or not found or found[1] != cuda:
        has = f"this host's is {found[1]}" if found else "this host has none"
        raise NotRunnable(
            f"compiling {name} in a folder needs the nvcc of CUDA {cuda}, and {has}",
            f"Put it on PATH, as with `module load cuda/{cuda}`, or build an image.",
        )
    return Path(nvcc).resolve().parents[1]


def toolkit_folders(
    tools: Tools, lock: Lock, toolkit: Toolkit, name: str, prefix: Path | None = None
) -> tuple[str | None, str | None]:
    """Where gcc is, or ``None`` for the system's, and where nvcc is, if the build needs it."""
    cuda = str(hosts_toolkit(lock.cuda, name)) if toolkit.image else None
    gcc = str(tools.conda(pins, prefix)) if (pins := lock.layer(toolkit.layer)) else None
    return gcc, (cuda or gcc) if toolkit.with_cuda else None


def built_wheel(
    tools: Tools,
    lock: Lock,
    build: WheelBuild,
    carried: Mapping[str, bytes],
    add_torch: Callable[[Path], None],
) -> Path:
    """The wheel, from the cache if a cell with the same Python, torch and tools has built it."""
    below = [*lock.layer("python"), *(lock.layer("nvidia") + lock.layer("torch") if build.uses_torch else ())]
    inputs = [below, build.source, build.tools, [file.data for file in build.files]]
    if build.hook:  # The settings of any other build are in its files.
        inputs += [lock.layer("toolchain"), build.archs, build.hook.env]
    # Under the plain key are the wheels of knowngood 0.2, whose builds could see the user's environment.
    target = cache_path("wheels", fingerprint(["checked", fingerprint(inputs)])[:24])
    if not target.exists():
        # One compile at a time, since each takes every core. Pure Python need not wait for it.
        lane, name = ("compile", "work") if build.toolkit else ("python", "python-work")
        tools.progress.show("waiting to compile" if build.toolkit else "waiting to build")
        with FileLock(cache_dir("locks") / f"{lane}.lock"):
            if not target.exists():
                # Always the same path, because paths are part of the key under which object files are kept.
                work = unquoted(cache_dir("compile") / name)
                shutil.rmtree(work, ignore_errors=True)
                (work / "tmp").mkdir(parents=True)
                try:
                    _build(tools, lock, build, carried, add_torch, work)
                    # In two steps, so that it appears at once even if it comes from another disk.
                    shutil.move(work / "wheel", draft := scratch_dir() / target.name)
                    draft.rename(target)
                finally:
                    shutil.rmtree(work, ignore_errors=True)
    return next(target.glob("*.whl"))


def _build(
    tools: Tools,
    lock: Lock,
    build: WheelBuild,
    carried: Mapping[str, bytes],
    add_torch: Callable[[Path], None],
    work: Path,
) -> None:
    """Leaves the wheel in ``work / "wheel"``."""
    gcc, cuda = toolkit_folders(tools, lock, build.toolkit, build.name) if build.toolkit else (None, None)
    python, venv, source = tools.conda(lock.layer("python")), work / "venv", work / build.source.file
    tools.make_venv(venv, python)
    if build.uses_torch:
        add_torch(venv)
    tools.progress.show(build.activity)
    tools.install(venv, [tool for tool in build.tools if tool.source == "pypi"])
    for tool in (tool for tool in build.tools if tool.source != "pypi"):
        (work / tool.file).write_bytes(carried[tool.file])
        tools.pip_install(venv, "--no-index", work / tool.file)
    for file in build.files:
        (work / file.name).write_bytes(file.data)
    if build.source.source == "pypi":
        shutil.copyfile(sdist(tools, python, build.source), source)
    else:
        source.write_bytes(carried[source.name])
    # As in an image, where a hook builds below the packages of `apt`.
    apt, cache = ((), cache_dir("compile", "objects")) if build.hook else (lock.own.apt, cache_dir("compile"))
    secrets = {name: os.fsdecode(carried[secret]) for name, secret in build.secrets.items()}
    redact.learn(env=list(secrets.items()))
    env = plain_environment(venv, apt) | {"TMPDIR": str(work / "tmp"), "HOME": str(work / "tmp")}
    arguments = build.arguments(str(work), str(source), str(work / "wheel"), str(cache), gcc, cuda)
    try:
        tools.run([venv / "bin/python", *arguments], env | build.env(gcc, cuda) | secrets, build.failure)
    except CellFailure as error:
        if missing := missing_packages(apt):
            fix = f"A folder installs no system package: try again after `apt-get install {missing}`."
            raise HostError(error.message, fix, error.excerpt) from None
        raise


def sdist(tools: Tools, python: Path, pin: Pin) -> Path:
    resolver = Resolver(Target("3.10", 28), python / "bin/python", tools.indexes.pypi, tools.progress.log)
    path, sha256 = wheels.fetch(
        resolver.look_up([f"{pin.name}=={pin.version}"], [pin.name], sdist=True)[pin.name]
    )
    if sha256 != pin.sha256:
        raise HostError(f"hash mismatch for {pin.file}", "Check the mirror, or pass --relock.")
    return path
