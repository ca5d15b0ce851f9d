"""The stages that build a cell's image: the lock's actions, as shell commands on shared layers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from knowngood.core.model import DEFAULT_BASE_IMAGE, LABEL, Cell
from knowngood.facts.tables import minor
from knowngood.recipe.lock.model import VERBS, Layer, Lock, Pin
from knowngood.recipe.render import actions, installers
from knowngood.recipe.render.actions import Action, Toolkit, WheelBuild
from knowngood.recipe.render.installers import TOOLS, apt, conda_stage, online, requirements, script, uv
from knowngood.recipe.render.steps import (
    INPUTS,
    SCRATCH,
    BaseImage,
    BuildStage,
    Configure,
    Copy,
    File,
    Mount,
    Run,
    Step,
)

_CUDA = Mount("cuda", "/usr/local/cuda", "/opt/cuda")
_INSTALL_FILES = "uv pip install --no-deps --no-index"


def first_stages(cell: Cell, packages: Sequence[str]) -> Iterator[BuildStage]:
    """Those that need no pin. ``packages`` are Debian's."""
    base = BaseImage(cell.base_image, "BASE_IMAGE")
    is_default = cell.base_image == DEFAULT_BASE_IMAGE
    yield installers.tools_stage(base if is_default else BaseImage(DEFAULT_BASE_IMAGE, "TOOLS_IMAGE"))
    comment = "The installers need some Python. This one is the same in every cell, and is only mounted."
    yield conda_stage(installers.script("any-python.txt"), comment=comment)
    yield BuildStage("system", base, tuple(_system_steps(packages)), "installing system packages")


def build_stages(cell: Cell, lock: Lock) -> Iterator[BuildStage]:
    """Every stage, after those that it uses. The last is the cell's image.

    The image's layers go from the most widely shared to the least.
    """
    yield from first_stages(cell, lock.apt)
    parent = "system"
    if lock.layer("nvidia"):
        yield _nvidia_stage(lock)
        parent = "nvidia"
    yield BuildStage(
        "python", parent, (installers.install_python(lock.layer("python")),), "installing Python"
    )
    renderer = _Renderer(cell, lock)
    link_nvidia = (_link_nvidia(renderer.site),) if lock.layer("nvidia") else ()
    steps = renderer.steps(actions.torch_actions(lock), first=link_nvidia)
    yield BuildStage("torch", "python", tuple(steps), "installing torch")
    if lock.own.apt:
        install = apt(lock.own.apt, failure="the packages under `apt` do not install")
        yield BuildStage("apt", "torch", (install,), "installing system packages")
    last = (*renderer.steps(actions.package_actions(lock)), renderer.finish())
    yield from renderer.stages.values()
    yield BuildStage("image", renderer.parent, last, "installing packages")


def _system_steps(packages: Sequence[str]) -> Iterator[Step]:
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


def _link_nvidia(site: str) -> str:
    """Installers count a package as present only if its dist-info folder is a real one, so that is copied."""
    return (
        "for path in /opt/nvidia/*; do "
        f"case $path in *.dist-info) cp -r $path {site} ;; *) ln -s $path {site} ;; esac; done"
    )


