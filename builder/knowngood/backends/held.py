"""Whether this host still holds an image that was tested. Each backend is imported only when it is asked."""

from functools import cached_property
from typing import TYPE_CHECKING

from knowngood.core.errors import HostError
from knowngood.core.model import Indexes
from knowngood.pick.choose import Choice

if TYPE_CHECKING:
    from knowngood.backends.building.engine import Engine


class LocalImages:
    def __init__(self, backend: str = "docker") -> None:
        self._backend = backend

    @cached_property
    def _engine(self) -> "Engine":
        if self._backend == "podman":
            from knowngood.backends.podman.engine import PodmanEngine

            return PodmanEngine()
        from knowngood.backends.docker.client import connect
        from knowngood.backends.docker.images.engine import DockerEngine

        return DockerEngine(connect(), Indexes())

    def lack(self, choice: Choice) -> str | None:
        """Why an image that was never pushed cannot be handed out."""
        from knowngood.backends.oci import image_content

        if self._backend == "apptainer" and sif_of(choice):
            return None
        try:
            attributes = self._engine.inspect(choice.image)
        except HostError:
            if self._backend != "apptainer":
                raise
            attributes = None  # Apptainer can take an image from Docker, but needs none.
        if attributes is None:
            return "its image is not on this host and was never pushed"
        if image_content(attributes) != choice.evidence[0].content:
            return f"{choice.image} is no longer the image that was tested"
        return None


def sif_of(choice: Choice) -> str | None:
    """The file that the image was converted to for Apptainer, if this host has it."""
    from knowngood.backends.apptainer.sif import path_of

    content = choice.evidence[0].content or ""
    return str(path_of(content)) if content.isalnum() and path_of(content).exists() else None


def reference(choice: Choice, backend: str) -> str:
    """What the backend's own command calls the image."""
    if backend != "apptainer":
        return choice.image
    return sif_of(choice) or (
        f"docker://{choice.image}" if choice.pushed else f"docker-daemon:{choice.image}"
    )
