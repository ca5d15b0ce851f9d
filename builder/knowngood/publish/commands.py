"""What a visitor copies to get a cell with no file of the publisher's: a matrix block, or pip's command."""

import shlex

from msgspec.structs import replace

from knowngood import facts
from knowngood.core.model import Cell
from knowngood.evidence.model import Row
from knowngood.facts.cuda import toolkit
from knowngood.facts.gpus import gpu_mismatches, serves
from knowngood.matrix import write
from knowngood.recipe.lock.model import Lock
from knowngood.recipe.lock.torch import TORCH_INDEX


def cuda_for(row: Row, sm: str) -> str | None:
    """The CUDA in which the row's torch has machine code for the GPU: its own, or else the oldest.

    One that is older than the GPU comes last. Its kernels run, but its libraries may not: cuFFT 11.7 fails on
    an RTX 4090 (pytorch#88038).
    """
    release = facts.torch_release(row.torch)
    cudas = dict.fromkeys([row.cuda, *(release.cudas if release else ())])
    for cuda in sorted(cudas, key=lambda each: bool((kit := toolkit(each)) and sm not in kit.all_sm)):
        kernels = facts.torch_kernels(row.torch, cuda)
        if kernels and serves(kernels, sm) == "native":
            return None if gpu_mismatches(row.torch, cuda, sm=sm, versions=row.packages) else cuda
    return None


def gpu_block(row: Row, cuda: str | None) -> str:
    """The block for the same versions in this CUDA, with CUDA ops where the row has only CPU ops."""
    settings = {key: value for key, value in row.settings.items() if value != "cpu"}
    return matrix_block(replace(row, cuda=cuda, settings=settings))


def matrix_block(row: Row) -> str:
    """The ``[[matrix]]`` block that plans these versions."""
    if row.existing:
        return write.matrix_block({"image": row.existing, **row.settings})
    release = facts.torch_release(row.torch)
    is_usual = release and release.torchvision == (row.torchvision or "").partition("+")[0]
    keys = {"python": row.python, "torch": row.torch, "cuda": row.cuda}
    keys |= {"torchvision": None if is_usual else row.torchvision, "mmcv": row.mmcv}
    packages = dict(row.packages)
    for name, extras in row.extras.items():
        locked = row.installed.get(name, "*")
        version = packages.pop(name, "*" if locked == "*" else f"==={locked}")
        packages[f"{name}[{','.join(extras)}]" if extras else name] = version
    return write.matrix_block({**keys, **row.settings, "packages": packages})


def pip_command(cell: Cell, lock: Lock) -> str:
    """Installs the lock's versions in a new virtual environment. Empty if pip alone cannot.

    That is so if ops must be compiled, or a package comes from elsewhere than PyPI and PyTorch's index.
    """
    pins = [pin for pin in lock.pins if pin.layer in ("torch", "packages", "own")]
    sources = {pin.source for pin in pins} - {"pypi"}
    if lock.extensions or lock.kernels() or any(not source.startswith("torch:") for source in sources):
        return ""
    if any(build.compiles for build in lock.builds):
        return ""
    install = ["venv/bin/pip", "install"]
    indexes = [
        f"--extra-index-url={TORCH_INDEX}/{source.removeprefix('torch:')}" for source in sorted(sources)
    ]
    steps = [
        [f"python{cell.python}", "-m", "venv", "venv"],
        # The pip that comes with an old Python cannot read the names of newer wheels.
        *([*install, f"pip=={pin.version}"] for pin in pins if pin.name == "pip"),
        [*install, *indexes, *(f"{pin.name}=={pin.version}" for pin in pins if pin.name != "pip")],
    ]
    return " &&\n".join(map(shlex.join, steps))
