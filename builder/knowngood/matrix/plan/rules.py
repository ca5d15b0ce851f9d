"""Why a cell is impossible (its objections), and what is uncertain about a possible one (its notes)."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache

from msgspec import Struct
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from knowngood import facts
from knowngood.core.model import Pairs
from knowngood.core.versions import numbers
from knowngood.facts import packages
from knowngood.facts.causes import causes
from knowngood.facts.gpus import GpuModel, gpu_name, serves, torch_may_serve, why_unsupported
from knowngood.facts.packages import is_in_range
from knowngood.facts.tables import minor
from knowngood.matrix.parse.model import AUTO
from knowngood.matrix.plan.runtime import OLDEST_PYTHON, Runtime, Stack

Gpus = tuple[GpuModel, ...]
Pins = Mapping[str, str]
NO_NVCC = ("nvcc", AUTO)
"""Among a cell's pins, it says that no CUDA ops need be compiled. Otherwise its nvcc is that of its CUDA."""


class Assessment(Struct, frozen=True):
    objections: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def objections(runtime: Runtime, stack: Stack, pins: Pairs, gpus: Gpus) -> tuple[str, ...]:
    """Why the cell is impossible. ``pins`` holds the stack's pins, and those of the requirements files."""
    return (
        *of_runtime(runtime, gpus).objections,
        *of_stack(stack, runtime),
        *of_packages(pins, runtime, gpus).objections,
    )


@cache
def split_gpus(gpus: Gpus) -> tuple[Gpus, tuple[str, ...]]:
    """Those on which a cell can run at all, and a sentence on each of the others."""
    reasons = {gpu: why_unsupported(gpu) for gpu in gpus}
    return tuple(gpu for gpu in gpus if not reasons[gpu]), tuple(filter(None, reasons.values()))


def is_possible(runtime: Runtime, stack: Stack, gpus: Gpus) -> bool:
    """Whether it has no objections. It stops at the first, since a search tries hundreds of cells."""
    return not (
        of_packages(stack.pins(), runtime, gpus).objections
        or of_stack(stack, runtime)
        or of_runtime(runtime, gpus).objections
    )


def notes(runtime: Runtime, stack: Stack, pins: Pairs, gpus: Gpus) -> tuple[str, ...]:
    """What is uncertain about a possible cell."""
    unknown = (
        f"which {package.bounded[0]} {name} {version} accepts is unknown"
        for name, version in stack.packages
        if (package := packages.get(name)).bounded and not package.bounds(version)
    )
    return (*of_runtime(runtime, gpus).notes, *unknown, *of_packages(pins, runtime, gpus).notes)


# Python, torch, torchvision and CUDA, by the tables of torch's releases


@lru_cache(maxsize=16384)
def of_runtime(runtime: Runtime, gpus: Gpus) -> Assessment:
    python, torch, torchvision, cuda = runtime
    found = (
        wrong_torch(torch),
        _wrong_python(python, torch, torchvision),
        wrong_cuda(torch, cuda, gpus),
        wrong_torchvision(torch, torchvision),
    )
    return Assessment(tuple(filter(None, found))) if any(found) else Assessment((), _notes(runtime, gpus))


def _listed(words: Sequence[str], joint: str = "and") -> str:
    return f"{', '.join(words[:-1])} {joint} {words[-1]}" if len(words) > 1 else words[0]


def wrong_torch(torch: str) -> str | None:
    if numbers(torch) >= numbers(facts.torch_releases()[0].version):
        return _never_released(torch)
    # The checks run on every torch in the data, so only an older one is worth the time to import them.
    from knowngood_smoke.versions import why_too_old

    return _never_released(torch) or why_too_old(torch)


def _never_released(torch: str) -> str | None:
    """The data is complete from its first minor release up to its last two, which may yet get a patch."""
    if facts.torch_release(torch) or not torch.replace(".", "").isdigit():
        return None
    minors = sorted({numbers(minor(release.version)) for release in facts.torch_releases()})
    return f"torch {torch} was never released" if minors[0] <= numbers(torch) < minors[-2] else None


def _wrong_python(python: str, torch: str, torchvision: str | None) -> str | None:
    release = facts.torch_release(torch)
    if release and release.pythons:
        partner = torchvision == release.torchvision
        for name, have in (
            (f"torch {torch}", release.pythons),
            (f"torchvision {torchvision}", release.torchvision_pythons if partner else ()),
        ):
            if have and python not in have:
                return f"{name} has no wheel for Python {python}, only for {_listed(have)}"
    if numbers(python) < OLDEST_PYTHON:
        return f"the checks need Python 3.6 or later, not {python}"
    return None


