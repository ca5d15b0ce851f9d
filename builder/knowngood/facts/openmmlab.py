"""mmcv's releases and prebuilt wheels, and the ranges that the packages above it assert at import."""

from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from knowngood.facts.cuda import variant
from knowngood.facts.tables import items, minor, rows

NEED_MMCV = ("mmdet", "mmrotate", "mmsegmentation")


@cache
def _bounds() -> dict[str, dict[str, dict[str, str]]]:
    table: dict[str, dict[str, dict[str, str]]] = {}
    for row in rows("openmmlab_bounds"):
        specs = {name: row[f"{name}_spec"] for name in ("mmcv", "mmengine", "mmdet") if row[f"{name}_spec"]}
        table.setdefault(row["package"], {})[row["version"]] = specs
    return table


@cache
def _specifier(text: str) -> SpecifierSet:
    return SpecifierSet(text, prereleases=True)


def bounds(package: str, version: str) -> dict[str, SpecifierSet]:
    """What the release demands of mmcv, mmengine and mmdet. Empty if unknown."""
    return {name: _specifier(spec) for name, spec in _bounds().get(package, {}).get(version, {}).items()}


def bounded_versions(package: str) -> list[str]:
    """The releases that the data covers, oldest first."""
    return list(_bounds().get(package, ()))


@cache
def _wheels() -> dict[tuple[str, str], tuple[str, ...]]:
    return {(row["mmcv"], row["torch"]): items(row["variants"]) for row in rows("mmcv_wheels")}


def has_mmcv_wheel(mmcv: str, torch: str, cuda: str) -> bool:
    """Whether OpenMMLab documents one. An undocumented wheel may still exist."""
    return variant(cuda) in _wheels().get((mmcv, minor(torch)), ())


@cache
def mmcv_releases() -> tuple[str, ...]:
    """The releases on PyPI from 1.0 on, oldest first."""
    listed = {mmcv for mmcv, _ in _wheels()}
    # The wheel list names one release that PyPI lacks, and lacks one that PyPI has.
    return tuple(sorted(listed - {"1.3.2"} | {"1.7.2"}, key=Version))
