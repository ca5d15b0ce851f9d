"""Building a recipe, stage by stage, so that a layer which several cells share is made once."""

import contextlib
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import docker
from filelock import FileLock

from knowngood import net, processes
from knowngood.build import base, buildx
from knowngood.build.output import Output
from knowngood.build.secrets import Secrets
from knowngood.engine.client import LABEL, engine_errors, image_content, inspect_image
from knowngood.errors import HostError, KnowngoodError
from knowngood.files import cache_dir, scratch_dir
from knowngood.model import DEFAULT_BASE_IMAGE, Indexes
from knowngood.recipes import Recipe, recipe_hash
from knowngood.results.record import Image

REPOSITORY = "knowngood"

_TORCH = ("python.txt", "nvidia.txt", "torch.txt", "torch-index.txt")
# Stages that can be built side by side, each with the files that make it differ from cell to cell.
_SHARED_STAGES: dict[str, dict[str, Sequence[str]]] = {
    "installing system packages": {"tools": (), "system": ()},
    "installing Python and tools": {
        "python": ["python.txt"],
        "toolchain": ["toolchain.txt"],
        "any-python": (),
    },
    "installing NVIDIA's libraries": {"nvidia": ["nvidia.txt"]},
    "installing torch": {"torch": _TORCH},
}
_MMCV = (*_TORCH, "toolchain.txt", "build.txt", "mmcv.txt")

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
        self._compiled: set[Path] = set()

    def base_digest(self, recipe: Recipe) -> str:
        return base.digest_of(self._client, self._base(recipe.cell.base_image))

    def build(self, recipe: Recipe, show: Say, log: Say) -> Image:
        base_digest = self.base_digest(recipe)
        labels = {
            LABEL: "image",
            f"{LABEL}.recipe": recipe.hash,
            "org.opencontainers.image.revision": recipe.hash,
            "org.opencontainers.image.base.digest": base_digest,
        }
        with self._session(recipe, show, log) as (folder, run):

            def make(stage: str, inputs: Sequence[str]) -> None:
                with FileLock(_lock_file(recipe, stage, inputs)):
                    run([f"--target={stage}", "--output=type=cacheonly"])

            for doing, stages in _SHARED_STAGES.items():
                if steps := [partial(make, *each) for each in stages.items() if _has_stage(recipe, each[0])]:
                    show(doing)
                    _side_by_side(steps)
            flags = [f"--iidfile={folder / 'id'}", "--load", *(f"--label={k}={v}" for k, v in labels.items())]
            with self._turn_to_compile(recipe, show):
                run(flags)
            return self._tag((folder / "id").read_text().strip(), recipe.cell.id, base_digest)

    def export_wheel(self, recipe: Recipe, target: Path, show: Say, log: Say) -> None:
        with self._session(recipe, show, log) as (_, run):
            run(["--target=mmcv-wheel", f'--output=type=local,"dest={target}"'])

    @contextlib.contextmanager
    def _turn_to_compile(self, recipe: Recipe, show: Say) -> Iterator[None]:
        """The first image that needs a wheel compiles it beside its other steps, and the rest wait."""
        if _has_stage(recipe, "mmcv-build"):
            show("compiling mmcv")
            file = _lock_file(recipe, "mmcv-build", _MMCV)
            with FileLock(file):
                if file not in self._compiled:
                    with self._exporting_torch(recipe):
                        yield
                    self._compiled.add(file)
                    return
        show("installing packages")
        yield

    @contextlib.contextmanager
    def _exporting_torch(self, recipe: Recipe) -> Iterator[None]:
        """The engine exports layers only when a build ends, and torch's large ones need not wait for mmcv."""
        tag = f"{REPOSITORY}:layers-{recipe.hash[:12]}"

        def export() -> None:
            # Whatever goes wrong here, the image's own build meets and reports.
            with (
                contextlib.suppress(KnowngoodError, OSError, KeyboardInterrupt),
                self._session(recipe, _ignore, _ignore) as (_, run),
            ):
                run(["--target=torch", "--load", f"--tag={tag}", f"--label={LABEL}=layers"])

        exporter = threading.Thread(target=export, daemon=True)
        exporter.start()
        try:
            yield
        finally:
            exporter.join()
            with contextlib.suppress(HostError), engine_errors(f"remove {tag}"):
                self._client.api.remove_image(tag)

    def _base(self, named: str) -> str:
        with self._finding_base:
            if named not in self._bases:
                self._bases[named] = base.ensure_base(self._client, named, self._indexes, self._say)
            return self._bases[named]

    @contextlib.contextmanager
    def _session(
        self, recipe: Recipe, show: Say, log: Say
    ) -> Iterator[tuple[Path, Callable[[list[str]], None]]]:
        """Builds from a private copy of the recipe, which no other run can change meanwhile."""
        arguments = {
            "BASE_IMAGE": self._base(recipe.cell.base_image),
            "TOOLS_IMAGE": self._base(DEFAULT_BASE_IMAGE),
        }
        if recipe.lock.devel_image:
            show(f"fetching {recipe.lock.devel_image}")
            base.ensure_image(self._client, recipe.lock.devel_image)
        with tempfile.TemporaryDirectory(dir=scratch_dir()) as name:
            folder = Path(name)
            command = [
                *(*buildx.ensure_buildx(self._indexes), "build", "--progress=plain"),
                # Proxies and mirrors are reached as the host reaches them.
                *("--network=host", "--allow=network.host"),
                *(f"--build-arg={key}={value}" for key, value in arguments.items()),
                *self._secrets.flags(folder),
                str(_write_context(folder / recipe.cell.id, recipe.files)),
            ]
            yield folder, lambda flags: net.with_retries(lambda: self._run([*command, *flags], show, log))

    def _run(self, command: list[str], show: Say, log: Say) -> None:
        output = Output()

        def take(line: str) -> None:
            line = self._secrets.hide(line)
            log(line)
            if doing := output.read(line):
                show(doing)

        if processes.run(command, take, buildx.environment()):
            with engine_errors("go on with a build"):
                self._client.ping()
            raise output.blame()

    def _tag(self, image_id: str, cell_id: str, base_digest: str) -> Image:
        attributes = inspect_image(self._client, image_id)
        if attributes is None:
            raise HostError("the image was removed as soon as it was built")
        content = image_content(attributes)
        exact = f"{cell_id}-{content[:12]}"
        with engine_errors("tag the image"):
            for tag in (exact, cell_id):
                self._client.api.tag(image_id, REPOSITORY, tag)
        return Image(f"{REPOSITORY}:{exact}", attributes["Id"], content, attributes["Size"], base_digest)


def _side_by_side(steps: Sequence[Callable[[], None]]) -> None:
    """On daemon threads, so that an interrupt waits for none. Raises the first error once all have ended."""
    errors: list[BaseException] = []

    def work(step: Callable[[], None]) -> None:
        try:
            step()
        except BaseException as error:
            errors.append(error)

    threads = [threading.Thread(target=work, args=[step], daemon=True) for step in steps]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]


def _ignore(line: str) -> None:
    pass


def _has_stage(recipe: Recipe, stage: str) -> bool:
    return f" AS {stage}\n".encode() in recipe.files["Dockerfile"]


def _lock_file(recipe: Recipe, stage: str, inputs: Sequence[str]) -> Path:
    key = recipe_hash({name: recipe.files.get(name, b"") for name in inputs})
    return cache_dir("locks") / f"{stage}-{key[:16]}.lock"


def _write_context(folder: Path, files: Mapping[str, bytes]) -> Path:
    folder.mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)
        (folder / name).chmod(0o644)  # The mode is part of BuildKit's cache key.
    return folder