def wrong_cuda(torch: str, cuda: str | None, gpus: Gpus) -> str | None:
    release = facts.torch_release(torch)
    if cuda and release and release.variants and facts.variant(cuda) not in release.variants:
        return f"torch {torch} has no wheel for CUDA {cuda}, only for {_listed([*release.cudas, 'cpu'])}"
    cuda = cuda or facts.pypi_cuda(torch)
    if not gpus or any(torch_may_serve(torch, cuda, gpu.sm) for gpu in gpus):
        return None
    names = _listed([gpu_name(gpu.name, gpu.sm) for gpu in gpus], "or")
    kernels = facts.torch_kernels(torch, cuda)
    why = f"only for compute capability {_listed(kernels.sm)}" if kernels else "which that CUDA cannot target"
    return f"torch {torch} with CUDA {cuda} has no kernels for {names}, {why}"


def _pure_python(torchvision: str) -> bool:
    return torchvision.startswith(("0.1.", "0.2."))


def wrong_torchvision(torch: str, torchvision: str | None) -> str | None:
    release = facts.torch_release(torch)
    if not release or torchvision is None or torchvision == release.torchvision or _pure_python(torchvision):
        return None
    if release.torchvision_also and Version(torchvision) in SpecifierSet(release.torchvision_also):
        return None
    return f"torch {torch} pairs with torchvision {release.torchvision}, not {torchvision}"


def _notes(runtime: Runtime, gpus: Gpus) -> tuple[str, ...]:
    """What is uncertain about a possible runtime."""
    _, torch, torchvision, cuda = runtime
    release = facts.torch_release(torch)
    found = []
    if not release:
        found.append(f"torch {torch} is not in the version data, and is tried as it is")
    elif cuda and not release.variants and facts.variant(cuda) != release.pypi_variant:
        found.append(f"whether torch {torch} has a {facts.variant(cuda)} wheel is unknown; it is tried")
    if cuda is None:
        cuda = facts.pypi_cuda(torch)
        found.append(f"PyPI's wheel has CUDA {cuda}" if cuda else "its CUDA is learned from PyPI's wheel")
    if release and torchvision and torchvision != release.torchvision:
        found.append(f"the usual partner of torch {torch} is torchvision {release.torchvision}")
    if torchvision and _pure_python(torchvision):
        found.append(f"torchvision {torchvision} has no compiled ops")
    if cuda != "cpu":
        found += _gpu_notes(torch, cuda, gpus)
    return tuple(found)


def _gpu_notes(torch: str, cuda: str | None, gpus: Gpus) -> tuple[str, ...]:
    kernels = facts.torch_kernels(torch, cuda)
    groups: dict[str, list[str]] = {}
    for gpu in gpus:
        note = None
        if not torch_may_serve(torch, cuda, gpu.sm):
            note = "no kernels for {}"
        elif kernels is None:
            note = "kernels for {} are unknown"
        elif (how := serves(kernels, gpu.sm)) == "ptx":
            note = "only PTX serves {}: the driver compiles it at first use, which is slow"
        elif how is None:
            note = "only PTX could serve {}, and whether this wheel has any is unknown"
        if note:
            groups.setdefault(note, []).append(gpu_name(gpu.name, gpu.sm))
    return tuple(note.format(_listed(labels)) for note, labels in groups.items())


# The ranges that pinned packages accept of each other, by their releases.csv


def of_stack(stack: Stack, runtime: Runtime) -> tuple[str, ...]:
    return _of_stack(runtime_pins(runtime) + with_bounds(stack.pins()))


@lru_cache(maxsize=65536)
def _of_stack(pins: Pairs) -> tuple[str, ...]:
    return tuple(conflicts(dict(pins)))


def with_bounds(pins: Pairs) -> Pairs:
    """The pins that have a bound or are named in one. Many cells share these, so they make a cache's key."""
    return tuple(pin for pin in pins if packages.get(pin[0]).bounded or packages.bounding(pin[0]))


