"""The ``Backend`` for Podman."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
import uuid
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from knowngood.backends import owners
from knowngood.backends.building import claims, steps, tags
from knowngood.backends.building.builder import Builder
from knowngood.backends.docker.registry import tags_for
from knowngood.backends.local.runner import LocalBackend, tidy_on_interrupt
from knowngood.backends.local.sandbox import Command, Sandbox, Scratch, jit_variables
from knowngood.backends.oci import Layout, image_content
from knowngood.backends.podman.engine import PodmanEngine, podman, transfer
from knowngood.core.errors import HostError
from knowngood.core.files import scratch_dir
from knowngood.core.model import LABEL, Cell, Indexes
from knowngood.evidence.record import Image
from knowngood.recipe.stored import Recipe
from knowngood.trials.backend import ImageGone, Progress, Say
from knowngood.trials.job import MOUNT, SUITE, Job, Node
from knowngood.trials.output import NodeOutput
from knowngood.trials.plan import Subject

_HOME = "/home/knowngood"
_JIT = "/run/knowngood-jit"
_SCRATCH = "rw,exec,nosuid,nodev,size=8g,mode=1777,notmpcopyup"
_COMMON = ("system-", "tools-", "any-python-")
"""The stages whose steps nearly every cell needs."""
# Podman itself reads variables of these names, so their values cannot reach the container through its own.
_READ_BY_PODMAN = ("HOME", "PATH", "TMPDIR", "USER", "XDG_", "LD_", "CONTAINER", "REGISTR", "STORAGE_")


@contextlib.contextmanager
def open_podman(indexes: Indexes, say: Say, host: str | None = None) -> Iterator["PodmanBackend"]:
    if count := sweep():
        say(f"removed {count} containers that an earlier run left")
    with tidy_on_interrupt():
        yield PodmanBackend(indexes, say, host)


def sweep() -> int:
    """Removes the containers whose owning process is dead, and counts them."""
    listed = json.loads(podman("ps", "--all", f"--filter=label={owners.OWNER}", "--format=json"))
    if abandoned := [each["Id"] for each in listed if owners.is_abandoned(each["Labels"])]:
        _remove(*abandoned)
    return len(abandoned)


def _remove(*containers: str) -> None:
    podman("rm", "--force", "--ignore", "--time=0", *containers)


def own_tags() -> list[str]:
    """The tags of knowngood's images and steps. The label is not enough: images built on ours inherit it."""
    listed = json.loads(podman("images", f"--filter=label={LABEL}", "--format=json"))
    return sorted({tag for image in listed for tag in _own(image.get("Names"), image.get("Labels"))})


def _own(names: list[str] | None, labels: dict[str, str] | None) -> list[str]:
    short = [name.removeprefix("localhost/") for name in names or ()]
    return tags.own_tags(short, labels, ()) or list(filter(tags.is_step, short))


def untag(tag: str) -> None:
    """An image goes with its last tag. Podman keeps one that a container is using."""
    with contextlib.suppress(HostError):
        podman("rmi", "--ignore", tag)


@dataclass(frozen=True)
class InPodman(Sandbox):
    image_id: str

    @contextlib.contextmanager
    def command(self, job: Job, node: Node, env: dict[str, str], scratch: Scratch) -> Iterator[Command]:
        name = f"knowngood-{uuid.uuid4().hex[:12]}"
        words = ["podman", "run", "--rm", f"--name={name}", "--pull=never", f"--timeout={job.limit + 60:.0f}"]
        words += [f"--label={label}={value}" for label, value in owners.labels(job.limit).items()]
        words += ["--user=knowngood", "--cap-drop=all", "--security-opt=no-new-privileges", "--read-only"]
        # SELinux would keep the container from the GPUs and from the suite's files.
        words += ["--security-opt=label=disable", "--http-proxy=false", "--log-driver=none", "--workdir=/tmp"]
        words += [f"--tmpfs=/tmp:{_SCRATCH}", f"--tmpfs={_HOME}:{_SCRATCH}", "--shm-size=8g"]
        words.append(f"--volume={scratch.files}:{MOUNT}:ro")
        if job.nodes > 1:
            words.append("--network=host")  # A network of their own needs more than rootless Podman may have.
        else:
            words += ["--network=none", "--hostname=node0", "--add-host=node0:127.0.0.1"]
        if scratch.jit_cache:
            scratch.jit_cache.parent.chmod(0o700)
            scratch.jit_cache.chmod(0o777)  # The container's user is not ours.
            words.append(f"--volume={scratch.jit_cache}:{_JIT}")
            env = jit_variables(_JIT) | env
        # Podman ignores --gpus without a word. A CDI device that it cannot find is an error.
        words += [f"--device=nvidia.com/gpu={gpu.uuid}" for gpu in node.gpus]
        env = {"HOME": _HOME, "USER": "knowngood"} | env
        env |= {
            "PYTHONPATH": ":".join(filter(None, [f"{MOUNT}/{SUITE}", env.get("PYTHONPATH")])),
            "NVIDIA_VISIBLE_DEVICES": "void",  # Or the older OCI hook, where installed, would add every GPU.
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(len(node.gpus)))),
        }
        # Any user can read a command line, so values go through Podman's environment where they can.
        passed = {name: value for name, value in env.items() if not name.startswith(_READ_BY_PODMAN)}
        words += [f"--env={name}" if name in passed else f"--env={name}={env[name]}" for name in env]
        try:
            yield [*words, self.image_id, *job.command(node)], os.environ | passed
        finally:
            with contextlib.suppress(HostError):
                _remove(name)

    def did_not_start(self, output: NodeOutput) -> bool:
        return output.exit.code in (125, 126, 127)


