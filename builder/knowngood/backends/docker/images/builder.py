"""Building a recipe step by step, so that a layer which several cells share is made once."""

import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path

import docker

from knowngood.backends.docker import storage
from knowngood.backends.docker.client import engine_errors, image_content, inspect_image
from knowngood.backends.docker.images import base, buildx, cache, claims, steps
from knowngood.backends.docker.images.output import Output
from knowngood.backends.docker.images.secrets import Secrets
from knowngood.backends.docker.images.steps import Step
from knowngood.core import net, processes, redact
from knowngood.core.errors import HostError
from knowngood.core.files import scratch_dir
from knowngood.core.model import DEFAULT_BASE_IMAGE, LABEL, Indexes
from knowngood.core.release import VERSION
from knowngood.evidence.record import Image
from knowngood.recipe.stored import Recipe

REPOSITORY = "knowngood"

_DOING = {
    "system": "installing system packages",
    "python": "installing Python",
    "nvidia": "installing NVIDIA's libraries",
    "torch": "installing torch",
    "sdists": "building packages that have no wheel",
    "mmcv-build": "compiling mmcv",
    "image": "installing packages",
}

Say = Callable[[str], object]


class Builder:
    """Thread-safe. ``say`` gets the notes that concern the whole run."""

    def __init__(self, client: docker.DockerClient, indexes: Indexes, say: Say) -> None:
        self._client = client
        self._indexes = indexes
        self._say = say
        self._secrets = Secrets(indexes)
        self._bases: dict[str, str] = {}
        self._finding_base = threading.Lock()

    def base_digest(self, recipe: Recipe) -> str:
        return base.digest_of(self._client, self._base(recipe.cell.base_image))

    def build(self, recipe: Recipe, show: Say, log: Say) -> Image:
        last = self.steps(recipe, show)["image"]
        with claims.using(step.tag for step in last.with_all_needs()):
            self.make([last], show, log)
            return self._tag(last.tag, recipe.cell.id, self.base_digest(recipe))

    def export_wheel(self, recipe: Recipe, target: Path, show: Say, log: Say) -> None:
        wheel = self.steps(recipe, show)["mmcv-wheel"]
        with claims.using(step.tag for step in wheel.with_all_needs()):
            self.make(wheel.needs, show, log)
            self._buildx(wheel, f'type=local,"dest={target}"', show, log)

    def steps(self, recipe: Recipe, show: Say) -> dict[str, Step]:
        """The last step of each stage of the recipe, once the images that they start from are here."""
        arguments = {
            "BASE_IMAGE": self._base(recipe.cell.base_image),
            "TOOLS_IMAGE": self._base(DEFAULT_BASE_IMAGE),
        }
        if recipe.lock.devel_image:
            show(f"fetching {recipe.lock.devel_image}")
            base.ensure_image(self._client, recipe.lock.devel_image)
        labels = {
            LABEL: "image",
            f"{LABEL}.recipe": recipe.hash,
            "org.opencontainers.image.revision": recipe.hash,
            "org.opencontainers.image.base.digest": self.base_digest(recipe),
        }
        dockerfile = recipe.files["Dockerfile"].decode()
        dockerfile += f"LABEL {' '.join(f'{name}={value}' for name, value in labels.items())}\n"
        return steps.split(dockerfile, recipe.files, arguments, partial(base.digest_of, self._client))

    def make(self, wanted: Sequence[Step], show: Say, log: Say) -> None:
        """Puts these steps on the engine. A missing step starts as soon as those that it needs are done."""
        started: dict[Step, Future[None]] = {}

        def work(step: Step, needs: list[Future[None]], outcome: Future[None]) -> None:
            try:
                _finish(needs)
                self._make_one(step, show, log)
                outcome.set_result(None)
            except BaseException as error:
                outcome.set_exception(error)

        def start(step: Step) -> Future[None]:
            if step not in started:
                started[step] = Future()
                if inspect_image(self._client, step.tag):
                    log(f"{step.tag} is on the engine\n")
                    started[step].set_result(None)
                else:
                    needs = [start(each) for each in step.needs]
                    # A daemon thread, so that an interrupt never waits for it.
                    threading.Thread(target=work, args=[step, needs, started[step]], daemon=True).start()
            return started[step]

        _finish([start(step) for step in wanted])

    def _make_one(self, step: Step, show: Say, log: Say) -> None:
        if step.stage in _DOING:
            show(_DOING[step.stage])
        with claims.making(step.tag):
            if inspect_image(self._client, step.tag):
                log(f"{step.tag} was built for another cell\n")
                return
            output = f"type=docker,name={step.tag}"
            if not storage.is_containerd(self._client):
                self._buildx(step, output, show, log)
                return
            # This store compresses each layer, which at the usual level takes longer than making it.
            self._buildx(step, f"{output},compression=gzip,compression-level=1", show, log)
            # It also unpacks a copy of its own, so BuildKit's would double the disk.
            cache.prune(self._client, (each for each in cache.own_records(self._client) if each.is_layer))

    def _base(self, named: str) -> str:
        with self._finding_base:
            if named not in self._bases:
                self._bases[named] = base.ensure_base(self._client, named, self._indexes, self._say)
            return self._bases[named]

    def _buildx(self, step: Step, output: str, show: Say, log: Say) -> None:
        for need in step.needs:
            # As by `docker image prune --all`. BuildKit would look for it on Docker Hub.
            if not inspect_image(self._client, need.tag):
                raise HostError(f"the step {need.tag} was removed during the build", "Run again.")
        with tempfile.TemporaryDirectory(dir=scratch_dir()) as name:
            folder = Path(name)
            command = [
                *(*buildx.ensure_buildx(self._indexes), "build", "--progress=plain", f"--output={output}"),
                # Proxies and mirrors are reached as the host reaches them.
                *("--network=host", "--allow=network.host"),
                *self._secrets.flags(folder),
                str(_write_context(folder / step.stage, step.context())),
            ]
            # Steps run side by side and share the log, so each line says which one it is from.
            net.with_retries(lambda: self._run(command, show, lambda line: log(f"{step.stage} | {line}")))

    def _run(self, command: list[str], show: Say, log: Say) -> None:
        output = Output()

        def take(line: str) -> None:
            line = redact.hide(line)
            log(line)
            if doing := output.read(line):
                show(doing)

        # After the export BuildKit only writes its history, which fails if the cache is pruned meanwhile.
        if processes.run(command, take, buildx.environment()) and not output.is_exported:
            with engine_errors("go on with a build"):
                self._client.ping()
            raise output.blame()

    def _tag(self, built: str, cell_id: str, base_digest: str) -> Image:
        attributes = inspect_image(self._client, built)
        if attributes is None:
            raise HostError("the image was removed as soon as it was built")
        content = image_content(attributes)
        exact = f"{cell_id}-{content[:12]}"
        with engine_errors("tag the image"):
            for tag in (exact, cell_id):
                self._client.api.tag(built, REPOSITORY, tag)
        tag = f"{REPOSITORY}:{exact}"
        return Image(tag, attributes["Id"], content, attributes["Size"], base_digest, builder=VERSION)


def _finish(outcomes: Sequence[Future[None]]) -> None:
    """Raises the first error, but only when all have ended: they write to the cell's log."""
    wait(outcomes)
    for outcome in outcomes:
        outcome.result()


def _write_context(folder: Path, files: Mapping[str, bytes]) -> Path:
    folder.mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)
        (folder / name).chmod(0o644)  # COPY keeps the mode, which must not depend on the user's umask.
    return folder
