"""Who owns a container or a network, and the removal of those whose owner is gone."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import wait
from pathlib import Path

import docker
from docker.errors import APIError

from knowngood.backends.docker.client import engine_errors
from knowngood.core import threads
from knowngood.core.errors import HostError
from knowngood.core.model import LABEL
from knowngood.trials.machine import machine_id

OWNER = f"{LABEL}.owner"
EXPIRES = f"{LABEL}.expires"

_STOP_SECONDS = 7.0

MAKING = threads.Activity()
"""Goes around each call that makes something, so that ``stop_own`` does not miss it."""
_unremoved: set[str] = set()


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""


def _place() -> list[str]:
    """The machine, the boot and the namespace in which a pid means something."""
    return [machine_id(), _read("/proc/sys/kernel/random/boot_id"), str(os.stat("/proc/self/ns/pid").st_ino)]


def _state_and_start(pid: int) -> tuple[str, str] | None:
    fields = _read(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return (fields[0], fields[19]) if len(fields) > 19 else None


def owner(pid: int | None = None) -> str:
    """A name for one process. Its start time tells it from a later process with the same pid."""
    pid = pid or os.getpid()
    _, start = _state_and_start(pid) or ("", "")
    return "/".join([*_place(), str(pid), start])


def labels(lifetime: float) -> dict[str, str]:
    """For something that this process will have removed within ``lifetime`` seconds."""
    return {LABEL: "smoke", OWNER: owner(), EXPIRES: str(int(time.time() + lifetime + 600))}


def _is_alive(name: str) -> bool | None:
    """``None`` when it cannot be seen from here: it runs on another machine, or in another container."""
    try:
        machine, boot, namespace, number, start = name.split("/")
        pid = int(number)
    except ValueError:
        return None
    this_machine, this_boot, this_namespace = _place()
    if boot != this_boot:
        return False if machine == this_machine else None
    if namespace != this_namespace or pid <= 0:
        return None
    if process := _state_and_start(pid):
        return process[0] not in "ZX" and process[1] == start
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass  # Another user's, on a /proc mounted with hidepid.
    return None


def is_abandoned(marks: Mapping[str, str]) -> bool:
    alive = _is_alive(marks.get(OWNER, ""))
    if alive is not None:
        return not alive
    expires = marks.get(EXPIRES, "")
    return expires.isdecimal() and int(expires) < time.time()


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
