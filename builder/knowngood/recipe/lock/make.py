"""Making a cell's lock."""

import datetime
from collections.abc import Callable, Iterable, Mapping

from knowngood import facts
from knowngood.core.errors import CellFailure, HostError
from knowngood.core.model import DEFAULT_BASE_IMAGE, Cell, Indexes
from knowngood.facts import packages
from knowngood.recipe.lock import conda, constraints, extensions, torch, wheels
from knowngood.recipe.lock.model import Layer, Lock, Pin
from knowngood.recipe.lock.resolver import NO_DATES, Resolver
from knowngood.recipe.lock.wheels import File, Target

ERA = datetime.timedelta(days=60)
"""How long after its newest release a set of pins is resolved: long enough for the fixes that followed."""
_INSTALLERS = ("pip", "setuptools")


def make_lock(cell: Cell, indexes: Indexes, log: Callable[[str], object]) -> Lock:
    """Resolves three times: torch with NVIDIA's libraries, the whole cell, and what compiling needs.

    Each is dated by its own pins alone, so that cells share all the layers that they can.
    """
    pins = list(conda.solve(conda.python_specs(cell.python), "python", indexes.conda))
    interpreter = conda.install_on_host(pins, indexes.conda) / "bin/python"
    target = Target(cell.python, glibc=36 if cell.base_image == DEFAULT_BASE_IMAGE else 28)
    resolver = Resolver(target, interpreter, indexes.pypi, log)
    own = torch.choose(cell, resolver, indexes.torch)
    extra = {name: version for name, version in cell.packages if name not in own.versions}
    pinned = own.versions | extra | {each.name: each.version for each in cell.extensions}
    date = _dating(cell, pinned, own, resolver)

    roots = list(own.requirements.values())
    named = [f"{name}=={version}" for name, version in extra.items()]
    overrides = [requirement for requirement in named if requirement.startswith(("nvidia-", "triton"))]
    first = resolver.resolve(roots + overrides, constraints.limits(own.versions), date(own.versions))
    heavy = {name: file for name, file in first.items() if _layer(file) != "packages"}
    fixed = [f"{name}=={file.version}" for name, file in heavy.items() if name not in own.versions]
    cuda = cell.cuda or torch.cuda_of(first)
    for name, file in heavy.items():
        source = own.source if name in own.files else "pypi"
        pins.append(_pin(_layer(file), own.files.get(name, file), source))

    def light(layer: Layer, files: Mapping[str, File]) -> list[Pin]:
        """The pins that belong to neither torch's layers nor the compiled package's."""
        elsewhere = {*heavy, *(packages.compiled_distributions() if cell.extensions else ())}
        return [_pin(layer, file, "pypi") for name, file in files.items() if name not in elsewhere]

    # A lock has room for one compiled package.
    extension = cell.extensions[0] if cell.extensions else None
    chosen = extensions.choose(cell, extension, cuda, resolver, indexes) if extension else None
    wanted = [*roots, *_INSTALLERS, "numpy", *named, *constraints.additions(pinned)]
    wanted += chosen.requirements if chosen else ()
    files = resolver.resolve(wanted, [*fixed, *constraints.limits(pinned)], date(pinned))
    for name, package in packages.compiled().items():
        if name not in pinned and files.keys() & {name, *package.distributions}:
            cause = f"one of the cell's packages needs {name}, and the cell has none"
            raise CellFailure(cause, f"Set `{name}`.")
    pins += light("packages", files)

    devel_image = cell.devel_image if chosen and chosen.ops == "source" else None
    if extension and chosen:
        pins.append(_pin("mmcv", chosen.file, chosen.source))
        if chosen.ops != "prebuilt":
            inputs = own.versions | {extension.name: extension.version}
            wanted = [own.requirements["torch"], *_INSTALLERS, *constraints.additions(inputs, build=True)]
            limits = [*fixed, *constraints.limits(inputs, build=True)]
            pins += light("build", resolver.resolve(wanted, limits, date(inputs)))
            if not devel_image:
                pins += _toolchain(extension.name, pinned, cuda if chosen.archs else None, indexes)
        elif chosen.links_cudart and cuda and not any(n.startswith("nvidia-cuda-runtime") for n in heavy):
            pins += _cudart(cuda, indexes)
    return Lock(
        inputs=cell.inputs(),
        date=date(pinned),
        cuda=cuda,
        mmcv_ops=chosen.ops if chosen else None,
        archs=chosen.archs if chosen else (),
        devel_image=devel_image,
        archs_asked=cell.archs,
        apt=system_packages(cell),
        notes=chosen.notes if chosen else (),
        pins=tuple(sorted(pins)),
    )


