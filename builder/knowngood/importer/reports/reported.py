"""The cell that a report describes, with what it lacks filled in."""

from collections.abc import Iterable

from packaging.specifiers import SpecifierSet

from knowngood import facts
from knowngood.core.errors import InputError
from knowngood.core.model import Dependency
from knowngood.core.versions import nearest_first
from knowngood.facts import packages
from knowngood.facts.packages.mmcv import pairing
from knowngood.facts.tables import minor
from knowngood.importer.choose import fitting_releases, published
from knowngood.importer.reports.blocks import CellBlock
from knowngood.importer.reports.environment import Environment
from knowngood.importer.reports.listed import further_needs
from knowngood.importer.reports.neighbours import Wants, nearest_stack, oldest_in_place_of

NO_VERSIONS_FIX = "Add the output of `python -m torch.utils.collect_env` or `pip list` to it."


def reported_block(environment: Environment, wants: dict[str, SpecifierSet], notes: list[str]) -> CellBlock:
    """The report's own cell. What it needs and the report does not name is filled in, with a note."""
    versions = {name: published(name, version, notes) for name, version in environment.packages.items()}
    pins = {
        name: version
        for name, version in versions.items()
        if name in wants
        or name == "numpy"
        or name.startswith("mm")
        or (name in packages.known() and name != "triton")
    }
    mmcv = environment.mmcv and published("mmcv", environment.mmcv, notes)
    for lite in packages.compiled()["mmcv"].without_ops:
        needing = [name for name in pins if "mmcv" in packages.get(name).bounded]
        if lite in pins and mmcv:
            notes.append(
                f"{lite} {pins.pop(lite)} is left out, as it would overwrite the files of mmcv {mmcv}."
            )
        elif lite in pins and needing:
            mmcv = pins.pop(lite)
            notes.append(f"Swapped: mmcv in place of {lite}, which lacks the ops that {needing[0]} imports.")
    if not mmcv and (asked := environment.listed.range_of("mmcv")):
        mmcv = _newest("mmcv", asked, packages.get("mmcv").releases, notes)
    python = environment.python
    if environment.python_in_paths:
        notes.append(f"The report names no Python; {python} is taken from the paths in it.")
    named = {**pins, **({"mmcv": mmcv} if mmcv else {})}

    if environment.torch:
        torch = published("torch", environment.torch, notes)
    elif asked := environment.listed.range_of("torch"):
        torch = _torch_within(asked, environment, python, mmcv, notes)
    else:
        torch = _assumed_torch(environment, named, wants)
        notes.append(f"The report names no torch; {torch} is assumed, as it suits the rest.")

    fitting = nearest_stack(named, torch, {}) or {}
    if added := {name: version for name, version in fitting.items() if name not in named}:
        listed = " and ".join(f"{name} {version}" for name, version in added.items())
        notes.append(f"Not in the report, but needed by its packages: {listed}, the newest that they accept.")
    pins |= added
    for name, oldest in oldest_in_place_of(pins).items():
        notes.append(
            f"The first {name} that is known to have a wheel is {oldest}, so the first neighbours have "
            f"that. The cells with {name} {pins[name]} may not install: for it, or for a fork of it, "
            f"replace the pin with a [package.{name}] that names its folder or repository."
        )
    cuda = environment.cuda
    if not cuda and (release := facts.torch_release(torch)) and environment.image_cuda in release.cudas:
        cuda = environment.image_cuda
        notes.append(
            f"The report does not say which build of torch it has; its image's CUDA {cuda} is assumed."
        )
    if not cuda and (typed := environment.typed_cuda) and not environment.is_rocm:
        if CellBlock(python=None, torch=torch, cuda=typed, mmcv=None, packages={}).is_possible():
            cuda = typed
            notes.append(f"The report does not say whose CUDA {typed} is; torch's build for it is assumed.")
        else:
            notes.append(f"torch {torch} has no build for CUDA {typed}, so that is taken for the system's.")
    if environment.is_rocm:
        notes.append(
            "Swapped: a CPU build of torch in place of the reported ROCm build, which knowngood lacks."
        )
    own = {"python", "torch", "torchvision", "mmcv", *pins, *packages.compiled_distributions()}
    further = further_needs(environment.listed, versions, own, python, notes)
    return CellBlock(
        python=python and minor(python),
        torch=torch,
        torchvision=environment.torchvision and published("torchvision", environment.torchvision, notes),
        cuda="cpu" if environment.is_rocm else cuda,
        mmcv=pins.pop("mmcv", mmcv),
        packages=pins,
        further=further,
    )


def _newest(name: str, asked: str, known: Iterable[str], notes: list[str]) -> str:
    if not (fitting := nearest_first(None, SpecifierSet(asked).filter(known))):
        raise InputError(f"no known release of {name} is {asked}", "Name one version of it.")
    notes.append(f"The report asks for {name}{asked}; {fitting[0]} is the newest that fits.")
    return fitting[0]


def _torch_within(
    asked: str, environment: Environment, python: str | None, mmcv: str | None, notes: list[str]
) -> str:
    """The newest in the range that also suits the report's other versions, as far as any does."""
    releases = [it for it in facts.torch_releases() if it.released and it.version in SpecifierSet(asked)]
    needs = [
        _exactly("torchvision", environment.torchvision),
        _exactly("python", python),
        Dependency("torch", f"<={pairing.usual_torch(mmcv)}") if mmcv else None,
        _exactly("cuda", environment.cuda),
    ]
    releases = fitting_releases(releases, filter(None, needs))
    releases = [it for it in releases if it.variants] or releases
    return _newest("torch", asked, (release.version for release in releases), notes)


def _assumed_torch(environment: Environment, named: dict[str, str], wants: Wants) -> str:
    """The one that goes with torchvision or mmcv, or else the nearest that suits the fix and the rest."""
    releases = [it for it in facts.torch_releases() if it.released and it.pypi_variant and it.variants]
    for release in releases:
        if release.torchvision == environment.torchvision:
            return release.version
    for name, versions in wants.items():
        if name not in named and (fitting := _from_limit(versions, packages.get(name).releases)):
            named = {**named, name: fitting[0]}
    if mmcv := named.get("mmcv") or (nearest_stack(named, "2.1.2", {}) or {}).get("mmcv"):
        return pairing.usual_torch(mmcv)
    if not (wants or environment.cuda):
        raise InputError("the report names no version of torch, torchvision or mmcv", NO_VERSIONS_FIX)
    needs = [
        *(Dependency(name, str(wants.get(name, ""))) for name in ("torch", "cuda")),
        _exactly("cuda", environment.cuda),
        _exactly("python", environment.python),
        Dependency("python", str(wants.get("python", ""))),
    ]
    known = [release.version for release in fitting_releases(releases, filter(None, needs))]
    return (_from_limit(wants.get("torch", SpecifierSet()), known) or known)[0]


def _exactly(name: str, version: str | None) -> Dependency | None:
    if version is None:
        return None
    return Dependency(name, f"=={minor(version)}.*" if name == "python" else f"==={version}")


def _from_limit(versions: SpecifierSet, oldest_first: Iterable[str]) -> list[str]:
    """The releases in the range, nearest to its limit first, since the user's own lay just outside it."""
    inside = list(versions.filter(oldest_first))
    is_from_below = versions and all(clause.operator in (">=", ">") for clause in versions)
    return inside if is_from_below else inside[::-1]
