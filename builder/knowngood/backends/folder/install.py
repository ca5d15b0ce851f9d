"""Installing a lock into a virtual environment. It gets the same files as the image, in one layer."""

import platform
import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from knowngood.backends.folder.build import built_wheel, toolkit
from knowngood.backends.folder.compile import compiled_wheel, hosts_toolkit
from knowngood.backends.folder.tools import Tools, plain_environment
from knowngood.core.errors import HostError, NotRunnable
from knowngood.core.files import scratch_dir
from knowngood.core.versions import numbers
from knowngood.facts import packages
from knowngood.recipe.lock import conda
from knowngood.recipe.lock.model import Layer, Lock, Pin
from knowngood.recipe.render.compiled import compilers
from knowngood.recipe.render.installers import script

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


def install(
    tools: Tools, lock: Lock, carried: Mapping[str, bytes], venv: Path, is_alone: bool = False
) -> None:
    """``is_alone``: it gets its own Python and compilers, where other folders share those in the cache."""
    check_host(lock)
    tools.progress.show("installing Python")

    def prefix(layer: Layer) -> Path:
        return venv / layer if is_alone else conda.host_prefix(lock.layer(layer))

    tools.make_venv_with_torch(lock, venv, tools.conda(lock.layer("python"), prefix("python")))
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
            tools.pip_install(venv, "--no-index", wheel)
        if lock.devel_image and not lock.has_cuda_runtime() and not lock.layer("cudart"):
            _preload_cudart(hosts_toolkit(lock.cuda, extension.name) / "lib64", venv)
    if pins := lock.layer("cudart"):
        _preload_cudart(tools.conda(pins) / "lib", venv)
    _install_own(tools, lock, carried, venv)
    if lock.own.keeps_compilers:
        folders = toolkit(tools, lock, "at run time", lock.has_nvcc(), prefix("compilers"))
        _run_script(tools, venv, "toolkit.py", *folders)
    # This wheel's cuDNN aborts unless it finds NVRTC under its plain name (pytorch#97041).
    if any(pin.name == "torch" and pin.version == "2.0.0+cu118" for pin in lock.pins):
        library = next(_site_packages(venv).glob("torch/lib/libnvrtc-*.so.11.2"))
        library.with_name("libnvrtc.so").symlink_to(library.name)


def _install_own(tools: Tools, lock: Lock, carried: Mapping[str, bytes], venv: Path) -> None:
    with tempfile.TemporaryDirectory(dir=scratch_dir()) as folder:
        for build in lock.builds:
            if (pin := lock.pin_of(build)).is_wheel:
                (wheel := Path(folder, pin.file)).write_bytes(carried[pin.file])
            else:
                wheel = built_wheel(tools, lock, build, carried)
            failure = f"the wheel of {build.name} does not install"
            tools.pip_install(venv, "--no-index", wheel, failure=failure)
    for name, modules in lock.marks().items():
        _run_script(tools, venv, "mark.py", name, *modules)


def _run_script(tools: Tools, venv: Path, name: str, *arguments: object) -> None:
    tools.run(
        [venv / "bin/python", "-I", "-c", script(name).data.decode(), *arguments], plain_environment(venv)
    )


def _site_packages(venv: Path) -> Path:
    return next(venv.glob("lib/python*/site-packages"))


def _build(tools: Tools, lock: Lock, venv: Path, sdists: list[Pin]) -> None:
    """For a lock of format 1, which does not say what they are built with."""
    tools.progress.show("building packages that have no wheel")
    toolchain = tools.conda(conda.solve(_COMPILER, "toolchain", tools.indexes.conda))
    env = compilers(str(toolchain)) | {"PATH": plain_environment(venv, lock.own.apt)["PATH"]}
    env["LDSHARED"] = f"{env['CC']} -pthread -shared"
    env["CPATH"] = str(toolchain / "include")  # For crypt.h, which Python.h needs before 3.9.
    dated = [f"--exclude-newer={lock.date}T23:59:59Z"] if lock.date else []
    tools.install(venv, sdists, *dated, env=env, failure="a package that has no wheel does not build")


def _preload_cudart(source: Path, venv: Path) -> None:
    """Gives the ops the CUDA runtime that this torch keeps to itself. An image has it in /usr/local/lib."""
    library = min(source.glob("libcudart.so.*"), key=lambda path: len(path.name))
    copy = shutil.copyfile(library, venv / "lib" / library.name)
    (_site_packages(venv) / "knowngood-cudart.pth").write_text(f"import ctypes; ctypes.CDLL({str(copy)!a})\n")
