"""All that a cell asks for beyond its exact versions: of the index, and from sources with their own needs."""

import dataclasses
import posixpath
import re
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from knowngood import facts
from knowngood.core import redact
from knowngood.core.errors import CellFailure, HostError
from knowngood.core.model import Cell, Dependency, Project, Source
from knowngood.facts import packages
from knowngood.facts.indexes import is_private
from knowngood.project.overrule import exact, follows_torch, overrule
from knowngood.project.requirements import Requirements, applies
from knowngood.recipe.lock import prebuilt, sources
from knowngood.recipe.lock.private import ProjectResolver
from knowngood.recipe.lock.resolver import index_name
from knowngood.recipe.lock.sources import Fetched
from knowngood.recipe.lock.torch import OWN_PACKAGES


@dataclass
class Needs:
    of_index: list[Dependency] = field(default_factory=list)
    fetched: dict[str, Fetched] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    """Those that have only CUDA ops, in a cell with CPU ops."""
    notes: list[str] = field(default_factory=list)

    def pins(self) -> dict[str, str]:
        return {need.name: version for need in self.of_index if (version := exact(need))}


def has_cpu_ops_only(cell: Cell) -> bool:
    return "cpu" in (cell.ops, cell.cuda)


def compiles_anyway(cell: Cell) -> bool:
    """Whether its ``ops`` rules out a prebuilt wheel of a package that has CUDA kernels."""
    return cell.ops == "source" or (cell.ops == "cpu" and cell.cuda != "cpu")


def from_git(name: str, version: str | None) -> Dependency:
    """A known package from its maker's repository: the release's tag, or else the newest commit."""
    build = packages.get(name).build
    rev = build.rev.format(version=version) if build.rev and version else None
    return Dependency(name, source=Source(git=build.git, rev=rev))


def gather(cell: Cell, resolver: ProjectResolver, matrix_file: Path, mirror: str | None) -> Needs:
    """``mirror`` stands in for the pages of the packages' makers."""
    project, found = cell.project or Project(), Needs()
    own: dict[str, str | None] = dict.fromkeys(project.without)
    own |= {need.name: need.versions for need in project.needs if need.name in project.ranged}
    own |= {"torch": cell.torch, "torchvision": cell.torchvision, **dict(cell.packages)}
    own |= {each.name: each.version for each in cell.extensions}
    pinned = (Dependency(name, f"=={version}") for name, version in cell.packages)
    waiting = [*project.needs, *(need for need in pinned if _may_be_off_index(need.name))]
    named = {need.name for need in waiting if need.source}
    day = cell.resolve_as_of if cell.resolve_as_of[0].isdigit() else None
    for need in waiting:  # It grows by what each source needs.
        build = packages.get(need.name).build
        is_off_index = not need.source and need.name not in named and _may_be_off_index(need.name)
        is_off_index = is_off_index and not _is_on_index(need, resolver)
        if need.name in found.fetched or (need.name in named and not need.source):
            continue
        is_users_own = bool(need.source and need.source.path)
        if has_cpu_ops_only(cell) and build.needs_cuda and not is_users_own:
            found.left_out.append(need.name)
        elif need.source or is_off_index:
            version = exact(need) if is_off_index else None
            wanted = from_git(need.name, version) if is_off_index else need
            wheel = (
                _makers_wheel(cell, need, resolver, matrix_file, mirror, found.notes)
                if is_off_index
                else None
            )
            fetched = wheel or sources.fetch(wanted, matrix_file, resolver.base.log, version, day)
            name, metadata = fetched.pin.name, fetched.metadata
            if name in own and name != need.name:
                found.notes.append(f"the source of {name} gives way to the cell's {name}")
                continue
            found.fetched[name] = fetched
            declared = (it for _, it in metadata.requires.needs if applies(it, cell.python, need.extras))
            further, notes = overrule(
                ((name, _within(it, wanted, fetched)) for it in declared if it.name not in named), own
            )
            waiting += [each for each in further if each not in waiting]
            found.notes += [*notes, *metadata.requires.notes, *filter(None, [fetched.note])]
            found.notes += _check_indexes(name, metadata.requires, project)
            if not metadata.is_complete:
                found.notes.append(incomplete(name))
            if metadata.python and not packages.is_in_range(f"{cell.python}.99", _tidy(metadata.python)):
                raise CellFailure(f"{name} needs Python {metadata.python}")
        else:
            found.of_index.append(need)
    found.of_index = [need for need in found.of_index if need.name not in found.fetched]
    return found


