"""Compiling a package's wheel on the host, by the hook that also compiles it in an image."""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from knowngood.backends.folder.tools import Tools, plain_environment, unquoted
from knowngood.core import processes
from knowngood.core.errors import HostError, NotRunnable
from knowngood.core.files import cache_dir, cache_path, scratch_dir
from knowngood.core.model import Extension, fingerprint
from knowngood.recipe.lock import wheels
from knowngood.recipe.lock.model import Lock, Pin
from knowngood.recipe.lock.resolver import Resolver
from knowngood.recipe.lock.wheels import Target
from knowngood.recipe.render.compiled import compile_environment, compile_hook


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


def kept_wheel(tools: Tools, key: str, make: Callable[[Path], None], compiles: bool = True) -> Path:
    """The wheel with this key. ``make`` gets a folder with a ``tmp``, and leaves it in ``wheel`` there."""
    # Under the plain key are the wheels of knowngood 0.2, whose builds could see the user's environment.
    target = cache_path("wheels", fingerprint(["checked", key])[:24])
    if not target.exists():
        # One compile at a time, since each takes every core. Pure Python need not wait for it.
        lane = "compile" if compiles else "python"
        tools.progress.show("waiting to compile" if compiles else "waiting to build")
        with FileLock(cache_dir("locks") / f"{lane}.lock"):
            if not target.exists():
                # Always the same path, because paths are part of the key under which object files are kept.
                work = unquoted(cache_dir("compile") / ("work" if compiles else "python-work"))
                shutil.rmtree(work, ignore_errors=True)
                (work / "tmp").mkdir(parents=True)
                try:
                    make(work)
                    # In two steps, so that it appears at once even if it comes from another disk.
                    shutil.move(work / "wheel", draft := scratch_dir() / target.name)
                    draft.rename(target)
                finally:
                    shutil.rmtree(work, ignore_errors=True)
    return next(target.glob("*.whl"))


def compiled_wheel(tools: Tools, lock: Lock, extension: Extension, pin: Pin) -> Path:
    """The wheel, from the cache if a cell with the same Python, torch and compilers has compiled it."""
    name, hook = extension.name, compile_hook(extension.name)
    inputs = [each for each in lock.pins if each.layer not in ("packages", "cudart", "own", "compilers")]

    def make(work: Path) -> None:
        toolkit = hosts_toolkit(lock.cuda, name) if lock.devel_image else None
        python, venv = tools.conda(lock.layer("python")), work / "venv"
        tools.make_venv_with_torch(lock, venv, python)
        tools.progress.show(f"compiling {name}")
        tools.install(venv, lock.layer("build"))
        toolchain = None if toolkit else str(tools.conda(lock.layer("toolchain")))
        env = plain_environment(venv) | compile_environment(name, extension.archs, toolchain)
        env |= {"TMPDIR": str(work / "tmp"), "HOME": str(work / "tmp")}
        if toolkit:
            env["CUDA_HOME"] = str(toolkit)
        for file in hook.files:
            (work / file.name).write_bytes(file.data)
        arguments = [sdist(tools, python, pin), work / "wheel", cache_dir("compile", "objects")]
        tools.run([venv / "bin/python", work / hook.script, *arguments], env, f"{name} does not compile")

    key = fingerprint([inputs, extension.archs, hook.env, [file.data for file in hook.files]])
    return kept_wheel(tools, key, make)


def sdist(tools: Tools, python: Path, pin: Pin) -> Path:
    resolver = Resolver(Target("3.10", 28), python / "bin/python", tools.indexes.pypi, tools.progress.log)
    path, sha256 = wheels.fetch(
        resolver.look_up([f"{pin.name}=={pin.version}"], [pin.name], sdist=True)[pin.name]
    )
    if sha256 != pin.sha256:
        raise HostError(f"hash mismatch for {pin.file}", "Check the mirror, or pass --relock.")
    return path