def system_packages(cell: Cell) -> tuple[str, ...]:
    """The image's Debian packages. OpenCV needs libGL and glib, and torch.compile a C++ compiler."""
    compiler = () if cell.torch.startswith(("0.", "1.")) else ("g++",)
    return ("ca-certificates", "libgl1", "libglib2.0-0", *compiler)


def _dating(
    cell: Cell, pinned: Mapping[str, str], own: torch.TorchFiles, resolver: Resolver
) -> Callable[[Iterable[str]], str | None]:
    """A function from some of the pinned packages to the day as of which they are resolved."""
    if cell.resolve_as_of != "era":
        return lambda _: None if cell.resolve_as_of == "latest" else cell.resolve_as_of
    distributions = {name: packages.get(name).distribution(version) for name, version in pinned.items()}
    on_pypi = {distributions[name]: version for name, version in pinned.items() if name not in own.files}
    found = resolver.look_up(["pip", *(f"{name}=={v}" for name, v in on_pypi.items())], ["pip", *on_pypi])
    if not all(file.uploaded for file in found.values()):
        raise HostError(*NO_DATES)
    today = datetime.datetime.now(datetime.timezone.utc).date()
    days = {name: datetime.date.fromisoformat(str(file.uploaded)) for name, file in found.items()}
    release = facts.torch_release(cell.torch)
    days |= dict.fromkeys(own.files, release.released if release and release.released else today)
    return lambda names: min(max(days[distributions[name]] for name in names) + ERA, today).isoformat()


def _layer(file: File) -> Layer:
    if file.name in (*torch.OWN_PACKAGES, "triton"):
        return "torch"
    for_every_python = "py3-none-" in file.filename and not file.filename.endswith("-any.whl")
    return "nvidia" if file.name.startswith("nvidia-") and for_every_python else "packages"


def _pin(layer: Layer, file: File, source: str) -> Pin:
    return Pin(layer, file.name, file.version, source, file.filename, file.sha256 or wheels.fetch(file)[1])


def _toolchain(name: str, pinned: Mapping[str, str], cuda: str | None, indexes: Indexes) -> tuple[Pin, ...]:
    """The gcc that the package's rules ask for, or the newest that nvcc accepts. With ``cuda``, nvcc too."""
    gcc = next(rule.gcc for rule in packages.compiled()[name].compiler if rule.applies(pinned))
    if toolkit := facts.toolkit(cuda):
        gcc = min(gcc, toolkit.max_gcc)
    # The old C library makes a wheel that also loads outside the image. Python.h before 3.9 needs crypt.h.
    specs = (f"gxx_impl_linux-64 {gcc}.*", "sysroot_linux-64 2.17.*", "libxcrypt")
    nvcc = ("cuda-nvcc-impl", "cuda-cccl", f"cuda-version {cuda}.*") if cuda else ()
    return conda.solve((*specs, *nvcc), "toolchain", indexes.conda)


def _cudart(cuda: str, indexes: Indexes) -> list[Pin]:
    name = "cudatoolkit" if int(cuda.partition(".")[0]) < 12 else "cuda-cudart"
    return [pin for pin in conda.solve((f"{name} {cuda}.*",), "cudart", indexes.conda) if pin.name == name]
