"""Images to and from a registry, by digest. The engine does the talking, with Docker's own login."""

import contextlib
import re
from collections.abc import Callable, Iterable
from typing import Any

import docker
from docker.auth import resolve_repository_name
from docker.credentials import StoreError
from docker.errors import APIError, DockerException
from msgspec.structs import replace
from requests import RequestException

from knowngood.backends.building.tags import in_registry
from knowngood.backends.docker.client import engine_errors, inspect_image
from knowngood.backends.docker.images.engine import store_of
from knowngood.backends.oci import image_content
from knowngood.core.errors import HostError, InputError
from knowngood.evidence.record import Image

_HOST = r"(?:[a-zA-Z0-9](?:[a-zA-Z0-9.-]*[a-zA-Z0-9])?|\[[0-9a-fA-F:]+\])(?::[0-9]+)?"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REPOSITORY = re.compile(rf"(?:{_HOST}/)?{_PART}(?:/{_PART})*")
_PUSHED = re.compile(r"digest: (sha256:[0-9a-f]{64})")
_REFUSED = re.compile(r"unauthorized|denied|authentication required|no basic auth|forbidden", re.IGNORECASE)


def check_repository(repository: str) -> None:
    # The text is not repeated: a mistaken one may hold a password.
    if len(repository) > 255 or not _REPOSITORY.fullmatch(repository):
        raise InputError(
            "the registry must be a repository's name in lower case, with no scheme, login, tag or digest",
            "Write it as ghcr.io/team/images or localhost:5000/images, and log in with `docker login`.",
        )
    if "/" not in repository:
        raise InputError(
            f"{repository} is not a registry followed by a repository",
            f"Write it as HOST/NAME, or as USER/{repository} for Docker Hub.",
        )


def push_image(
    client: docker.DockerClient, image: Image, repository: str, cell_id: str, *, verified: bool = False
) -> Image:
    """Makes the repository hold this very content, and returns the image with its digest.

    Its tag is ``<cell id>-<start of the content hash>``. A ``verified`` image also takes over the tag
    ``<cell id>``. Nothing is sent if those tags already name ``image.pushed``.
    """
    check_repository(repository)
    tags = in_registry(image, cell_id, verified)
    if image.pushed and all(_digest_of(client, repository, tag) == image.pushed for tag in tags):
        return image

    local = store_of(client).id_of(image) or pull_image(client, image).id
    pushed = [_push(client, local, repository, tag) for tag in tags][-1]
    attributes = inspect_image(client, pushed)
    if attributes is None or image_content(attributes) != image.content:
        raise HostError(
            f"{pushed} is not the content that was to be pushed for {cell_id}",
            "Something moved the tag during the push. Try again.",
        )
    return replace(image, pushed=pushed)


def pull_image(client: docker.DockerClient, image: Image) -> Image:
    def pull(pushed: str) -> None:
        _transfer("pull", pushed, lambda: client.api.pull(pushed, stream=True, decode=True))

    return store_of(client).fetch(image, pull)


def is_in_registry(client: docker.DockerClient, image: Image) -> bool:
    try:
        client.api.inspect_distribution(str(image.pushed))  # type: ignore[no-untyped-call]
    except (DockerException, StoreError, RequestException):
        return False
    return True


def _digest_of(client: docker.DockerClient, repository: str, tag: str) -> str | None:
    """What the registry says that the tag names. If it will not say, a push finds out why."""
    with engine_errors(f"look up {repository}:{tag}"):
        try:
            found = client.api.inspect_distribution(f"{repository}:{tag}")  # type: ignore[no-untyped-call]
        except (DockerException, StoreError):
            return None
    return f"{repository}@{found['Descriptor']['digest']}"


def _push(client: docker.DockerClient, local: str, repository: str, tag: str) -> str:
    reference = f"{repository}:{tag}"
    with engine_errors(f"tag {reference}"):
        client.api.tag(local, repository, tag)
    try:
        said = _transfer("push", reference, lambda: client.api.push(reference, stream=True, decode=True))
        sent = f"{repository}@{said}" if said else None
        held = _digest_of(client, repository, tag)
        if sent is None or held != sent:
            raise HostError(
                f"after the push of {reference} the registry holds {held or 'no such tag'}, "
                f"and the engine sent {said or 'nothing'}",
                "Check that this login may also read the repository, and that nothing else writes this tag.",
            )
    except BaseException:
        _untag(client, reference)
        raise
    return sent


def _untag(client: docker.DockerClient, reference: str) -> None:
    with contextlib.suppress(HostError), engine_errors(f"untag {reference}"):
        attributes = inspect_image(client, reference)
        # Removing an image's last tag would remove the image.
        if attributes and len(attributes["RepoTags"]) > 1:
            client.api.remove_image(reference, noprune=True)


def _transfer(verb: str, reference: str, start: Callable[[], Iterable[dict[str, Any]]]) -> str | None:
    """Runs a push or a pull to its end, and returns the digest that a push reports."""
    digest = None
    with engine_errors(f"{verb} {reference}"):
        try:
            for event in start():
                if "error" in event or "errorDetail" in event:
                    raise _failure(verb, reference, event.get("error") or event["errorDetail"]["message"])
                if match := _PUSHED.search(event.get("status", "")):
                    digest = match[1]
        except APIError as error:
            raise _failure(verb, reference, str(error.explanation or error)) from error
        except (DockerException, StoreError) as error:
            raise HostError(
                f"cannot {verb} {reference}: {error}", "Check the credential helper in Docker's config.json."
            ) from error
    return digest


def _failure(verb: str, reference: str, why: str) -> HostError:
    registry, _ = resolve_repository_name(reference)
    fix = f"Check that the engine can reach {registry}."
    if _REFUSED.search(why):
        fix = f"Run `docker login {registry}` as a user who may {verb} there."
    return HostError(f"cannot {verb} {reference}: {why}", fix)
