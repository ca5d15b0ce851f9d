"""Whether a lock still gives what the matrix file asks, although the planner would now choose otherwise."""

from packaging.version import InvalidVersion, Version

from knowngood.core.model import Cell
from knowngood.facts.gpus import runs_on
from knowngood.recipe.lock.model import Lock


def satisfies(lock: Lock, cell: Cell) -> bool:
    # The base image is not compared, because it is part of the cell's id.
    pythons = [pin.version for pin in lock.layer("python") if pin.name == "python"]
    return (
        any(version.startswith(f"{cell.python}.") for version in pythons)
        and other_version(cell, lock.versions(cell)) is None
        and cell.resolve_as_of in ("era" if lock.date else "latest", lock.date)
        and (not cell.extensions or _has_ops(lock, cell))
    )


def other_version(cell: Cell, versions: dict[str, str]) -> str | None:
    """The first package that is absent from ``versions``, or not at the version that the user named."""
    torchvision = "auto" if cell.torchvision and "torchvision" in cell.derived else cell.torchvision
    extensions = {each.name: each.version for each in cell.extensions}
    named = {"torch": cell.torch, "torchvision": torchvision, **extensions, "cuda": cell.cuda}
    for name, wanted in (*named.items(), ("python", cell.python), *cell.packages):
        found = versions.get(name)
        if wanted is None or found == wanted:
            continue
        if found is None or not (wanted == "auto" or _same(name, wanted, found)):
            return name
    return None


def _same(name: str, wanted: str, found: str) -> bool:
    try:
        return (name == "python" and found.startswith(f"{wanted}.")) or Version(wanted) == Version(found)
    except InvalidVersion:
        return False


def _has_ops(lock: Lock, cell: Cell) -> bool:
    if "mmcv_ops" not in cell.derived and lock.mmcv_ops != cell.mmcv_ops:
        return False
    compiles_cuda = lock.mmcv_ops == "source"
    if compiles_cuda and "devel_image" not in cell.derived and lock.devel_image != cell.devel_image:
        return False
    if not cell.archs:
        # With no `gpus`, the ops must be for every GPU, and not only for those that were once named.
        return not compiles_cuda or lock.archs_asked == ()
    return all(_has_arch(lock.archs, arch) for arch in cell.archs)


def _has_arch(archs: tuple[str, ...], wanted: str) -> bool:
    if wanted.endswith("+PTX"):
        return wanted in archs
    return any(runs_on(arch.removesuffix("+PTX"), wanted) for arch in archs)
