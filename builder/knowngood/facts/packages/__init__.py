"""What is known of each package. Each has a folder here, as docs/adding-packages.md describes."""

from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec
import tomli
from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from knowngood.core.model import BuildOptions, Indexes, KernelsKind
from knowngood.core.versions import numbers
from knowngood.facts.causes import causes
from knowngood.facts.cuda import variant
from knowngood.facts.tables import minor, read_csv

_ROOT = Path(__file__).parent


@cache
def is_in_range(version: str, versions: str) -> bool:
    """Whether a range such as ``>=2,<3`` holds the version. Pre-releases count."""
    if not version[:1].isdigit():
        return not versions  # As "cpu" for CUDA, or "*" for a package from a source of the user's.
    return SpecifierSet(versions).contains(version, prereleases=True)


class _Entry(Struct, frozen=True, forbid_unknown_fields=True):
    """A table of ``package.toml``."""


class Rule(_Entry, frozen=True, kw_only=True):
    when: dict[str, str] = {}
    reason: str

    def applies(self, pins: Mapping[str, str]) -> bool:
        return all(name in pins and is_in_range(pins[name], versions) for name, versions in self.when.items())


class ConstraintRule(Rule, frozen=True, kw_only=True):
    limit: tuple[str, ...] = ()
    add: tuple[str, ...] = ()
    build: bool = False
    cause: str | None = None
    """The id of a known cause, whose remedy and reason this rule takes."""
    reason: str = ""

    def __post_init__(self) -> None:
        if not (self.cause or self.reason):
            raise ValueError("a constraint needs a `reason` or a `cause`")

    def limits(self) -> list[str]:
        """Its pip constraints, with those that fix its cause."""
        fix = causes()[self.cause].wants if self.cause else {}
        return [*self.limit, *(f"{name}{versions}" for name, versions in fix.items())]


class Wheels(_Entry, frozen=True):
    publisher: str
    index: str
    url: str
    page: str

    def root(self, indexes: Indexes) -> str:
        """The URL of the user's mirror, or else of the publisher's index."""
        mirror: str | None = getattr(indexes, self.index)
        return (mirror or self.url).rstrip("/")

    def page_for(self, torch: str, cuda: str) -> str:
        return self.page.format(variant=variant(cuda), torch=minor(torch))


class Compiled(_Entry, frozen=True):
    """A package that has an axis in the matrix, and a hook that compiles it."""

    extension: str
    script: str
    """In the package's ``compile/``. It builds the wheel, called as ``SCRIPT SDIST WHEEL_DIR CACHE_DIR``."""
    env: dict[str, str]
    wheels: Wheels
    distributions: dict[str, str] = {}
    without_ops: tuple[str, ...] = ()


class PlatformRule(Rule, frozen=True, kw_only=True):
    """What some releases of a package need of the cell or of the GPU."""

    needs: dict[str, str] = {}
    """Ranges of ``python``, ``cuda``, ``torch`` or another package, and of ``nvcc`` where it is compiled."""
    cause: str | None = None
    """The id of a known cause, whose remedy is part of ``needs``."""
    min_sm: str | None = None
    """The oldest compute capability that it runs on."""
    max_sm: str | None = None
    """The newest one that it has machine code for, with no PTX. Later minors run that code too."""
    lock: Literal["limit", "add"] | None = None
    """Gives ``needs`` to the lock too: as pip constraints, or as dependencies that the package omits."""

    def refuses(self, sm: str) -> bool:
        is_too_new = self.max_sm is not None and numbers(sm)[0] > numbers(self.max_sm)[0]
        return is_too_new or numbers(sm) < numbers(self.min_sm or "0")

    def as_constraint(self) -> ConstraintRule:
        """Without what the cell itself pins: Python, CUDA, torch and mmcv."""
        pinned = ("python", "cuda", "torch", "mmcv")
        lines = tuple(f"{name}{versions}" for name, versions in self.needs.items() if name not in pinned)
        limit, add = (lines, ()) if self.lock == "limit" else ((), lines)
        return ConstraintRule(when=self.when, limit=limit, add=add, reason=self.reason)


