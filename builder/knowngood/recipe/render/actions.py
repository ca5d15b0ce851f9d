"""What installing a lock takes, as typed values in order.

``stages.py`` renders them as the steps of an image, and ``backends/folder/install.py`` does them on the host.
What a lock needs, and in which order, is decided only here.
"""

import json
import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from knowngood.core.model import Extension, fingerprint
from knowngood.facts import packages
from knowngood.recipe.lock import secrets
from knowngood.recipe.lock.model import HOOKED, UNVERSIONED, Build, Layer, Lock, Pin
from knowngood.recipe.render.installers import script
from knowngood.recipe.render.steps import File

COMPILED = re.compile(r"\bcompiled (\d+/\d+)")
"""How a build says how many of its files are done."""
# What torch, torchvision and knowngood itself bring to every image. They get a layer of their own, so that
# cells which differ in other packages compile their bytecode once.
_BASICS = (
    *("certifi", "charset-normalizer", "filelock", "fsspec", "idna", "jinja2", "markupsafe", "mpmath"),
    *("networkx", "numpy", "pillow", "pip", "requests", "setuptools", "sympy", "typing-extensions"),
    "urllib3",
)


class Toolkit(Struct, frozen=True):
    """The compilers of a build."""

    layer: Layer
    """The lock's layer that has gcc. It is empty only for a hook with an ``image``, which uses that one's."""
    with_cuda: bool
    image: str | None
    """The image that has nvcc, where conda-forge has none. A folder uses the host's toolkit instead."""


class WheelBuild(Struct, frozen=True):
    """How a source becomes a wheel: by ``wheel_build.py``, or by the hook in its package's folder."""

    name: str
    source: Pin
    tools: tuple[Pin, ...]
    toolkit: Toolkit | None
    archs: tuple[str, ...]
    uses_torch: bool
    files: tuple[File, ...]
    """The program, and what it reads."""
    call: tuple[str, ...]
    """The names of those files with which the command line starts."""
    hook: packages.Compiled | None = None
    secrets: dict[str, str] = {}
    """The variables whose values the lock lacks, each with the id of its build secret."""

    @property
    def failure(self) -> str:
        return f"{self.name} does not {'compile' if self.hook else 'build'}"

    @property
    def activity(self) -> str:
        return f"{'compiling' if self.hook else 'building'} {self.name}"

    def arguments(self, folder: str, source: str, wheels: str, cache: str, *toolkit: str | None) -> list[str]:
        """Python's arguments. ``folder`` has its files, and ``toolkit`` is where gcc and nvcc are."""
        folders = () if self.hook else filter(None, toolkit)
        return [*(f"{folder}/{name}" for name in self.call), source, wheels, cache, *folders]

    def env(self, gcc: str | None, cuda: str | None) -> dict[str, str]:
        """The variables of a hook. ``wheel_build.py`` sets its own."""
        if not self.hook:
            return {}
        gpu = (
            {"FORCE_CUDA": "1", "CUDA_HOME": cuda, "TORCH_CUDA_ARCH_LIST": ";".join(self.archs)}
            if cuda
            else {}
        )
        return compilers(gcc) | self.hook.env | gpu


class InstallWheels(Struct, frozen=True):
    """Wheels of one index: PyPI, or PyTorch's at ``torch_path``."""

    name: str
    pins: tuple[Pin, ...]
    torch_path: str | None = None


class InstallSdists(Struct, frozen=True):
    """Only for a lock of format 1, which does not say what they are built with."""

    pins: tuple[Pin, ...]
    options: tuple[str, ...]
    failure: str = "a package that has no wheel does not build"


class InstallPackage(Struct, frozen=True):
    """One wheel that is not PyPI's. It is built, or downloaded from ``page``, or else carried by the host."""

    name: str
    wheel: Pin | WheelBuild
    page: tuple[packages.Wheels, str] | None = None
    """Its publisher's index, and the path of the page there."""
    extension: str | None = None
    """A compiled module that must load before the image counts as built."""


class Link(Struct, frozen=True):
    """Gives the one file that matches ``pattern``, in a folder of site-packages, a second name."""

    folder: str
    pattern: str
    name: str
    reason: str


class AddCudart(Struct, frozen=True):
    """Adds libcudart, for ops that link to it under a torch whose wheel exposes none."""

    build: WheelBuild | None
    """The build from whose CUDA toolkit it comes. ``None``: it is the lock's layer ``cudart``."""


class KeepToolkit(Struct, frozen=True):
    """Installs compilers, for a package that compiles as it runs."""

    toolkit: Toolkit


class MarkWheels(Struct, frozen=True):
    """Tells the suite to treat these installed wheels as built ones, and which of their modules to import."""

    modules: dict[str, tuple[str, ...]]


Action = InstallWheels | InstallSdists | InstallPackage | Link | AddCudart | KeepToolkit | MarkWheels


