"""Limits that no package's metadata states: known bad pairs, and OpenMMLab's import-time checks."""

import functools
from collections.abc import Mapping
from importlib import resources

import msgspec
import tomli
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from knowngood import facts

_BOUNDED = ("mmdet", "mmrotate", "mmsegmentation")


class _Rule(msgspec.Struct, forbid_unknown_fields=True):
    when: dict[str, str]
    reason: str
    limit: list[str] = []
    add: list[str] = []
    build: bool = False
    version: int = 0

    def applies(self, pinned: Mapping[str, str]) -> bool:
        return all(
            name in pinned and SpecifierSet(versions).contains(pinned[name], prereleases=True)
            for name, versions in self.when.items()
        )


@functools.cache
def _rules() -> dict[str, list[_Rule]]:
    text = (resources.files(__package__) / "traps.toml").read_text()
    return msgspec.convert(tomli.loads(text), dict[str, list[_Rule]])


def additions(pinned: Mapping[str, str], build: bool = False) -> list[str]:
    return [name for r in _rules()["trap"] if r.build == build and r.applies(pinned) for name in r.add]


def limits(pinned: Mapping[str, str], build: bool = False) -> list[str]:
    found = [limit for r in _rules()["trap"] if r.build <= build and r.applies(pinned) for limit in r.limit]
    for package in _BOUNDED:
        if package in pinned:
            bounds = facts.bounds(package, pinned[package])
            found += [f"{name}{versions}" for name, versions in bounds.items() if name != "mmcv"]
        elif "mmcv" in pinned:
            found += [
                f"{package}!={version}"
                for version in facts.bounded_versions(package)
                if not facts.bounds(package, version)
                .get("mmcv", SpecifierSet())
                .contains(pinned["mmcv"], True)
            ]
    return [limit for limit in found if Requirement(limit).name not in pinned]


def gcc(pinned: Mapping[str, str], cuda: str | None) -> int:
    version = next(rule.version for rule in _rules()["gcc"] if rule.applies(pinned))
    toolkit = facts.toolkit(cuda) if cuda else None
    return min(version, toolkit.max_gcc) if toolkit else version
