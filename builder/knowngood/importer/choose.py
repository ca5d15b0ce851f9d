"""Turns claims into cells, whichever reader they come from.

A version that was observed, as in a report, is kept even if it cannot work. The others are chosen to meet
the most trusted claims.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace as changed
from datetime import date, timedelta
from itertools import chain, islice
from typing import NamedTuple
from urllib.parse import unquote

from msgspec.structs import replace
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import VERSION_PATTERN, Version

from knowngood import facts
from knowngood.core.model import Cell, Dependency
from knowngood.core.versions import nearest_first, numbers
from knowngood.facts import TorchRelease, packages
from knowngood.facts.gpus import NO_ROCM, find_gpu, serves
from knowngood.facts.tables import minor
from knowngood.importer.claims import RUNTIME, Claim, Trust, exact_claim, is_plausible
from knowngood.importer.write import CellBlock
from knowngood.matrix.plan.nearest import runtimes_near
from knowngood.matrix.plan.runtime import BASE, Runtime, pythons, released_torches
from knowngood.matrix.write import package_entry
from knowngood.project.overrule import exact, follows_torch
from knowngood.project.requirements import applies

_VERSION = re.compile(VERSION_PATTERN, re.VERBOSE | re.IGNORECASE)
# Each new torch asks for newer releases of these.
_RAISED_BY_TORCH = ("sympy", "typing-extensions")


class TorchBuild(NamedTuple):
    release: TorchRelease
    python: str

    def meets(self, need: Dependency) -> bool:
        if not applies(need, self.python):
            return True
        versions = {
            "python": [f"{self.python}.{patch}" for patch in (0, 99)],
            "torch": [self.release.version],
            "torchvision": [self.release.torchvision],
            "torchaudio": _torchaudio(self.release.version),
            "cuda": self.release.cudas,
        }[need.name]
        return any(map(SpecifierSet(need.versions).contains, versions))


def choose_cells(
    claims: list[Claim],
    *,
    day: date | None = None,
    near: str | None = None,
    sources: Collection[str] = (),
    pypi_builds: bool = False,
) -> Iterator[tuple[CellBlock, list[str]]]:
    """Each cell with the notes on it, starting with those that meet the most trusted claims.

    Of the releases of torch that do equally well, the first is the one nearest to ``near``, or else the
    newest on that ``day``. The packages among ``sources`` are built from source, and get no entry.
    """
    observed = {claim.name: claim.version for claim in claims if claim.is_observed}
    runtime = [it for it in _runtime_claims(claims) if it.is_observed or it.name not in observed]
    runtime.sort(
        key=lambda claim: (claim.trust, claim.is_observed and claim.name == "python", _newest_first(claim))
    )
    for build in [None] if "torch" in observed else _ranked_builds(runtime, day, near):
        notes: list[str] = []
        reasons = _explained(build, runtime, day, notes) if build else {}
        torch = build.release.version if build else observed["torch"]
        python = minor(observed["python"]) if "python" in observed else build and build.python
        if not (cuda := observed.get("cuda")):
            cuda, reasons["cuda"] = _cuda(torch, runtime, pypi_builds, notes)
        merged = {it.name: it for it in _merged_packages(claims, sources, python or "3.10", notes)}
        reasons |= {name: claim.where for name, claim in merged.items()}
        base = merged.pop(BASE, None)
        block = CellBlock(
            python=python,
            torch=torch,
            torchvision=observed.get("torchvision"),
            cuda=cuda,
            mmcv=package_entry(base.need)[1].removeprefix("===") if base else None,
            further=tuple(claim.need for claim in merged.values()),
            reasons=reasons,
        )
        yield block, notes


def runtimes_for_gpu(start: Runtime, gpu: str, pypi_builds: bool = False) -> Iterator[Runtime]:
    """The runtimes with machine code for the GPU, one for each torch, with the least change first.

    That is ``start``'s own torch, then the later ones, oldest first, then the earlier ones. Each has the
    nearest CUDA and Python.
    """
    sm, first = find_gpu(gpu).sm, Version(start.torch)
    later = [it for it in released_torches() if Version(it.version) >= first]
    for release in (*later, *(it for it in reversed(released_torches()) if it not in later)):
        torch = release.version
        cudas = [facts.pypi_cuda(torch)] if pypi_builds or not release.cudas else release.cudas
        kernels = {cuda: facts.torch_kernels(torch, cuda) for cuda in cudas}
        able = [cuda for cuda, code in kernels.items() if code and serves(code, sm) == "native"]
        wanted = start._replace(torchvision=None, cuda=start.cuda or facts.pypi_cuda(start.torch))
        with_wheels = pythons(release, release.torchvision)
        yield from islice((it for it in runtimes_near(wanted, torch, able) if it.python in with_wheels), 1)


def moves_for_gpu(cell: Cell, claims: list[Claim], gpu: str, pypi_builds: bool) -> Iterator[list[Claim]]:
    """For each runtime that serves the GPU, least change first, the claims that move the cell to it."""
    where = f"--gpu {gpu}"
    pins = {it.name: version for it in reversed(claims) if (version := exact(it.need))}
    needed = {it.name for it in claims if not it.is_constraint} | {*_RAISED_BY_TORCH}
    for runtime in runtimes_for_gpu(Runtime(cell.python, cell.torch, None, cell.cuda), gpu, pypi_builds):
        moved = {name: it for name, it in runtime.versions().items() if it != getattr(cell, name)}
        # What stays is claimed too, or the claims that it had outranked could win.
        found = [exact_claim(name, it, Trust.REQUIRED, where) for name, it in runtime.versions().items()]
        for name, version in pins.items() if moved else ():
            is_tied = "torch" in moved and (packages.is_built_for_one_torch(name) or name in _RAISED_BY_TORCH)
            if name in needed and (is_tied or any(packages.unmet(runtime.versions() | {name: version}))):
                found.append(Claim(Dependency(name), where, Trust.REQUIRED))
        yield found if moved else []


def cuda_builds(torch: str) -> list[str]:
    """The CUDAs of a release, of the one that a nightly led to, or of all patch releases of a minor one."""
    parts = numbers(Version(torch).base_version)
    releases = (it for it in facts.torch_releases() if numbers(it.version)[: len(parts)] == parts)
    return sorted({cuda for release in releases for cuda in release.cudas}, key=numbers)


def installed_versions(claims: Iterable[Claim]) -> tuple[dict[str, list[Claim]], list[str]]:
    """For each package, the claims of its most trusted version, firmest first; and what was undecided."""
    by_name: dict[str, list[Claim]] = {}
    refused: dict[str, str] = {}
    for claim in claims:
        if is_plausible(claim.name, claim.version):
            by_name.setdefault(claim.name, []).append(claim)
        else:
            refused.setdefault(claim.name, claim.version)
    chosen = {}
    doubts = [
        f"The report seems to name {name} {version}, which is no version of it; it is not taken."
        for name, version in refused.items()
        if name not in by_name
    ]
    for name, own in by_name.items():
        # Where both mmcv-full and mmcv are installed, the first is the one with the ops.
        compiled = packages.get(name).compiled
        with_ops = compiled.distributions if compiled else {}
        own.sort(key=lambda each: (each.trust, each.spelling not in with_ops))
        best = own[0]
        rank = (best.trust, best.spelling in with_ops)
        peers = [each for each in own if (each.trust, each.spelling in with_ops) == rank]
        best = next((each for each in peers if each.version.startswith(f"{best.version}.")), best)
        others = {each.version for each in peers if not f"{best.version}.".startswith(f"{each.version}.")}
        if others:
            listed = ", ".join([best.version, *sorted(others)[:4]])
            outcome = "none is taken" if best.trust is Trust.PROSE else f"{best.version} is taken"
            doubts.append(f"The report names more than one {name} ({listed}); {outcome}.")
        if not others or best.trust is not Trust.PROSE:
            chosen[name] = [each for each in own if each.version == best.version]
    return chosen, doubts


def as_published(claim: Claim, notes: list[str]) -> Claim:
    """A claim on a nightly or a local build, such as NVIDIA's torch 2.1.0a0, becomes one on its release."""
    if claim.name == "cuda":
        return claim
    said, version = claim.version, Version(claim.version)
    if not (version.is_devrelease or (claim.name.startswith("torch") and said != version.base_version)):
        return claim
    notes.append(f"{claim.name} {said} is not a published wheel; {version.base_version} stands in for it.")
    versions = claim.need.versions.replace(said, version.base_version, 1)
    return changed(claim, need=replace(claim.need, versions=versions))


