"""The images that a faulty builder made, as ``withdrawn.toml`` lists them."""

import functools
from collections.abc import Mapping
from importlib import resources

import msgspec
import tomli

from knowngood.core.release import FIRST_VERSION
from knowngood.evidence.record import Image
from knowngood.facts.packages import Rule, is_in_range


class Withdrawal(Rule, frozen=True, kw_only=True):
    builder: str


@functools.cache
def withdrawals() -> list[Withdrawal]:
    document = tomli.loads((resources.files(__package__) / "withdrawn.toml").read_text(encoding="utf-8"))
    return msgspec.convert(document.get("withdrawn", []), list[Withdrawal])


def why_withdrawn(image: Image, versions: Mapping[str, str]) -> str | None:
    builder = image.builder or FIRST_VERSION
    for entry in withdrawals():
        if is_in_range(builder, entry.builder) and entry.applies(versions):
            return f"images that knowngood {builder} built are withdrawn: {entry.reason}"
    return None
