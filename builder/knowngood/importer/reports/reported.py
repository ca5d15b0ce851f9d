"""The cell that a report describes, with what it lacks filled in."""

import dataclasses
import re
from collections.abc import Iterator

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from knowngood.core.errors import InputError
from knowngood.core.model import Dependency
from knowngood.core.versions import nearest_first
from knowngood.facts import packages
from knowngood.facts.packages.mmcv import pairing
from knowngood.importer.choose import as_published, choose_cells
from knowngood.importer.claims import IN_REPORT, RUNTIME, Claim, Trust
from knowngood.importer.reports.environment import ITS_IMAGE, Environment
from knowngood.importer.reports.neighbours import Wants, nearest_stack, oldest_in_place_of
from knowngood.importer.write import CellBlock
from knowngood.matrix.plan.runtime import BASE

NO_VERSIONS_FIX = "Add the output of `python -m torch.utils.collect_env` or `pip list` to it."
_THE_FIX = "the fix"


def reported_block(environment: Environment, wants: Wants, notes: list[str]) -> CellBlock:
    """The report's own cell. What it needs and the report does not name is filled in, with a note."""
    claims = [as_published(it, notes) if it.is_observed else it for it in environment.survey.claims]
    pins = {it.name: it.version for it in claims if it.is_observed and _shows_in_id(it.name, wants)}
    _settle_mmcv(pins, asked_range(environment, BASE), notes)
    own = {*pins, *packages.compiled_distributions()}
    claims = [_renamed(it) for it in claims if packages.meant_name(it.name) not in own]
    asked, near = asked_range(environment, "torch"), None
    if not environment.torch:
        claims[:0] = _torch_hints(environment, asked, pins, wants)
        # The user's own torch lay just outside the fix's range.
        near = None if asked else next((clause.version for clause in wants.get("torch", ())), None)
    block, on_block = next(choose_cells(claims, near=near and near.removesuffix(".*")))
    if not environment.torch and asked:
        if block.torch not in SpecifierSet(asked):
            raise InputError(f"no known release of torch is {asked}", "Name one version of it.")
        notes.append(f"The report asks for torch{asked}; {block.torch} is the newest that fits.")
    elif not environment.torch:
        notes.append(f"The report names no torch; {block.torch} is assumed, as it suits the rest.")

    fitting = nearest_stack(pins, block.torch, {}) or {}
    if added := {name: version for name, version in fitting.items() if name not in pins}:
        listed = " and ".join(f"{name} {version}" for name, version in added.items())
        notes.append(f"Not in the report, but needed by its packages: {listed}, the newest that they accept.")
    pins |= added
    for name, oldest in oldest_in_place_of(pins).items():
        notes.append(
            f"The first {name} that is known to have a wheel is {oldest}, so the first neighbours have "
            f"that. The cells with {name} {pins[name]} may not install: for it, or for a fork of it, "
            f"replace the pin with a [package.{name}] that names its folder or repository."
        )
    if (where := block.reasons.get("cuda")) == _THE_FIX:
        block = replace(block, cuda=None)
    elif where:
        notes.append(
            f"The report does not say which build of torch it has; its image's CUDA {block.cuda} is assumed."
            if where == ITS_IMAGE
            else f"The report does not say whose CUDA {block.cuda} is; torch's build for it is assumed."
        )
    notes += [*on_block, *environment.survey.all_notes()]
    python = block.python if environment.python else None
    return replace(block, python=python, mmcv=pins.pop(BASE, None), packages=pins, reasons={})


def asked_range(environment: Environment, name: str) -> str | None:
    """What the report's lists ask of a package, or ``None`` if they do not name it."""
    for claim in reversed(environment.asked()):
        if packages.main_name(claim.name) == name:
            compiled = packages.get(name).compiled
            within = compiled.distributions.get(claim.name, "") if compiled else ""
            return str(SpecifierSet(re.sub(r"\+[\w.]+", "", claim.need.versions)) & within) or ">0"
    return None


def _shows_in_id(name: str, wants: Wants) -> bool:
    is_known = name in packages.known() and name != "triton"
    return name not in {*RUNTIME} - {"torchaudio"} and (is_known or name in wants or name.startswith("mm"))


def _renamed(claim: Claim) -> Claim:
    return dataclasses.replace(claim, need=replace(claim.need, name=packages.meant_name(claim.name)))


def _settle_mmcv(pins: dict[str, str], asked: str | None, notes: list[str]) -> None:
    """Leaves one distribution of mmcv among the pins, at one version."""
    for lite in pins.keys() & packages.compiled()[BASE].without_ops:
        needing = [name for name in pins if BASE in packages.get(name).bounded]
        if BASE in pins:
            notes.append(f"{lite} {pins.pop(lite)} is left out, as it would overwrite mmcv {pins[BASE]}.")
        elif needing:
            pins[BASE] = pins.pop(lite)
            notes.append(f"Swapped: mmcv in place of {lite}, which lacks the ops that {needing[0]} imports.")
    if asked and BASE not in pins:
        if not (fitting := nearest_first(None, SpecifierSet(asked).filter(packages.get(BASE).releases))):
            raise InputError(f"no known release of mmcv is {asked}", "Name one version of it.")
        notes.append(f"The report asks for mmcv{asked}; {fitting[0]} is the newest that fits.")
        pins[BASE] = fitting[0]


def _torch_hints(
    environment: Environment, asked: str | None, pins: dict[str, str], wants: Wants
) -> Iterator[Claim]:
    """What says which torch a report has, if it names no version of it: a range, mmcv, or the fix."""
    if asked:
        yield Claim(Dependency("torch", asked), IN_REPORT, Trust.REQUIRED)
    elif environment.torchvision:
        return
    else:
        for name, versions in wants.items():
            if name not in pins and (inside := list(versions.filter(packages.get(name).releases))):
                is_from_below = all(clause.operator in (">=", ">") for clause in versions)
                pins = {**pins, name: inside[0 if is_from_below else -1]}
    if mmcv := pins.get(BASE) or (nearest_stack(pins, "2.1.2", {}) or {}).get(BASE):
        trust = Trust.DECLARED if asked else Trust.REQUIRED
        yield Claim(Dependency("torch", f"<={pairing.usual_torch(mmcv)}"), f"mmcv {mmcv}", trust)
    elif not asked:
        if not (wants or environment.cuda):
            raise InputError("the report names no version of torch, torchvision or mmcv", NO_VERSIONS_FIX)
        for name in (each for each in ("torch", "cuda", "python") if each in wants):
            yield Claim(Dependency(name, str(wants[name])), _THE_FIX, Trust.REQUIRED)
