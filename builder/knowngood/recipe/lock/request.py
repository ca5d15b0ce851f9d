"""Whether a lock still gives what the matrix file asks, although the planner would now choose otherwise."""

from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from knowngood.core.model import Cell, fingerprint
from knowngood.facts.gpus import runs_on
from knowngood.recipe.lock.model import Lock


def satisfies(lock: Lock, cell: Cell) -> bool:
    # The base image is not compared, because it is part of the cell's id.
    pythons = [pin.version for pin in lock.layer("python") if pin.name == "python"]
    return (
        any(version.startswith(f"{cell.python}.") for version in pythons)
        and other_version(cell, lock.versions(cell)) is None
        and _has_date(lock, cell)
        and (not cell.extensions or _has_ops(lock, cell))
        and cell.has_project(lock.own.asked)
        and {digest for _, digest in cell.trees} <= {pin.sha256 for pin in lock.layer("own")}
        and _has_kernels(lock, cell)
    )


def serves(lock: Lock, cell: Cell) -> bool:
    """Whether the lock was made for the cell, or would do all the same."""
    if lock.inputs != cell.inputs():
        return satisfies(lock, cell)
    return _has_kernels(lock, cell) and not _has_moved(lock, cell)


def why_untrusted(lock: Lock, cell: Cell) -> str | None:
    """Why a lock that version 0.2.0 made for this cell must be made again, although the cell is the same."""
    if _has_moved(lock, cell):
        return f"its lock is as of {lock.date}, and not of {cell.resolve_as_of} as its id says"
    if not cell.project or cell.has_project(lock.own.asked):
        return None
    # That version took every index for an extra one, and read none from a pyproject.toml.
    as_extra = replace(cell.project, replaces_pypi=False, index_of=())
    if lock.own.asked in [fingerprint(each)[:16] for each in (as_extra, replace(as_extra, indexes=()))]:
        return "its lock may hold a stranger's package from PyPI, in place of one from the project's index"
    return None


def _has_moved(lock: Lock, cell: Cell) -> bool:
    return cell.resolve_as_of[0].isdigit() and (lock.date or "") > cell.resolve_as_of


def _has_kernels(lock: Lock, cell: Cell) -> bool:
    """Whether what it builds is for the cell's GPUs. ``Cell.inputs`` covers that only for mmcv."""
    own, is_cpu = lock.own, "cpu" in (cell.ops, cell.cuda)
    if own.nvcc_image and own.nvcc_image != cell.nvcc_image:
        return False
    compiled = [(lock.pin_of(each).is_wheel, each.archs) for each in own.builds if each.kernels == "built"]
    if own.left_out or any(not is_wheel and not archs for is_wheel, archs in compiled):
        return is_cpu
    if any(is_wheel for is_wheel, _ in compiled) and cell.ops == "source" and lock.inputs != cell.inputs():
        return False
    if not any(archs for _, archs in compiled):
        return True
    if any(not is_wheel for is_wheel, _ in compiled) and (is_cpu or cell.ops == "prebuilt"):
        return False
    return own.targets == cell.targets or (
        bool(cell.targets) and all(_has_arch(archs, arch) for _, archs in compiled for arch in cell.targets)
    )


def _has_date(lock: Lock, cell: Cell) -> bool:
    return cell.resolve_as_of in ("era" if lock.date else "latest", lock.date)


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
    if compiles_cuda and "devel_image" not in cell.derived and lock.devel_image != cell.nvcc_image:
        return False
    if not cell.archs:
        # With no `gpus`, the ops must be for every GPU, and not only for those that were once named.
        return not compiles_cuda or lock.archs_asked == ()
    return all(_has_arch(lock.archs, arch) for arch in cell.archs)


def _has_arch(archs: tuple[str, ...], wanted: str) -> bool:
    if wanted.endswith("+PTX"):
        return wanted in archs
    return any(runs_on(arch.removesuffix("+PTX"), wanted) for arch in archs)
