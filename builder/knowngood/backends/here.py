"""What ``pick`` asks of this host: its GPUs, and whether an image is still here."""

import os
from functools import cached_property
from typing import TYPE_CHECKING

from knowngood.core.errors import HostError, InputError, NotRunnable
from knowngood.evidence.choose import Choice
from knowngood.trials.nvidia import find_gpus, visible

if TYPE_CHECKING:
    import docker


def own_gpus() -> tuple[tuple[str, ...], str | None]:
    """The compute capabilities and the driver. A GPU that cannot be seen clearly is not taken for none."""
    try:
        found, driver = find_gpus()
    except NotRunnable:
        return (), None
    except HostError as error:
        raise HostError(error.message, "Name the GPU with --gpu and --driver.") from None
    gpus = visible(found, os.environ.get("CUDA_VISIBLE_DEVICES"))
    for gpu in gpus:
        if gpu.sm is None:
            raise InputError(f"the compute capability of {gpu.name} is unknown", "Give it as --gpu sm_86.")
    return tuple(dict.fromkeys(gpu.sm for gpu in gpus if gpu.sm)), driver if gpus else None


def own_driver(sm: str) -> str | None:
    """This host's driver, if it has such a GPU."""
    try:
        sms, driver = own_gpus()
    except (HostError, InputError):
        return None
    return driver if sm in sms else None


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