def _ranked_builds(claims: list[Claim], day: date | None, near: str | None) -> Iterator[TorchBuild]:
    observed = [claim.version for claim in claims if claim.name == "python" and claim.is_observed]
    every = [
        TorchBuild(release, python)
        for release in released_torches()
        for python in release.torchvision_pythons
        if python in (*observed, *pythons(release, release.torchvision))
    ]
    # A CUDA that is only asked for is chosen for the torch, never the torch for it.
    needs = [it.need for it in claims if it.name != "cuda" or it.trust <= Trust.LISTING]
    best = every
    for need in needs:
        best = [build for build in best if build.meets(need)] or best
    # If the release that is asked for has no wheels, the choice stays near it.
    unmet = (need for need in needs if need.name == "torch" and not any(it.meets(need) for it in every))
    others = [build for build in every if build not in best]
    first = _ordered(best, day, next(map(_version, unmet), near))
    return chain(first, _ordered(others, day, best[-1].release.version))


def _runtime_claims(claims: list[Claim]) -> Iterator[Claim]:
    """The claims on the runtime, with a label such as +cu118 as a claim of its own."""
    for claim in (each for each in claims if each.need.name in RUNTIME):
        need = claim.need
        wheel = re.search(r"-(\d[\w.+]*)-cp", unquote(need.source.url or "")) if need.source else None
        versions = f"=={wheel[1]}" if wheel else need.versions.replace("===", "==")
        if label := re.search(r"\+(cu\d{2,3})\b", versions):
            yield exact_claim("cuda", facts.cuda_of(label[1]), claim.trust, claim.where)
        if re.search(r"\+(rocm|xpu)", versions):
            if claim.trust > Trust.INSTRUCTED:
                continue
            yield Claim(Dependency("cuda", "===rocm"), claim.where, claim.trust)
        versions = re.sub(r"\+[\w.]+", "", versions)
        if need.name in ("python", "cuda"):
            versions = re.sub(r"^==(\d+\.\d+)(\.[\d*]+)?$", r"==\1.*", versions)
        try:
            if SpecifierSet(versions):
                yield Claim(Dependency(need.name, versions, marker=need.marker), claim.where, claim.trust)
        except InvalidSpecifier:
            continue


