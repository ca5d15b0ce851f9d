"""Turns claims into the versions of a cell, whichever reader they come from.

A report says what was installed, so its versions are kept even if they cannot work: ``installed_versions``.
A repository says what it asks for, so a torch, a Python and a CUDA are chosen for it: ``ranked_versions``.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import chain
from typing import NamedTuple
from urllib.parse import unquote

from msgspec.structs import replace
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import VERSION_PATTERN, Version

from knowngood import facts
from knowngood.core.model import Dependency
from knowngood.core.versions import nearest_first, numbers
from knowngood.facts import TorchRelease, packages
from knowngood.importer.claims import RUNTIME, Claim, Trust, is_plausible
from knowngood.project.requirements import applies

_VERSION = re.compile(VERSION_PATTERN, re.VERBOSE | re.IGNORECASE)


class TorchBuilds(NamedTuple):
    """A release of torch, and those of its Pythons that are being considered."""

    release: TorchRelease
    pythons: tuple[str, ...]

    def meets(self, need: Dependency) -> bool:
        if need.marker and not any(applies(need, python) for python in self.pythons):
            return True
        versions = {
            "python": [f"{python}.{patch}" for python in self.pythons for patch in (0, 99)],
            "torch": [self.release.version],
            "torchvision": [self.release.torchvision],
            "torchaudio": _torchaudio(self.release.version),
            "cuda": self.release.cudas,
        }[need.name]
        return any(map(SpecifierSet(need.versions).contains, versions))


@dataclass
class ChosenVersions:
    torch: str
    python: str
    cuda: str | None = None
    reasons: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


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


def published(name: str, reported: str, notes: list[str]) -> str:
    """The version itself, or for a nightly or a local build the release that it led to."""
    version = Version(reported)
    if not (version.is_devrelease or (name.startswith("torch") and reported != version.base_version)):
        return reported
    notes.append(f"{name} {reported} is not a published wheel; {version.base_version} stands in for it.")
    return version.base_version


def ranked_versions(claims: list[Claim], day: date | None, pypi_builds: bool) -> Iterator[ChosenVersions]:
    """Each choice of torch, Python and CUDA, starting with those that meet the most trusted claims."""
    claims = sorted(_runtime_claims(claims), key=lambda claim: (claim.trust, _newest_first(claim)))
    every = [
        TorchBuilds(release, (python,))
        for release in facts.torch_releases()
        for python in release.pythons
        if release.released and python in release.torchvision_pythons and numbers(python) >= numbers("3.6")
    ]
    # A CUDA is chosen for the torch, never a torch for the CUDA.
    needs = [claim.need for claim in claims if claim.name != "cuda"]
    best = _narrowed(every, needs)
    # If the release that is asked for has no wheels, the choice stays near it.
    unmet = (need for need in needs if need.name == "torch" and not any(it.meets(need) for it in every))
    asked = next(map(_version, unmet), None)
    others = [builds for builds in every if builds not in best]
    for builds in chain(_ordered(best, day, asked), _ordered(others, day, best[-1].release.version)):
        yield _explained(builds, claims, day, pypi_builds)


def fitting_releases(releases: Iterable[TorchRelease], needs: Iterable[Dependency]) -> list[TorchRelease]:
    """The releases of torch that meet the needs, as far as any does. Earlier needs count for more."""
    every = [TorchBuilds(release, release.torchvision_pythons) for release in releases]
    return [builds.release for builds in _narrowed(every, needs)]


def _narrowed(candidates: list[TorchBuilds], needs: Iterable[Dependency]) -> list[TorchBuilds]:
    """Applies each need in turn, and skips one that would leave no candidate."""
    for need in needs:
        candidates = [builds for builds in candidates if builds.meets(need)] or candidates
    return candidates


def _runtime_claims(claims: list[Claim]) -> Iterator[Claim]:
    """The claims on the runtime, with a label such as +cu118 as a claim of its own."""
    for claim in (each for each in claims if each.need.name in RUNTIME):
        need = claim.need
        wheel = re.search(r"-(\d[\w.+]*)-cp", unquote(need.source.url or "")) if need.source else None
        versions = f"=={wheel[1]}" if wheel else need.versions.replace("===", "==")
        if label := re.search(r"\+(cu\d{2,3})\b", versions):
            yield Claim(Dependency("cuda", f"=={facts.cuda_of(label[1])}"), claim.where, claim.trust)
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
    major, minor, patch = Version(torch).release
    if major == 1:
        return [f"0.{minor}.{patch}", *([f"0.7.{patch + 1}"] if minor == 7 else [])]
    return [torch, f"2.0.{patch + 1}"] if (major, minor) == (2, 0) else [torch]


def _ordered(pairs: list[TorchBuilds], day: date | None, near: str | None) -> Iterator[TorchBuilds]:
    """Nearest to the release ``near`` first, or with none, the newest that was out on that day."""
    releases = {release.version: release for release, _ in pairs}
    known = [
        it for it in releases.values() if it.variants and it.released and it.released <= (day or date.max)
    ]
    order = [*(it.version for it in reversed(known)), *(it for it in releases if releases[it] not in known)]
    for version in nearest_first(near, releases) if near else order:
        release = releases[version]
        usual = _usual_python(min(day or date.max, (release.released or date.min) + timedelta(days=183)))
        pythons = [python for each, (python,) in pairs if each is release]
        yield from (TorchBuilds(release, (python,)) for python in nearest_first(usual, pythons)[:3])


def _usual_python(day: date) -> str:
    """The newest that had been out for a year and a half, which is when most packages have wheels for it."""
    # 3.8 came out in October 2019, and one more each October since.
    return f"3.{max(7, day.year - 2013 - (day.month < 4))}"


def _explained(
    builds: TorchBuilds, claims: list[Claim], day: date | None, pypi_builds: bool
) -> ChosenVersions:
    release, (python,) = builds
    found = ChosenVersions(release.version, python)
    for key, names in (("python", ("python",)), ("torch", ("torch", "torchvision", "torchaudio"))):
        own = [claim for claim in claims if claim.name in names and applies(claim.need, python)]
        met = [claim for claim in own if builds.meets(claim.need)]
        reasons = list(dict.fromkeys(f"{it.where} ({it.name}{it.need.versions})" for it in met))[:3]
        if not any(re.fullmatch(r"==[^,]+", claim.need.versions) for claim in met):
            is_later = day and release.released and release.released > day
            by_date = (
                "the oldest that fits" if is_later else f"the newest on {day}" if day else "the newest known"
            )
            reasons.append(by_date if key == "torch" else "usual with this torch")
        found.reasons[key] = "; ".join(reasons)
        found.notes += [
            f"Conflict: {it.where} has {it.name}{it.need.versions}, "
            f"but the cell has {key} {getattr(found, key)}."
            for it in own
            if it not in met
        ]
    _add_cuda(found, release, [claim for claim in claims if claim.name == "cuda"], pypi_builds)
    return found


def _add_cuda(found: ChosenVersions, release: TorchRelease, claims: list[Claim], pypi_builds: bool) -> None:
    pypi = facts.pypi_cuda(release.version)
    for claim in claims:
        versions = claim.need.versions
        if versions == "===rocm":
            found.notes.append(
                f"Swapped: {claim.where} has no CUDA build of torch; knowngood has no ROCm or XPU."
            )
            continue
        fitting = list(SpecifierSet(versions).filter(release.cudas))
        said = f"{claim.where} has CUDA {versions.removeprefix('==').removesuffix('.*')}"
        if (found.cuda or (pypi if pypi_builds else None)) in fitting:
            continue
        if pypi_builds:
            found.notes.append(f"Swapped: {said}, but the cell has PyPI's build of torch {release.version}.")
        elif found.cuda:
            found.notes.append(f"Conflict: {said}, but the cell has CUDA {found.cuda}.")
        elif fitting:
            found.cuda, found.reasons["cuda"] = pypi if pypi in fitting else fitting[-1], claim.where
        else:
            found.notes.append(f"Conflict: {said}, for which torch {release.version} has no build.")


def merge_packages(
    every: list[Claim], sources: Collection[str], python: str
) -> tuple[list[Claim], list[str]]:
    """One claim for each entry of ``packages``, and a note on each conflict.

    A package needs no entry if it is among ``sources``, or if the files that the matrix names settle it.
    """
    by_name: dict[str, list[Claim]] = {}
    notes = []
    for claim in sorted(map(_under_usual_name, every), key=lambda claim: claim.trust):
        if applies(claim.need, python):
            by_name.setdefault(claim.name, []).append(claim)
        elif not claim.is_installed:
            notes.append(f"{claim.where}: {claim.need} does not apply to Python {python} on Linux.")
    merged = []
    for name, claims in by_name.items():
        if name in sources:
            notes += [
                f"Conflict: {claim.where} has {claim.need}, but [package.{name}] is installed in its place."
                for claim in claims
                if not claim.need.source
            ]
        elif name == "torchaudio":
            if not any(claim.is_installed for claim in claims):
                merged.append(
                    Claim(Dependency(name), f"{claims[0].where}; its version follows torch", claims[0].trust)
                )
        elif name not in RUNTIME:
            need, met = Dependency(name), list[Claim]()
            for claim in claims:
                if (versions := intersection(need.versions, claim.need.versions)) is not None:
                    extras = tuple(sorted({*need.extras, *claim.need.extras}))
                    need = replace(need, versions=versions, extras=extras)
                    met.append(claim)
                else:
                    winner = next((it.where for it in met if it.need.versions), "no release")
                    notes.append(f"Conflict: {claim.where} has {claim.need}; {need} is taken, from {winner}.")
            is_settled = len(met) == len(claims) and all(
                it.is_installed or not (it.need.versions or it.need.extras) for it in claims
            )
            if not (is_settled and any(it.is_installed for it in claims)):
                merged.append(Claim(need, ", ".join(dict.fromkeys(it.where for it in met)), claims[0].trust))
    return merged, notes


def _under_usual_name(claim: Claim) -> Claim:
    """Turns a claim on another distribution of a package into one on it: mmcv-full is mmcv 1.x."""
    for name, compiled in packages.compiled().items():
        if within := compiled.distributions.get(claim.name):
            within = re.sub(r"==(\d+)\.\*", lambda major: f">={major[1]},<{int(major[1]) + 1}", within)
            versions = intersection(claim.need.versions, within) or claim.need.versions
            need = replace(claim.need, name=name, versions=versions)
            return Claim(need, claim.where, claim.trust, claim.is_installed)
    return claim


def intersection(first: str, second: str) -> str | None:
    """``None`` if no version can be in both ranges."""
    both = SpecifierSet(first) & SpecifierSet(second)
    # `pip freeze` may print `===unknown`, which no release on an index can match.
    texts = (each.version for each in both if each.operator == "===")
    if both.is_unsatisfiable() or not all(map(_VERSION.fullmatch, texts)):
        return None
    return next((str(each) for each in both if each.operator == "==" and "*" not in each.version), str(both))
