"""A picked image on this host: whether it is held, and how to start it. Backends are imported on demand."""

import contextlib
import os
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from knowngood.backends.launch import RunOptions
from knowngood.core.errors import HostError
from knowngood.core.model import Cell, Indexes, Plan, is_gpu_level, is_sif
from knowngood.core.redact.variables import WITHHELD
from knowngood.evidence import store
from knowngood.pick.choose import Choice, Want

if TYPE_CHECKING:
    from knowngood.backends.building.engine import Engine


class LocalImages:
    def __init__(self, backend: str = "docker") -> None:
        self._backend = backend

    @cached_property
    def _engine(self) -> "Engine":
        if self._backend == "podman":
            from knowngood.backends.podman.engine import PodmanEngine

            return PodmanEngine()
        from knowngood.backends.docker.client import connect
        from knowngood.backends.docker.images.engine import DockerEngine

        return DockerEngine(connect(), Indexes())

    def content_of(self, name: str, folder: Path) -> str | None:
        """What an ``image`` of the matrix file in ``folder`` names here, if this host can tell."""
        from knowngood.backends.apptainer import sif
        from knowngood.backends.oci import image_content

        with contextlib.suppress(HostError, OSError):
            if is_sif(name):
                return sif.content_of(name, folder)
            if attributes := self._engine.inspect(name):
                return image_content(attributes)
        return None

    def lack(self, choice: Choice) -> str | None:
        """Why an image that was never pushed cannot be handed out."""
        from knowngood.backends.oci import image_content

        if self._backend == "apptainer" and sif_of(choice):
            return None
        try:
            attributes = self._engine.inspect(choice.image)
        except HostError:
            if self._backend != "apptainer":
                raise
            attributes = None  # Apptainer can take an image from Docker, but needs none.
        if attributes is None:
            return "its image is not on this host and was never pushed"
        if image_content(attributes) != choice.evidence[0].content:
            return f"{choice.image} is no longer the image that was tested"
        return None


def as_named_here(plan: Plan, backend: str | None = None) -> Plan:
    """The plan with what each existing image's name stands for on this host, so that a tag that has moved
    loses its proof before the next run. By default the engine is the one that last read the image.
    """
    stores = cache(LocalImages)

    def looked_up(cell: Cell) -> Cell:
        reads = [it for it in store.load(plan.results_dir / cell.id) if it.stage == "build" and it.image]
        if not (cell.image and reads):
            return cell
        return replace(cell, content=stores(backend or reads[-1].backend).content_of(cell.image, plan.folder))

    return replace(plan, cells=tuple(looked_up(cell) if cell.image else cell for cell in plan.cells))


def sif_of(choice: Choice) -> str | None:
    """The file that the image was converted to for Apptainer, if this host has it."""
    from knowngood.backends.apptainer.sif import path_of

    content = choice.evidence[0].content or ""
    return str(path_of(content)) if content.isalnum() and path_of(content).exists() else None


def reference(choice: Choice, backend: str) -> str:
    """What the backend's own command calls the image."""
    if is_sif(choice.row.existing or ""):
        return sif_of(choice) or str(choice.row.existing)
    if backend != "apptainer":
        return choice.image
    return sif_of(choice) or (
        f"docker://{choice.image}" if choice.pushed else f"docker-daemon:{choice.image}"
    )


def as_tested(choice: Choice, want: Want) -> RunOptions:
    """The GPUs and variables that the tests had. A variable that the table withholds is the caller's."""
    proof = choice.evidence[0]
    env = proof.settings.env if proof.settings else {}
    is_limited = proof.settings and proof.settings.gpu_count and proof.level == "multi-gpu"
    on_gpu = is_gpu_level(proof.level) or want.sms
    return RunOptions(
        env={name: value for name, value in env.items() if value != WITHHELD},
        hidden_env={name: os.environ.get(name, "") for name, value in env.items() if value == WITHHELD},
        gpus=(proof.gpu_count if is_limited else "all") if on_gpu else None,
    )
