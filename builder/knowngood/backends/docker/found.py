"""An image that knowngood did not build, as a subject to test."""

import re

import docker

from knowngood.backends.docker.client import inspect_image
from knowngood.backends.docker.sandbox import run_sandboxed
from knowngood.backends.oci import image_content
from knowngood.core import redact
from knowngood.core.errors import HostError, InputError
from knowngood.evidence.record import Image
from knowngood.trials.found import PROBE_SECONDS, first_with_torch
from knowngood.trials.job import Node
from knowngood.trials.output import Capture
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
    image = Image(reference, attributes["Id"], image_content(attributes), attributes.get("Size", 0))
    own = (attributes.get("Config") or {}).get("Env") or ()
    redact.learn(env=[each.partition("=")[::2] for each in own])  # A check inherits them, and may print them.
    candidates: list[tuple[str, ...]] = [(python,)] if python else [("python",), ("python3",)]
    # Some images activate their environment in their entrypoint.
    if entrypoint := (attributes.get("Config") or {}).get("Entrypoint"):
        candidates.append((*entrypoint, python or "python"))
    return first_with_torch(
        candidates,
        lambda command: run_sandboxed(
            client, image.id, command, Node(), {}, {}, PROBE_SECONDS, Capture(None)
        ),
        image,
        "Name the interpreter with --python. The tests do not run as root, so it cannot lie under /root.",
    )
