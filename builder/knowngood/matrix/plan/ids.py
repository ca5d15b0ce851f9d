"""A cell's id: a valid image tag that no other cell of the matrix has.

It is made of the cell's own versions and settings. Only the ``-with.HASH`` suffix depends on the other cells:
of two that would share an id, the later one in the file gets it.
"""

import hashlib
import re

from knowngood import facts
from knowngood.core.model import DEFAULT_BASE_IMAGE, is_sif
from knowngood.facts.packages.mmcv.ops import Ops
from knowngood.matrix.parse.model import AUTO, BuildSettings
from knowngood.matrix.plan.runtime import Runtime, Stack, default_cuda

MAX_LENGTH = 110


def _hash(text: str, length: int = 10) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def cell_id(runtime: Runtime, stack: Stack, settings: BuildSettings, ops: Ops, others: str = AUTO) -> str:
    """``ops`` says how mmcv is built, and ``others`` is the block's ``ops`` key, for the other packages."""
    name = _of_runtime(runtime) + _of_stack(stack) + _of_settings(settings)
    if ops.own_devel_image and ops.devel_image:
        name += f"-devel.{_hash(ops.devel_image)}"
    end = f"-{ops.override}" if ops.override else ""
    if others != AUTO and (others, runtime.cuda) != ("cpu", "cpu"):
        own = "-cpuops" if others == "cpu" else f"-{others}"
        end = own if end in ("", own) else f"{end}-others.{others}"
    if len(name) + len(end) > MAX_LENGTH:
        end = f"-h.{_hash(name, 16)}{end}"
        name = name[: MAX_LENGTH - len(end)].rstrip("-._")
    return name + end


def image_id(image: str) -> str:
    """As ``image-team-train-2025``. It leaves out a file's folder and most of a digest."""
    name = image.rpartition("/")[2] if is_sif(image) else re.sub(r"sha256:(\w{12})\w+", r"\1", image)
    name = "image-" + re.sub(r"[^a-z0-9._]+", "-", name.lower())
    return name if len(name) <= MAX_LENGTH else f"{name[: MAX_LENGTH - 19]}-h.{_hash(image, 16)}"


def with_suffix(name: str, declared: str) -> str:
    """The id of a cell that differs from an earlier one only in what an id does not show, such as a range."""
    return f"{name[: MAX_LENGTH - 16]}-with.{_hash(name + declared)}"


def _of_runtime(runtime: Runtime) -> str:
    python, torch, torchvision, cuda = runtime
    name = f"py{python}-torch{torch}-{facts.variant(cuda) if cuda else 'pypi'}"
    release = facts.torch_release(torch)
    if torchvision == (release.torchvision if release else AUTO):
        return name
    return f"{name}-torchvision{torchvision}" if torchvision else f"{name}-notorchvision"


def former_runtime(runtime: Runtime) -> Runtime | None:
    """The runtime in this cell's older id, which said ``pypi`` while the CUDA of PyPI's wheel was unknown."""
    if runtime.cuda is None or runtime.cuda != default_cuda(runtime.torch):
        return None
    return Runtime(runtime.python, runtime.torch, runtime.torchvision, cuda=None)


def _of_stack(stack: Stack) -> str:
    parts = []
    for name, version in stack.pins():
        # "-" only ever separates packages, and "_" shows where a name with digits in it ends.
        joint = "" if name.replace("-", "").isalpha() else "_"
        parts.append(f"-{name.replace('-', '_')}{joint}{version}")
    return "".join(parts)


def _of_settings(settings: BuildSettings) -> str:
    base = "" if settings.base_image == DEFAULT_BASE_IMAGE else f"-base.{_hash(settings.base_image)}"
    date = "" if settings.resolve_as_of == "era" else f"-asof.{settings.resolve_as_of.replace('-', '')}"
    return base + date
