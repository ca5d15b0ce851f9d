"""Building a recipe step by step, so that a layer which several cells share is made once."""

import itertools
import re
import tempfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path

from msgspec.structs import replace

from knowngood.backends.building import base, claims, steps, tags
from knowngood.backends.building.engine import Engine, Secrets
from knowngood.backends.building.steps import Base, StepImage
from knowngood.backends.oci import image_content
from knowngood.core import net, threads
from knowngood.core.errors import HostError
from knowngood.core.files import scratch_dir
from knowngood.core.model import LABEL, Cell, Indexes
from knowngood.core.release import VERSION
from knowngood.evidence.record import Image
from knowngood.recipe.lock.make import system_packages
from knowngood.recipe.render import build_stages, render
from knowngood.recipe.render.actions import COMPILED
from knowngood.recipe.render.stages import first_stages
from knowngood.recipe.render.steps import SCRATCH, BaseImage, Configure, Run
from knowngood.recipe.stored import Recipe
from knowngood.trials.backend import Say

_EXPORTING = re.compile(r"#\d+ exporting to ")


class Builder:
    """Thread-safe. ``say`` gets the notes that concern the whole run."""

    def __init__(self, engine: Engine, indexes: Indexes, say: Say) -> None:
        self._engine = engine
        self._indexes = indexes
        self._say = say
        self._secrets = Secrets(indexes)
        self._bases: dict[str, str] = {}
        self._finding_base = threading.Lock()
        self._early_logs: dict[str, list[str]] = {}

    def begin(self, cell: Cell) -> None:
        """Starts on the base image and the steps that need no lock. ``build`` repeats any that fail."""
        lines = self._early_logs[cell.id] = []

        def work() -> None:
            first = list(steps.link(first_stages(cell, system_packages(cell)), self._find_base).values())
            with claims.using(step.tag for last in first for step in last.with_all_needs()):
                self.make(first, lambda _: None, lines.append)

        threads.start(work)

    def base_digest(self, recipe: Recipe) -> str:
        return base.digest_of(self._engine, self._base(recipe.cell.base_image))

    def build(self, recipe: Recipe, show: Say, log: Say) -> Image:
        last = self.steps(recipe, show)["image"]
        base_digest = self.base_digest(recipe)
        # The Dockerfile cannot hold these labels: it is part of the recipe, and the base depends on the host.
        labels = {
            LABEL: "image",
            f"{LABEL}.recipe": recipe.hash,
            "org.opencontainers.image.revision": recipe.hash,
            "org.opencontainers.image.base.digest": base_digest,
        }
        assert isinstance(last.step, Configure)
        labelled = replace(last.step, labels=(*last.step.labels, *labels.items()))
        last = StepImage(last.stage, labelled, last.parent, last.sources)
        with claims.using(step.tag for step in last.with_all_needs()):
            try:
                self.make([last], show, log)
            finally:
                log("".join(self._early_logs.pop(recipe.cell.id, ())))
            return self._tag(last.tag, recipe.cell.id, base_digest)

    def export_wheel(self, recipe: Recipe, target: Path, show: Say, log: Say) -> None:
        """Writes the wheels that the recipe compiles into ``target``. Each is a stage on an empty base."""
        for wheel in self.steps(recipe, show).values():
            if wheel.stage.parent == SCRATCH:
                with claims.using(step.tag for step in wheel.with_all_needs()):
                    self.make(wheel.needs, show, log)
                    self._build(wheel, target, show, log)

    def steps(self, recipe: Recipe, show: Say) -> dict[str, StepImage]:
        """The last step of each stage of the recipe, once the images that they start from are here."""
        if render(recipe.cell, recipe.lock) != recipe.files:
            raise HostError("another knowngood rendered the recipe", "Install the same one on every node.")
        for image in filter(None, {recipe.lock.devel_image, recipe.lock.own.nvcc_image}):
            show(f"fetching {image}")
            base.ensure_image(self._engine, image)
        return steps.link(build_stages(recipe.cell, recipe.lock), self._find_base, recipe.carried)

    def make(self, wanted: Sequence[StepImage], show: Say, log: Say) -> None:
        """Puts these steps on the engine. A missing step starts as soon as those that it needs are done."""
        missing, numbers = self._missing(wanted, log), itertools.count(1)
        started: dict[StepImage, Future[object]] = {}

        def work(step: StepImage, needs: list[Future[object]]) -> None:
            threads.finish(needs)
            place = f"step {next(numbers)} of {len(missing)}"
            self._make_one(step, lambda doing: show(f"{doing}, {place}"), log)

        for step in missing:
            started[step] = threads.start(
                work, step, [started[each] for each in step.needs if each in started]
            )
        threads.finish([*started.values()])

    def _missing(self, wanted: Sequence[StepImage], log: Say) -> list[StepImage]:
        """The steps to make, each after those that it needs."""
        seen: set[StepImage] = set()
        missing = []

        def visit(step: StepImage) -> None:
            if step in seen:
                return
            seen.add(step)
            if self._engine.inspect(step.tag):
                log(f"{step.tag} is on the engine\n")
                return
            for each in step.needs:
                visit(each)
            missing.append(step)

        for step in wanted:
            visit(step)
        return missing

    def _make_one(self, step: StepImage, show: Say, log: Say) -> None:
        if step.stage.activity:
            show(step.stage.activity)
        with claims.making(step.tag):
            if self._engine.inspect(step.tag):
                log(f"{step.tag} was built meanwhile\n")
                return
            self._build(step, step.tag, show, log)

    def _find_base(self, image: BaseImage) -> Base:
        if image == SCRATCH:
            return Base(image.reference, image.reference)
        tag = self._base(image.reference)
        return Base(tag, base.digest_of(self._engine, tag))

    def _base(self, named: str) -> str:
        with self._finding_base:
            if named not in self._bases:
                self._bases[named] = base.ensure_base(self._engine, named, self._indexes, self._say)
            return self._bases[named]

    def _build(self, step: StepImage, output: str | Path, show: Say, log: Say) -> None:
        for need in step.needs:
            # As by `docker image prune --all`. The engine would look for it on Docker Hub.
            if not self._engine.inspect(need.tag):
                raise HostError(f"the step {need.tag} was removed during the build", "Run again.")

        def take(line: str) -> None:
            # Steps run side by side and share the log, so each line says which one it is from.
            log(f"{step.stage.name} | {line}")
            if progress := COMPILED.search(line):
                show(f"{step.stage.activity}, {progress[1]} files")
            elif step.stage.activity and _EXPORTING.match(line):
                show(f"{step.stage.activity}, storing the layer")

        failure = step.step.failure if isinstance(step.step, Run) else None
        with tempfile.TemporaryDirectory(dir=scratch_dir()) as name:
            secrets = self._secrets.write(Path(name), step.secrets)
            context = _write_context(Path(name, step.stage.name), step.context())
            net.with_retries(lambda: self._engine.build(context, output, secrets, take, failure))

    def _tag(self, built: str, cell_id: str, base_digest: str) -> Image:
        attributes = self._engine.inspect(built)
        if attributes is None:
            raise HostError("the image was removed as soon as it was built")
        content = image_content(attributes)
        tag = tags.exact_tag(cell_id, content)
        self._engine.tag(built, tag)
        return Image(tag, attributes["Id"], content, attributes["Size"], base_digest, builder=VERSION)


def _write_context(folder: Path, files: Mapping[str, bytes]) -> Path:
    folder.mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)
        (folder / name).chmod(0o644)  # The mode is part of BuildKit's cache key, and umasks differ.
    return folder
