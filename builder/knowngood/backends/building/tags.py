"""The tags of a cell's images: ``knowngood:<cell id>-<content hash>`` and ``knowngood:<cell id>``."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from knowngood.backends.building import steps
from knowngood.backends.building.base import BOOTSTRAPPED
from knowngood.backends.building.engine import Engine
from knowngood.backends.oci import image_content
from knowngood.evidence.record import Image

REPOSITORY = "knowngood"
_EXACT = re.compile(r"(py\d.*)-[0-9a-f]{12}")


def plain_tag(cell_id: str) -> str:
    return f"{REPOSITORY}:{cell_id}"


def exact_tag(cell_id: str, content: str) -> str:
    return f"{plain_tag(cell_id)}-{content[:12]}"


def move_plain_tag(
    engine: Engine, cell_id: str, wanted: Sequence[Image], may_stay: Collection[str]
) -> str | None:
    """``Backend.tag`` for one engine."""
    named = engine.inspect(plain_tag(cell_id))
    if named and (content := image_content(named)) in may_stay:
        return content
    for image in wanted:
        attributes = engine.inspect(image.tag)
        if attributes and image_content(attributes) == image.content:
            # The image may have been built under the cell's former id, and own_tags goes by the exact tag.
            for tag in (exact_tag(cell_id, image.content), plain_tag(cell_id)):
                engine.tag(attributes["Id"], tag)
            return image.content
    return None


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