@dataclass
class _Renderer:
    cell: Cell
    lock: Lock
    stages: dict[str, BuildStage] = field(default_factory=dict)
    """Those that the steps so far mount or copy from, each after those that it uses."""

    def __post_init__(self) -> None:
        self.site = f"/opt/python/lib/python{minor(self.cell.python)}/site-packages"
        self.parent = "apt" if self.lock.own.apt else "torch"

    def steps(self, wanted: Iterable[Action], first: tuple[str, ...] = ()) -> Iterator[Step]:
        """``first`` holds commands that share a layer with the first wheels."""
        for action in wanted:
            match action:
                case actions.InstallWheels(name, pins, torch_path):
                    index = [f'--default-index "$TORCH_INDEX/{torch_path}"'] if torch_path else []
                    yield self._with_bytecode(uv(requirements(name, pins), *index, first=first))
                    first = ()
                case actions.InstallSdists(pins, options, failure):
                    compiler = [] if "g++" in self.lock.apt else [apt(["g++"])]
                    step = uv(requirements("sdists", pins), "--prefix /built", *options, failure=failure)
                    texts = ("building packages that have no wheel", "These have no wheel for this Python.")
                    stage = self._add(BuildStage("sdists", "torch", (*compiler, step), *texts))
                    yield Copy(stage, "/built", "/opt/python")
                case actions.InstallPackage():
                    yield from self._install(action)
                case actions.Link(folder, pattern, name, reason):
                    commands = (f"cd {self.site}/{folder}", f"ln -s {pattern} {name}", f"test -e {name}")
                    yield Run(commands, comment=reason)
                case actions.AddCudart(build):
                    yield self._add_cudart(build)
                case actions.KeepToolkit(toolkit):
                    mounts, program = self._toolkit(toolkit), script("toolkit.py")
                    yield from (Copy(each.stage, each.source, each.target) for each in dict.fromkeys(mounts))
                    yield Run(
                        (" ".join(["python", program.path, *(it.target for it in mounts)]),), (program,)
                    )
                case actions.MarkWheels(modules):
                    program = script("mark.py")
                    lines = (" ".join(["python", program.path, name, *it]) for name, it in modules.items())
                    yield Run(tuple(lines), (program,))

    def _with_bytecode(self, install: Run) -> Run:
        program = script("bytecode.py")
        command = f"python -I -S {program.path} {self.site}"
        return replace(install, commands=(*install.commands, command), files=(*install.files, program))

    def finish(self) -> Configure:
        env = {"LANG": "C.UTF-8"}
        if self.lock.cuda != "cpu":
            env |= {"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}
        return Configure(tuple(env.items()), tuple(_labels(self.cell, self.lock).items()), ("python",))

    def _add(self, stage: BuildStage) -> str:
        return self.stages.setdefault(stage.name, stage).name

    def _conda(self, layer: Layer, activity: str | None = None) -> Mount:
        stage = self._add(conda_stage(installers.conda_listing(layer, self.lock.layer(layer)), activity))
        return Mount(stage, f"/opt/{layer}", f"/opt/{layer}")

    def _toolkit(self, toolkit: Toolkit) -> tuple[Mount, ...]:
        """The folder that has gcc, and then the one that has nvcc."""
        gcc = self._conda(toolkit.layer, "installing compilers")
        if toolkit.image:
            check = Run((f"test -x {_CUDA.source}/bin/nvcc",))
            self._add(BuildStage(_CUDA.stage, BaseImage(toolkit.image), (check,)))
            return gcc, _CUDA
        return (gcc, gcc) if toolkit.with_cuda else (gcc,)

    def _add_cudart(self, build: WheelBuild | None) -> Run:
        stage = self._build(build) if build else self._conda("cudart").stage
        return Run(
            (f"cp -P {INPUTS}/lib/libcudart.so.* /usr/local/lib", "ldconfig"),
            mounts=(Mount(stage, "/cudart" if build else "/opt/cudart/lib", f"{INPUTS}/lib"),),
            comment="The ops link to libcudart, which the wheel of this torch does not expose.",
        )

    def _install(self, action: actions.InstallPackage) -> Iterator[Run]:
        name, wheel = action.name, action.wheel
        load = [f'python -c "import torch, {action.extension}"'] if action.extension else []
        failure = f"{name}'s compiled ops do not load" if load else f"the wheel of {name} does not install"
        if isinstance(wheel, WheelBuild):
            built = Mount(self._build(wheel), "/wheel", f"{INPUTS}/wheel")
            install = f"{_INSTALL_FILES} {built.target}/*.whl"
            yield self._with_bytecode(online(install, *load, mounts=(TOOLS, built), failure=failure))
        elif action.page:
            index, path = action.page
            links = f'--find-links "${{{index.index.upper()}_INDEX:-{index.url}}}/{path}"'
            yield self._with_bytecode(
                uv(requirements(name, [wheel]), "--no-index", "--only-binary :all:", links)
            )
            yield from (Run((command,), failure=failure) for command in load)
        else:
            file = _carried(wheel)
            install = f"{_INSTALL_FILES} {file.path}"
            yield self._with_bytecode(online(install, files=(file,), mounts=(TOOLS,), failure=failure))

    def _build(self, build: WheelBuild) -> str:
        """Adds the stages that make the wheel, and returns the name of the one that has it in ``/wheel``."""
        name = build.name if build.hook else f"own-{build.name}"
        stage = self._add((self._hook_stage if build.hook else self._usual_stage)(build, name))
        if build.toolkit:
            comment = f"Add `--target {name}-wheel --output DIR` to the command above to export the wheel."
            steps = (Copy(stage, "/wheel", "/"),)
            self._add(BuildStage(f"{name}-wheel", SCRATCH, steps, comment=comment if build.hook else None))
        return stage

    def _download(self, name: str, listing: File, file: str) -> Mount:
        """An sdist of PyPI."""
        fetch = script("sdist_download.py")
        step = online(
            f"{installers.TOOLS_PYTHON} {fetch.path} {listing.path} /{file}", files=(fetch, listing)
        )
        return Mount(
            self._add(BuildStage(f"{name}-source", "tools", (step,))), f"/{file}", f"{INPUTS}/{file}"
        )

    def _usual_stage(self, build: WheelBuild, name: str) -> BuildStage:
        """Its tools get steps of their own, which an edit of the source leaves in place."""
        pin, toolkit = build.source, self._toolkit(build.toolkit) if build.toolkit else ()
        files, mounts = build.files, tuple(dict.fromkeys(toolkit))
        if pin.source == "pypi":
            mounts += (self._download(name, requirements(f"{name}.source", [pin]), pin.file),)
        else:
            files += (_carried(pin),)
        steps = [uv(requirements(name, [tool for tool in build.tools if tool.source == "pypi"]))]
        if carried := tuple(_carried(tool) for tool in build.tools if tool.source != "pypi"):
            install = " ".join([_INSTALL_FILES, *(file.path for file in carried)])
            steps.append(online(install, files=carried, mounts=(TOOLS,)))
        command, more = _compile(build, f"{INPUTS}/{pin.file}", *(each.target for each in toolkit))
        steps.append(Run((command,), files, mounts, secrets=tuple(build.secrets.values()), **more))
        return BuildStage(f"{name}-build", self.parent, tuple(steps), build.activity)

    def _hook_stage(self, build: WheelBuild, name: str) -> BuildStage:
        """A hook runs in the image that has its nvcc, and its source never changes, so it takes one step."""
        assert build.toolkit
        image, steps = build.toolkit.image, list[Step]()
        toolkit = () if image else self._toolkit(build.toolkit)[:1]
        gcc = toolkit[0].target if toolkit else None
        if image:
            steps.append(Copy("torch", "/opt", "/opt", installers.PYTHON_ON_PATH))
        if image and not self.lock.has_cuda_runtime():
            steps.append(Run(("mkdir /cudart", f"cp -P {_CUDA.source}/lib64/libcudart.so.* /cudart")))
        source = self._download(name, requirements(name, [build.source]), "sdist.tar.gz")
        tools, (command, more) = requirements("build", build.tools), _compile(build, source.target)
        step = online(
            *(installers.uv_install(tools), command, "rm -rf /tmp/*"),
            files=(tools, *build.files),
            mounts=(TOOLS, *toolkit, source),
            env=tuple(build.env(gcc, (gcc or _CUDA.source) if build.archs else None).items()),
            **more,
        )
        return BuildStage(
            f"{name}-build", BaseImage(image) if image else "torch", (*steps, step), build.activity
        )


def _compile(build: WheelBuild, source: str, *toolkit: str) -> tuple[str, dict[str, Any]]:
    """The command that builds the wheel, and the further fields of its ``Run``."""
    cache, archs = f"{INPUTS}/objects", ", ".join(build.archs)
    comment = f"CUDA ops for {archs}. Compiling them needs no GPU." if archs else None
    comment = comment or ("CPU ops only." if build.hook else None)
    more = {"object_cache": cache if build.toolkit else None, "failure": build.failure, "comment": comment}
    return " ".join(["python", *build.arguments(INPUTS, source, "/wheel", cache, *toolkit)]), more


def _carried(pin: Pin) -> File:
    return File(pin.file, pin.sha256.encode(), is_carried=True)


def _labels(cell: Cell, lock: Lock) -> dict[str, str]:
    versions, extensions = lock.versions(cell), lock.extensions
    shown = ["python", "torch", "torchvision", "cuda", *(it.name for it in extensions), *dict(cell.packages)]
    return {
        "org.opencontainers.image.title": cell.id,
        "org.opencontainers.image.version": versions["torch"],
        **{f"{LABEL}.{name}": versions[name] for name in shown if name in versions},
        **{f"{LABEL}.{it.name}-ops": "cuda" if it.archs else "cpu" for it in extensions if it.ops},
    }
