"""An empty engine and an empty cache, for the benchmarks that start cold."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from knowngood.backends.building.base import BOOTSTRAPPED, ensure_base
from knowngood.backends.docker.client import connect, inspect_image
from knowngood.backends.docker.images import cache
from knowngood.backends.docker.images.buildx import ensure_buildx
from knowngood.backends.docker.images.engine import DockerEngine
from knowngood.core.files import scratch_dir
from knowngood.core.model import DEFAULT_BASE_IMAGE, Indexes

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from engines import running_engine
from lanes import CAN_START_ENGINE


@contextlib.contextmanager
def empty_cache() -> Iterator[Path]:
    """Within the block, knowngood and the commands that it starts use this folder as their cache."""
    with (
        tempfile.TemporaryDirectory(dir=scratch_dir()) as folder,
        mock.patch.dict(os.environ, KNOWNGOOD_CACHE_DIR=folder),
    ):
        yield Path(folder)


@contextlib.contextmanager
def empty_engine() -> Iterator[str]:
    """Within the block, Docker is a new engine on overlay2, or the host's own where none can be started.

    It gives the name of the base image. That and buildx are ready, so that no side is charged for them.
    """
    with contextlib.ExitStack() as stack:
        if CAN_START_ENGINE:
            data = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=scratch_dir())))
            engine = stack.enter_context(running_engine("overlay2", data=data, address="198.18.9.1/29"))
            stack.enter_context(mock.patch.dict(os.environ, engine.env))
        ensure_buildx(Indexes())
        yield ensure_base(DockerEngine(connect(), Indexes()), DEFAULT_BASE_IMAGE, Indexes(), print)


def require_empty_build_cache() -> None:
    """Old engines hold on to some records until they restart. None can match a base that is made afresh."""
    client = connect()
    may_pull = os.environ.get("KNOWNGOOD_PULL") != "never"
    has_base = any(inspect_image(client, name) for name in (DEFAULT_BASE_IMAGE, BOOTSTRAPPED))
    if cache.own_records(client) and (may_pull or has_base):
        raise SystemExit("The engine still holds some of knowngood's build cache. Restart it, and try again.")


def storage_driver() -> str:
    return str(connect().info()["Driver"])
