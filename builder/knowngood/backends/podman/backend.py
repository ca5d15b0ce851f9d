"""The ``Backend`` for Podman."""

import contextlib
import json
import os
import subprocess
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from knowngood.backends import launch, owners
from knowngood.backends.building import tags
from knowngood.backends.launch import HOME, READ_ANY_FILE, USER, Command
from knowngood.backends.local.runner import LocalBackend, tidy_on_interrupt
from knowngood.backends.local.sandbox import Sandbox, Scratch, in_container
from knowngood.backends.oci import Layout, learn_variables
from knowngood.backends.podman.engine import PodmanEngine, podman, transfer
from knowngood.backends.store import EngineBackend
from knowngood.core.errors import HostError
from knowngood.core.files import scratch_dir
from knowngood.core.model import Cell, Indexes
from knowngood.evidence.record import Image
from knowngood.trials.backend import Progress, Say
from knowngood.trials.job import Job, Node
from knowngood.trials.plan import Subject

_SCRATCH = "rw,exec,nosuid,nodev,size=8g,mode=1777,notmpcopyup"


@contextlib.contextmanager
def open_podman(indexes: Indexes, say: Say, host: str | None = None) -> Iterator["PodmanBackend"]:
    if count := sweep():
        say(f"removed {count} containers that an earlier run left")
    with tidy_on_interrupt():
        yield (backend := PodmanBackend(indexes, say, host))
        backend.store.free_layers()


def sweep() -> int:
    """Removes the containers whose owning process is dead, and counts them."""
    listed = json.loads(podman("ps", "--all", f"--filter=label={owners.OWNER}", "--format=json"))
    if abandoned := [each["Id"] for each in listed if owners.is_abandoned(each["Labels"])]:
        _remove(*abandoned)
    return len(abandoned)


def _remove(*containers: str) -> None:
    podman("rm", "--force", "--ignore", "--time=0", *containers)


@dataclass(frozen=True)
class InPodman(Sandbox):
    image_id: str
    user: str = USER

    @contextlib.contextmanager
    def command(self, job: Job, node: Node, env: dict[str, str], scratch: Scratch) -> Iterator[Command]:
        name = f"knowngood-{uuid.uuid4().hex[:12]}"
        options = in_container(job, node, {"HOME": HOME} | env, scratch)
        flags = [f"--name={name}", "--pull=never", f"--timeout={job.limit + 60:.0f}", "--log-driver=none"]
        flags += [f"--label={label}={value}" for label, value in owners.labels(job.limit).items()]
        flags += ["--cap-drop=all", "--security-opt=no-new-privileges", "--read-only", "--http-proxy=false"]
        flags += [f"--tmpfs=/tmp:{_SCRATCH}", f"--tmpfs={HOME}:{_SCRATCH}"]
        if not options.as_caller:
            flags.append(f"--user={self.user}")
        elif os.geteuid() == 0:
            flags.append(f"--cap-add={READ_ANY_FILE}")
        # For several nodes, a network of their own would need more than rootless Podman may have.
        if job.nodes == 1:
            flags += ["--hostname=node0", "--add-host=node0:127.0.0.1"]
        options = replace(options, network="none" if job.nodes == 1 else "host")
        if scratch.jit_cache:
            scratch.jit_cache.parent.chmod(0o700)
            scratch.jit_cache.chmod(0o777)  # The container's user is not ours.
        if job.is_found:
            flags += ["--entrypoint=", "--no-healthcheck"]
        try:
            yield launch.command("podman", self.image_id, options, flags)
        finally:
            with contextlib.suppress(HostError):
                _remove(name)


class PodmanBackend(EngineBackend, LocalBackend):
    name = "podman"

    def __init__(self, indexes: Indexes, say: Say, host: str | None = None) -> None:
        EngineBackend.__init__(self, PodmanEngine(), indexes, say)
        LocalBackend.__init__(self, host)

    def announce(self, cells: Sequence[Cell], drop: bool) -> None:
        pass

    def fetch(self, image: Image) -> Image:
        def pull(pushed: str) -> None:
            if why := self.store.engine.pull(pushed):
                raise HostError(f"cannot pull {pushed}: {why}")

        return self.store.fetch(image, pull)

    def load(self, layout: Path, image: Image, progress: Progress) -> Image | None:
        if not Layout(layout).holds(image.content):
            return None
        progress.show("loading")
        Layout(layout).verify(image)
        with tempfile.TemporaryDirectory(dir=scratch_dir()) as work:
            # Podman names the image after its folder, and a name must be in lower case.
            Layout(layout).with_only(image, Path(work, "knowngood"))
            loaded = subprocess.run(
                ["podman", "pull", "--quiet", "oci:knowngood"], cwd=work, capture_output=True, text=True
            )
        if loaded.returncode:
            raise HostError(f"podman cannot load {image.tag}", None, loaded.stderr[-2000:])
        found = self.fetch(replace(image, id=loaded.stdout.split()[-1], pushed=None))
        with contextlib.suppress(HostError):
            podman("untag", found.id, "localhost/knowngood:latest")
        return found

    def save(self, image: Image, layout: Path) -> None:
        """Adds the image to a folder in the OCI layout."""
        with tempfile.TemporaryDirectory(dir=scratch_dir()) as work:
            transfer("save", "--quiet", f"--output={work}/image.tar", self.fetch(image).id)
            with Path(work, "image.tar").open("rb") as archive:
                Layout(layout).add(image, archive)

    def sandbox(self, subject: Subject, progress: Progress) -> Sandbox:
        assert subject.image
        id = self.fetch(subject.image).id
        if not subject.image.is_existing:
            return InPodman(id)
        learn_variables(attributes := self.store.engine.inspect(id) or {})
        # The image's own user unless that is root. Podman gives a number that has no name one.
        own = (attributes.get("Config") or {}).get("User") or ""
        return InPodman(id, "1000:1000" if own.partition(":")[0] in ("", "root", "0") else own)

    def push(self, image: Image, registry: str, cell_id: str, is_best: bool, progress: Progress) -> Image:
        progress.show("pushing")
        local = self.fetch(image).id
        with tempfile.NamedTemporaryFile("r", dir=scratch_dir()) as digest:
            for tag in tags.in_registry(image, cell_id, is_best):
                transfer(
                    "push", "--quiet", f"--digestfile={digest.name}", local, f"docker://{registry}:{tag}"
                )
            return replace(image, pushed=f"{registry}@{Path(digest.name).read_text().strip()}")
