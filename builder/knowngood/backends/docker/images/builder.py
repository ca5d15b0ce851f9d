"""Building a recipe step by step, so that a layer which several cells share is made once."""

import tempfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from pathlib import Path

import docker
from msgspec.structs import replace

from knowngood.backends.docker import storage
from knowngood.backends.docker.client import engine_errors, image_content, inspect_image
from knowngood.backends.docker.images import base, buildx, cache, claims, steps
from knowngood.backends.docker.images.output import BuildOutput
from knowngood.backends.docker.images.steps import Base, StepImage
from knowngood.core import net, processes, redact, threads
from knowngood.core.errors import HostError
from knowngood.core.files import scratch_dir
from knowngood.core.model import LABEL, Indexes
from knowngood.core.release import VERSION
from knowngood.evidence.record import Image
from knowngood.recipe.render import build_stages, render
from knowngood.recipe.render.steps import SCRATCH, BaseImage, Configure, Run
from knowngood.recipe.stored import Recipe
from knowngood.trials.backend import Say

REPOSITORY = "knowngood"


class Builder:
    """Thread-safe. ``say`` gets the notes that concern the whole run."""

    def __init__(self, client: docker.DockerClient, indexes: Indexes, say: Say) -> None:
        self._client = client
        self._indexes = indexes
        self._say = say
        self._secrets = buildx.Secrets(indexes)
        self._bases: dict[str, str] = {}
        self._finding_base = threading.Lock()

    def base_digest(self, recipe: Recipe) -> str:
        return base.digest_of(self._client, self._base(recipe.cell.base_image))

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
            self.make([last], show, log)
            return self._tag(last.tag, recipe.cell.id, base_digest)

    def export_wheel(self, recipe: Recipe, target: Path, show: Say, log: Say) -> None:
        """Writes the wheels that the recipe compiles into ``target``. Each is a stage on an empty base."""
        for wheel in self.steps(recipe, show).values():
            if wheel.stage.parent == SCRATCH:
                with claims.using(step.tag for step in wheel.with_all_needs()):
                    self.make(wheel.needs, show, log)
                    self._buildx(wheel, f'type=local,"dest={target}"', show, log)

    def steps(self, recipe: Recipe, show: Say) -> dict[str, StepImage]:
        """The last step of each stage of the recipe, once the images that they start from are here."""
        if render(recipe.cell, recipe.lock) != recipe.files:
            raise HostError("another knowngood rendered the recipe", "Install the same one on every node.")
        if recipe.lock.devel_image:
            show(f"fetching {recipe.lock.devel_image}")
            base.ensure_image(self._client, recipe.lock.devel_image)
        return steps.link(build_stages(recipe.cell, recipe.lock), self._find_base)

    def make(self, wanted: Sequence[StepImage], show: Say, log: Say) -> None:
        """Puts these steps on the engine. A missing step starts as soon as those that it needs are done."""
        started: dict[StepImage, Future[object]] = {}

        def work(step: StepImage, needs: list[Future[object]]) -> None:
            _finish(needs)
            self._make_one(step, show, log)

        def start(step: StepImage) -> Future[object]:
            if step in started:
                return started[step]
            if inspect_image(self._client, step.tag):
                log(f"{step.tag} is on the engine\n")
                started[step] = Future()
                started[step].set_result(None)
            else:
                started[step] = threads.start(work, step, [start(each) for each in step.needs])
            return started[step]

        _finish([start(step) for step in wanted])

    def _make_one(self, step: StepImage, show: Say, log: Say) -> None:
        if step.stage.activity:
            show(step.stage.activity)
        with claims.making(step.tag):
            if inspect_image(self._client, step.tag):
                log(f"{step.tag} was built for another cell\n")
                return
            output = f"type=docker,name={step.tag}"
            if not storage.is_containerd(self._client):
                self._buildx(step, output, show, log)
                return
            # This store compresses each layer, which at the usual level takes longer than making it.
            self._buildx(step, f"{output},compression=gzip,compression-level=1", show, log)
            # It also unpacks a copy of its own, so BuildKit's would double the disk.
            cache.prune(self._client, (each for each in cache.own_records(self._client) if each.is_layer))

    def _find_base(self, image: BaseImage) -> Base:
        if image == SCRATCH:
            return Base(image.reference, image.reference)
        tag = self._base(image.reference)
        return Base(tag, base.digest_of(self._client, tag))

    def _base(self, named: str) -> str:
        with self._finding_base:
            if named not in self._bases:
                self._bases[named] = base.ensure_base(self._client, named, self._indexes, self._say)
            return self._bases[named]

    def _buildx(self, step: StepImage, output: str, show: Say, log: Say) -> None:
        for need in step.needs:
            # As by `docker image prune --all`. BuildKit would look for it on Docker Hub.
            if not inspect_image(self._client, need.tag):
                raise HostError(f"the step {need.tag} was removed during the build", "Run again.")
        with tempfile.TemporaryDirectory(dir=scratch_dir()) as name:
            folder = Path(name)
            command = [
                *(*buildx.ensure_buildx(self._indexes), "build", "--progress=plain", f"--output={output}"),
                # Proxies and mirrors are reached as the host reaches them.
                *("--network=host", "--allow=network.host"),
                *self._secrets.flags(folder),
                str(_write_context(folder / step.stage.name, step.context())),
            ]
            net.with_retries(lambda: self._run(command, step, show, log))

    def _run(self, command: list[str], step: StepImage, show: Say, log: Say) -> None:
        output = BuildOutput()

        def take(line: str) -> None:
            line = redact.hide(line)
            # Steps run side by side and share the log, so each line says which one it is from.
            log(f"{step.stage.name} | {line}")
            if progress := output.read(line):
                show(f"{step.stage.activity}, {progress} files")

        # After the export BuildKit only writes its history, which fails if the cache is pruned meanwhile.
        if processes.run(command, take, buildx.environment()) and not output.is_exported:
            with engine_errors("go on with a build"):
                self._client.ping()
            raise output.blame(step.step.failure if isinstance(step.step, Run) else None)

    def _tag(self, built: str, cell_id: str, base_digest: str) -> Image:
        attributes = inspect_image(self._client, built)
        if attributes is None:
            raise HostError("the image was removed as soon as it was built")
        content = image_content(attributes)
        exact = f"{cell_id}-{content[:12]}"
        with engine_errors("tag the image"):
            for tag in (exact, cell_id):
                self._client.api.tag(built, REPOSITORY, tag)
        tag = f"{REPOSITORY}:{exact}"
        return Image(tag, attributes["Id"], content, attributes["Size"], base_digest, builder=VERSION)


def _finish(outcomes: Sequence[Future[object]]) -> None:
    """Raises the first error, but only when all have ended: they write to the cell's log."""
    wait(outcomes)
    for outcome in outcomes:
        outcome.result()


def _write_context(folder: Path, files: Mapping[str, bytes]) -> Path:
    folder.mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)
        (folder / name).chmod(0o644)  # The mode is part of BuildKit's cache key, and umasks differ.
    return folder
