"""The OpenMMLab releases that accept each other and lie nearest to those of a report."""

from collections.abc import Mapping
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from knowngood import facts

Wants = Mapping[str, SpecifierSet]
_ABOVE_MMCV = ("mmrotate", "mmsegmentation", "mmdet")
"""mmrotate comes before mmdet, which it constrains."""


@cache
def nearest_first(
    versions: tuple[str, ...], target: str | None, allowed: SpecifierSet | None = None
) -> list[str]:
    """The allowed versions: those of the target's major release first. With no target, newest first."""
    ordered = sorted(
        (each for each in set(versions) if allowed is None or allowed.contains(each, prereleases=True)),
        key=Version,
    )
    if target is None:
        return sorted(
            ordered, key=lambda each: (not Version(each).is_prerelease, Version(each)), reverse=True
        )
    goal = Version(target)
    place = sum(Version(each) < goal for each in ordered)

    def distance(index: int) -> tuple[object, ...]:
        version = Version(ordered[index])
        apart = (version.major != goal.major, version.release[:2] != goal.release[:2])
        return version != goal, version.is_prerelease, *apart, abs(index - place)

    return [ordered[index] for index in sorted(range(len(ordered)), key=distance)]


def nearest_stack(reported: Mapping[str, str], torch: str, wants: Wants) -> dict[str, str] | None:
    """mmcv gives way before the packages that the user's code imports. ``None`` if nothing fits."""
    names = [name for name in _ABOVE_MMCV if name in wants or _is_covered(name, reported.get(name))]
    if "mmrotate" in names and "mmdet" not in names:
        names.append("mmdet")
    mmcv = reported.get("mmcv")
    if not names and "mmcv" not in wants and (mmcv is None or not _is_among(mmcv, facts.mmcv_releases())):
        return {name: reported[name] for name in ("mmcv", "mmengine") if name in reported}

    stacks = (
        _on(each, names, reported, wants)
        for each in nearest_first(facts.mmcv_releases(), mmcv, wants.get("mmcv"))
    )

    def cost(stack: dict[str, str]) -> tuple[object, ...]:
        changed = sum(reported.get(name, stack[name]) != stack[name] for name in names)
        other_generation = mmcv is not None and Version(mmcv).major != Version(stack["mmcv"]).major
        # A package that only the fix brings in stays as near as it can to the fix's limit.
        added = [Version(stack[name]) for name in names if name in wants]
        return changed, other_generation, not _is_documented(stack["mmcv"], torch), added

    return min(filter(None, stacks), key=cost, default=None)


def _on(mmcv: str, names: list[str], reported: Mapping[str, str], wants: Wants) -> dict[str, str] | None:
    stack = {"mmcv": mmcv}
    limits = dict(wants)
    for name in names:
        known = [*facts.bounded_versions(name), *filter(None, [reported.get(name)])]
        if name in reported and not _is_covered(name, reported[name]):
            known.remove(reported[name])
        target = reported.get(name) or ("0" if name in wants else None)
        for version in nearest_first(tuple(known), target, limits.get(name)):
            bounds = facts.bounds(name, version)
            if mmcv in bounds.get("mmcv", SpecifierSet(prereleases=True)):
                stack[name] = version
                limits.update({key: limits.get(key, spec) & spec for key, spec in bounds.items()})
                break
        else:
            return None
    engine = reported.get("mmengine")
    if engine and engine in limits.get("mmengine", SpecifierSet(prereleases=True)):
        stack["mmengine"] = engine
    return stack


def _is_covered(name: str, version: str | None) -> bool:
    """Releases older than the data have no wheel: they compile their own CUDA ops."""
    return version is not None and Version(version) >= Version(facts.bounded_versions(name)[0])


def _is_among(version: str, known: tuple[str, ...]) -> bool:
    return Version(known[0]) <= Version(version) <= Version(known[-1])


def _is_documented(mmcv: str, torch: str) -> bool:
    """Whether OpenMMLab built this mmcv for this torch, and so whether it is likely to compile."""
    release = facts.torch_release(torch)
    listed = "1.7.1" if mmcv == "1.7.2" else mmcv
    if Version(torch) >= Version("2.1"):
        return mmcv == "1.7.2" or Version(mmcv) >= Version("2.1")
    return bool(
        release and any(facts.has_mmcv_wheel(listed, torch, facts.cuda_of(v)) for v in release.variants)
    )