def runtime_pins(runtime: Runtime) -> Pairs:
    """The pins of the runtime that some package has a bound on."""
    pins = (("torch", runtime.torch), ("torchvision", runtime.torchvision))
    return with_bounds(tuple((name, version) for name, version in pins if version and version != AUTO))


def conflicts(pins: Pins) -> Iterator[str]:
    """A sentence for each reason why these packages cannot be imported together."""
    for name, version in pins.items():
        package = packages.get(name)
        for other in package.bounded:
            if other not in pins and packages.get(other).compiled:
                yield f"{name} {version} cannot be imported without {other}"
        bounds, refused = package.bounds(version), package.refused(version, pins)
        for other in refused:
            needed = _shown(bounds[other])
            yield f"{name} {version} refuses {other} {pins[other]} at import: it needs {needed}"
        for dependency, versions in bounds.items():
            if dependency not in pins:
                for other in sorted(_refused_by_all(dependency, versions, pins).difference(refused)):
                    yield (
                        f"{name} {version} needs {dependency} {_shown(versions)}, "
                        f"and each of those refuses {other} {pins[other]} at import"
                    )


def _refused_by_all(name: str, versions: str, pins: Pins) -> set[str]:
    """The pinned packages that every known release of ``name`` in that range refuses."""
    package = packages.get(name)
    refused = [set(package.refused(each, pins)) for each in package.releases if is_in_range(each, versions)]
    return set.intersection(*refused) if refused else set()


@cache
def _shown(versions: str) -> str:
    """The range with its lower limit first."""
    return ",".join(sorted(map(str, SpecifierSet(versions)), reverse=True))


# The rules in the packages' package.toml


def of_packages(pins: Pairs, runtime: Runtime, gpus: Gpus) -> Assessment:
    return _of_packages(pins, runtime, gpus) if any(_has_rules(name) for name, _ in pins) else Assessment()


@cache
def _has_rules(name: str) -> bool:
    """Whether the package has ``[[platform]]`` rules, or one of torch's names it."""
    return bool(packages.get(name).platform) or any(name in it.needs for it in packages.get("torch").platform)


@lru_cache(maxsize=65536)
def _of_packages(pins: Pairs, runtime: Runtime, gpus: Gpus) -> Assessment:
    cuda = runtime.cuda or facts.pypi_cuda(runtime.torch)
    versions = runtime.versions() | {"nvcc": cuda if cuda and cuda != "cpu" else AUTO} | dict(pins)
    unmet = list(packages.unmet(versions))
    notes: list[str] = []
    refused: dict[str, dict[GpuModel, str]] = {}
    for gpu in gpus:
        for name, why in packages.refusing(versions, gpu.sm).items():
            refused.setdefault(name, {})[gpu] = why
    for name, reasons in refused.items():
        names = ", ".join(gpu_name(gpu.name, gpu.sm) for gpu in reasons)
        why = ", and ".join(dict.fromkeys(reasons.values()))
        said = f"{packages.release_name(name, versions)} does not run on {names}: {why}"
        (unmet if reasons.keys() == set(gpus) else notes).append(said)
    return Assessment(tuple(unmet), tuple(notes))


def without_cpu_ops(pins: Pairs) -> tuple[str, ...]:
    """The objections to a cell with CPU ops. The package would be left out, although the id names it."""
    return tuple(f"{name} has only CUDA ops" for name, _ in pins if packages.get(name).build.needs_cuda)


def outside_limits(pins: Pairs, runtime: Runtime) -> tuple[str, ...]:
    """A note on each pin that the lock would not have chosen, because it is known to break something."""
    return _outside_limits(pins, runtime.torch) if pins else ()


@lru_cache(maxsize=65536)
def _outside_limits(pins: Pairs, torch: str) -> tuple[str, ...]:
    versions = {"torch": torch, **dict(pins)}
    notes: dict[str, str] = {}
    for owner, version in versions.items():
        for rule in packages.get(owner).constraint:
            if rule.build or not rule.applies(versions):
                continue
            limits = {it.name: str(it.specifier) for it in map(Requirement, rule.limits())}
            for name, limit in limits.items():
                if name in versions and not is_in_range(versions[name], limit):
                    beside = f" beside {owner} {version}" if owner != name else ""
                    why = causes()[rule.cause].cause if rule.cause else rule.reason
                    notes[name] = (
                        f"{name} {versions[name]} is likely to fail{beside}, unlike {name}{limit}: {why}"
                    )
    return tuple(notes.values())