class Prebuilt(_Entry, frozen=True):
    """Where a package's maker publishes wheels. ``recipe/lock/prebuilt.py`` fills in the URLs."""

    publisher: str
    pages: tuple[str, ...] = ()
    files: tuple[str, ...] = ()


class BuildDefaults(_Entry, frozen=True):
    """How a package that has no wheel is built."""

    env: dict[str, str] = {}
    cuda_env: dict[str, str] = {}
    cpu_env: dict[str, str] = {}
    build_requires: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    kernels: KernelsKind | None = None
    has_cpu_ops: bool = True
    gib_per_job: float = 2.5
    on_pypi: bool = True
    """If not, it comes from its maker's wheels or from ``git``."""
    on_torch_index: bool = False
    """Whether PyPI has its wheel for one CUDA only, and PyTorch's index those for the others."""
    git: str | None = None
    rev: str | None = None
    prebuilt: Prebuilt | None = None

    @property
    def needs_cuda(self) -> bool:
        """Whether it cannot be built for the CPU alone."""
        return self.kernels == "built" and not self.has_cpu_ops

    def options(self, own: BuildOptions, archs: tuple[str, ...]) -> BuildOptions:
        """These settings for a build with kernels for ``archs``, or with none. The user's own win."""
        sms = ";".join(arch.removesuffix("+PTX").replace(".", "") for arch in archs)
        env = self.env | (self.cuda_env if archs else self.cpu_env)
        env = {name: value.format(archs=";".join(archs), sms=sms) for name, value in env.items()}
        return BuildOptions(
            tuple(sorted((env | dict(own.env)).items())),
            (*self.build_requires, *own.build_requires),
            own.imports or self.imports,
            own.kernels or self.kernels,
        )


class Package(_Entry, frozen=True):
    """A folder's ``package.toml``, with the folder's name and its ``releases.csv``."""

    name: str
    aliases: tuple[str, ...] = ()
    newest_python: str | None = None
    companions: tuple[str, ...] = ()
    """Packages with no folder of their own, of which each release is built for one release of this one."""
    cuda_extensions: tuple[str, ...] = ()
    """Packages with no folder of their own that are known to have CUDA ops."""
    constraint: tuple[ConstraintRule, ...] = ()
    platform: tuple[PlatformRule, ...] = ()
    compiled: Compiled | None = None
    build: BuildDefaults = BuildDefaults()
    releases: dict[str, dict[str, str]] = {}
    """Oldest first, each with the range of every other package that it accepts."""
    bounded: tuple[str, ...] = ()
    """The other packages that ``releases.csv`` has a column for."""

    @property
    def folder(self) -> Path:
        return _ROOT / self.name

    def bounds(self, version: str) -> dict[str, str]:
        """The range of each other package that this release accepts. Empty if unknown."""
        return self.releases.get(version, {})

    def refused(self, version: str, pins: Mapping[str, str]) -> list[str]:
        """The names of the pinned packages that are outside this release's bounds."""
        bounds = self.bounds(version).items()
        return [name for name, versions in bounds if name in pins and not is_in_range(pins[name], versions)]

    def distribution(self, version: str) -> str:
        """The name under which PyPI has this release."""
        others = self.compiled.distributions if self.compiled else {}
        return next((name for name, versions in others.items() if is_in_range(version, versions)), self.name)


@cache
def known() -> dict[str, Package]:
    """Every package that has a folder, by name."""
    return {file.parent.name: _load(file) for file in sorted(_ROOT.glob("*/package.toml"))}


@cache
def get(name: str) -> Package:
    """A package with no folder has no releases and no rules."""
    return known().get(name) or Package(name)


@cache
def bounding(name: str) -> tuple[str, ...]:
    """The packages that have a bound on this one."""
    return tuple(other for other, package in known().items() if name in package.bounded)


