"""Installing a lock into a virtual environment. It gets the same files as the image, in one layer."""

import platform
import re
import shutil
from pathlib import Path

from knowngood.backends.folder.compile import compiled_wheel, hosts_toolkit
from knowngood.backends.folder.tools import Tools
from knowngood.core.errors import HostError, NotRunnable
from knowngood.core.versions import numbers
from knowngood.facts import packages
from knowngood.recipe.lock import conda
from knowngood.recipe.lock.model import Lock, Pin
from knowngood.recipe.render.compiled import compilers

_COMPILER = ("gxx_impl_linux-64 12.*", "sysroot_linux-64 2.17.*", "libxcrypt")
_MANYLINUX = {"manylinux1": 5, "manylinux2010": 12, "manylinux2014": 17}


def check_host(lock: Lock | None = None) -> None:
    """Raises unless this host can load the lock's binaries."""
    library, version = platform.libc_ver()
    if (platform.system(), platform.machine(), library) != ("Linux", "x86_64", "glibc"):
        raise HostError("a folder needs Linux on x86_64, with glibc")
    for pin in lock.installed() if lock else ():
        tags = re.findall(r"manylinux_2_(\d+)|(manylinux\d+)", pin.file)
        needed = min((int(minor or _MANYLINUX.get(name, 0)) for minor, name in tags), default=0)
        if numbers(version) < (2, needed):
            raise NotRunnable(
                f"{pin.file} needs glibc 2.{needed}, and this host has {version}",
                "Test an image with --backend apptainer, or pin an older release of that package.",
            )


def install(tools: Tools, lock: Lock, venv: Path, python: Path | None = None) -> None:
    """``python`` is where to put the interpreter. By default, folders share one in the cache."""
    check_host(lock)
    tools.progress.show("installing Python")
    tools.make_venv_with_torch(lock, venv, tools.conda(lock.layer("python"), python))
    tools.progress.show("installing packages")
    tools.install(venv, [pin for pin in lock.layer("packages") if pin.is_wheel])
    if sdists := [pin for pin in lock.layer("packages") if not pin.is_wheel]:
        _build(tools, lock, venv, sdists)
    for extension, pin in zip(lock.extensions, lock.layer("mmcv"), strict=True):
        if pin.is_wheel:
            root = packages.compiled()[extension.name].wheels.root(tools.indexes)
            page = f"{root}/{pin.source.partition(':')[2]}/index.html"
            tools.install(venv, [pin], "--no-index", "--only-binary=:all:", env={"UV_FIND_LINKS": page})
        else:
            wheel = compiled_wheel(tools, lock, extension, pin)
            tools.uv("pip", "install", f"--python={venv}", "--no-deps", "--no-index", wheel)
        if pins := lock.layer("cudart"):
            _preload_cudart(tools.conda(pins) / "lib", venv)
        elif lock.devel_image and not lock.has_cuda_runtime():
            _preload_cudart(hosts_toolkit(lock.cuda, extension.name) / "lib64", venv)
    # This wheel's cuDNN aborts unless it finds NVRTC under its plain name (pytorch#97041).
    if any(pin.name == "torch" and pin.version == "2.0.0+cu118" for pin in lock.pins):
        library = next(_site_packages(venv).glob("torch/lib/libnvrtc-*.so.11.2"))
        library.with_name("libnvrtc.so").symlink_to(library.name)


def _site_packages(venv: Path) -> Path:
    return next(venv.glob("lib/python*/site-packages"))


def _build(tools: Tools, lock: Lock, venv: Path, sdists: list[Pin]) -> None:
    """Like the image's g++, the compiler for these is outside the lock."""
    tools.progress.show("building packages that have no wheel")
    toolchain = tools.conda(conda.solve(_COMPILER, "toolchain", tools.indexes.conda))
    env = compilers(str(toolchain))
    env["LDSHARED"] = f"{env['CC']} -pthread -shared"
    env["CPATH"] = str(toolchain / "include")  # For crypt.h, which Python.h needs before 3.9.
    dated = [f"--exclude-newer={lock.date}T23:59:59Z"] if lock.date else []
    tools.install(venv, sdists, *dated, env=env, failure="a package that has no wheel does not build")


def _preload_cudart(source: Path, venv: Path) -> None:
    """Gives the ops the CUDA runtime that this torch keeps to itself. An image has it in /usr/local/lib."""
    library = min(source.glob("libcudart.so.*"), key=lambda path: len(path.name))
    copy = shutil.copyfile(library, venv / "lib" / library.name)
    (_site_packages(venv) / "knowngood-cudart.pth").write_text(f"import ctypes; ctypes.CDLL({str(copy)!a})\n")
