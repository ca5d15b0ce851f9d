"""What a run pushes: the images that the table shows as working."""

from knowngood.core.model import Plan
from knowngood.evidence.history import History
from knowngood.evidence.record import Image
from knowngood.evidence.table import row_of
from knowngood.evidence.verdict import Ask, verdict


def needs_push(plan: Plan, history: History, image: Image, registry: str) -> bool:
    """Whether this very image is proven, and has not yet been pushed to the registry as such."""
    pushed = (result.image for result in history.current if result.stage == "push" and result.image)
    if any(it.content == image.content and str(it.pushed).startswith(f"{registry}@") for it in pushed):
        return False
    return verdict(row_of(plan, history), Ask(content=image.content)).works


def is_best_proven(plan: Plan, history: History, image: Image) -> bool:
    """Whether the cell's own tag should name it. A rebuild must not take that tag from a GPU-proven image."""
    return row_of(plan, history).image == history.reference(image)
