"""The search for the possible cell that lies nearest to a given one.

``runtimes_near`` and ``pins_near`` give the candidates, ``rules`` filters them, and
``core.versions.nearest_first`` orders them. The planner and ``import`` both search this way.
"""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache

from packaging.specifiers import SpecifierSet

from knowngood import facts
from knowngood.core.model import Pairs
from knowngood.core.versions import nearest_first, numbers, parsed
from knowngood.facts import TorchRelease, packages
from knowngood.facts.gpus import serves
from knowngood.facts.packages import is_in_range
from knowngood.matrix.parse.model import AUTO
from knowngood.matrix.plan import rules
from knowngood.matrix.plan.rules import Gpus, Pins
from knowngood.matrix.plan.runtime import (
    BASE,
    OLDEST_PYTHON,
    Runtime,
    Stack,
    default_cuda,
    neighbour,
    released_torches,
)

Preferred = tuple[tuple[str, str | None], ...]
"""Packages, each with the version to stay near, or with ``None`` for the newest."""


def nearest_cell(runtime: Runtime, stack: Stack, gpus: Gpus, cpu_ops: bool) -> tuple[Runtime, Stack]:
    """The nearest possible cell. The packages move first, and torch only if they cannot."""
    runtime = nearest_runtime(runtime, gpus)
    near = nearest_stack(stack, runtime)
    # A pin of which no release fits this torch is put back, so that torch can move for it.
    for_other_torch = {name: it for name, it in stack.packages if "torch" in packages.get(name).bounded}
    pins = sorted((for_other_torch | dict(near.packages)).items())
    kept = tuple(pin for pin in pins if not (cpu_ops and rules.without_cpu_ops((pin,))))
    return _meeting_package_rules(runtime, Stack(near.mmcv, kept), gpus)


@lru_cache(maxsize=4096)
def _meeting_package_rules(runtime: Runtime, stack: Stack, gpus: Gpus) -> tuple[Runtime, Stack]:
    """The nearest runtime that the packages accept. If there is none, those that object are dropped."""
    if rules.of_packages(stack.pins(), runtime, gpus).objections:
        stack = _without_refused_pins(stack, runtime)
    if rules.is_possible(runtime, stack, gpus):
        return runtime, stack
    fallback = None
    partners = {each.version: each.torchvision for each in released_torches()}
    for torch in nearest_first(runtime.torch, partners):
        start = runtime._replace(torchvision=runtime.torchvision and partners[torch])
        for other in runtimes_near(start, torch):
            if not rules.is_possible(other, stack, gpus):
                continue
            if not gpus or _served(other.torch, other.cuda, gpus)[0]:
                return other, stack
            fallback = fallback or other  # It runs on these GPUs only through PTX.
    if fallback:
        return fallback, stack
    kept: Pairs = ()
    for pin in stack.packages:
        kept += () if rules.of_packages((*kept, pin), runtime, gpus).objections else (pin,)
    return runtime, nearest_stack(Stack(stack.mmcv, kept), runtime)


# Python, torch and CUDA


def runtimes_near(
    start: Runtime,
    torch: str,
    cudas: Iterable[str | None] | None = None,
    pythons: SpecifierSet | None = None,
) -> Iterator[Runtime]:
    """The runtimes with this torch, ordered by the distance of their CUDA from ``start``'s, then Python's.

    ``cudas`` replaces the CUDAs that torch has wheels for, and ``pythons`` limits its Pythons.
    """
    release = facts.torch_release(torch)
    torchvision = start.torchvision
    if release and torchvision and (torch != start.torch or rules.wrong_torchvision(torch, torchvision)):
        torchvision = release.torchvision
    choices = list((release.cudas if release else ()) if cudas is None else cudas)
    for cuda in nearest_first(start.cuda, filter(None, choices)) or choices:
        for python in _pythons_near(start.python, torch, pythons or SpecifierSet()):
            yield Runtime(python, torch, torchvision, cuda)


