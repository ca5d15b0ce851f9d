"""What a node does for the driver: each step calls the code of a local run, on the node's own engine."""

import importlib.metadata
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from docker.credentials import StoreError
from docker.errors import DockerException
from filelock import FileLock
from msgspec import Struct
from msgspec.structs import replace
from requests import RequestException

from knowngood.backends.docker import leases, leftovers
from knowngood.backends.docker.client import connect, inspect_image
from knowngood.backends.docker.images.builder import Builder
from knowngood.backends.docker.images.housekeeping import Dropper, untag
from knowngood.backends.docker.registry import pull_image, push_image
from knowngood.backends.docker.sandbox import run_node
from knowngood.backends.ray import network
from knowngood.backends.ray.worker import Worker
from knowngood.core import redact
from knowngood.core.errors import HostError
from knowngood.core.files import cache_dir, scratch_dir
from knowngood.core.model import Indexes
from knowngood.evidence.record import Host, Image, Problem
from knowngood.recipe.stored import Recipe
from knowngood.trials.job import Job, Node
from knowngood.trials.machine import Machine, detect
from knowngood.trials.output import Ending
from knowngood.trials.run import run_nodes

UNVERIFIED = "unverified"
"""Starts the tag of an image that was pushed only so that other nodes can test it."""


class Parcel(Struct, frozen=True):
    """A job with the content of its files, for a node that cannot read the driver's."""

    job: Job
    executable: frozenset[str]

    @classmethod
    def of(cls, job: Job) -> "Parcel":
        paths = {name: source for name, source in job.files.items() if isinstance(source, Path)}
        files = job.files | {name: path.read_bytes() for name, path in paths.items()}
        executable = frozenset(name for name, path in paths.items() if path.stat().st_mode & 0o100)
        return cls(replace(job, files=files), executable)

    def unpack(self, folder: Path) -> Job:
        redact.learn(
            env=self.job.env.items()
        )  # This node writes the log of the checks, which may print them.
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
    if (own := importlib.metadata.version("knowngood")) != version:
        raise HostError(f"it has knowngood {own}, and the driver has {version}")
    # Ray may hide the GPUs from a task that asked for none. The process began with the node's own setting.
    began_with = Path("/proc/self/environ").read_bytes().decode(errors="replace").split("\0")
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    os.environ.update(e.partition("=")[::2] for e in began_with if e.startswith("CUDA_VISIBLE_DEVICES="))
    client = connect()
    leftovers.sweep(client)
    machine = detect(client)
    if machine.gpus and not gpu_count:
        machine = replace(machine, no_gpu=Problem("not-run", "no GPU: Ray was started with none"))
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return replace(machine, gpus=machine.gpus[:gpu_count]), boot


def is_in_registry(image: Image) -> bool:
    try:
        connect().api.inspect_distribution(str(image.pushed))  # type: ignore[no-untyped-call]
    except (DockerException, StoreError, RequestException):
        return False
    return True


def is_on_engine(image: Image) -> bool:
    return inspect_image(connect(), image.tag) is not None


def drop(image: Image) -> None:
    if is_on_engine(image):
        with FileLock(
            cache_dir("locks") / "drop.lock"
        ):  # An engine lists its cache for one caller at a time.
            dropper = Dropper(connect())
            dropper.drop(image)
            dropper.free_layers()


def supply(worker: Worker, recipe: Recipe, indexes: Indexes, known: Image | None, registry: str) -> Image:
    """Puts an image of the recipe into the registry: the known one if it can still be had, or a new one."""
    image = None
    if known:
        try:
            image = _fetch(worker, known)
        except HostError as error:
            worker.write(f"{error.message}; building it instead\n")
    if image is None:
        image = Builder(worker.client, indexes, worker.notes.append).build(recipe, worker.show, worker.write)
    worker.show("pushing, to be tested")
    name = f"{UNVERIFIED}-{recipe.cell.id}"
    with _transferring(image):
        image = push_image(worker.client, image, registry, name)
        # Without this name the image goes with its own tags, on --drop or `clean`.
        tags = (inspect_image(worker.client, image.id) or {}).get("RepoTags") or ()
        untag(worker.client, [tag for tag in tags if tag.startswith(f"{registry}:{UNVERIFIED}-")])
    return image


def promote(worker: Worker, image: Image, registry: str, cell_id: str, is_best: bool) -> Image:
    """Gives an image that passed the tags that a local run would."""
    image = _fetch(worker, image)
    worker.show("pushing")
    with _transferring(image):
        return push_image(worker.client, image, registry, cell_id, verified=is_best)


def prepare(worker: Worker, image: Image, host: Host, count: int, share: bool, lifetime: float) -> None:
    """Fetches the image and takes ``count`` GPUs of the host's kind, from those that Ray gave the worker."""
    worker.image = _fetch(worker, image).id
    if not count:
        return
    given = [gpu for gpu in detect(worker.client).gpus if (gpu.name, gpu.sm) == (host.gpu, host.sm)]
    if len(given) < count:
        raise HostError(f"Ray gave the test {len(given)} of the {count} {host.gpu} that it needs")
    if share:
        worker.gpus = tuple(given[:count])
    else:
        worker.show("waiting for GPUs")
        lease = leases.lease(worker.client, worker.image, given, count, lifetime)
        worker.gpus = worker.held.enter_context(lease)


def run_whole(worker: Worker, parcel: Parcel) -> Sequence[tuple[Node, Ending]]:
    with tempfile.TemporaryDirectory(dir=scratch_dir()) as folder:
        return run_nodes(worker.client, worker.image, parcel.unpack(Path(folder)), worker.gpus, worker.log)


def free_port(_: Worker) -> int:
    return network.free_port()


def run_part(worker: Worker, parcel: Parcel, node: Node, address: str) -> tuple[Node, Ending]:
    """One node of a job whose other nodes are on other machines."""
    node = replace(node, gpus=worker.gpus)
    with tempfile.TemporaryDirectory(dir=scratch_dir()) as folder:
        job = parcel.unpack(Path(folder))
        job = replace(job, env=network.environment(address) | job.env)
        return node, run_node(worker.client, worker.image, job, node, worker.log, worker.called_off.is_set)


def _transferring(image: Image) -> FileLock:
    """Workers of one node take turns, since each removes names that another is about to look up."""
    return FileLock(cache_dir("locks") / f"transfer-{image.content[:16]}.lock")


def _fetch(worker: Worker, image: Image) -> Image:
    with _transferring(image):
        if absent := not any(inspect_image(worker.client, name) for name in (image.id, image.tag)):
            worker.show("pulling")
            worker.write(f"pulling {image.pushed}\n")
        image = pull_image(worker.client, image)
        if absent and image.pushed:
            untag(worker.client, [image.pushed])  # As a name it would outlast the image's tags.
    return image
