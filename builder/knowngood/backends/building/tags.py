"""The tags of a cell's images: ``knowngood:<cell id>-<content hash>`` and ``knowngood:<cell id>``."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from knowngood.backends.building import steps
from knowngood.backends.building.base import BOOTSTRAPPED
from knowngood.evidence.record import Image

REPOSITORY = "knowngood"
_LONGEST_TAG = 128
_EXACT = re.compile(r"(py\d.*)-[0-9a-f]{12}")


def plain_tag(cell_id: str) -> str:
    return f"{REPOSITORY}:{cell_id}"


def exact_tag(cell_id: str, content: str) -> str:
    return f"{plain_tag(cell_id)}-{content[:12]}"


def in_registry(image: Image, cell_id: str, is_best: bool) -> list[str]:
    """The tags that a push gives."""
    suffix = f"-{image.content[:12]}"
    return [cell_id[: _LONGEST_TAG - len(suffix)] + suffix, *([cell_id] if is_best else [])]


def is_step(tag: str) -> bool:
    return tag.startswith(f"{steps.REPOSITORY}:")


def own_tags(tags: Collection[str], labels: Mapping[str, Any] | None, digests: Collection[str]) -> list[str]:
    """Those of an image's tags that knowngood gave it, in a build or a push. Empty if it is not a cell's.

    The user may have added tags. An image that they built on one of ours inherits its labels.
    """
    pairs = [(tag.rpartition(":")[0], tag.rpartition(":")[2]) for tag in tags]
    exact = {name for repository, name in pairs if repository == REPOSITORY and _EXACT.fullmatch(name)}
    names = {*exact, *(name.rpartition("-")[0] for name in exact)}
    names.add((labels or {}).get("org.opencontainers.image.title", ""))
    # A push always gives the exact tag, and leaves a digest.
    pushed = {repository for repository, name in pairs if name in exact}
    repositories = {REPOSITORY, *(pushed & {digest.partition("@")[0] for digest in digests})}
    own = [
        f"{repository}:{name}" for repository, name in pairs if repository in repositories and name in names
    ]
    own += [tag for tag in tags if tag == BOOTSTRAPPED]
    # A cell's image is also the last of its steps.
    return [*sorted(own), *filter(is_step, tags)] if own else []
