"""Build a package's wheel for the installed torch, with no GPU and no network.

wheel_build.py SETTINGS SOURCE WHEEL_DIR CACHE_DIR [COMPILERS [CUDA]]
"""

import functools
import importlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import warnings
from pathlib import Path
from typing import Any, Dict, List, Optional

import toolkit
import wheel_check

# Always the same, because paths are part of the key under which object files are kept.
WORK = Path(tempfile.gettempdir(), "build")
OFFLINE = """\
import socket, urllib.request
urllib.request.getproxies = dict
def refuse(*_, **__):
    raise OSError("this build tried to download something, and it may use only what is in the lock")
socket.getaddrinfo = socket.socket.connect = socket.socket.connect_ex = refuse
"""


def unpack(source: str, subdirectory: Optional[str]) -> Path:
    shutil.unpack_archive(source, str(WORK / "unpacked"))
    folder = next(path for path in (WORK / "unpacked").iterdir() if path.is_dir())
    folder.rename(WORK / "source")
    return WORK / "source" / (subdirectory or "")


def go_offline() -> None:
    """For this Python, those that it starts, and programs that heed a proxy, such as git and curl."""
    exec(OFFLINE, {})
    (WORK / "offline").mkdir()
    (WORK / "offline/sitecustomize.py").write_text(OFFLINE)
    os.environ.update(PYTHONPATH=str(WORK / "offline"), PIP_NO_INDEX="1", no_proxy="", NO_PROXY="")
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        os.environ[name] = os.environ[name.upper()] = "none://only-what-is-in-the-lock"


def secret(name: str, secret_id: str) -> str:
    """In an image it is a build secret. In a folder it is a variable of this process."""
    path = Path("/run/secrets", secret_id)
    return os.fsdecode(path.read_bytes()) if path.exists() else os.environ[name]


def jobs(gib_per_job: float) -> int:
    """As many as there are cores, if the memory allows."""
    found = re.search(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())
    limits = [int(found.group(1)) << 10] if found else []
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        path = Path("/sys/fs/cgroup", name)
        if path.exists() and path.read_text().strip().isdigit():
            limits.append(int(path.read_text()))
    return max(1, min(len(os.sched_getaffinity(0)), *(int(each / gib_per_job / 2**30) for each in limits)))


def use_compilers(settings: Dict[str, Any], cache: str, compilers: str, cuda: Optional[str]) -> None:
    launcher = [sys.executable, "-I", str(Path(__file__).with_name("cached.py")), compilers + "/bin/ccache"]
    env = toolkit.lay_out(WORK / "toolkit", compilers, cuda, launcher)
    # ccache knows which headers a compile has read, but not that a new one would now be found first.
    headers = (path for path in (WORK / "source").rglob("*") if re.match(r"\.(h|cuh|inc|inl)", path.suffix))
    (WORK / "headers").write_bytes(b"\n".join(sorted(map(bytes, headers))))
    folders = (toolkit.SITE, sysconfig.get_paths()["include"], sys.base_prefix + "/include")
    links = {real: str(WORK / "python-{}".format(number)) for number, real in enumerate(folders)}
    for real, link in links.items():
        os.symlink(real, link)
    os.environ.update(
        env,
        KNOWNGOOD_LINKS=json.dumps(links),
        CCACHE_EXTRAFILES=str(WORK / "headers"),
        PATH="{}/toolkit/bin:{}".format(WORK, os.environ["PATH"]),
        LDSHARED=env["CC"] + " -pthread -shared",
        LDCXXSHARED=env["CXX"] + " -pthread -shared",
        CFLAGS="-O2 -g0 -DNDEBUG -fwrapv",  # Python's own flags bring -g, which doubles the time.
        CXXFLAGS="-O2 -g0 -DNDEBUG -fwrapv",
        MAX_JOBS=str(jobs(settings["gib_per_job"])),
        NINJA_STATUS="compiled %f/%t ",
        CCACHE_DIR=cache + "/ccache",
        CCACHE_DEPEND="1",
        CCACHE_NOHASHDIR="1",
        CCACHE_COMPILERCHECK="string:" + settings["compilers"],
        CCACHE_SLOPPINESS="include_file_ctime,include_file_mtime",
        CCACHE_STATSLOG=str(WORK / "ccache.log"),
    )
    if cuda:
        os.environ.update(FORCE_CUDA="1", TORCH_CUDA_ARCH_LIST=";".join(settings["archs"]))
        if b"--generate-dependencies-with-compile" in subprocess.check_output([cuda + "/bin/nvcc", "--help"]):
            os.environ["KNOWNGOOD_NVCC_LISTS"] = "1"


def drop_pythons_flags() -> None:
    """Older setuptools adds those that Python was built with, and with them no object would serve another."""
    own = importlib.import_module("distutils.sysconfig").get_config_vars()
    own["CFLAGS"] = own["OPT"] = "-isystem " + shlex.quote(sys.base_prefix + "/include")


def pose_as_host(archs: List[str]) -> None:
    """Most setup.py files compile kernels only if they see a GPU. No build may depend on the host."""
    import torch
    from torch.utils import cpp_extension

    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    patched: Any = torch.cuda
    patched.is_available = lambda: bool(archs)
    cpp_extension.CUDA_HOME = os.environ["CUDA_HOME"] if archs else None
    if archs:
        newest = tuple(int(part) for part in re.findall(r"\d+", archs[-1]))
        patched.device_count = lambda: 1
        patched.current_device = lambda: 0
        patched.get_device_capability = lambda device=None: newest


def main(
    file: str, source: str, wheel_dir: str, cache: str, compilers: str = "", cuda: Optional[str] = None
) -> None:
    settings = json.loads(Path(file).read_text(encoding="utf-8"))
    secrets = {name: secret(name, secret_id) for name, secret_id in settings.get("secrets", {}).items()}
    warnings.simplefilter("ignore")  # setuptools has pages of advice for the package's authors.
    folder = unpack(source, settings["subdirectory"])
    before = wheel_check.digests(folder) if settings["is_tree"] else {}
    os.chdir(str(folder))
    go_offline()
    if compilers:
        use_compilers(settings, cache, compilers, cuda)
    if settings["is_tree"]:
        os.environ["SETUPTOOLS_SCM_PRETEND_VERSION"] = settings["version"]  # It has no .git to ask.
    os.environ.update(settings["env"])
    os.environ.update(secrets)
    # setuptools goes first, so that torch gets its copy of distutils.
    importlib.import_module("setuptools")
    if compilers:
        drop_pythons_flags()
    if settings["uses_torch"]:
        pose_as_host(settings["archs"])
    sys.path[:1] = [str(folder / each) for each in settings["backend_path"]]
    module, _, names = settings["backend"].partition(":")
    backend: Any = functools.reduce(getattr, filter(None, names.split(".")), importlib.import_module(module))
    os.makedirs(wheel_dir, exist_ok=True)
    wheel_check.finish(Path(wheel_dir, backend.build_wheel(wheel_dir)), folder, settings, before)
    if (WORK / "ccache.log").exists():
        lines = (WORK / "ccache.log").read_text().splitlines()
        total = sum(line.startswith("#") for line in lines)
        print("{} of {} object files came from the cache".format(lines.count("direct_cache_hit"), total))
    if secrets:
        shutil.rmtree(str(WORK), ignore_errors=True)  # CMake and others write their variables to files.


if __name__ == "__main__":
    main(*sys.argv[1:])
