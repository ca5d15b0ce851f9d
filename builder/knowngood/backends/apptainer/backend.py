"""The ``Backend`` for Apptainer. It cannot build a Dockerfile, so it takes its images from elsewhere."""

import contextlib
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from knowngood.backends import launch
from knowngood.backends.apptainer import sif
from knowngood.backends.docker.backend import DockerBackend
from knowngood.backends.docker.client import connect
from knowngood.backends.docker.lookup import look_up
from knowngood.backends.launch import Command, Mount
from knowngood.backends.local.runner import LocalBackend, tidy_on_interrupt
from knowngood.backends.local.sandbox import Sandbox, Scratch, in_container
from knowngood.backends.oci import Layout
from knowngood.core import redact
from knowngood.core.errors import HostError
from knowngood.core.model import Cell, Indexes, Pairs, is_sif
from knowngood.evidence.record import Image
from knowngood.recipe.stored import Recipe
from knowngood.trials.backend import Progress, Say
from knowngood.trials.found import Existing
from knowngood.trials.job import Job, Node
from knowngood.trials.plan import Subject


@contextlib.contextmanager
def open_apptainer(indexes: Indexes, say: Say, host: str | None = None) -> Iterator["ApptainerBackend"]:
    sif.program()
    with tidy_on_interrupt():
        yield ApptainerBackend(indexes, say, host)


@dataclass(frozen=True)
class InApptainer(Sandbox):
    program: str
    image: Path
    variables: Pairs = ()
    """An existing image's own. A check may print them, and a node of a cluster must know to hide them."""

    @contextlib.contextmanager
    def command(self, job: Job, node: Node, env: dict[str, str], scratch: Scratch) -> Iterator[Command]:
        redact.learn(env=self.variables)
        # --contain would hide as much, but leaves /dev/shm and /tmp too small for torch.
        flags = ["--pid", "--no-umask", "--no-mount=hostfs,cwd,tmp,bind-paths"]
        options = in_container(job, node, env, scratch)
        mounts = [Mount(scratch.tmp, "/tmp", writable=True), Mount(Path("/etc/hosts"), "/etc/hosts")]
        # Apptainer makes no mount point in a folder that is itself mounted.
        for path in map(Path, job.mounts):
            for inside, folder in (("/tmp", scratch.tmp), (launch.HOME, scratch.home)):
                if path.is_relative_to(inside):
                    point = folder / path.relative_to(inside)
                    point.parent.mkdir(parents=True, exist_ok=True)
                    point.mkdir() if path.is_dir() else point.touch()
        options = replace(options, home=scratch.home, mounts=[*mounts, *options.mounts])
        made = launch.command("apptainer", str(self.image), options, flags)
        yield made._replace(argv=[self.program, *made.argv[1:]])


class ApptainerBackend(LocalBackend):
    name = "apptainer"

    def __init__(self, indexes: Indexes, say: Say, host: str | None = None) -> None:
        super().__init__(host)
        self._indexes, self._say = indexes, say

    @cached_property
    def _docker(self) -> DockerBackend | None:
        try:
            return DockerBackend(connect(), self._indexes, self._say)
        except HostError:
            return None

    def _builder(self) -> DockerBackend:
        if self._docker is None:
            raise HostError(
                "Apptainer has no image for the cell, and there is no Docker engine here to build one",
                "Where there is one, run `knowngood export --out DIR`, and pass --images DIR here.",
            )
        return self._docker

    def announce(self, cells: Sequence[Cell], drop: bool) -> None:
        self._say(f"converted images go in {sif.path_of('').parent}")

    def find(self, recipe: Recipe, image: Image) -> Image | None:
        """An image on the engine is converted only when a test needs it."""
        if sif.path_of(image.content).exists():
            return image
        return self._docker.find(recipe, image) if self._docker else None

    def provide(self, recipe: Recipe, pushed: Image | None, progress: Progress) -> tuple[Image, float]:
        if pushed:
            began = time.monotonic()
            try:
                # Apptainer checks each layer against the digest, which the push tied to this content.
                sif.convert(pushed, lambda _: f"docker://{pushed.pushed}", progress)
                return replace(pushed, pushed=None), time.monotonic() - began
            except HostError as error:
                if self._docker is None:
                    raise
                progress.log(f"{error.message}; asking the engine instead\n")
        return self._builder().provide(recipe, pushed, progress)

    def existing(self, name: str, folder: Path, progress: Progress) -> Existing:
        if is_sif(name):
            return sif.of_file(name, folder, progress)
        return self._docker.existing(name, folder, progress) if self._docker else look_up(name)

    def load(self, layout: Path, image: Image, progress: Progress) -> Image | None:
        if not Layout(layout).holds(image.content):
            return None
        sif.convert(image, lambda work: sif.from_layout(Layout(layout), image, work), progress)
        return replace(image, pushed=None)

    def sandbox(self, subject: Subject, progress: Progress) -> Sandbox:
        image = subject.image
        assert image

        def from_engine(work: Path) -> str:
            if image.is_existing and image.pushed and self._docker is None:
                return f"docker://{image.pushed}"
            self._builder().save(image, work / "saved")
            return sif.from_layout(Layout(work / "saved"), image, work)

        file = sif.convert(image, from_engine, progress)
        return InApptainer(sif.program(), file, sif.variables_of(file) if image.is_existing else ())

    def tag(self, cell: Cell, wanted: Sequence[Image], may_stay: Collection[str]) -> str | None:
        return self._docker.tag(cell, wanted, may_stay) if self._docker else None

    def push(self, image: Image, registry: str, cell_id: str, is_best: bool, progress: Progress) -> Image:
        if self._docker is None:
            raise HostError("Apptainer cannot push the image", "Run `knowngood publish` where Docker has it.")
        return self._docker.push(image, registry, cell_id, is_best, progress)

    def discard(self, cell: Cell, image: Image) -> None:
        sif.path_of(image.content).unlink(missing_ok=True)
        if self._docker:
            self._docker.discard(cell, image)
            self._docker.store.free_layers()