@lru_cache(maxsize=4096)
def _pythons_near(python: str, torch: str, allowed: SpecifierSet) -> list[str]:
    """``auto`` is left to the planner, unless the Pythons are limited."""
    release = facts.torch_release(torch)
    if release and release.pythons and (python != AUTO or allowed):
        return nearest_first(None if python == AUTO else python, allowed.filter(release.pythons))
    if python == AUTO or numbers(python) >= OLDEST_PYTHON:
        return [python]
    return nearest_first(python, allowed.filter(neighbour(torch).pythons))


@lru_cache(maxsize=4096)
def nearest_runtime(runtime: Runtime, gpus: Gpus) -> Runtime:
    """The nearest possible runtime. It keeps torch, unless no wheel of it has machine code for a GPU."""
    torch, cuda = runtime.torch, runtime.cuda
    if rules.wrong_torch(torch):
        torch = neighbour(torch).version
        cuda = cuda or default_cuda(torch)
    wheels = _wheels_for_gpus(torch, gpus) if rules.wrong_cuda(torch, cuda, gpus) else (torch, [cuda])
    candidates = runtimes_near(Runtime(runtime.python, runtime.torch, runtime.torchvision, cuda), *wheels)
    return next((each for each in candidates if not rules.of_runtime(each, gpus).objections), runtime)


@lru_cache(maxsize=4096)
def _wheels_for_gpus(torch: str, gpus: Gpus) -> tuple[str, list[str]]:
    """The nearest torch that serves the GPUs, with those of its CUDAs that serve the most of them."""
    own = facts.torch_release(torch)
    if own and (best := _best_cudas(own, gpus))[1] and (not gpus or best[0]):
        return torch, best[1]
    # Code for an older torch usually runs on a newer one, so the newer releases come first.
    later = [each for each in released_torches() if parsed(each.version) >= parsed(torch)]
    earlier = [each for each in reversed(released_torches()) if each not in later]
    if not (able := [each for each in (*later, *earlier) if _best_cudas(each, gpus)[1]]):
        return torch, ["cpu"]
    release = max(able, key=lambda each: _best_cudas(each, gpus)[0])
    if not _best_cudas(release, gpus)[0]:
        release = max(able, key=lambda each: parsed(each.version))  # All need PTX, so take the newest.
    return release.version, _best_cudas(release, gpus)[1]


@lru_cache(maxsize=4096)
def _best_cudas(release: TorchRelease, gpus: Gpus) -> tuple[int, list[str]]:
    """How many of the GPUs the release's best wheels have machine code for, and those wheels' CUDAs."""
    cudas = release.cudas or filter(None, [facts.pypi_cuda(release.version)])
    scores = {cuda: _served(release.version, cuda, gpus) for cuda in cudas}
    best = max(scores.values(), default=(0, 0))
    return best[0], [cuda for cuda, score in scores.items() if score == best and (best[1] or not gpus)]


def _served(torch: str, cuda: str | None, gpus: Gpus) -> tuple[int, int]:
    """How many of the GPUs the wheel is known to serve with machine code, and how many in any way."""
    kernels = facts.torch_kernels(torch, cuda)
    served = [how for gpu in gpus if kernels and (how := serves(kernels, gpu.sm))]
    return served.count("native"), len(served)


# The packages on top of torch


def pins_near(
    mmcv: str | None, preferred: Preferred, fixed: Pairs, ranges: Pairs = (), choose_mmcv: bool = False
) -> Iterator[dict[str, str]]:
    """The sets of pins that accept each other and ``fixed`` with the fewest changes, nearest mmcv first.

    So mmcv moves before the packages that use it, which are the ones that a user's code imports. It stays
    if none of them uses it, unless ``choose_mmcv`` is set. A package with no fitting release is left out.
    """
    if choose_mmcv or any(BASE in packages.get(name).bounded for name, _ in preferred):
        best = _with_fewest_changes(preferred, fixed, ranges)
        yield from ({BASE: each, **best[each]} for each in releases_near(BASE, mmcv) if each in best)
    else:
        yield _fit(preferred, fixed, ranges) | ({BASE: mmcv} if mmcv else {})


