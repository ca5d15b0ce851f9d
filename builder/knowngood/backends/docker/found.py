"""The image of ``check --image``, as a subject to test."""

import re

import docker
from msgspec.structs import replace

from knowngood.backends.docker.client import inspect_image
from knowngood.backends.docker.sandbox import run_node
from knowngood.backends.oci import as_existing
from knowngood.core.errors import HostError, InputError
from knowngood.trials.found import activated, read_image
from knowngood.trials.job import Node
from knowngood.trials.plan import Subject

_REFERENCE = re.compile(r"[\w\[][\w./:@\[\]-]*", re.ASCII)


def of_image(client: docker.DockerClient, reference: str, python: str | None) -> Subject:
    try:
        attributes = inspect_image(client, reference) if _REFERENCE.fullmatch(reference) else None
    except HostError as error:
        if "invalid reference format" not in error.message:
            raise
        attributes = None
    if attributes is None:
        raise InputError(
            f"the engine has no image {reference!r}", "`docker images` lists them; `docker pull` fetches one."
        )
    existing = as_existing(reference, attributes)
    image = replace(existing.image, tag=reference, pushed=None)
    interpreter, inventory = read_image(
        existing, python, lambda job: run_node(client, image.id, job, Node(), None), "--python"
    )
    return Subject("check", "", None, image, inventory.versions, kind="found", python=activated(interpreter))
