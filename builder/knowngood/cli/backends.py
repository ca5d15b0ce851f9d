"""Opening the backend that ``--backend`` names."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from knowngood.backends.apptainer.backend import open_apptainer
from knowngood.backends.docker.backend import open_docker
from knowngood.backends.folder.backend import open_folder
from knowngood.backends.local.runner import LocalBackend
from knowngood.backends.podman.backend import open_podman
from knowngood.backends.slurm.backend import open_slurm
from knowngood.backends.slurm.options import SbatchOptions
from knowngood.core.errors import InputError
from knowngood.core.model import Indexes
from knowngood.trials.backend import Backend, Say

Opener = Callable[[Indexes, Say], contextlib.AbstractContextManager[Backend]]

_WITHOUT_DAEMON: dict[str, Callable[..., contextlib.AbstractContextManager[LocalBackend]]] = {
    "podman": open_podman,
    "apptainer": open_apptainer,
    "folder": open_folder,
}


def opener(
    name: str, host: str | None = None, slurm: str | None = None, project: Path = Path(), jobs: int = 1
) -> Opener:
    """``slurm`` holds the options of sbatch, if each test is to be a job."""
    if slurm is not None and name not in ("apptainer", "folder"):
        raise InputError(
            f"--slurm cannot be used with the backend {name}, whose images the nodes would not see",
            "Pass --backend apptainer or --backend folder.",
        )
    options = None if slurm is None else SbatchOptions.parse(slurm)

    @contextlib.contextmanager
    def open_backend(indexes: Indexes, say: Say) -> Iterator[Backend]:
        with contextlib.ExitStack() as opened:
            if name == "docker":
                yield opened.enter_context(open_docker(indexes, say, host))
                return
            local: LocalBackend = opened.enter_context(_WITHOUT_DAEMON[name](indexes, say, host))
            yield opened.enter_context(open_slurm(local, options, project, jobs, say)) if options else local

    return open_backend