@cache
def releases_near(name: str, version: str | None) -> list[str]:
    """The package's known releases, nearest first. One whose bounds are unknown is never suggested."""
    package = packages.get(name)
    known = [each for each in package.releases if package.bounds(each) or not package.bounded]
    return nearest_first(version, known)


@lru_cache(maxsize=65536)
def _allowed_releases(name: str, version: str | None, fixed: Pairs, ranges: Pairs) -> list[str]:
    """The version and the releases near it, without those that are out of range or refuse a fixed pin."""
    package, pins, allowed = packages.get(name), dict(fixed), dict(ranges).get(name, "")
    versions = filter(None, (version, *releases_near(name, version)))
    return [each for each in versions if not package.refused(each, pins) and is_in_range(each, allowed)]


def _fit(preferred: Preferred, fixed: Pairs, ranges: Pairs) -> dict[str, str]:
    """Each package at its nearest release that fits the rest. One that bounds another chooses before it."""
    kept: dict[str, str] = {}
    for name, version in sorted(preferred, key=lambda pin: len(packages.bounding(pin[0]))):
        for each in _allowed_releases(name, version, fixed, ranges):
            if not any(rules.conflicts({name: each, **kept, **dict(fixed)})):
                kept[name] = each
                break
    return kept


@lru_cache(maxsize=4096)
def _with_fewest_changes(preferred: Preferred, fixed: Pairs, ranges: Pairs) -> dict[str, Pins]:
    """By release of mmcv. A package with no known releases may lose its pin, and that is no change."""
    listed = [(name, version) for name, version in preferred if packages.get(name).releases]
    by_changes: dict[tuple[int, int], dict[str, Pins]] = {}
    for release in _allowed_releases(BASE, None, fixed, ranges):
        pins = _fit(preferred, (*fixed, (BASE, release)), ranges)
        left_out = sum(name not in pins for name, _ in listed)
        moved = sum(version not in (None, pins.get(name)) for name, version in listed)
        by_changes.setdefault((left_out, moved), {})[release] = pins
    return by_changes[min(by_changes)] if by_changes else {}


def nearest_stack(stack: Stack, runtime: Runtime) -> Stack:
    """The nearest stack whose pins accept each other and this runtime."""
    if not rules.of_stack(stack, runtime):
        return stack
    movable = rules.with_bounds(stack.packages)
    pins = next(pins_near(stack.mmcv, movable, rules.runtime_pins(runtime)))
    mmcv = pins.pop(BASE, None)
    untouched = (pin for pin in stack.packages if pin not in movable)
    return Stack(mmcv, tuple(sorted((*untouched, *pins.items()))))


def _without_refused_pins(stack: Stack, runtime: Runtime) -> Stack:
    """Moves the pins that another package's rules refuse. One with no known releases is left to the lock."""
    own = dict(stack.pins())
    needed = packages.needed_ranges(runtime.versions() | own)
    ranges = tuple((name, it) for name, it in needed.items() if name in own)
    refused = {name for name, it in ranges if not is_in_range(own[name], it)}
    kept = tuple(pin for pin in stack.packages if pin[0] not in refused or packages.get(pin[0]).releases)
    if not any(packages.get(name).releases for name in refused):
        return Stack(stack.mmcv, kept)
    movable = tuple(pin for pin in kept if BASE in packages.get(pin[0]).bounded)
    others = tuple(pin for pin in kept if pin not in movable)
    fixed = rules.runtime_pins(runtime)
    fixed += tuple(pin for pin in rules.with_bounds(others) if not packages.get(pin[0]).bounded)
    for pins in pins_near(stack.mmcv, movable, fixed, ranges, choose_mmcv=True):
        if all(name in pins for name, _ in movable):
            mmcv = pins.pop(BASE)
            return Stack(stack.mmcv and mmcv, tuple(sorted((*others, *pins.items()))))
    return stack
