"""What a node does for the driver: each task uses the Docker backend, on the node's own engine."""

import os
import tempfile
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from filelock import FileLock
from msgspec import Struct
from msgspec.structs import replace

from knowngood.backends import leases, network, nodes
from knowngood.backends.docker import containers, leftovers
from knowngood.backends.docker.client import connect, inspect_image
from knowngood.backends.docker.images.engine import store_of
from knowngood.backends.docker.machine import engine_machine
from knowngood.backends.docker.registry import is_in_registry, pull_image, push_image
from knowngood.backends.docker.sandbox import run_node
from knowngood.backends.ray.worker import Worker
from knowngood.core.errors import HostError
from knowngood.core.files import cache_dir, scratch_dir
from knowngood.core.release import VERSION
from knowngood.evidence.record import Host, Image, Problem
from knowngood.recipe.stored import Recipe
from knowngood.trials.job import Job, Node
from knowngood.trials.machine import Machine
from knowngood.trials.output import NodeOutput

UNVERIFIED = "unverified"
"""Starts the tag of an image that was pushed only so that other nodes can test it."""


class PackedJob(Struct, frozen=True):
    """A job with the content of its files, for a node that cannot read the driver's."""

    job: Job
    executable: frozenset[str]
    data: dict[str, str | None]

    @classmethod
    def of(cls, job: Job) -> "PackedJob":
        paths = {name: source for name, source in job.files.items() if isinstance(source, Path)}
        files = job.files | {name: path.read_bytes() for name, path in paths.items()}
        executable = frozenset(name for name, path in paths.items() if path.stat().st_mode & 0o100)
        return cls(replace(job, files=files), executable, nodes.data_of(job))

    def unpack(self, folder: Path) -> Job:
        self.job.learn_secrets()
        nodes.require_same_data(self.job, self.data)
        files = dict(self.job.files)
        for number, name in enumerate(self.executable):
            content, path = files[name], folder / str(number)
            assert isinstance(content, bytes)
            path.write_bytes(content)
            path.chmod(0o700)
            files[name] = path
        return replace(self.job, files=files)


def describe(version: str, gpu_count: int) -> tuple[Machine, str]:
    """The node's machine, with the GPUs that Ray may hand out, and the id of its boot."""
    if version != VERSION:
        raise HostError(f"it has knowngood {VERSION}, and the driver has {version}")
    # Ray may hide the GPUs from a task that asked for none. The process began with the node's own setting.
    began_with = Path("/proc/self/environ").read_text(errors="replace").split("\0")
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    os.environ.update(e.partition("=")[::2] for e in began_with if e.startswith("CUDA_VISIBLE_DEVICES="))
    client = connect()
    leftovers.sweep(client)
    machine = engine_machine(client)
    if machine.gpus and not gpu_count:
        machine = replace(machine, no_gpu=Problem("not-run", "no GPU: Ray was started with none"))
    return replace(machine, gpus=machine.gpus[:gpu_count]), network.boot_id()


def in_registry(image: Image) -> bool:
    return is_in_registry(connect(), image)


def on_engine(image: Image) -> bool:
    return inspect_image(connect(), image.tag) is not None


def tag(cell_id: str, wanted: Sequence[Image], may_stay: Collection[str]) -> None:
    store_of(connect()).move_plain_tag(cell_id, wanted, may_stay)


def drop(image: Image) -> None:
    if on_engine(image):
        # An engine lists its cache for one caller at a time.
        with FileLock(cache_dir("locks") / "drop.lock"):
            store = store_of(connect())
            store.drop(image)
            store.free_layers()


def provide(worker: Worker, recipe: Recipe, pushed: Image | None, registry: str) -> tuple[Image, float]:
    """``Backend.provide``, and then a push, so that the other nodes can test the image."""
    began, client = time.monotonic(), worker.backend.client
    try:
        image = _fetch(worker, pushed) if pushed else None
    except HostError as error:
        image = None
        worker.progress.log(f"{error.message}; building it instead\n")
    image = image or worker.backend.provide(recipe, None, worker.progress)[0]
    worker.progress.show("pushing, to be tested")
    with _transferring(image):
        image = push_image(client, image, registry, f"{UNVERIFIED}-{recipe.cell.id}")
        # Without this name the image goes with its own tags, on --drop or `clean`.
        tags = (inspect_image(client, image.id) or {}).get("RepoTags") or ()
        worker.backend.store.untag([tag for tag in tags if tag.startswith(f"{registry}:{UNVERIFIED}-")])
    return image, time.monotonic() - began


def push(worker: Worker, image: Image, registry: str, cell_id: str, is_best: bool) -> Image:
    image = _fetch(worker, image)
    with _transferring(image):
        return worker.backend.push(image, registry, cell_id, is_best, worker.progress)


def prepare(worker: Worker, image: Image, host: Host, count: int, share: bool, lifetime: float) -> None:
    """Fetches the image and takes ``count`` GPUs of the host's kind, from those that Ray gave the worker."""
    worker.image = _fetch(worker, image).id
    if not count:
        return
    given = [gpu for gpu in worker.backend.machine.gpus if (gpu.name, gpu.sm) == (host.gpu, host.sm)]
    if len(given) < count:
        raise HostError(f"Ray gave the test {len(given)} of the {count} {host.gpu} that it needs")
    if share:
        worker.gpus = tuple(given[:count])
    else:
        worker.progress.show("waiting for GPUs")
        claim = containers.claim_on_gpus(worker.backend.client, worker.image, lifetime)
        worker.gpus = worker.held.enter_context(leases.lease(given, count, claim))


def run_whole(worker: Worker, packed: PackedJob) -> Sequence[tuple[Node, NodeOutput]]:
    with tempfile.TemporaryDirectory(dir=scratch_dir()) as folder:
        return worker.backend.launch(worker.image, packed.unpack(Path(folder)), worker.gpus, worker.log)


def free_port(_: Worker) -> int:
    return network.free_port()


def run_part(worker: Worker, packed: PackedJob, node: Node, address: str) -> tuple[Node, NodeOutput]:
    """One node of a job whose other nodes are on other machines."""
    node = replace(node, gpus=worker.gpus)
    with tempfile.TemporaryDirectory(dir=scratch_dir()) as folder:
        job = packed.unpack(Path(folder))
        job = replace(job, env=network.environment(address) | job.env)
        return node, run_node(
            worker.backend.client, worker.image, job, node, worker.log, worker.should_stop.is_set
        )


def _transferring(image: Image) -> FileLock:
    """Workers of one node take turns, since each removes names that another is about to look up."""
    return FileLock(cache_dir("locks") / f"transfer-{image.content[:16]}.lock")


def _fetch(worker: Worker, image: Image) -> Image:
    with _transferring(image):
        if absent := not any(inspect_image(worker.backend.client, name) for name in (image.id, image.tag)):
            worker.progress.show("pulling")
            worker.progress.log(f"pulling {image.pushed}\n")
        image = pull_image(worker.backend.client, image)
        if absent and image.pushed:
            worker.backend.store.untag([image.pushed])  # Or this name would keep the image after --drop.
    return image
