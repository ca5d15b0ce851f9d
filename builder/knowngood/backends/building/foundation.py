"""The part of an image that an edit of the user's own packages leaves as it is."""

from knowngood.backends.building.engine import Engine
from knowngood.backends.building.steps import StepImage
from knowngood.backends.oci import image_content
from knowngood.core.model import fingerprint
from knowngood.recipe.lock.model import Lock


def foundation_of(engine: Engine, image_id: str, last: StepImage, lock: Lock) -> str | None:
    """As ``Image.foundation``, from the layers that the engine really holds. ``last`` made the image."""
    sources = {pin.file for pin in lock.from_paths()}
    below: object = last
    while isinstance(below, StepImage) and any(sources & it.carried.keys() for it in below.with_all_needs()):
        below = below.parent
    if below is last or not isinstance(below, StepImage):
        return None
    whole, lower = engine.inspect(image_id), engine.inspect(below.tag)
    if not whole or not lower:
        return None
    layers = lower["RootFS"]["Layers"]
    if whole["RootFS"]["Layers"][: len(layers)] != layers:  # That step was made again since.
        return None
    return fingerprint([image_content(whole | {"RootFS": lower["RootFS"]}), lock.content_but_for_edits()])