def _version(need: Dependency) -> str:
    found = re.search(r"\d+(\.\d+)*", need.versions)
    return found[0] if found else "0"


def _newest_first(claim: Claim) -> list[int]:
    """Of several examples, the newest is the likeliest to be kept up."""
    return [-part for part in numbers(_version(claim.need))] if claim.trust is Trust.EXAMPLE else []


def _torchaudio(torch: str) -> list[str]:
    """The versions of torchaudio that go with this torch. Before 2.0 they were numbered differently."""
    major, series, patch = Version(torch).release
    if major == 1:
        return [f"0.{series}.{patch}", *([f"0.7.{patch + 1}"] if series == 7 else [])]
    return [torch, f"2.0.{patch + 1}"] if (major, series) == (2, 0) else [torch]


def _ordered(pairs: list[TorchBuild], day: date | None, near: str | None) -> Iterator[TorchBuild]:
    """Nearest to the release ``near`` first, or with none, the newest that was out on that day."""
    releases = {release.version: release for release, _ in pairs}
    known = [
        it for it in releases.values() if it.variants and it.released and it.released <= (day or date.max)
    ]
    order = [*(it.version for it in reversed(known)), *(it for it in releases if releases[it] not in known)]
    for version in nearest_first(near, releases) if near else order:
        release = releases[version]
        usual = _usual_python(min(day or date.max, (release.released or date.min) + timedelta(days=183)))
        choices = [python for each, python in pairs if each is release]
        yield from (TorchBuild(release, python) for python in nearest_first(usual, choices)[:3])


def _usual_python(day: date) -> str:
    """The newest that had been out for a year and a half, which is when most packages have wheels for it."""
    # 3.8 came out in October 2019, and one more each October since.
    return f"3.{max(7, day.year - 2013 - (day.month < 4))}"


def _explained(build: TorchBuild, claims: list[Claim], day: date | None, notes: list[str]) -> dict[str, str]:
    """The reasons for its Python and its torch. Adds a note on each claim that it does not meet."""
    release, python = build
    is_later = day and release.released and release.released > day
    by_date = "the oldest that fits" if is_later else f"the newest on {day}" if day else "the newest known"
    found = {}
    for key, version, names, default in (
        ("python", python, ("python",), "usual with this torch"),
        ("torch", release.version, ("torch", "torchvision", "torchaudio"), by_date),
    ):
        own = [it for it in claims if it.name in names and applies(it.need, python) and not it.is_observed]
        met = [claim for claim in own if build.meets(claim.need)]
        reasons = list(dict.fromkeys(f"{it.where} ({it.name}{it.need.versions})" for it in met))[:3]
        is_pinned = any(re.fullmatch(r"==[^,]+", claim.need.versions) for claim in met)
        found[key] = "; ".join(reasons if is_pinned else [*reasons, default])
        notes += [
            f"Conflict: {it.where} has {it.name}{it.need.versions}, but the cell has {key} {version}."
            for it in own
            if it not in met
        ]
    return found


