"""Build a wheel from an mmcv sdist: mmcv_setup.py SDIST WHEEL_DIR CACHE_DIR

mmcv's own setup.py and torch decide what is compiled and with which definitions. The compiler
commands are collected instead of run, and mmcv_compile.py runs them when the linker is called.
"""

import glob
import os
import re
import runpy
import sys
import sysconfig
import tarfile
import tempfile
import warnings
from pathlib import Path
from typing import Any, List

import setuptools
from mmcv_compile import compile_all

WORK = Path(tempfile.gettempdir(), "mmcv")
# From Python 3.13 on, exec() no longer writes to a function's locals.
SETUP_PATCHES = [
    ("exec(compile(f.read(), version_file, 'exec'))", "exec(f.read(), globals())"),
    ("locals()['__version__']", "globals()['__version__']"),
]


def unpack(sdist: str) -> None:
    with tarfile.open(sdist) as archive:
        archive.extractall(str(WORK))
    (folder,) = WORK.iterdir()
    os.chdir(str(folder))
    setup = Path("setup.py").read_text(encoding="utf-8")
    for old, new in SETUP_PATCHES:
        setup = setup.replace(old, new)
    Path("setup.py").write_text(setup, encoding="utf-8")


def let_torch_choose_the_standard() -> None:
    """Some releases hard-code C++14, which torch's headers refuse from 2.1 on."""
    original = setuptools.setup

    def setup(**options: Any) -> Any:
        if not options.get("ext_modules"):
            sys.exit("error: mmcv's setup.py found no ops to compile")
        for extension in options["ext_modules"]:
            extension.sources.sort()
            if isinstance(extension.extra_compile_args, dict):
                for flags in extension.extra_compile_args.values():
                    flags[:] = [flag for flag in flags if not flag.startswith("-std=")]
        # torch hands its commands to ninja whenever it finds one, and then none would be collected.
        for name in ("is_ninja_available", "_is_ninja_available"):
            if hasattr(sys.modules.get("torch.utils.cpp_extension"), name):
                setattr(sys.modules["torch.utils.cpp_extension"], name, lambda: False)
        return original(**options)

    setuptools.setup = setup


def cuda_paths() -> List[str]:
    """Include flags for CUDA. conda-forge's nvcc lacks cuBLAS's headers, which NVIDIA's wheels have."""
    target = os.path.join(os.environ.get("CUDA_HOME", "/"), "targets", "x86_64-linux")
    if not os.environ.get("FORCE_CUDA") or not os.path.isdir(target):
        return []
    os.environ["LIBRARY_PATH"] = target + "/lib"
    own = [target + "/include", *glob.glob(target + "/include/cccl")]
    wheels = glob.glob(glob.escape(sysconfig.get_paths()["platlib"]) + "/nvidia/*/include")
    return ["-I" + path for path in own + sorted(wheels)]


def collect_commands(cache: Path) -> None:
    compilers = __import__("distutils.ccompiler").ccompiler
    original = compilers.CCompiler.spawn
    commands: List[List[str]] = []
    compiler = Path(os.environ["CXX"])
    includes = cuda_paths() + (
        ["-I" + str(compiler.parents[1] / "include")] if compiler.is_absolute() else []
    )

    def spawn(self: Any, command: List[str], **options: Any) -> None:
        if "-c" in command:
            # torch before 1.5 asks for C++11, and mmcv needs 14.
            commands.append([re.sub(r"^-std=c\+\+11$", "-std=c++14", word) for word in command] + includes)
            return
        if not commands:
            sys.exit("error: no compiler command was collected, so the extension would be empty")
        objects = compile_all(commands, cache)
        commands.clear()
        flags = [word for word in command[1:] if not word.endswith(".o")]
        original(self, [command[0], *objects, *flags], **options)

    compilers.CCompiler.spawn = spawn


def main(sdist: str, wheel_dir: str, cache: str) -> None:
    warnings.simplefilter("ignore")  # setuptools has pages of advice for mmcv's authors.
    unpack(sdist)
    let_torch_choose_the_standard()
    collect_commands(Path(cache))
    # Python's own flags bring -g and differ from one Python to the next.
    settings = __import__("distutils.sysconfig").sysconfig.get_config_vars()
    settings["CFLAGS"] = settings["OPT"] = "-O2 -DNDEBUG -fwrapv -w"
    os.environ["LDSHARED"] = os.environ["CC"] + " -pthread -shared"
    sys.argv = ["setup.py", "--quiet", "bdist_wheel", "--dist-dir", wheel_dir]
    runpy.run_path("setup.py", run_name="__main__")
    times = os.times()
    print("mmcv cpu seconds: {:.1f}".format(sum(times[:4])))


if __name__ == "__main__":
    main(*sys.argv[1:])
