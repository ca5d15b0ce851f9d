"""The stages that build a cell's image from its lock."""

from collections.abc import Iterator

from knowngood.core.model import DEFAULT_BASE_IMAGE, LABEL, Cell
from knowngood.facts.tables import minor
from knowngood.recipe.lock.model import VERBS, Lock, Pin
from knowngood.recipe.render import installers, own
from knowngood.recipe.render.compiled import compiled_packages
from knowngood.recipe.render.installers import apt, bytecode_options, conda_stage, requirements, uv
from knowngood.recipe.render.steps import BaseImage, BuildStage, Configure, Copy, Run, Step

# What torch, torchvision and knowngood itself bring to every image. They get a layer of their own, so that
# cells which differ in other packages compile their bytecode once.
_BASICS = (
    *("certifi", "charset-normalizer", "filelock", "fsspec", "idna", "jinja2", "markupsafe", "mpmath"),
    *(
        "networkx",
        "numpy",
        "pillow",
        "pip",
        "requests",
        "setuptools",
        "sympy",
        "typing-extensions",
        "urllib3",
    ),
)


def build_stages(cell: Cell, lock: Lock) -> Iterator[BuildStage]:
    """Every stage, after those that it uses. The last is the cell's image.

    The image's layers go from the most widely shared to the least.
    """
    base = BaseImage(cell.base_image, "BASE_IMAGE")
    is_default = cell.base_image == DEFAULT_BASE_IMAGE
    yield installers.tools_stage(base if is_default else BaseImage(DEFAULT_BASE_IMAGE, "TOOLS_IMAGE"))
    comment = "The installers need some Python. This one is the same in every cell, and is only mounted."
    yield conda_stage(installers.script("any-python.txt"), comment=comment)
    yield BuildStage("system", base, tuple(_system_steps(cell, lock)), "installing system packages")
    parent = "system"
    if lock.layer("nvidia"):
        yield _nvidia_stage(lock)
        parent = "nvidia"
    yield BuildStage(
        "python", parent, (installers.install_python(lock.layer("python")),), "installing Python"
    )
    yield BuildStage("torch", "python", tuple(_torch_steps(cell, lock)), "installing torch")
    if _sdists(lock):
        yield _sdists_stage(cell, lock)
    for package in compiled_packages(lock):
        yield from package.stages()
    parent = "torch"
    if lock.own.apt:
        install = apt(lock.own.apt, failure="the packages under `apt` do not install")
        yield BuildStage(parent := "apt", "torch", (install,), "installing system packages")
    yield from own.stages(lock, parent)
    yield BuildStage("image", parent, tuple(_image_steps(cell, lock)), "installing packages")


def _system_steps(cell: Cell, lock: Lock) -> Iterator[Step]:
    packages = lock.apt
    libraries = [name for name in packages if name not in ("g++", *VERBS)]
    add_user = "useradd --create-home --non-unique --uid 1000 knowngood"
    yield apt(libraries, add_user, comment="OpenCV needs libGL and glib.")
    if "g++" in packages:
        yield apt(["g++"], comment="torch.compile calls a C++ compiler at run time.")
    if verbs := [name for name in packages if name in VERBS]:
        yield apt(verbs, comment="NCCL loads these to use InfiniBand or RoCE.")


def _nvidia_stage(lock: Lock) -> BuildStage:
    install = uv(
        requirements("nvidia", lock.layer("nvidia")),
        f"--python {installers.ANY_PYTHON.target}/bin/python --target /opt/nvidia",
        mounts=(installers.ANY_PYTHON,),
    )
    return BuildStage("nvidia", "system", (install,), "installing NVIDIA's libraries")


def _torch_steps(cell: Cell, lock: Lock) -> Iterator[Step]:
    site = _site_packages(cell)
    # Installers count a package as present only if its dist-info folder is a real one, so that is copied.
    link_nvidia = (
        "for path in /opt/nvidia/*; do "
        f"case $path in *.dist-info) cp -r $path {site} ;; *) ln -s $path {site} ;; esac; done"
    )
    first = (link_nvidia,) if lock.layer("nvidia") else ()
    if pins := [pin for pin in lock.layer("torch") if pin.source == "pypi"]:
        yield uv(requirements("torch", pins), *bytecode_options(cell), first=first)
        first = ()
    if pins := [pin for pin in lock.layer("torch") if pin.source != "pypi"]:
        index = f'--default-index "$TORCH_INDEX/{pins[0].source.partition(":")[2]}"'
        yield uv(requirements("torch-index", pins), *bytecode_options(cell), index, first=first)
    if cell.torch == "2.0.0" and lock.cuda == "11.8":
        yield Run(
            (f"cd {site}/torch/lib", "ln -s libnvrtc-*.so.11.2 libnvrtc.so", "test -e libnvrtc.so"),
            comment="This wheel's cuDNN aborts unless it finds NVRTC under its plain name (pytorch#97041).",
        )


def _sdists(lock: Lock) -> list[Pin]:
    """Only a lock of format 1 has any here, since it cannot say what they are built with."""
    return [pin for pin in lock.layer("packages") if not pin.is_wheel]


def _sdists_stage(cell: Cell, lock: Lock) -> BuildStage:
    compiler = [] if "g++" in lock.apt else [apt(["g++"])]
    dated = [f"--exclude-newer {lock.date}T23:59:59Z"] if lock.date else []
    failure = "a package that has no wheel does not build"
    build = uv(requirements("sdists", _sdists(lock)), "--prefix /built", *dated, failure=failure)
    activity = "building packages that have no wheel"
    return BuildStage("sdists", "torch", (*compiler, build), activity, "These have no wheel for this Python.")


def _image_steps(cell: Cell, lock: Lock) -> Iterator[Step]:
    wheels = [pin for pin in lock.layer("packages") if pin.is_wheel]
    if basics := [pin for pin in wheels if pin.name in _BASICS]:
        yield uv(requirements("basics", basics), *bytecode_options(cell))
    yield from own.toolkit_steps(lock)
    if _sdists(lock):
        yield Copy("sdists", "/built", "/opt/python")
    if others := [pin for pin in wheels if pin not in basics]:
        yield uv(requirements("packages", others), *bytecode_options(cell))
    for package in compiled_packages(lock):
        yield from package.install_steps(cell)
    yield from own.install_steps(cell, lock)
    if not bytecode_options(cell):
        yield Run(
            (f"python -m compileall -qq -j 0 {_site_packages(cell)} || true",),
            comment="uv cannot compile bytecode for this Python. As with uv, a faulty file is left as it is.",
        )
    env = {"LANG": "C.UTF-8"}
    if lock.cuda != "cpu":
        env |= {"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}
    yield Configure(tuple(env.items()), tuple(_labels(cell, lock).items()), ("python",))


def _labels(cell: Cell, lock: Lock) -> dict[str, str]:
    versions, compiled = lock.versions(cell), compiled_packages(lock)
    shown = [
        "python",
        "torch",
        "torchvision",
        "cuda",
        *(each.name for each in compiled),
        *dict(cell.packages),
    ]
    return {
        "org.opencontainers.image.title": cell.id,
        "org.opencontainers.image.version": versions["torch"],
        **{f"{LABEL}.{name}": versions[name] for name in shown if name in versions},
        **{f"{LABEL}.{each.name}-ops": each.ops for each in compiled if each.ops},
    }


def _site_packages(cell: Cell) -> str:
    return f"/opt/python/lib/python{minor(cell.python)}/site-packages"