class PodmanBackend(LocalBackend):
    name = "podman"

    def __init__(self, indexes: Indexes, say: Say, host: str | None = None) -> None:
        super().__init__(host)
        self._engine = PodmanEngine()
        self._builder = Builder(self._engine, indexes, say)

    def announce(self, cells: Sequence[Cell], drop: bool) -> None:
        pass

    def held(self, image: Image) -> Image | None:
        """The image with its id here, under its tag, if Podman has this very content."""
        for reference in filter(None, (image.tag, image.id, image.pushed)):
            attributes = self._engine.inspect(reference)
            if attributes and image_content(attributes) == image.content:
                self._engine.tag(attributes["Id"], image.tag)
                return replace(image, id=attributes["Id"], pushed=None)
        return None

    def _required(self, image: Image) -> Image:
        if found := self.held(image):
            return found
        raise ImageGone(f"Podman does not have the content that was recorded for {image.tag}")

    def find(self, recipe: Recipe, image: Image) -> Image | None:
        return self.held(image)

    def provide(self, recipe: Recipe, pushed: Image | None, progress: Progress) -> tuple[Image, float]:
        began = time.monotonic()
        if pushed:
            progress.show("pulling")
            why = self._engine.pull(str(pushed.pushed))
            if image := self.held(pushed):
                return image, time.monotonic() - began
            progress.log(
                f"cannot pull {pushed.pushed}: {why or 'it has other content'}; building it instead\n"
            )
        return self._builder.build(recipe, progress.show, progress.log), time.monotonic() - began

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
        found = self._required(replace(image, id=loaded.stdout.split()[-1]))
        with contextlib.suppress(HostError):
            podman("untag", found.id, "localhost/knowngood:latest")
        return found

    def save(self, image: Image, layout: Path) -> None:
        """Adds the image to a folder in the OCI layout."""
        with tempfile.TemporaryDirectory(dir=scratch_dir()) as work:
            transfer("save", "--quiet", f"--output={work}/image.tar", self._required(image).id)
            with Path(work, "image.tar").open("rb") as archive:
                Layout(layout).add(image, archive)

    def sandbox(self, subject: Subject, progress: Progress) -> Sandbox:
        assert subject.image
        return InPodman(self._required(subject.image).id)

    def tag(self, cell: Cell, wanted: Sequence[Image], may_stay: Collection[str]) -> str | None:
        return tags.move_plain_tag(self._engine, cell.id, wanted, may_stay)

    def push(self, image: Image, registry: str, cell_id: str, is_best: bool, progress: Progress) -> Image:
        progress.show("pushing")
        if image.pushed and not self.held(image):
            self._engine.pull(image.pushed)
        local = self._required(image).id
        with tempfile.NamedTemporaryFile("r", dir=scratch_dir()) as digest:
            for tag in tags_for(image, cell_id, is_best):
                transfer(
                    "push", "--quiet", f"--digestfile={digest.name}", local, f"docker://{registry}:{tag}"
                )
            return replace(image, pushed=f"{registry}@{Path(digest.name).read_text().strip()}")

    def discard(self, cell: Cell, image: Image) -> None:
        """Removes the image, and the steps that no remaining image stands on."""
        if (found := self.held(image)) and (attributes := self._engine.inspect(found.id)):
            # Tag by tag, so that the image stays if the user has a tag on it, or a container.
            for tag in _own(attributes["RepoTags"], attributes.get("Labels")):
                untag(tag)
            if (left := self._engine.inspect(found.id)) and not left["RepoTags"]:
                untag(found.id)  # One that was pulled is also named by its digest.
        layers = {
            tag: (self._engine.inspect(tag) or {}).get("RootFS", {}).get("Layers") for tag in own_tags()
        }
        kept = [own for tag, own in layers.items() if own and tag.startswith(f"{tags.REPOSITORY}:")]
        for tag, own in layers.items():
            is_spare = own and not any(other[: len(own)] == own for other in kept)
            if (
                is_spare
                and tag.startswith(f"{steps.REPOSITORY}:")
                and not tag.split(":")[1].startswith(_COMMON)
            ):
                with claims.if_unused(tag) as is_unused:
                    if is_unused:
                        untag(tag)
