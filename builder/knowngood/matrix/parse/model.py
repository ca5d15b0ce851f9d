"""A matrix file after parsing: every value is valid and in its one clean form."""

from math import prod

from msgspec import Struct

from knowngood.core.model import DEFAULT_BASE_IMAGE, BuildOptions, Dependency, Indexes, SmokeSettings, Source
from knowngood.project.requirements import Requirements

MAX_CELLS = 200_000
AUTO = "auto"
"""An axis that the planner fills in."""
NONE = "none"
"""A package that is left out."""


def is_range(version: str) -> bool:
    return version.startswith(tuple("<>=!~*"))


class TorchVersion(Struct, frozen=True):
    """A version of torch or torchvision, and the CUDA that its label named, as in ``2.1.2+cu121``."""

    version: str
    cuda: str | None = None


class BuildSettings(Struct, frozen=True):
    """What the top of the file sets for all blocks, and a block for itself."""

    base_image: str = DEFAULT_BASE_IMAGE
    devel_image: str | None = None
    resolve_as_of: str = "era"


class ProjectSettings(Struct, frozen=True):
    """As ``BuildSettings``, but with no part in a cell's id."""

    requirements: tuple[tuple[str, Requirements], ...] = ()
    apt: tuple[str, ...] = ()
    wheel_indexes: tuple[str, ...] = ()
    index_url: tuple[str, ...] = ()
    extra_index_url: tuple[str, ...] = ()

    def lists(self) -> tuple[tuple[str, ...], ...]:
        """The values as the matrix file has them."""
        files = tuple(name for name, _ in self.requirements)
        return files, self.apt, self.wheel_indexes, self.index_url, self.extra_index_url


class PackageTable(Struct, frozen=True):
    """One ``[package.NAME]``. Its need has the name that the source gives itself, which may differ."""

    name: str
    need: Dependency
    options: BuildOptions
    index_url: str | None = None


class Local(Struct, frozen=True):
    """What is now at the path of a source."""

    hash: str
    name: str | None
    needs: tuple[Dependency, ...]
    note: str | None = None
    declared: Requirements | None = None
    """What a folder's metadata says, with the indexes that it names."""
    has_kernels: bool = False


class Block(Struct, frozen=True):
    """One ``[[matrix]]``: a cross product."""

    python: tuple[str, ...]
    torch: tuple[TorchVersion, ...]
    torchvision: tuple[TorchVersion, ...]
    cuda: tuple[str, ...]
    mmcv: tuple[str, ...]
    mmcv_ops: tuple[str, ...]
    ops: tuple[str, ...]
    packages: tuple[tuple[str, tuple[str, ...]], ...]
    """Each with its values: exact versions, ranges and ``none``."""
    extras: tuple[tuple[str, tuple[str, ...]], ...]
    needs_gpu: bool
    settings: BuildSettings
    project: ProjectSettings
    images: tuple[str, ...] = ()
    """Existing images. A block that has any has no axes."""
    interpreter: str | None = None

    def size(self) -> int:
        if self.images:
            return len(self.images)
        builds = sum(1 if torch.cuda else len(self.cuda) for torch in self.torch)
        axes = (self.python, self.torchvision, self.mmcv, self.mmcv_ops, self.ops)
        return builds * prod(map(len, (*axes, *dict(self.packages).values())))


Exclusion = dict[str, tuple[str, ...]]
"""One ``[[exclude]]``: for each axis or package, patterns of which one must match."""


class Spec(Struct, frozen=True):
    blocks: tuple[Block, ...]
    exclusions: tuple[Exclusion, ...]
    gpus: tuple[str, ...]
    smoke: SmokeSettings
    indexes: Indexes
    packages: tuple[PackageTable, ...] = ()
    locals: dict[Source, Local] = {}
    files: tuple[str, ...] = ()
    """The requirements files that were read."""
    settings: BuildSettings = BuildSettings()
    project: ProjectSettings = ProjectSettings()
    """With ``settings``, what a block has unless it says otherwise."""
    visited: tuple[Block, ...] = ()
    """The cells that searches have made, one in each block."""
