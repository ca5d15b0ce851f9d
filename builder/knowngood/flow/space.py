"""A rough idea, before anything is downloaded, of the disk space that a run will take."""

import shutil
from collections.abc import Iterable

import docker
from packaging.version import Version

from knowngood.engine.client import engine_errors
from knowngood.model import Cell

GB = 10**9


def _layers(cell: Cell) -> dict[object, float]:
    """Gigabytes by what they are shared under, rounded up from images of PyPI's builds."""
    torch = (cell.base_image, cell.torch, cell.cuda)
    layers: dict[object, float] = {cell.base_image: 1.2, cell.python: 0.4, cell.id: 0.6 if cell.mmcv else 0.2}
    if cell.cuda == "cpu":
        layers[torch, cell.python] = 1.1
    elif cell.cuda and Version(cell.cuda).major < 11:
        layers[torch, cell.python] = 2.1
    elif cell.torch_source != "pypi" and Version(cell.torch) < Version("2.2"):
        layers[torch, cell.python] = 5.0  # These wheels bundle NVIDIA's libraries.
    else:
        layers |= {torch: 1.5 if Version(cell.torch).major < 2 else 3.5, (torch, cell.python): 2.2}
    if cell.mmcv_ops in ("cpu", "source"):
        layers[cell.devel_image or cell.mmcv_ops] = 9.0 if cell.devel_image else 0.9
    return layers


def needed(cells: Iterable[Cell], one_at_a_time: bool) -> float:
    """In bytes, with shared layers counted once."""
    layers = [_layers(cell) for cell in cells]
    if one_at_a_time:
        return max((sum(each.values()) for each in layers), default=0) * GB
    return sum({key: size for each in layers for key, size in each.items()}.values()) * GB


def free(client: docker.DockerClient) -> int | None:
    """In bytes, or ``None`` if the engine's disk cannot be seen from here."""
    with engine_errors("describe itself"):
        root = client.info()["DockerRootDir"]
    try:
        return shutil.disk_usage(root).free
    except OSError:
        return None