def _cuda(torch: str, claims: list[Claim], pypi_builds: bool, notes: list[str]) -> tuple[str | None, str]:
    """The most trusted CUDA that this torch has a build for, and its place."""
    pypi, cuda, where = facts.pypi_cuda(torch), None, ""
    for claim in (each for each in claims if each.name == "cuda"):
        fitting = list(SpecifierSet(claim.need.versions).filter(cuda_builds(torch)))
        said = f"{claim.where} has CUDA {claim.version}"
        if claim.need.versions == "===rocm":
            notes.append(f"Swapped: {claim.where} has no CUDA build of torch. {NO_ROCM}.")
        elif (cuda or (pypi if pypi_builds else None)) in fitting:
            continue
        elif pypi_builds:
            notes.append(f"Swapped: {said}, but the cell has PyPI's build of torch {torch}.")
        elif cuda:
            notes.append(f"Conflict: {said}, but the cell has CUDA {cuda}.")
        elif fitting:
            cuda, where = pypi if pypi in fitting else fitting[-1], claim.where
        else:
            notes.append(f"Conflict: {said}, for which torch {torch} has no build.")
    return cuda, where


def _merged_packages(
    every: list[Claim], sources: Collection[str], python: str, notes: list[str]
) -> Iterator[Claim]:
    """One claim for each entry of ``packages``. One that the files in the matrix settle needs no entry."""
    by_name: dict[str, list[Claim]] = {}
    for claim in sorted(map(_under_usual_name, every), key=lambda claim: claim.trust):
        if applies(claim.need, python):
            by_name.setdefault(claim.name, []).append(claim)
        elif not claim.is_installed:
            notes.append(f"{claim.where}: {claim.need} does not apply to Python {python} on Linux.")
    following = []
    for name, claims in by_name.items():
        first, is_installed = claims[0], any(it.is_installed and not it.is_constraint for it in claims)
        if all(claim.is_constraint for claim in claims):
            continue
        if name in sources:
            notes += [
                f"Conflict: {claim.where} has {claim.need}, but [package.{name}] is installed in its place."
                for claim in claims
                if not (claim.need.source or claim.is_constraint)
            ]
        elif follows_torch(name):
            if name not in RUNTIME and any(it.need.versions and not it.is_installed for it in claims):
                following.append(name)
            if name in ("torchaudio", "triton") and not is_installed:
                yield Claim(Dependency(name), f"{first.where}; its version follows torch", first.trust)
        elif name in RUNTIME:
            continue
        elif first.trust is Trust.REQUIRED:
            pins = [f"{it.where} has {it.need}" for it in claims[1:] if it.need.versions]
            notes.append(f"Changed: {pins[0]}, which does not go with the cell's torch.")
            yield first
        else:
            need, met = _combined(claims, notes)
            # The planner chooses mmcv itself, and heeds no constraint when it does.
            heeded = [it for it in met if it.is_installed and not (it.is_constraint and name == BASE)]
            if not is_installed or len(met) < len(claims) or need != _combined(heeded, [])[0]:
                yield Claim(need, ", ".join(dict.fromkeys(it.where for it in met)), first.trust)
    if following:
        notes.append(f"These give way to the ones that go with the cell's torch: {', '.join(following)}.")


def _combined(claims: list[Claim], notes: list[str]) -> tuple[Dependency, list[Claim]]:
    """What the claims on one package ask together, and those that it meets. Earlier ones win."""
    need, met = Dependency(claims[0].name if claims else ""), list[Claim]()
    for claim in claims:
        if (versions := intersection(need.versions, claim.need.versions)) is not None:
            need = replace(need, versions=versions, extras=tuple(sorted({*need.extras, *claim.need.extras})))
            met.append(claim)
        else:
            winner = next((it.where for it in met if it.need.versions), "no release")
            notes.append(f"Conflict: {claim.where} has {claim.need}; {need} is taken, from {winner}.")
    return need, met


def _under_usual_name(claim: Claim) -> Claim:
    """Turns a claim on another distribution of a package into one on it: mmcv-full is mmcv 1.x."""
    for name, compiled in packages.compiled().items():
        if within := compiled.distributions.get(claim.name):
            within = re.sub(r"==(\d+)\.\*", lambda major: f">={major[1]},<{int(major[1]) + 1}", within)
            versions = intersection(claim.need.versions, within) or claim.need.versions
            return changed(claim, need=replace(claim.need, name=name, versions=versions))
    return claim


def intersection(first: str, second: str) -> str | None:
    """``None`` if no version can be in both ranges."""
    both = SpecifierSet(first) & SpecifierSet(second)
    # `pip freeze` may print `===unknown`, which no release on an index can match.
    texts = (each.version for each in both if each.operator == "===")
    if both.is_unsatisfiable() or not all(map(_VERSION.fullmatch, texts)):
        return None
    return next((str(each) for each in both if each.operator == "==" and "*" not in each.version), str(both))
