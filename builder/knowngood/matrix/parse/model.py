"""A matrix file after parsing: every value is valid and in its one clean form."""

from math import prod

from msgspec import Struct

from knowngood.core.model import DEFAULT_BASE_IMAGE, Indexes, SmokeSettings

MAX_CELLS = 200_000
AUTO = "auto"
"""An axis that the planner fills in."""
NONE = "none"
"""A package that is left out."""


class Build(Struct, frozen=True):
    """A version of torch or torchvision, and the CUDA that its label named, as in ``2.1.2+cu121``."""

    version: str
    cuda: str | None = None


class BuildSettings(Struct, frozen=True):
    """What the top of the file sets for all blocks, and a block for itself."""

    base_image: str = DEFAULT_BASE_IMAGE
    devel_image: str | None = None
    resolve_as_of: str = "era"


class Block(Struct, frozen=True):
    """One ``[[matrix]]``: a cross product."""

    python: tuple[str, ...]
    torch: tuple[Build, ...]
    torchvision: tuple[Build, ...]
    cuda: tuple[str, ...]
    mmcv: tuple[str, ...]
    mmcv_ops: tuple[str, ...]
    packages: tuple[tuple[str, tuple[str, ...]], ...]
    needs_gpu: bool
    settings: BuildSettings

    def size(self) -> int:
        builds = sum(1 if torch.cuda else len(self.cuda) for torch in self.torch)
        axes = (self.python, self.torchvision, self.mmcv, self.mmcv_ops, *dict(self.packages).values())
        return builds * prod(map(len, axes))


Exclusion = dict[str, tuple[str, ...]]
"""One ``[[exclude]]``: for each axis or package, patterns of which one must match."""


class Spec(Struct, frozen=True):
    blocks: tuple[Block, ...]
    exclusions: tuple[Exclusion, ...]
    gpus: tuple[str, ...]
    smoke: SmokeSettings
    indexes: Indexes
