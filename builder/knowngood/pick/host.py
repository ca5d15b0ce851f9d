"""What ``pick`` asks of this host: its GPUs, and whether an image is still here."""

from functools import cached_property

import docker

from knowngood.engine.client import connect, image_content, inspect_image
from knowngood.errors import HostError, InputError
from knowngood.pick.choose import Choice
from knowngood.runner.machine import detect


def own_gpus() -> tuple[tuple[str, ...], str | None]:
    """The compute capabilities and the driver. A GPU that cannot be seen clearly is not taken for none."""
    machine = detect(None)
    if machine.no_gpu and machine.no_gpu.status == "error":
        raise HostError(machine.no_gpu.reason, "Name the GPU with --gpu and --driver.")
    for gpu in machine.gpus:
        if gpu.sm is None:
            raise InputError(f"the compute capability of {gpu.name} is unknown", "Give it as --gpu sm_86.")
    return tuple(dict.fromkeys(gpu.sm for gpu in machine.gpus if gpu.sm)), machine.driver


def own_driver(sm: str) -> str | None:
    """This host's driver, if it has such a GPU."""
    machine = detect(None)
    return machine.driver if any(gpu.sm == sm for gpu in machine.gpus) else None


class LocalImages:
    @cached_property
    def _client(self) -> docker.DockerClient:
        return connect()

    def lack(self, choice: Choice) -> str | None:
        """Why an image that was never pushed cannot be handed out."""
        attributes = inspect_image(self._client, choice.image)
        if attributes is None:
            return "its image is not on this host and was never pushed"
        if image_content(attributes) != choice.evidence[0].content:
            return f"{choice.image} is no longer the image that was tested"
        return None
