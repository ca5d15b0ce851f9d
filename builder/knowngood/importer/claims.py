"""What every reader yields: claims on the versions of packages, and packages to build from source."""

from dataclasses import dataclass, field
from enum import IntEnum, auto

from knowngood import facts
from knowngood.core.model import Dependency, Source
from knowngood.core.versions import numbers
from knowngood.facts import packages
from knowngood.facts.cuda import toolkits

RUNTIME = ("python", "torch", "torchvision", "torchaudio", "cuda")
"""The names whose versions depend on each other, and so are chosen together."""
IN_REPORT = "the report"

# Releases that are newer than the data must pass, so each limit lies this far past the newest known one.
_MINORS_AHEAD = 12


class Trust(IntEnum):
    """How firm a claim is. Of two that disagree, the one that stands earlier here wins."""

    REQUIRED = auto()
    """What the cell is made for: ``--gpu``, or the fix of a report's error."""
    PRINTED = auto()
    """The running program printed it, as ``collect_env`` does."""
    LISTING = auto()
    """A line of a list in a report, such as that of ``pip list``."""
    ASSERTED = auto()
    """The code refuses to run with another version."""
    DECLARED = auto()
    """Package metadata, and the requirements or conda file that is installed."""
    LOCKED = auto()
    INSTRUCTED = auto()
    """A command that the documents say to run."""
    STATED = auto()
    """A sentence in a section on installing."""
    EXAMPLE = auto()
    """A command that the documents give as one of several choices."""
    DOCKERFILE = auto()
    """A repository's Dockerfile, cog.yaml or Apptainer definition, or the tag of an image."""
    UNUSED_FILE = auto()
    PROSE = auto()


@dataclass(frozen=True)
class Claim:
    """What one place says of one package's version. Python, CUDA and the GPU count as packages."""

    need: Dependency
    where: str
    """A file with its line, or ``IN_REPORT``."""
    trust: Trust
    is_installed: bool = False
    """Whether a file or a package that the matrix names already brings it."""
    is_constraint: bool = False
    """Whether it only limits the version of a package that something else may ask for."""
    spelling: str = ""
    """The name as a report has it, such as ``mmcv-full``, or conda's ``pytorch``."""
    rest: str = ""
    """What follows the version on a report's line, such as conda's build string."""

    @property
    def is_observed(self) -> bool:
        """Whether it says what was installed, and not what is asked for."""
        return self.trust in (Trust.PRINTED, Trust.LISTING)

    @property
    def name(self) -> str:
        return self.need.name

    @property
    def version(self) -> str:
        """Of a claim on one version: ``2.1`` for ``==2.1.*+cu118``."""
        return self.need.versions.removeprefix("==").partition("+")[0].removesuffix(".*")

    @property
    def label(self) -> str:
        """Of a claim on one version: ``cu118`` for ``==2.1.0+cu118``."""
        return self.need.versions.partition("+")[2]


def exact_claim(name: str, version: str, trust: Trust, where: str = IN_REPORT) -> Claim:
    return Claim(Dependency(name, f"=={version}"), where, trust)


@dataclass
class SourcePackage:
    """A package from a folder, a git repository or a URL: a ``[package.NAME]`` of the matrix."""

    name: str
    source: Source
    why: str
    extras: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    compiles: bool = False
    is_used: bool = True
    """If not, it is written as a comment."""


def is_plausible(name: str, version: str) -> bool:
    """Whether the number can be a version of the package, as ``torch 0.0`` and ``torch 11.3`` cannot."""
    major, minor, patch = (*numbers(version), 0, 0, 0)[:3]
    if not any(numbers(version)):
        return False
    if name == "python":
        return (major, minor) in ((2, 6), (2, 7)) or (major == 3 and 4 <= minor <= 30)
    if name == "cuda":
        return 7 <= major <= max(map(numbers, toolkits()))[0] + 2
    if name == "torch":
        newest = numbers(facts.torch_releases()[-1].version)
        # NVIDIA's builds of what became 2.0 call themselves 1.14.
        last_minor = {0: 4, 1: 14, newest[0]: newest[1] + _MINORS_AHEAD, newest[0] + 1: _MINORS_AHEAD}
        return minor <= last_minor.get(major, -1) and (patch <= 3 or major == 0)
    if name == "torchvision":
        newest = numbers(facts.torch_releases()[-1].torchvision)
        return major <= newest[0] and minor <= newest[1] + _MINORS_AHEAD
    releases = packages.get(name).releases
    return not releases or major <= max(map(numbers, releases))[0] + 1
