"""What a visitor copies to get a cell with no file of the publisher's: a matrix block, or pip's command."""

import re
import shlex

from knowngood import facts
from knowngood.core.model import Cell
from knowngood.evidence.model import Row
from knowngood.matrix import write
from knowngood.recipe.lock.model import Lock
from knowngood.recipe.lock.torch import TORCH_INDEX

# A row has no field for these settings of its block, but its id ends with them.
_DATE = re.compile(r"-asof\.(?:(\d{4})(\d\d)(\d\d)|latest)")
_OPS = re.compile(r"-(cpuops|source|prebuilt)(?:-others\.(cpu|source|prebuilt))?(?:-with\.\w+)?$")


def matrix_block(row: Row) -> str:
    """The ``[[matrix]]`` block that plans these versions."""
    release = facts.torch_release(row.torch)
    keys = {"python": row.python, "torch": row.torch, "cuda": row.cuda}
    if "-notorchvision" in row.id:
        keys["torchvision"] = "none"
    elif row.torchvision and not (release and release.torchvision == row.torchvision.partition("+")[0]):
        keys["torchvision"] = row.torchvision
    keys["mmcv"] = row.mmcv
    if ops := _OPS.search(row.id):
        kind = ops[1].removesuffix("ops")
        is_for_all = not row.mmcv or (kind in row.ops.values() and not ops[2])
        keys |= {"ops": kind} if is_for_all else {"mmcv_ops": kind, "ops": ops[2]}
    if date := _DATE.search(row.id):
        keys["resolve_as_of"] = "-".join(date.groups()) if date[1] else "latest"
    given = {key: value for key, value in keys.items() if value}
    return write.matrix_block({**given, "packages": row.packages})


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