def _may_be_off_index(name: str) -> bool:
    build = packages.get(name).build
    return bool(build.git) or not build.on_pypi


def _makers_wheel(
    cell: Cell,
    need: Dependency,
    resolver: ProjectResolver,
    matrix_file: Path,
    mirror: str | None,
    notes: list[str],
) -> Fetched | None:
    """For a package that PyPI lacks, the newest wheel that fits. ``None``: it is built from git."""
    build, cuda = packages.get(need.name).build, cell.cuda or facts.pypi_cuda(cell.torch)
    if build.git and (build.on_pypi or not cuda or compiles_anyway(cell)):
        return None
    platform = prebuilt.Platform(resolver.base.target, cell.torch, cuda or "")
    archs = () if has_cpu_ops_only(cell) else prebuilt.wanted_archs(cell.targets, cell.torch, cuda)
    pages, refused = sources.pages(cell.project or Project(), matrix_file), []
    for file, kind in prebuilt.offered(platform, need.name, None, pages, mirror, notes):
        if packages.is_in_range(file.version, need.versions):
            fetched = sources.of_index(file, kind)
            reason = platform.misfit(prebuilt.read_binaries(fetched.path), archs, bool(cell.targets))
            if need.hashes and fetched.pin.sha256 not in need.hashes:
                reason = "has none of the hashes that the requirements name for it"
            if not reason:
                return fetched
            refused.append(f"{file.filename} {reason}")
    notes += [f"{each}, so it is not used" for each in refused[:1]]
    if build.git:
        return None
    why = (
        refused[0]
        if refused
        else f"there is none for torch {cell.torch}, CUDA {cuda} and Python {cell.python}"
    )
    raise CellFailure(f"{need} is not on PyPI, and no wheel of its maker fits: {why}")


def incomplete(name: str) -> str:
    return f"{name} computes some of its dependencies as it builds: list any that it lacks under `packages`"


def _within(need: Dependency, parent: Dependency, fetched: Fetched) -> Dependency:
    """A source's own need, without its marker. A path in it is within that source, whose hash covers it."""
    place, whole = need.source, parent.source
    if place and place.path and whole and fetched.origin:
        inner = posixpath.normpath(
            posixpath.join(whole.subdirectory or "", place.path, place.subdirectory or "")
        )
        if inner.startswith(("/", "..")):
            cause = f"{parent.name} takes {need.name} from {place.path}, which is outside it"
            raise CellFailure(cause, f"Name its place under [package.{need.name}].")
        if whole.path and fetched.path.is_dir():
            place = Source(path=posixpath.normpath(f"{whole.path}/{inner}"))
        else:
            place = replace(whole, rev=fetched.origin.rev, subdirectory=inner)
    return replace(need, marker=None, source=place)


def _tidy(pythons: str) -> str:
    """Old files have ranges that pip once took, as ``>=3.6.*``. The lock picks the patch, so none counts."""
    clauses = re.findall(r"(>=|<|~=|==|!=)\s*(\d+(?:\.\d+)?)", pythons)
    return ",".join(
        f"{sign}{version}{'.*' if sign in ('==', '!=') else ''}" for sign, version in clauses if sign != "~="
    )


def _is_on_index(need: Dependency, resolver: ProjectResolver) -> bool:
    """A package that has an index of its own must come from there."""
    try:
        asking = dataclasses.replace(resolver, asked=frozenset([need.name]))
        return bool(resolver.index_of.get(need.name) or asking.look_up([need.name], [need.name], False))
    except CellFailure:
        return False


def _check_indexes(name: str, declared: Requirements, project: Project) -> list[str]:
    """Only a folder's indexes are known before locking. Those of another source must be in the matrix."""
    known = {redact.without_logins(url) for url in (*project.indexes, *project.find_links)}
    notes = []
    for _, url in declared.urls():
        if not is_private(url) or "://" not in url or redact.without_logins(url) in known:
            continue
        own = {each for each, (_, its) in declared.index_of.items() if its == url}
        own &= {need.name for _, need in declared.needs if not follows_torch(need.name)} - {*OWN_PACKAGES}
        if (own - dict(project.index_of).keys()) or (url in declared.main_indexes and not project.indexes):
            raise HostError(
                f"{name} takes its dependencies from {index_name(url)}, which the matrix does not name",
                "Name it as index_url or extra_index_url.",
            )
        notes.append(f"{name} names an index that is not used, since the matrix does not name it")
    return notes
