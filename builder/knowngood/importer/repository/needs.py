"""Merges what several places ask of one package, and names each conflict."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from knowngood.core.model import Need
from knowngood.facts import packages
from knowngood.importer.repository.runtime import RUNTIME
from knowngood.importer.repository.survey import Claim, Survey
from knowngood.project.requirements import applies


@dataclass(frozen=True)
class Merged:
    need: Need
    where: str


def merge(survey: Survey, python: str) -> tuple[list[Merged], list[str]]:
    """The entries for ``packages``, and notes. What the named files settle alone needs no entry."""
    by_name: dict[str, list[Claim]] = {}
    notes = []
    for claim in sorted(map(_under_usual_name, survey.claims), key=lambda claim: claim.rank):
        if applies(claim.need, python):
            by_name.setdefault(claim.need.name, []).append(claim)
        elif not claim.is_installed:
            notes.append(f"{claim.where}: {claim.need} does not apply to Python {python} on Linux.")
    sources = {package.name: package for package in survey.packages if package.is_used}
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
                merged.append(Merged(Need(name), f"{claims[0].where}; its version follows torch"))
        elif name not in RUNTIME:
            need, met = Need(name), list[Claim]()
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
                merged.append(Merged(need, ", ".join(dict.fromkeys(claim.where for claim in met))))
    return merged, notes


def _under_usual_name(claim: Claim) -> Claim:
    """mmcv-full is mmcv 1.x."""
    for name, compiled in packages.compiled().items():
        if within := compiled.distributions.get(claim.need.name):
            within = re.sub(r"==(\d+)\.\*", lambda major: f">={major[1]},<{int(major[1]) + 1}", within)
            versions = intersection(claim.need.versions, within) or claim.need.versions
            need = replace(claim.need, name=name, versions=versions)
            return Claim(need, claim.where, claim.rank, claim.is_installed)
    return claim


def intersection(first: str, second: str) -> str | None:
    """``None`` if no version can be in both ranges."""
    both = SpecifierSet(first) & SpecifierSet(second)
    if not any(both.contains(probe, prereleases=True) for probe in _probes(both)):
        return None
    return next((str(each) for each in both if each.operator == "==" and "*" not in each.version), str(both))


def _probes(versions: SpecifierSet) -> Iterator[str]:
    """If the range holds any version, it holds one of these."""
    yield "0"
    for each in versions:
        try:
            version = Version(each.version.removesuffix(".*"))
        except InvalidVersion:
            continue
        *head, last = version.release
        yield from (str(version), f"{version.base_version}.0.0.1", ".".join(map(str, [*head, last + 1])))
