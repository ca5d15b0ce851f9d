"""Containers and networks that last for one ``with`` block, labelled with the process that owns them."""

import base64
import contextlib
import io
import json
import posixpath
import re
import tarfile
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import wait
from datetime import datetime
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, NotFound

from knowngood.backends import owners
from knowngood.backends.docker import leftovers
from knowngood.backends.docker.client import engine_errors
from knowngood.backends.leases import Claim
from knowngood.core import threads
from knowngood.core.errors import HostError
from knowngood.trials.nvidia import Gpu
from knowngood.trials.output import Exit

Files = Mapping[str, bytes | Path]
"""Relative names, each with its content or the file that holds it."""


class NameTaken(HostError):
    """Another container has that name."""


@contextlib.contextmanager
def container(
    client: docker.DockerClient,
    image: str,
    lifetime: float,
    *,
    name: str | None = None,
    host: Mapping[str, Any] | None = None,
    **options: Any,
) -> Iterator[str]:
    """The id of a new container, not yet started, with no capabilities and by default no network."""
    host_config = client.api.create_host_config(
        **{"network_mode": "none", **(host or {})},
        cap_drop=["ALL"],
        # The engine keeps none of the output: `run` reads it as it comes.
        log_config=docker.types.LogConfig(type="none"),
    )
    with leftovers.MAKING.going_on(), engine_errors("create a container"):
        try:
            made: str = client.api.create_container(
                image,
                name=name or f"knowngood-{uuid.uuid4().hex[:12]}",
                labels=owners.labels(lifetime),
                host_config=host_config,
                healthcheck={"test": ["NONE"]},
                use_config_proxy=False,
                **{"entrypoint": ["true"], "user": "65534", **options},
            )["Id"]
        except APIError as error:
            if name and error.status_code == 409:
                raise NameTaken(f"a container named {name} exists") from None
            raise
    try:
        yield made
    finally:
        with leftovers.removing(made):
            leftovers.remove_container(client, made)


def claim_on_gpus(client: docker.DockerClient, image: str, lifetime: float) -> Claim:
    """Makes a lease hold among all who use this engine, such as knowngoods that run in containers.

    The claim is a container that is named after the GPU and never started. The engine gives a name out once,
    and one whose owner died is swept like any other container.
    """

    def claim(gpu: Gpu, held: contextlib.ExitStack) -> bool:
        name = "knowngood-lease-" + re.sub(r"[^\w-]", "-", gpu.uuid)
        try:
            held.enter_context(container(client, image, lifetime, name=name))
        except NameTaken:
            return leftovers.sweep(client) > 0 and claim(gpu, held)
        return True

    return claim


@contextlib.contextmanager
def private_network(client: docker.DockerClient, lifetime: float) -> Iterator[str]:
    """The name of a new network with no way out."""
    name = f"knowngood-{uuid.uuid4().hex[:12]}"
    with leftovers.MAKING.going_on(), engine_errors("create a network"):
        client.api.create_network(name, internal=True, labels=owners.labels(lifetime))
    try:
        yield name
    finally:
        with leftovers.removing(name):
            client.api.remove_network(name)


def put_files(client: docker.DockerClient, target: str, folder: str, files: Files) -> None:
    """Copies files into a container, owned by root and readable by all, whatever their modes are here."""
    with tempfile.TemporaryFile() as archive:
        with tarfile.open(fileobj=archive, mode="w") as tar:
            parents = {str(parent) for name in files for parent in Path(name).parents} - {"."}
            for parent in sorted(parents):
                entry = tarfile.TarInfo(parent)
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
                tar.addfile(entry)
            for name, source in files.items():
                entry = tarfile.TarInfo(name)
                if isinstance(source, Path) and source.stat().st_mode & 0o100:
                    entry.mode = 0o755
                with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as stream:
                    entry.size = stream.seek(0, io.SEEK_END)
                    stream.seek(0)
                    tar.addfile(entry, stream)
        archive.seek(0)
        with engine_errors("copy files into a container"):
            client.api.put_archive(target, folder, archive)


def put_shared_folder(client: docker.DockerClient, target: str, parent: str, name: str) -> None:
    """Makes a folder in a container that any user can write to. One that is there keeps its files."""
    entry = tarfile.TarInfo(name)
    entry.type, entry.mode = tarfile.DIRTYPE, 0o777
    with engine_errors("make a folder in a container"):
        client.api.put_archive(target, parent, entry.tobuf() + bytes(2 * tarfile.BLOCKSIZE))


def read_file(client: docker.DockerClient, source: str, path: str) -> bytes:
    """A small file of a container. Empty if it is missing, or not a plain file."""
    with engine_errors(f"read {path} in a container"):
        try:
            chunks, _ = client.api.get_archive(source, path)
        except NotFound:
            return b""
        archive = io.BytesIO(b"".join(chunks))
    with tarfile.open(fileobj=archive) as tar:
        entry = tar.getmember(posixpath.basename(path))
        stream = tar.extractfile(entry) if entry.isfile() else None
        return stream.read() if stream else b""


def modified_at(client: docker.DockerClient, source: str, path: str) -> float:
    """The time at which a file or folder of a container last changed. It is not read."""
    url = f"{client.api.base_url}/v{client.api.api_version}/containers/{source}/archive"
    with engine_errors("look at a mount"):
        answer = client.api.head(url, params={"path": path})
        answer.raise_for_status()
    stamp = json.loads(base64.b64decode(answer.headers["X-Docker-Container-Path-Stat"]))["mtime"]
    # Python reads no nanoseconds.
    fraction = re.search(r"\.\d+", stamp)
    whole = datetime.strptime(re.sub(r"\.\d+", "", stamp), "%Y-%m-%dT%H:%M:%S%z")
    return whole.timestamp() + float(fraction[0] if fraction else 0)


def run(
    client: docker.DockerClient,
    target: str,
    on_output: Callable[[bytes, bytes], None],
    reason_to_stop: Callable[[], str | None],
) -> Exit:
    """Starts a container and hands on its stdout and stderr, until it ends or there is a reason to end it."""
    with engine_errors("attach to a container"):
        stream = client.api.attach(target, stream=True, demux=True)

    def read() -> None:
        for out, err in stream:
            on_output(out or b"", err or b"")

    reader = threads.start(read)
    stopped = None
    try:
        with engine_errors("start a container"):
            client.api.start(target)
        while not reader.done() and not (stopped := reason_to_stop()):
            threads.pause()
            wait([reader], 0.2)
        with engine_errors("report on a container"):
            if stopped:
                with contextlib.suppress(APIError):  # It has just ended by itself.
                    client.api.kill(target)
            client.api.wait(target, timeout=60)
            wait([reader], 10)
            state = client.api.inspect_container(target)["State"]
    finally:
        with contextlib.suppress(OSError, AttributeError, docker.errors.DockerException):
            stream.close()
    return Exit(state["ExitCode"], state["OOMKilled"], stopped)
