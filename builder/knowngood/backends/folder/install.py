"""Doing a lock's actions in a virtual environment. It gets the same files as the image, in one layer."""

import platform
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from filelock import FileLock
from packaging.utils import canonicalize_name

from knowngood.backends.folder import foundation, uv_cache
from knowngood.backends.folder.build import built_wheel, hosts_toolkit, toolkit_folders
from knowngood.backends.folder.tools import Tools, plain_environment
from knowngood.core import threads
from knowngood.core.errors import HostError, NotRunnable
from knowngood.core.files import cache_dir, scratch_dir
from knowngood.core.versions import numbers
from knowngood.recipe.lock import conda
from knowngood.recipe.lock.model import Layer, Lock, Pin
from knowngood.recipe.lock.torch import TORCH_INDEX
from knowngood.recipe.render import actions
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
    """``is_alone``: it gets its own Python, compilers and libraries. Other folders share the cache's."""
    check_host(lock)
    tools.progress.show("installing Python")
    folder = VenvInstaller(tools, lock, carried, venv, is_alone)
    python = tools.conda(lock.layer("python"), folder.prefix("python"))
    wanted, edited = list(actions.package_actions(lock)), {pin.name for pin in lock.from_paths()}
    below = list(
        takewhile(lambda it: not (isinstance(it, actions.InstallPackage) and it.name in edited), wanted)
    )
    has_foundation = bool(edited) and not is_alone
    if not (has_foundation and foundation.take_over(venv, lock)):
        tools.make_venv(venv, python)
        folder.add_torch()
        tools.progress.show("installing packages")
        folder.do(below)
        if has_foundation:
            foundation.note(venv, lock)
    folder.do(wanted[len(below) :])


@dataclass(frozen=True)
class VenvInstaller:
    tools: Tools
    lock: Lock
    carried: Mapping[str, bytes]
    venv: Path
    is_alone: bool = False

    def prefix(self, layer: Layer) -> Path:
        return self.venv / layer if self.is_alone else conda.host_prefix(self.lock.layer(layer))

    def add_torch(self) -> None:
        self.tools.progress.show("installing torch")
        # Two uv's that fetch one wheel at once each keep a copy of it, and these are gigabytes.
        with FileLock(cache_dir("locks") / "torch.lock"):
            tools = self.tools if self.is_alone else replace(self.tools, links_since=uv_cache.now())
            nvidia = actions.InstallWheels("nvidia", self.lock.layer("nvidia"))
            wanted = [nvidia, *actions.torch_actions(self.lock)]
            self._download([*wanted, *actions.package_actions(self.lock)])
            replace(self, tools=tools).do(wanted)

    def _download(self, wanted: Iterable[actions.Action]) -> None:
        """Fetches at once what several actions would fetch in turn, each waiting for its largest wheel."""
        cached = {canonicalize_name(info.stem) for info in uv_cache.unpacked()}
        by_index: dict[str | None, list[Pin]] = {}
        calls = 0
        for action in wanted:
            if isinstance(action, actions.InstallWheels):
                pins = [
                    it for it in action.pins if canonicalize_name(f"{it.name}-{it.version}") not in cached
                ]
                if pins:
                    by_index.setdefault(action.torch_path, []).extend(pins)
                    calls += 1

        def fetch(torch_path: str | None) -> None:
            self.tools.download(self.venv, by_index[torch_path], self._index(torch_path))

        if calls > 1:
            threads.finish([threads.start(fetch, torch_path) for torch_path in by_index])

    def _index(self, torch_path: str | None) -> dict[str, str]:
        url = f"{(self.tools.indexes.torch or TORCH_INDEX).rstrip('/')}/{torch_path}"
        return {"UV_DEFAULT_INDEX": url} if torch_path else {}

    def do(self, wanted: Iterable[actions.Action]) -> None:
        tools, lock = self.tools, self.lock
        for action in wanted:
            match action:
                case actions.InstallWheels(_, pins, torch_path):
                    tools.install(self.venv, pins, env=self._index(torch_path))
                case actions.InstallSdists():
                    self._install_sdists(action)
                case actions.InstallPackage():
                    self._install(action)
                case actions.Link(folder, pattern, name):
                    file = next((self._site / folder).glob(pattern))
                    file.with_name(name).symlink_to(file.name)
                case actions.AddCudart(None):
                    self._preload_cudart(tools.conda(lock.layer("cudart")) / "lib")
                case actions.AddCudart(actions.WheelBuild(name)):
                    self._preload_cudart(hosts_toolkit(lock.cuda, name) / "lib64")
                case actions.KeepToolkit(toolkit):
                    folders = toolkit_folders(tools, lock, toolkit, "at run time", self.prefix(toolkit.layer))
                    self._run_script("toolkit.py", *filter(None, folders))
                case actions.MarkWheels(modules):
                    for name, each in modules.items():
                        self._run_script("mark.py", name, *each)

    @property
    def _site(self) -> Path:
        return next(self.venv.glob("lib/python*/site-packages"))

    def _install(self, action: actions.InstallPackage) -> None:
        """Its ``extension`` is left to the suite, which can tell a library that the host lacks."""
        tools, wheel, failure = self.tools, action.wheel, f"the wheel of {action.name} does not install"
        if isinstance(wheel, actions.WheelBuild):
            file = built_wheel(
                tools, self.lock, wheel, self.carried, lambda venv: replace(self, venv=venv).add_torch()
            )
            tools.pip_install(self.venv, "--no-index", file, failure=failure)
        elif action.page:
            env = {"UV_FIND_LINKS": f"{action.page[0].root(tools.indexes)}/{action.page[1]}"}
            tools.install(self.venv, [wheel], "--no-index", "--only-binary=:all:", env=env)
        else:
            with tempfile.TemporaryDirectory(dir=scratch_dir()) as folder:
                (file := Path(folder, wheel.file)).write_bytes(self.carried[wheel.file])
                tools.pip_install(self.venv, "--no-index", file, failure=failure)

    def _install_sdists(self, action: actions.InstallSdists) -> None:
        self.tools.progress.show("building packages that have no wheel")
        gcc = self.tools.conda(conda.solve(_COMPILER, "toolchain", self.tools.indexes.conda))
        env = actions.compilers(str(gcc)) | {"PATH": plain_environment(self.venv, self.lock.own.apt)["PATH"]}
        env["LDSHARED"] = f"{env['CC']} -pthread -shared"
        env["CPATH"] = str(gcc / "include")  # For crypt.h, which Python.h needs before 3.9.
        self.tools.install(self.venv, action.pins, *action.options, env=env, failure=action.failure)

    def _preload_cudart(self, source: Path) -> None:
        """A folder has no /usr/local/lib, so each start of its Python loads the library."""
        library = min(source.glob("libcudart.so.*"), key=lambda path: len(path.name))
        copy = shutil.copyfile(library, self.venv / "lib" / library.name)
        (self._site / "knowngood-cudart.pth").write_text(f"import ctypes; ctypes.CDLL({str(copy)!a})\n")

    def _run_script(self, name: str, *arguments: object) -> None:
        command = [self.venv / "bin/python", "-I", "-c", script(name).data.decode(), *arguments]
        self.tools.run(command, plain_environment(self.venv))
