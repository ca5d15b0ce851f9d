"""knowngood's images on an engine: finding, providing and removing them, alike for Docker and Podman."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from knowngood.backends.building import claims, steps, tags
from knowngood.backends.building.base import ensure_image
from knowngood.backends.building.builder import Builder
from knowngood.backends.building.engine import Engine
from knowngood.backends.building.foundation import foundation_of
from knowngood.backends.oci import as_existing, image_content
from knowngood.core.errors import HostError, NotRunnable
from knowngood.core.model import Cell, Indexes, is_sif
from knowngood.evidence.record import Image
from knowngood.recipe.stored import Recipe
from knowngood.trials.backend import Backend, ImageGone, Progress, Say
from knowngood.trials.found import Existing

Layers = tuple[str, ...]


class ImageStore:
    """It removes only what knowngood tagged. The label is not enough: an image built on ours inherits it."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._dropped: list[Layers] = []

    def id_of(self, image: Image, references: Iterable[str | None] = ()) -> str | None:
        """The id under which the engine has this very content. By default every name of it is tried."""
        for reference in filter(None, references or (image.id, image.tag, image.pushed)):
            attributes = self.engine.inspect(reference)
            if attributes and image_content(attributes) == image.content:
                return str(attributes["Id"])
        return None

    def fetch(self, image: Image, pull: Callable[[str], object]) -> Image:
        """Makes the engine hold the content under ``image.tag``, and returns the image with its id here."""
        if (local := self.id_of(image)) is None:
            if image.pushed is None:
                raise ImageGone(f"{image.tag} is gone from this engine or has changed, and was never pushed")
            pull(image.pushed)
            if (local := self.id_of(image, [image.pushed])) is None:
                raise HostError(f"{image.pushed} does not hold the content that was recorded for {image.tag}")
        if not image.is_existing:
            self.engine.tag(local, image.tag)
        return replace(image, id=local)

    def move_plain_tag(self, cell_id: str, wanted: Sequence[Image], may_stay: Collection[str]) -> str | None:
        """As ``Backend.tag``."""
        named = self.engine.inspect(tags.plain_tag(cell_id))
        if named and (content := image_content(named)) in may_stay:
            return content
        for image in wanted:
            if local := self.id_of(image, [image.tag]):
                # It may have been built under the cell's former id, and own_tags goes by the exact tag.
                for tag in (tags.exact_tag(cell_id, image.content), tags.plain_tag(cell_id)):
                    self.engine.tag(local, tag)
                return image.content
        return None

    def own_images(self) -> list[list[str]]:
        """The tags of each of our images."""
        return [own for image in self.engine.labelled() if (own := _own_tags(image, image["Labels"]))]

    def own_steps(self) -> list[str]:
        return [
            tag for image in self.engine.labelled() for tag in image["RepoTags"] or () if tags.is_step(tag)
        ]

    def spare_steps(self) -> dict[str, Layers]:
        """The steps that are no part of any cell's image, so that removing them frees space."""
        kept = [self._layers(own[0]) for own in self.own_images()]
        every = {tag: self._layers(tag) for tag in self.own_steps()}
        return {tag: layers for tag, layers in every.items() if not any(_stands_on(k, layers) for k in kept)}

    def size(self, names: Collection[str]) -> int:
        """The bytes that the images with these tags take together, with shared layers counted once."""
        images = [each for each in self.engine.labelled() if set(each["RepoTags"] or ()) & set(names)]
        sizes = {self._layers(each["Id"]): each["Size"] for each in images}

        def beneath(layers: Layers) -> int:
            return max((sizes.get(layers[:depth], 0) for depth in range(len(layers))), default=0)

        return sum(size - beneath(layers) for layers, size in sizes.items())

    def untag(self, names: Iterable[str]) -> list[str]:
        """An image goes with its last tag. Returns the tags that a container still holds on to."""
        return [name for name in names if not self.engine.remove(name)]

    def drop(self, image: Image) -> None:
        """Tag by tag, so that the image stays if the user has a tag on it. Its steps stay for now."""
        if not image.is_existing and (attributes := self.engine.inspect(image.tag)):
            self._dropped.append(tuple(attributes["RootFS"]["Layers"]))
            self.untag(_own_tags(attributes, attributes["Config"].get("Labels")))
            if (left := self.engine.inspect(attributes["Id"])) and not left["RepoTags"]:
                self.untag([attributes["Id"]])  # One that was pulled is also named by its digest.

    def free_layers(self) -> None:
        """Removes the dropped images' steps, but not those of Debian's packages, which every cell needs."""
        if not self._dropped:
            return
        spare = self.spare_steps()
        released = [
            layers
            for tag, layers in spare.items()
            if not tag.startswith(f"{steps.REPOSITORY}:system-")
            and any(_stands_on(image, layers) for image in self._dropped)
        ]
        with self.engine.releasing_layers():
            for tag, layers in spare.items():
                # A compile stands on the image's torch, but is no part of the image.
                if any(_stands_on(layers, lower) for lower in released):
                    with claims.if_unused(tag) as is_unused:
                        self.untag([tag] if is_unused else [])
        self._dropped.clear()

    def _layers(self, reference: str) -> Layers:
        attributes = self.engine.inspect(reference)
        return tuple(attributes["RootFS"]["Layers"]) if attributes else ()