def torch_actions(lock: Lock) -> Iterator[Action]:
    """They follow Python and NVIDIA's libraries. A build that uses torch starts from here."""
    pins = lock.layer("torch")
    yield from _by_index("torch", pins)
    if any((pin.name, pin.version) == ("torch", "2.0.0+cu118") for pin in pins):
        reason = "This wheel's cuDNN aborts unless it finds NVRTC under its plain name (pytorch#97041)."
        yield Link("torch/lib", "libnvrtc-*.so.11.2", "libnvrtc.so", reason)


def package_actions(lock: Lock) -> Iterator[Action]:
    """All that follows torch, from what most cells share to the user's own code, which changes most often."""
    wheels = [pin for pin in lock.layer("packages") if pin.is_wheel]
    if basics := tuple(pin for pin in wheels if pin.name in _BASICS):
        yield InstallWheels("basics", basics)
    if lock.own.keeps_compilers:
        yield KeepToolkit(Toolkit("compilers", lock.has_nvcc(), lock.own.nvcc_image))
    if sdists := tuple(pin for pin in lock.layer("packages") if not pin.is_wheel):
        yield InstallSdists(sdists, ("--exclude-newer", f"{lock.date}T23:59:59Z") if lock.date else ())
    yield from _by_index("packages", [pin for pin in wheels if pin not in basics])
    if lock.layer("cudart"):
        yield AddCudart(None)
    for extension in lock.extensions:
        yield from _with_hook(lock, extension)
    for build in sorted(lock.builds, key=lambda each: lock.pin_of(each).source == "path"):
        pin = lock.pin_of(build)
        yield InstallPackage(build.name, pin if pin.is_wheel else _usual_build(lock, build, pin))
    if marks := lock.marks():
        yield MarkWheels(marks)


def compilers(prefix: str | None) -> dict[str, str]:
    """The variables that name the compilers in a prefix from conda-forge or, with none, the system's."""
    start = f"{prefix}/bin/x86_64-conda-linux-gnu-" if prefix else ""
    return {"CC": f"{start}gcc", "CXX": f"{start}g++"}


def _by_index(name: str, pins: Sequence[Pin]) -> Iterator[InstallWheels]:
    if from_pypi := tuple(pin for pin in pins if pin.source == "pypi"):
        yield InstallWheels(name, from_pypi)
    if others := tuple(pin for pin in pins if pin.source != "pypi"):
        yield InstallWheels(f"{name}-index", others, others[0].source.partition(":")[2])


def _with_hook(lock: Lock, extension: Extension) -> Iterator[Action]:
    name, hook, pin = extension.name, packages.compiled()[extension.name], lock.layer(HOOKED)[0]
    module = hook.extension if extension.ops else None
    if pin.is_wheel:
        yield InstallPackage(name, pin, (hook.wheels, f"{pin.source.partition(':')[2]}/index.html"), module)
        return
    build = hook_build(lock, extension)
    if lock.devel_image and not lock.has_cuda_runtime() and not lock.layer("cudart"):
        yield AddCudart(build)
    yield InstallPackage(name, build, extension=module)


def hook_build(lock: Lock, extension: Extension) -> WheelBuild:
    name, hook = extension.name, packages.compiled()[extension.name]
    paths = sorted((packages.get(name).folder / "compile").glob("*.py"))
    files = tuple(File(path.name, path.read_bytes(), is_shared=True) for path in paths)
    toolkit = Toolkit("toolchain", bool(extension.archs), lock.devel_image)
    source, tools = lock.layer(HOOKED)[0], lock.layer("build")
    return WheelBuild(name, source, tools, toolkit, extension.archs, True, files, (hook.script,), hook)


def _usual_build(lock: Lock, build: Build, pin: Pin) -> WheelBuild:
    """The user's text is in a file of settings, and never in a command."""
    image, withheld = lock.own.nvcc_image if build.archs else None, secrets.withheld(build)
    fields = {
        "name": build.name,
        "version": "0.0.0" if pin.version == UNVERSIONED else pin.version,
        "subdirectory": build.origin and build.origin.subdirectory,
        "is_tree": pin.file.endswith(".tar"),
        "uses_torch": build.uses_torch,
        "compilers": fingerprint([lock.layer("compilers") if build.compiles else (), image])[:16],
        "env": dict(build.env),
        **({"secrets": withheld} if withheld else {}),
        **{
            key: getattr(build, key) for key in ("archs", "imports", "gib_per_job", "backend", "backend_path")
        },
    }
    settings = File(f"own-{build.name}.json", json.dumps(fields, indent=2).encode() + b"\n")
    files = (*map(script, ("wheel_build.py", "wheel_check.py", "toolkit.py", "cached.py")), settings)
    toolkit = Toolkit("compilers", bool(build.archs), image) if build.compiles else None
    call = (files[0].name, settings.name)
    return WheelBuild(
        build.name, pin, build.pins, toolkit, build.archs, build.uses_torch, files, call, None, withheld
    )
