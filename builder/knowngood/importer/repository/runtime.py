"""Chooses the torch, Python and CUDA that agree with the most trusted of what the repository says."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta
from urllib.parse import unquote

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from knowngood import facts
from knowngood.core.model import Need
from knowngood.core.versions import nearest_first, numbers
from knowngood.facts import TorchRelease
from knowngood.importer.repository.survey import Claim, Rank
from knowngood.project.requirements import applies

RUNTIME = ("python", "torch", "torchvision", "torchaudio", "cuda")
_Pair = tuple[TorchRelease, str]


@dataclass
class Runtime:
    torch: str
    python: str
    cuda: str | None = None
    reasons: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def candidates(claims: list[Claim], day: date | None, pypi_builds: bool) -> Iterator[Runtime]:
    """Best first. Those that meet every claim that can be met come before the rest."""
    claims = sorted(_plain(claims), key=lambda claim: (claim.rank, _newest_first(claim)))
    every = [
        (release, python)
        for release in facts.torch_releases()
        for python in release.pythons
        if release.released and python in release.torchvision_pythons and numbers(python) >= numbers("3.6")
    ]
    pairs, asked = every, None
    for claim in claims:
        pairs = [pair for pair in pairs if _meets(pair, claim.need)] or pairs
        if claim.need.name == "torch" and not any(_meets(pair, claim.need) for pair in every):
            asked = asked or _version(claim.need)  # A release that has no wheels: stay near it.
    for group in (pairs, [pair for pair in every if pair not in pairs]):
        for release, python in _ordered(group, day, asked if group is pairs else pairs[-1][0].version):
            yield _explained((release, python), claims, day, pypi_builds)


def _plain(claims: list[Claim]) -> Iterator[Claim]:
    """The claims on the runtime, with a label such as +cu118 as a claim of its own."""
    for claim in (each for each in claims if each.need.name in RUNTIME):
        need = claim.need
        wheel = re.search(r"-(\d[\w.+]*)-cp", unquote(need.source.url or "")) if need.source else None
        versions = f"=={wheel[1]}" if wheel else need.versions.replace("===", "==")
        if label := re.search(r"\+(cu\d{2,3})\b", versions):
            yield Claim(Need("cuda", f"=={facts.cuda_of(label[1])}"), claim.where, claim.rank)
        if re.search(r"\+(rocm|xpu)", versions):
            if claim.rank > Rank.INSTRUCTED:
                continue
            yield Claim(Need("cuda", "===rocm"), claim.where, claim.rank)
        versions = re.sub(r"\+[\w.]+", "", versions)
        if need.name in ("python", "cuda"):
            versions = re.sub(r"^==(\d+\.\d+)(\.[\d*]+)?$", r"==\1.*", versions)
        try:
            if SpecifierSet(versions):
                yield Claim(Need(need.name, versions, marker=need.marker), claim.where, claim.rank)
        except InvalidSpecifier:
            continue


def _version(need: Need) -> str:
    found = re.search(r"\d+(\.\d+)*", need.versions)
    return found[0] if found else "0"


def _newest_first(claim: Claim) -> list[int]:
    """Of several examples, the newest is the likeliest to be kept up."""
    return [-part for part in numbers(_version(claim.need))] if claim.rank is Rank.EXAMPLE else []


def _meets(pair: _Pair, need: Need) -> bool:
    release, python = pair
    versions = {
        "python": [f"{python}.0", f"{python}.99"],
        "torch": [release.version],
        "torchvision": [release.torchvision],
        "torchaudio": _torchaudio(release.version),
        "cuda": release.cudas,
    }[need.name]
    if need.name == "cuda" and not need.versions.startswith("==="):
        return True  # A CUDA is chosen for the torch, never a torch for the CUDA.
    return not applies(need, python) or any(SpecifierSet(need.versions).contains(it) for it in versions)


def _torchaudio(torch: str) -> list[str]:
    """Its versions beside this torch. Until 2.0 they had numbers of their own."""
    major, minor, patch = Version(torch).release
    if major == 1:
        return [f"0.{minor}.{patch}", *([f"0.7.{patch + 1}"] if minor == 7 else [])]
    return [torch, f"2.0.{patch + 1}"] if (major, minor) == (2, 0) else [torch]


def _ordered(pairs: list[_Pair], day: date | None, near: str | None) -> Iterator[_Pair]:
    releases = {release.version: release for release, _ in pairs}
    known = [
        it for it in releases.values() if it.variants and it.released and it.released <= (day or date.max)
    ]
    order = [*(it.version for it in reversed(known)), *(it for it in releases if releases[it] not in known)]
    for version in nearest_first(near, releases) if near else order:
        release = releases[version]
        usual = _usual_python(min(day or date.max, (release.released or date.min) + timedelta(days=183)))
        pythons = [python for each, python in pairs if each is release]
        yield from ((release, python) for python in nearest_first(usual, pythons)[:3])


def _usual_python(day: date) -> str:
    """The newest that had been out for a year and a half, which is when most packages have wheels for it."""
    # 3.8 came out in October 2019, and one more each October since.
    return f"3.{max(7, day.year - 2013 - (day.month < 4))}"


def _explained(pair: _Pair, claims: list[Claim], day: date | None, pypi_builds: bool) -> Runtime:
    release, python = pair
    found = Runtime(release.version, python)
    for key, names in (("python", ("python",)), ("torch", ("torch", "torchvision", "torchaudio"))):
        own = [claim for claim in claims if claim.need.name in names and applies(claim.need, python)]
        met = [claim for claim in own if _meets(pair, claim.need)]
        reasons = list(dict.fromkeys(f"{it.where} ({it.need.name}{it.need.versions})" for it in met))[:3]
        if not any(re.fullmatch(r"==[^,]+", claim.need.versions) for claim in met):
            is_later = day and release.released and release.released > day
            by_date = (
                "the oldest that fits" if is_later else f"the newest on {day}" if day else "the newest known"
            )
            reasons.append(by_date if key == "torch" else "usual with this torch")
        found.reasons[key] = "; ".join(reasons)
        found.notes += [
            f"Conflict: {it.where} has {it.need.name}{it.need.versions}, "
            f"but the cell has {key} {getattr(found, key)}."
            for it in own
            if it not in met
        ]
    _add_cuda(found, release, [claim for claim in claims if claim.need.name == "cuda"], pypi_builds)
    return found


def _add_cuda(found: Runtime, release: TorchRelease, claims: list[Claim], pypi_builds: bool) -> None:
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
