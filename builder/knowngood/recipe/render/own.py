"""The steps for packages that are not wheels of PyPI. Each source becomes a wheel in a stage of its own."""

import json
from collections.abc import Iterator

from knowngood.core.model import Cell, fingerprint
from knowngood.recipe.lock import secrets
from knowngood.recipe.lock.model import UNVERSIONED, Build, Lock, Pin
from knowngood.recipe.render import installers
from knowngood.recipe.render.compiled import add_cudart
from knowngood.recipe.render.installers import conda_listing, conda_stage, online, requirements, script, uv
from knowngood.recipe.render.steps import INPUTS, SCRATCH, BaseImage, BuildStage, Copy, File, Mount, Run, Step

_COMPILERS = Mount("compilers", "/opt/compilers", "/opt/compilers")
_CUDA = Mount("cuda", "/usr/local/cuda", "/opt/cuda")


def build_scripts() -> tuple[File, ...]:
    """The first is the program."""
    return tuple(map(script, ("wheel_build.py", "wheel_check.py", "toolkit.py", "cached.py")))


def settings(lock: Lock, build: Build) -> File:
    """What ``wheel_build.py`` is told. The user's text is in this file, and never in a command."""
    pin, compilers = lock.pin_of(build), lock.layer("compilers") if build.compiles else ()
    fields = {
        "name": build.name,
        "version": "0.0.0" if pin.version == UNVERSIONED else pin.version,
        "subdirectory": build.origin and build.origin.subdirectory,
        "is_tree": pin.file.endswith(".tar"),
        "uses_torch": build.uses_torch,
        "compilers": fingerprint([compilers, lock.own.nvcc_image if build.archs else None])[:16],
        "env": dict(build.env),
        **({"secrets": ids} if (ids := secrets.withheld(build)) else {}),
        **{
            key: getattr(build, key) for key in ("archs", "imports", "gib_per_job", "backend", "backend_path")
        },
    }
    return File(f"own-{build.name}.json", json.dumps(fields, indent=2).encode() + b"\n")


def stages(lock: Lock, parent: str) -> Iterator[BuildStage]:
    """The stages that make what ``install_steps`` takes. ``parent`` has torch and the system's packages."""
    if pins := lock.layer("compilers"):
        yield conda_stage(conda_listing("compilers", pins), "installing compilers")
    if lock.own.nvcc_image:
        yield BuildStage(
            "cuda", BaseImage(lock.own.nvcc_image), (Run((f"test -x {_CUDA.source}/bin/nvcc",)),)
        )
    if (pins := lock.layer("cudart")) and not lock.extensions:
        yield conda_stage(conda_listing("cudart", pins))
    for build in (each for each in lock.builds if not lock.pin_of(each).is_wheel):
        pin, stage = lock.pin_of(build), f"own-{build.name}"
        if pin.source == "pypi":
            fetch, listing = script("sdist_download.py"), requirements(f"{stage}.source", [pin])
            command = f"{installers.TOOLS_PYTHON} {fetch.path} {listing.path} /{pin.file}"
            yield BuildStage(f"{stage}-source", "tools", (online(command, files=(fetch, listing)),))
        steps = (*_tool_steps(stage, build), _build(lock, build, pin))
        yield BuildStage(f"{stage}-build", parent, steps, f"building {build.name}")
        if build.compiles:
            yield BuildStage(f"{stage}-wheel", SCRATCH, (Copy(f"{stage}-build", "/wheel", "/"),))


def _tool_steps(stage: str, build: Build) -> Iterator[Run]:
    """The host hands over the tools that come from one of the project's own indexes."""
    yield uv(requirements(stage, [pin for pin in build.pins if pin.source == "pypi"]))
    if files := tuple(_carried(pin) for pin in build.pins if pin.source != "pypi"):
        install = " ".join(["uv pip install --no-deps --no-index", *(file.path for file in files)])
        yield online(install, files=files, mounts=(installers.TOOLS,))


def _carried(pin: Pin) -> File:
    return File(pin.file, pin.sha256.encode(), is_carried=True)


def _toolkit(lock: Lock, with_cuda: bool) -> tuple[Mount, ...]:
    """The compilers, and then the folder that has nvcc."""
    return (_COMPILERS, _CUDA if lock.own.nvcc_image else _COMPILERS) if with_cuda else (_COMPILERS,)


def _build(lock: Lock, build: Build, pin: Pin) -> Run:
    scripts, told, cache = build_scripts(), settings(lock, build), f"{INPUTS}/objects"
    source, tools = f"{INPUTS}/{pin.file}", _toolkit(lock, bool(build.archs)) if build.compiles else ()
    is_carried = pin.source != "pypi"
    downloaded = () if is_carried else (Mount(f"own-{build.name}-source", f"/{pin.file}", source),)
    words = ["python", scripts[0].path, told.path, source, "/wheel", cache, *(each.target for each in tools)]
    return Run(
        (" ".join(words),),
        (*scripts, told, _carried(pin)) if is_carried else (*scripts, told),
        mounts=(*dict.fromkeys(tools), *downloaded),
        secrets=tuple(secrets.withheld(build).values()),
        object_cache=cache if build.compiles else None,
        failure=f"{build.name} does not build",
        comment=f"CUDA ops for {', '.join(build.archs)}. Compiling them needs no GPU."
        if build.archs
        else None,
    )


def toolkit_steps(lock: Lock) -> Iterator[Step]:
    """For an image with a package that compiles as it runs."""
    if lock.own.keeps_compilers:
        tools = _toolkit(lock, lock.has_nvcc())
        yield from (Copy(each.stage, each.source, each.target) for each in dict.fromkeys(tools))
        program = script("toolkit.py")
        yield Run((" ".join(["python", program.path, *(each.target for each in tools)]),), (program,))


def install_steps(cell: Cell, lock: Lock) -> Iterator[Step]:
    """One step for each package. The user's own code comes last, since it changes most often."""
    if lock.layer("cudart") and not lock.extensions:
        yield add_cudart("cudart", "/opt/cudart/lib")
    install = " ".join(["uv pip install --no-deps --no-index", *installers.bytecode_options(cell)])
    for build in sorted(lock.builds, key=lambda each: lock.pin_of(each).source == "path"):
        pin, failure = lock.pin_of(build), f"the wheel of {build.name} does not install"
        if pin.is_wheel:
            file = _carried(pin)
            yield online(f"{install} {file.path}", files=(file,), mounts=(installers.TOOLS,), failure=failure)
        else:
            wheel = Mount(f"own-{build.name}-build", "/wheel", f"{INPUTS}/wheel")
            yield online(f"{install} {wheel.target}/*.whl", mounts=(installers.TOOLS, wheel), failure=failure)
    if marks := lock.marks():
        program = script("mark.py")
        yield Run(
            tuple(" ".join(["python", program.path, name, *it]) for name, it in marks.items()), (program,)
        )