@cache
def is_built_for_one_torch(name: str) -> bool:
    """Whether its releases each accept one exact torch, by its own folder or by torch's ``companions``."""
    package = get(name)
    ranges = [*package.releases.values(), *(rule.needs for rule in package.platform)]
    return name in get("torch").companions or any(it.get("torch", "").startswith("==") for it in ranges)


def compiled() -> dict[str, Compiled]:
    """The packages whose ops must match torch. A cell has one only by pinning it, never as a dependency."""
    return {name: package.compiled for name, package in known().items() if package.compiled}


def compiled_distributions() -> set[str]:
    """Every name that a compiled package has on PyPI."""
    others = ({*package.distributions, *package.without_ops} for package in compiled().values())
    return set(compiled()).union(*others)


@cache
def main_name(name: str) -> str:
    """The name of the compiled package that has this one among its names on PyPI, or else the name itself."""
    return next((main for main, package in compiled().items() if name in package.distributions), name)


def meant_name(said: str) -> str:
    """The package that has this among its aliases, or else the name itself."""
    return next((package.name for package in known().values() if said in package.aliases), said)


def is_makers_page(url: str) -> bool:
    """Whether it is one of the pages, one for each torch, on which a known package's maker has wheels."""
    pages = (page for each in known().values() if each.build.prebuilt for page in each.build.prebuilt.pages)
    return any(url.startswith(page.partition("{")[0]) for page in pages)


def _platform_rules(versions: Mapping[str, str]) -> Iterator[tuple[str, PlatformRule]]:
    return ((name, rule) for name in versions for rule in get(name).platform if rule.applies(versions))


def unmet(versions: Mapping[str, str]) -> Iterator[str]:
    """A sentence for each need of a package that the others, or ``python`` and ``cuda``, do not meet."""
    # Of the rules that differ only in their range, the last is the strictest.
    said = {}
    for name, rule in _platform_rules(versions):
        for other, wanted in rule.needs.items():
            found = versions.get(other, "auto")
            if found not in ("auto", "*") and not is_in_range(found, wanted or ">=0"):
                lack = f"{release_name(name, versions)} needs {other} {wanted}, not {found}"
                said[name, other, rule.reason] = f"{lack}: {rule.reason}"
    yield from said.values()


def needed_ranges(versions: Mapping[str, str]) -> dict[str, str]:
    """For each name that the packages' rules have a range of, what all of them accept."""
    ranges: dict[str, str] = {}
    for _, rule in _platform_rules(versions):
        for other, wanted in rule.needs.items():
            ranges[other] = ",".join(filter(None, (ranges.get(other), wanted)))
    return ranges


def refusing(versions: Mapping[str, str], sm: str) -> dict[str, str]:
    """Each package that does not run on this compute capability, with the reason."""
    # Few rules are about GPUs, and reading a rule's ranges is slow, so that comes last.
    rules = ((name, rule) for name in versions for rule in get(name).platform if rule.refuses(sm))
    return {name: rule.reason for name, rule in rules if rule.applies(versions)}


def release_name(name: str, versions: Mapping[str, str]) -> str:
    """As ``mamba-ssm 2.2.4``, or only the name if no version is pinned."""
    return f"{name} {versions[name]}".removesuffix(" *")


def _load(file: Path) -> Package:
    table = file.with_name("releases.csv")
    rows = read_csv(table) if table.exists() else []
    bounded = [name for name in rows[0] if name not in ("version", "notes", "source")] if rows else []
    releases = {row["version"]: {name: row[name] for name in bounded if row[name]} for row in rows}
    derived = {"name": file.parent.name, "releases": releases, "bounded": bounded}
    package = msgspec.convert(tomli.loads(file.read_text(encoding="utf-8")) | derived, Package)
    rules = tuple(
        replace(rule, needs=rule.needs | causes()[rule.cause].wants) if rule.cause else rule
        for rule in package.platform
    )
    for_lock = (rule.as_constraint() for rule in rules if rule.lock)
    return replace(package, platform=rules, constraint=(*for_lock, *package.constraint))
