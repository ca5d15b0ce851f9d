"""What rules out a runtime, and the nearest one that nothing rules out."""

from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from knowngood import facts
from knowngood.core.versions import nearest_first, numbers, parsed
from knowngood.facts import TorchRelease
from knowngood.facts.gpu_names import has_arm_host
from knowngood.facts.gpus import Gpu, gpu_name, serves, torch_may_serve
from knowngood.facts.tables import minor
from knowngood.matrix.plan.runtime import OLDEST_PYTHON, Runtime, default_cuda, neighbour, pythons
from knowngood_smoke.versions import why_too_old

Gpus = tuple[Gpu, ...]


class Assessment(Struct, frozen=True):
    objections: tuple[str, ...]
    notes: tuple[str, ...]
    nearest: Runtime
    """The runtime itself, if there are no objections."""


@lru_cache(maxsize=4096)
def assess(runtime: Runtime, gpus: Gpus) -> Assessment:
    python, torch, torchvision, cuda = runtime
    found = (
        _never_released(torch) or why_too_old(torch),
        _wrong_python(python, torch, torchvision),
        _wrong_cuda(torch, cuda, gpus),
        _wrong_torchvision(torch, torchvision),
    )
    if objections := tuple(filter(None, found)):
        return Assessment(objections, (), nearest(runtime, gpus))
    return Assessment((), _notes(runtime, gpus), runtime)


def _listed(words: Sequence[str], joint: str = "and") -> str:
    return f"{', '.join(words[:-1])} {joint} {words[-1]}" if len(words) > 1 else words[0]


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


def _wrong_cuda(torch: str, cuda: str | None, gpus: Gpus) -> str | None:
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


def _wrong_torchvision(torch: str, torchvision: str | None) -> str | None:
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
        notes = ["cells are for x86_64, and the host of {} has an Arm CPU"] if has_arm_host(gpu) else []
        if not torch_may_serve(torch, cuda, gpu.sm):
            notes.append("no kernels for {}")
        elif kernels is None:
            notes.append("kernels for {} are unknown")
        elif (how := serves(kernels, gpu.sm)) == "ptx":
            notes.append("only PTX serves {}: the driver compiles it at first use, which is slow")
        elif how is None:
            notes.append("only PTX could serve {}, and whether this wheel has any is unknown")
        for note in notes:
            groups.setdefault(note, []).append(gpu_name(gpu.name, gpu.sm))
    return tuple(note.format(_listed(labels)) for note, labels in groups.items())


def nearest(runtime: Runtime, gpus: Gpus) -> Runtime:
    """The nearest possible runtime. It keeps torch, unless no wheel of it has machine code for a GPU."""
    python, torch, torchvision, cuda = runtime
    new_torch, new_cuda = _nearest_wheel(torch, cuda, gpus)
    release = facts.torch_release(new_torch)
    if release and torchvision and (new_torch != torch or _wrong_torchvision(torch, torchvision)):
        torchvision = release.torchvision
    if _wrong_python(python, new_torch, torchvision):
        python = nearest_first(python, pythons(neighbour(new_torch), torchvision))[0]
    return Runtime(python, new_torch, torchvision, new_cuda)


@lru_cache(maxsize=4096)
def _nearest_wheel(torch: str, cuda: str | None, gpus: Gpus) -> tuple[str, str | None]:
    if _never_released(torch) or why_too_old(torch):
        torch = neighbour(torch).version
        cuda = cuda or default_cuda(torch)
    if not _wrong_cuda(torch, cuda, gpus):
        return torch, cuda
    own = facts.torch_release(torch)
    if own and (scores := _served(own, gpus)) and (not gpus or max(scores.values())[0]):
        return torch, _best_cuda(scores, cuda)
    # A later torch mostly runs an earlier one's code, and seldom the other way round.
    on_pypi = [each for each in facts.torch_releases() if each.released]
    later = [each for each in on_pypi if parsed(each.version) >= parsed(torch)]
    earlier = [each for each in reversed(on_pypi) if parsed(each.version) < parsed(torch)]
    if not (able := [each for each in (*later, *earlier) if _served(each, gpus)]):
        return torch, "cpu"
    best = max(able, key=lambda each: max(_served(each, gpus).values())[0])
    if not max(_served(best, gpus).values())[0]:
        best = max(able, key=lambda each: parsed(each.version))  # PTX it is, so take the newest.
    return best.version, _best_cuda(_served(best, gpus), cuda)


def _best_cuda(scores: dict[str, tuple[int, int]], wanted: str | None) -> str:
    return nearest_first(wanted, (each for each in scores if scores[each] == max(scores.values())))[0]


@lru_cache(maxsize=4096)
def _served(release: TorchRelease, gpus: Gpus) -> dict[str, tuple[int, int]]:
    """For each CUDA of the release that serves any of ``gpus``: how many with machine code, and in all."""
    scores = {}
    for cuda in release.cudas or filter(None, [facts.pypi_cuda(release.version)]):
        kernels = facts.torch_kernels(release.version, cuda)
        served = [how for gpu in gpus if kernels and (how := serves(kernels, gpu.sm))]
        if served or not gpus:
            scores[cuda] = (served.count("native"), len(served))
    return scores


def has_machine_code(runtime: Runtime, gpus: Gpus) -> bool:
    """Whether its torch is known to serve one of ``gpus`` without PTX. True if there are none."""
    kernels = facts.torch_kernels(runtime.torch, runtime.cuda)
    return not gpus or any(kernels and serves(kernels, gpu.sm) == "native" for gpu in gpus)
