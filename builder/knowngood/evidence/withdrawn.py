"""The images that a faulty builder made, as ``withdrawn.toml`` lists them."""

import functools
from collections.abc import Mapping
from importlib import resources

import msgspec
import tomli
from packaging.specifiers import SpecifierSet

from knowngood.core.release import FIRST_VERSION
from knowngood.evidence.record import Image


class Withdrawal(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    builder: str
    reason: str
    when: dict[str, str] = {}


@functools.cache
def withdrawals() -> list[Withdrawal]:
    document = tomli.loads((resources.files(__package__) / "withdrawn.toml").read_text(encoding="utf-8"))
    return msgspec.convert(document.get("withdrawn", []), list[Withdrawal])


def why_withdrawn(image: Image, versions: Mapping[str, str]) -> str | None:
    builder = image.builder or FIRST_VERSION
    for entry in withdrawals():
        if _within(builder, entry.builder) and all(
            name in versions and _within(versions[name], allowed) for name, allowed in entry.when.items()
        ):
            return f"images that knowngood {builder} built are withdrawn: {entry.reason}"
    return None


def _within(version: str, allowed: str) -> bool:
    return SpecifierSet(allowed).contains(version, prereleases=True)