def _own_tags(image: Mapping[str, Any], labels: Mapping[str, str] | None) -> list[str]:
    return tags.own_tags(image.get("RepoTags") or (), labels, image.get("RepoDigests") or ())


def _stands_on(upper: Layers, lower: Layers) -> bool:
    return upper[: len(lower)] == lower


class EngineBackend(Backend):
    """A backend that builds images. Whoever opens one calls ``store.free_layers`` at the end."""

    def __init__(self, engine: Engine, indexes: Indexes, say: Say) -> None:
        self.store = ImageStore(engine)
        self.builder = Builder(engine, indexes, say)
        self._last_discarded: Cell | None = None

    def fetch(self, image: Image) -> Image:
        """``ImageStore.fetch``, with this engine's way to pull."""
        raise NotImplementedError

    def begin(self, cell: Cell) -> None:
        self.builder.begin(cell)

    def find(self, recipe: Recipe, image: Image) -> Image | None:
        local = self.store.id_of(image, [image.tag])
        return replace(image, id=local, pushed=None) if local else None

    def provide(self, recipe: Recipe, pushed: Image | None, progress: Progress) -> tuple[Image, float]:
        # The layers of discarded images are kept only for as long as the next cell can share them.
        if self._last_discarded and _torch_build(self._last_discarded) != _torch_build(recipe.cell):
            self.store.free_layers()
        began = time.monotonic()
        if pushed:
            progress.show("pulling")
            try:
                return replace(self.fetch(pushed), pushed=None), time.monotonic() - began
            except HostError as error:
                progress.log(f"{error.message}; building it instead\n")
        image = self.builder.build(recipe, progress.show, progress.log)
        if recipe.lock.from_paths():
            last = self.builder.steps(recipe, progress.show)["image"]
            image = replace(image, foundation=foundation_of(self.store.engine, image.id, last, recipe.lock))
        return image, time.monotonic() - began

    def existing(self, name: str, folder: Path, progress: Progress) -> Existing:
        if is_sif(name):
            raise NotRunnable("a SIF file is tested only under Apptainer", "Pass --backend apptainer.")
        engine = self.store.engine
        # As with `docker run`, a name that is here is not pulled again, which could move the user's tag.
        if (attributes := engine.inspect(name)) is None:
            progress.show("pulling")
            ensure_image(engine, name)
            attributes = engine.inspect(name)
        if attributes is None:
            raise HostError(f"the image {name} was removed during the run")
        return as_existing(name, attributes)

    def tag(self, cell: Cell, wanted: Sequence[Image], may_stay: Collection[str]) -> str | None:
        return self.store.move_plain_tag(cell.id, wanted, may_stay)

    def discard(self, cell: Cell, image: Image) -> None:
        self._last_discarded = cell
        self.store.drop(image)


def _torch_build(cell: Cell) -> tuple[str | None, ...]:
    return cell.cuda, cell.torch, cell.python
