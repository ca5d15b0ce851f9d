"""The ``Backend`` for the engine that the ``docker`` command would use."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, cast

import docker
from msgspec.structs import replace

from knowngood.backends import leases
from knowngood.backends.docker import containers, leftovers, space
from knowngood.backends.docker.client import connect, engine_errors, inspect_image
from knowngood.backends.docker.images.engine import DockerEngine
from knowngood.backends.docker.machine import engine_machine
from knowngood.backends.docker.registry import pull_image, push_image
from knowngood.backends.docker.sandbox import run_node
from knowngood.backends.oci import Layout, image_content, learn_variables
from knowngood.backends.store import EngineBackend
from knowngood.core import processes
from knowngood.core.errors import HostError
from knowngood.core.model import Cell, Indexes, SmokeSettings
from knowngood.evidence.record import Image, Result
from knowngood.recipe.stored import Recipe
from knowngood.trials.backend import Progress, Say
from knowngood.trials.job import Job, Node
from knowngood.trials.machine import Machine, host_id
from knowngood.trials.nvidia import Gpu
from knowngood.trials.output import NodeOutput
from knowngood.trials.plan import Subject, Trial
from knowngood.trials.run import MOST_TRIES, run_together


@contextlib.contextmanager
def open_docker(indexes: Indexes, say: Say, host: str | None = None) -> Iterator["DockerBackend"]:
    """Clears what a killed run left behind, and leaves nothing behind itself."""
    backend = DockerBackend(connect(), indexes, say, host)
    if count := leftovers.sweep(backend.client):
        say(f"removed {count} containers and networks that an earlier run left")
    try:
        yield backend
        backend.store.free_layers()
    except BaseException:
        backend.stop()
        raise


class DockerBackend(EngineBackend):
    """``say`` gets the notes that concern the whole run. ``host`` is the user's name for this host."""

    def __init__(
        self, client: docker.DockerClient, indexes: Indexes, say: Say, host: str | None = None
    ) -> None:
        super().__init__(DockerEngine(client, indexes), indexes, say)
        self.client, self._host, self._say = client, host, say

    @cached_property
    def machine(self) -> Machine:
        machine = engine_machine(self.client)
        return replace(machine, id=host_id(self.name, self._host)) if self._host else machine

    def stop(self) -> None:
        """Ends this process's builds, and removes its containers and its leases on GPUs."""
        processes.stop_all()
        leftovers.stop_own(self.client)

    def announce(self, cells: Sequence[Cell], drop: bool) -> None:
        if forecast := space.forecast(self.client, [cell for cell in cells if not cell.image], drop):
            self._say(forecast)

    def find(self, recipe: Recipe, image: Image) -> Image | None:
        found, cell = super().find(recipe, image), recipe.cell
        with contextlib.suppress(HostError):
            if found and image.base != self.builder.base_digest(recipe):
                self._say(
                    f"{cell.id}: its image has another {cell.base_image}; --rebuild adds one on today's"
                )
        return found

    def fetch(self, image: Image) -> Image:
        return pull_image(self.client, image)

    def load(self, layout: Path, image: Image, progress: Progress) -> Image | None:
        if not Layout(layout).holds(image.content):
            return None
        if image.is_existing and (local := self.store.id_of(image)):
            return replace(image, id=local)
        progress.show("loading")
        Layout(layout).verify(image)
        with engine_errors(f"load {image.tag}"):
            for event in self.client.api.load_image(Layout(layout).archive(image)):  # type: ignore[no-untyped-call]
                if "error" in event:
                    raise HostError(f"the Docker engine refused to load {image.tag}: {event['error']}")
                if loaded := event.get("stream", "").partition("Loaded image ID: ")[2].strip():
                    image = replace(image, id=loaded)  # An existing image comes with no tag.
        return self.fetch(replace(image, pushed=None))

    def save(self, image: Image, layout: Path) -> None:
        """Adds the image to a folder in the OCI layout."""
        url = f"{self.client.api.base_url}/v{self.client.api.api_version}/images/{image.id}/get"
        # The engine sends nothing until it has gathered every layer.
        with (
            engine_errors(f"save {image.tag}"),
            self.client.api.get(url, stream=True, timeout=None) as answer,
        ):
            answer.raise_for_status()
            Layout(layout).add(image, cast(IO[bytes], answer.raw))

    def push(self, image: Image, registry: str, cell_id: str, is_best: bool, progress: Progress) -> Image:
        progress.show("pushing")
        return push_image(self.client, image, registry, cell_id, verified=is_best)

    def run_once(self, subject: Subject, job: Job, progress: Progress) -> NodeOutput:
        assert subject.image
        return run_node(self.client, subject.image.id, job, Node(), None)

    def test(
        self, subject: Subject, trial: Trial, smoke: SmokeSettings, folder: Path, log: Path, show: Say
    ) -> Result:
        tested = subject.image

        def prepare(job: Job) -> leases.Ready:
            nonlocal tested
            attributes = inspect_image(self.client, tested.id) if tested else None
            if tested is None or attributes is None:
                raise HostError("its image is not on this engine")
            learn_variables(attributes)
            # The result must name the content that really ran, whatever the subject claims.
            if (content := image_content(attributes)) != tested.content:
                tested = replace(tested, content=content, pushed=None)
            claim = containers.claim_on_gpus(self.client, attributes["Id"], MOST_TRIES * job.limit)
            return leases.Ready(lambda gpus: self.launch(attributes["Id"], job, gpus, log), claim)

        result = leases.run_with_gpus(prepare, subject, trial, smoke, folder, log, show)
        return replace(result, image=tested)

    def launch(
        self, image_id: str, job: Job, gpus: Sequence[Gpu], log: Path
    ) -> list[tuple[Node, NodeOutput]]:
        """Runs each node of the job in a container of its own, with its share of the GPUs."""

        def run(node: Node, has_peer_ended: Callable[[], bool] | None = None) -> tuple[Node, NodeOutput]:
            return node, run_node(self.client, image_id, job, node, log, has_peer_ended)

        if job.nodes == 1:
            return [run(Node(gpus=tuple(gpus)))]
        with containers.private_network(self.client, job.limit) as network:
            nodes = [Node(rank, share, network) for rank, share in enumerate(job.share_out(gpus))]
            return run_together(job, nodes, run)
