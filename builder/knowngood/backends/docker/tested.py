"""Whether this host's engine still holds an image that was tested."""

from functools import cached_property
from typing import TYPE_CHECKING

from knowngood.evidence.choose import Choice

if TYPE_CHECKING:
    import docker


class LocalImages:
    """Imports the Docker SDK, which is slow to load, only when it is needed."""

    @cached_property
    def _client(self) -> "docker.DockerClient":
        from knowngood.backends.docker.client import connect

        return connect()

    def lack(self, choice: Choice) -> str | None:
        """Why an image that was never pushed cannot be handed out."""
        from knowngood.backends.docker.client import image_content, inspect_image

        attributes = inspect_image(self._client, choice.image)
        if attributes is None:
            return "its image is not on this host and was never pushed"
        if image_content(attributes) != choice.evidence[0].content:
            return f"{choice.image} is no longer the image that was tested"
        return None
