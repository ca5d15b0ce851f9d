"""Podman as the engine of a build, and as a store of images."""

import json
import shutil
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from knowngood.backends.building.base import BOOTSTRAPPED
from knowngood.backends.building.engine import Engine
from knowngood.core import processes, redact
from knowngood.core.errors import HostError
from knowngood.core.faults import blame_step, host_fault
from knowngood.core.model import LABEL
from knowngood.trials.backend import Say

_TRANSFER_SECONDS = 4 * 3600


def podman(*arguments: object, seconds: float = 600) -> str:
    """What the command prints. Whatever goes wrong with it is the host's fault."""
    if not shutil.which("podman"):
        raise HostError("podman is not on PATH", "Install it, or choose another --backend.")
    done = processes.output_of(["podman", *map(str, arguments)], seconds)
    if done.returncode:
        said = redact.hide(done.stderr.strip())
        failure = HostError(
            f"podman {arguments[0]} failed: {said.rpartition(chr(10))[2]}", None, said[-2000:]
        )
        raise host_fault(said, said[-2000:], "error") or failure
    return done.stdout


def transfer(*arguments: object) -> str:
    return podman(*arguments, seconds=_TRANSFER_SECONDS)


def _as_dockers(image: dict[str, Any], names: list[str] | None) -> dict[str, Any]:
    """Podman puts ``localhost/`` before a local name, and gives a digest to an image that is only local."""
    return image | {
        "Id": f"sha256:{image['Id']}",
        "RepoTags": [name.removeprefix("localhost/") for name in names or () if "@" not in name],
        "RepoDigests": [each for each in image.get("RepoDigests") or () if not each.startswith("localhost/")],
    }


class PodmanEngine(Engine):
    def inspect(self, reference: str) -> dict[str, Any] | None:
        try:
            attributes: dict[str, Any] = json.loads(podman("image", "inspect", "--", reference))[0]
        except HostError as error:
            if "image not known" in error.excerpt or "no such" in error.excerpt.lower():
                return None
            raise
        return _as_dockers(attributes, attributes["RepoTags"])

    def tag(self, source: str, reference: str) -> None:
        podman("tag", source, reference)

    def labelled(self) -> list[dict[str, Any]]:
        listed = json.loads(podman("images", f"--filter=label={LABEL}", "--format=json"))
        # An image is listed once for each of its names.
        return list({each["Id"]: _as_dockers(each, each.get("Names")) for each in listed}.values())

    def remove(self, reference: str) -> bool:
        try:
            podman("rmi", "--ignore", reference)
        except HostError:
            return False
        return True

    def pull(self, reference: str) -> str | None:
        # Docker takes a name with no registry from Docker Hub. Podman would ask, or refuse.
        first, slash, _ = reference.partition("/")
        has_registry = slash and (first == "localhost" or "." in first or ":" in first)
        try:
            transfer("pull", "--quiet", reference if has_registry else f"docker.io/{reference}")
        except HostError as error:
            return error.excerpt.rpartition("\n")[2] or error.message
        return None

    def build(
        self, context: Path, output: str | Path, secrets: Sequence[str], log: Say, failure: str | None
    ) -> None:
        # With no cache of its own: knowngood keeps each step, and Podman's key leaves out mounted files.
        command = ["podman", "build", "--no-cache", "--force-rm", "--pull-never", "--format=docker"]
        # Without layers, Podman 4.3 ends by deleting each earlier stage's image, even if that is a step.
        command.append("--layers=false" if output == BOOTSTRAPPED else "--layers=true")
        # Proxies reach a step as a secret. As build arguments they would be in the image's history.
        command += ["--network=host", "--http-proxy=false", "--security-opt=label=disable"]
        command += [f"--output=type=local,dest={output}" if isinstance(output, Path) else f"--tag={output}"]
        lines: deque[str] = deque(maxlen=400)

        def take(line: str) -> None:
            line = redact.hide(line)
            log(line)
            if "STEP " not in line[:20] or line.startswith("Error"):
                lines.append(line)

        if processes.run([*command, *(f"--secret={each}" for each in secrets), str(context)], take):
            # Podman's last line repeats the whole command. A runtime that cannot start it says so first.
            has_exited = bool(lines) and "exit status" in lines[-1]
            has_started = not any("error running container" in line for line in lines)
            own = [line for line in lines if not line.startswith("Error: building at")] or list(lines)
            killed = "exit code: 137" if has_exited and lines[-1].rstrip().endswith(" 137") else ""
            raise blame_step(own, failure if has_exited and has_started else None, "".join(own) + killed)
