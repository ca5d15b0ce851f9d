"""The steps of a build, as values. They hold shell commands and paths, and no Docker syntax."""

from msgspec import Struct

from knowngood.core.model import Pairs

INPUTS = "/knowngood"
"""The folder in which a command finds its files."""


class File(Struct, frozen=True):
    name: str
    data: bytes
    is_shared: bool = False
    """Whether it comes with knowngood, and so is the same in every cell."""
    is_carried: bool = False
    """Whether it is one of ``recipe.carried``. ``data`` is then only its hash."""

    @property
    def path(self) -> str:
        return f"{INPUTS}/{self.name}"


class Mount(Struct, frozen=True):
    """Shows the path ``source`` of an earlier stage as ``target``."""

    stage: str
    source: str
    target: str


class Run(Struct, frozen=True):
    """Shell commands, run in order until one fails. Its files and mounts do not stay in the image."""

    commands: tuple[str, ...]
    files: tuple[File, ...] = ()
    mounts: tuple[Mount, ...] = ()
    env: Pairs = ()
    """Variables for this step and all that follow it."""
    downloads: bool = False
    """Whether it gets the CA bundle, the proxies and the URLs of the indexes."""
    secrets: tuple[str, ...] = ()
    """The ids of further build secrets, which it finds in ``/run/secrets``."""
    object_cache: str | None = None
    """Where it sees the object files that earlier compiles kept. One step at a time may use them."""
    failure: str | None = None
    """What to say of the cell if a command fails. ``None``: the cell cannot be at fault, so the host is."""
    comment: str | None = None


class Copy(Struct, frozen=True):
    """Copies the path ``source`` of an earlier stage to ``target``."""

    stage: str
    source: str
    target: str
    env: Pairs = ()


class Configure(Struct, frozen=True):
    """Sets what the finished image says of itself, and changes no file."""

    env: Pairs
    labels: Pairs
    command: tuple[str, ...]


Step = Run | Copy | Configure


class BaseImage(Struct, frozen=True):
    reference: str
    argument: str | None = None
    """The build argument by which a user can name another image in its place."""


SCRATCH = BaseImage("scratch")


class BuildStage(Struct, frozen=True):
    name: str
    parent: str | BaseImage
    """What its first step starts from: the name of an earlier stage, or an image."""
    steps: tuple[Step, ...]
    activity: str | None = None
    """What to show while it runs."""
    comment: str | None = None
