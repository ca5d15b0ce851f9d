"""A rough idea, before anything is downloaded, of the disk space that a run will take."""

import shutil
from collections.abc import Iterable, Sequence

import docker
from packaging.version import Version

from knowngood.backends.building.tags import plain_tag
from knowngood.backends.docker import storage
from knowngood.backends.docker.client import inspect_image
from knowngood.core.model import Cell

GB = 10**9
_WITH_COMPRESSED_COPY = 1.6


def _layers(cell: Cell) -> dict[object, float]:
    """The gigabytes of each layer, under a key that cells share if they share the layer.

    The sizes are rounded up from images of PyPI's builds.
    """
    torch = (cell.base_image, cell.torch, cell.cuda)
    own = 0.6 if cell.extensions else 0.2
    layers: dict[object, float] = {cell.base_image: 1.2, cell.python: 0.4, cell.id: own}
    if cell.cuda == "cpu":
        layers[torch, cell.python] = 1.1
    elif cell.cuda and Version(cell.cuda).major < 11:
        layers[torch, cell.python] = 2.1
    elif cell.torch_source != "pypi" and Version(cell.torch) < Version("2.2"):
        layers[torch, cell.python] = 5.0  # These wheels bundle NVIDIA's libraries.
    else:
        layers |= {torch: 1.5 if Version(cell.torch).major < 2 else 3.5, (torch, cell.python): 2.2}
    for extension in cell.extensions:
        # A prebuilt wheel may turn out to lack one of the GPUs that the matrix names.
        ops = "source" if extension.fallback and extension.archs else extension.ops
        if ops == "source" and cell.devel_image:
            # The compile takes a copy of torch into the devel image.
            layers |= {cell.devel_image: 9.0, (cell.devel_image, torch, cell.python): 5.5}
        elif ops == "source":
            layers["nvcc", cell.cuda] = 2.0
        elif ops == "cpu":
            layers["gcc"] = 0.9
    return layers


def needed(cells: Iterable[Cell], one_at_a_time: bool, containerd: bool) -> float:
    """In bytes, with shared layers counted once."""
    layers = [_layers(cell) for cell in cells]
    sizes = {key: size for each in layers for key, size in each.items()}.values()
    total = max((sum(each.values()) for each in layers), default=0) if one_at_a_time else sum(sizes)
    if containerd:
        # BuildKit has a copy of its own of a layer until that is exported.
        total = total * _WITH_COMPRESSED_COPY + max(sizes, default=0)
    return total * GB


def free(client: docker.DockerClient) -> int | None:
    """In bytes, or ``None`` if the engine's disk cannot be seen from here."""
    folder = storage.folder(client)
    try:
        return shutil.disk_usage(folder).free if folder else None
    except OSError:
        return None


def forecast(client: docker.DockerClient, cells: Sequence[Cell], drop: bool) -> str | None:
    """A sentence on the disk that the unbuilt cells need, or ``None`` if all are built."""
    unbuilt = [cell for cell in cells if not inspect_image(client, plain_tag(cell.id))]
    if not unbuilt:
        return None
    wanted, available = needed(unbuilt, drop, storage.is_containerd(client)), free(client)
    message = f"images to build: {len(unbuilt)}; they need up to about {wanted / GB:.0f} GB"
    if available is None:
        return message
    if wanted > available and not drop:
        return f"{message}, and only {available / GB:.0f} GB are free: --drop keeps one at a time"
    return f"{message} of the {available / GB:.0f} GB that are free"
