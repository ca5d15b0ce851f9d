"""The removal of containers and networks whose owner is gone."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import wait

import docker
from docker.errors import APIError

from knowngood.backends.docker.client import engine_errors
from knowngood.backends.owners import OWNER, is_abandoned, owner
from knowngood.core import threads
from knowngood.core.errors import HostError

_STOP_SECONDS = 7.0

MAKING = threads.Activity()
"""Goes around each call that makes something, so that ``stop_own`` does not miss it."""
_unremoved: set[str] = set()


def remove_container(client: docker.DockerClient, container: str) -> None:
    """Returns once it is gone, also when someone else is removing it."""
    with engine_errors("remove a container"):
        for _ in range(100):
            try:
                return client.api.remove_container(container, v=True, force=True)
            except APIError as error:
                if error.status_code == 404:
                    return None
                if "already in progress" not in str(error):
                    raise
            time.sleep(0.1)
    raise HostError(f"the Docker engine is stuck removing the container {container[:12]}")


def _remove(client: docker.DockerClient, label: str, should_go: Callable[[Mapping[str, str]], bool]) -> int:
    removed = 0
    with engine_errors("list containers and networks"):
        containers = client.api.containers(all=True, filters={"label": label})
        # What runs goes first, so that a GPU's lease and a volume outlast the test that uses them.
        for container in sorted(containers, key=lambda each: each["State"] == "created"):
            if container["Id"] in _unremoved or should_go(container["Labels"]):
                with contextlib.suppress(HostError):
                    remove_container(client, container["Id"])
                    removed += 1
        for network in client.api.networks(filters={"label": label}):
            if network["Name"] in _unremoved or should_go(network["Labels"]):
                with contextlib.suppress(APIError):
                    client.api.remove_network(network["Id"])
                    removed += 1
    return removed


def sweep(client: docker.DockerClient) -> int:
    """Removes the containers and networks whose owning process is dead, and counts them."""
    return _remove(client, OWNER, is_abandoned)


@contextlib.contextmanager
def removing(what: str) -> Iterator[None]:
    """What the engine fails to remove now, a later sweep does, even while this process lives."""
    try:
        with engine_errors(f"remove {what}"):
            yield
    except HostError:
        _unremoved.add(what)


def stop_own(client: docker.DockerClient) -> None:
    """Removes all that this process owns and lets it make no more. It does not wait for a stuck engine."""
    threads.STOPPED.set()

    def clear() -> None:
        with contextlib.suppress(HostError):
            MAKING.wait_for_end(_STOP_SECONDS / 2)
            _remove(client, f"{OWNER}={owner()}", lambda _: True)

    wait([threads.start(clear)], _STOP_SECONDS)
