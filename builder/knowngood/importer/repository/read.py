"""Reads a repository into a survey, the most trusted files first."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from packaging.utils import canonicalize_name

from knowngood.core.errors import InputError
from knowngood.core.model import Dependency, Source
from knowngood.facts import packages
from knowngood.facts.modules import distributions_of
from knowngood.importer.choose import as_published
from knowngood.importer.claims import RUNTIME, Claim, Trust
from knowngood.importer.commands import ShellCommand
from knowngood.importer.dockerfile import FromImage, image_claims, read_cog, read_definition, read_dockerfile
from knowngood.importer.instructions import Instructions, squeezed
from knowngood.importer.repository import documents, history, lists, sources, stated
from knowngood.importer.repository.check import Checks, make_checks, modules_of
from knowngood.importer.repository.entry_points import find_entry_points
from knowngood.importer.repository.layout import NOT_ITS_OWN, PackageFolder, list_files, package_folders
from knowngood.importer.repository.modules import Modules
from knowngood.importer.survey import Survey, some
from knowngood.project.requirements import guess_name

MAX_NOTEBOOKS = 20
_IN_FOLDER = r"(?i)(\.?(docker|devcontainer|containers?|singularity|apptainer)/)?"
_IMAGE_READERS: dict[re.Pattern[str], Callable[[str, str], Iterator[FromImage | ShellCommand]]] = {
    re.compile(_IN_FOLDER + r"((docker|container)file([._-][\w.-]+)?|[\w.-]+\.dockerfile)"): read_dockerfile,
    re.compile(r"cog\.ya?ml"): read_cog,
    re.compile(_IN_FOLDER + r"([\w.-]+\.def|(singularity|apptainer)(\.(?!md|sh)[\w.-]+)?)"): read_definition,
}
_OTHER_PLATFORM = re.compile("rocm|arm|jetson|xpu|npu|doc(?!ker)|ignore", re.I)
_CODE = (".py", ".pyx", ".cu", ".cpp")


@dataclass(frozen=True)
class Repository:
    survey: Survey
    checks: Checks
    written: tuple[date, str] | None
    """The day as of which to resolve, and why."""


def read_repository(folder: Path, cpu_ops: bool = False) -> Repository:
    survey = Survey(folder.resolve())
    files = list_files(survey)
    folders = list(package_folders(survey, files))
    guides = documents.names(files)
    told = Instructions(survey, _own_names(survey, folders, guides))
    for name in guides:
        told.follow(documents.commands(survey, name))
    entries = find_entry_points(survey, modules_of(survey, files, folders), files, folders, guides)
    home = "." if told.files else lists.find_home(files, entries[0].file if entries else None)

    conda_files = lists.conda_files(survey, files, home, told)
    main_list = posixpath.normpath(f"{home}/requirements.txt")
    is_declared = (
        bool(told.files or lists.locked_files(files, home))
        or (main_list in files and main_list not in conda_files)
        or any(each.metadata.requires.needs for each in folders if each.path == home)
    )
    for index, name in enumerate(conda_files):
        lists.add_conda_file(survey, name, told, index == 0 and (name in told.files or not is_declared))

    def has_packages() -> bool:
        return is_declared or bool(told.files) or any(it.name not in RUNTIME for it in survey.claims)

    for pattern, read in _IMAGE_READERS.items():
        names = sorted(
            lists.in_folder(files, home, pattern), key=lambda it: (bool(_OTHER_PLATFORM.search(it)), len(it))
        )
        for name in names[:1]:
            try:
                _follow_image(told, list(read(survey.text(name), name)), has_packages())
            except InputError as error:
                survey.note(f"Not read: {name}: {error.message}.")
    _follow_notebooks(told, files, has_packages())

    chosen = sources.add_folders(survey, folders, told)
    rest = [it for it in folders if it.path not in {each.path for each in chosen}]
    of_packages = {
        posixpath.normpath(f"{it.path}/{name}") for it in chosen for name in it.metadata.requires.files
    }
    lists.add_requirements(survey, files, home, told, of_packages)
    # The lists may name further folders.
    chosen += sources.add_folders(survey, [it for it in rest if it.path in told.folders], told)
    required = {claim.need.source.path for claim in survey.claims if claim.need.source}
    for each in rest:
        if each.path not in {*told.folders, *required}:
            survey.leave("the repository", each.path, "nothing says to install these packages")
    sources.add_other_paths(survey, folders, told)
    lists.add_settings(survey)
    sources.add_empty_submodules(survey, told, lambda name: _is_imported(survey, files, name))
    _drop_duplicate_sources(survey)
    if cpu_ops:
        sources.leave_out_cuda(survey, chosen)
    lists.name_unread(survey, files)

    checks = make_checks(survey, files, chosen, guides, entries)
    survey.claims += checks.asserted
    # A script may find a module of the repository's in a way that cannot be read.
    stems = {
        part.removesuffix(".py") for name in files if name.endswith(".py") for part in name.split("/")[-2:]
    }
    _add_imported(
        survey, {name: by for name, by in checks.imported.items() if name.partition(".")[0] not in stems}
    )
    named = {claim.name for claim in survey.claims if not claim.is_constraint}
    for name in (each for each in guides if not each.endswith(".sh")):
        survey.claims += stated.in_prose(survey.text(name), name, named)
    _add_mentioned(survey)
    code = [name for name in files if name.endswith(_CODE)]
    declaring = {*survey.requirements, *of_packages, *conda_files[:1]}
    declaring |= {posixpath.normpath(f"{it.path}/pyproject.toml") for it in chosen}
    return Repository(survey, checks, history.written_on(survey.folder, code, sorted(declaring)))


def _follow_image(told: Instructions, steps: list[FromImage | ShellCommand], has_packages: bool) -> None:
    """Where other files say what to install, it gives only versions, indexes and the system's packages."""
    aside = "other files say what to install" if has_packages else None
    told.follow(
        step if step.aside or step.words[0].startswith("apt") else replace(step, aside=aside)
        for step in steps
        if isinstance(step, ShellCommand)
    )
    # What a command installs replaces the image's, and the last stage's image is the one that runs.
    for image in (step for step in reversed(steps) if isinstance(step, FromImage)):
        if claims := list(image_claims(image.name, image.where)):
            told.survey.claims += (as_published(claim, told.survey.notes) for claim in claims)
        else:
            told.survey.note(f"{image.where}: the name of its base image, {image.name}, gives no versions.")


def _follow_notebooks(told: Instructions, files: list[str], has_packages: bool) -> None:
    """The first notebook near the root that installs something counts, if no other file names packages."""
    names = [name for name in files if name.endswith(".ipynb") and not NOT_ITS_OWN.search(name)]
    installing = [
        it for it in names[:MAX_NOTEBOOKS] if re.search(r"(pip3?|conda) install", told.survey.text(it))
    ]
    if installing and installing[0].count("/") < 2 and not has_packages:
        told.follow(documents.notebook_commands(told.survey, installing.pop(0)))
    if unread := [*installing, *names[MAX_NOTEBOOKS:]]:
        told.survey.note(f"The install cells of these notebooks are not read: {some(unread)}.")


def _add_imported(survey: Survey, imported: Mapping[str, str]) -> None:
    """Adds the packages that the required checks import and that nothing installs.

    Anyone can register a module's name, so a package counts only if the map or the author names it.
    """
    asked = {packages.main_name(claim.name) for claim in survey.claims if not claim.is_constraint}
    asked |= {package.name for package in survey.packages}
    mentioned = {claim.name for claim, _ in survey.mentions}
    spoken_of = mentioned | {claim.name for claim in survey.claims}
    for module, file in sorted(imported.items()):
        own = canonicalize_name(module.partition(".")[0])
        known = distributions_of(module)
        names = [own] if known is None and own in spoken_of else list(known or ())
        # A fork, such as pillow-simd or mmpycocotools, has the same module.
        has_fork = any(it.startswith(f"{name}-") or it.endswith(name) for it in asked for name in names)
        if names and not has_fork and (own in RUNTIME or own not in asked):
            name = next((it for it in names if it in spoken_of), names[0])
            asked.add(name)
            # Every cell has these, so they need an entry only for the author's version.
            if name not in ("torch", "torchvision") and (
                name not in ("numpy", "pillow") or name in mentioned
            ):
                survey.claims.append(Claim(Dependency(name), f"{file} imports {module}", Trust.ASSERTED))


def _add_mentioned(survey: Survey) -> None:
    """A mention gives its version to a package that is needed. An example does only if no file names it."""
    needed = {claim.name for claim in survey.claims if not claim.is_constraint}
    named = {claim.name for claim in survey.claims if claim.trust is not Trust.ASSERTED}
    for claim, why in survey.mentions:
        if claim.name in needed and not (claim.trust is Trust.EXAMPLE and claim.name in named):
            survey.claims.append(claim)
        elif why:
            survey.leave(claim.where, str(claim.need), why)


def _own_names(survey: Survey, folders: list[PackageFolder], guides: list[str]) -> set[str]:
    """A checkout may have been renamed, or have no origin, so the README's title counts too."""
    names = [survey.folder.name, guess_name(Source(git=history.origin(survey.folder)))]
    names += [folder.metadata.name or "" for folder in folders if folder.path == "."]
    for name in (each for each in guides if each.lower().startswith("readme")):
        names += re.findall(r"(?m)\A\s*# +([\w-]+) *(?::|$)", survey.text(name))
    return set(map(squeezed, names)) - {""}


def _is_imported(survey: Survey, files: list[str], name: str) -> bool:
    modules = Modules(survey.folder, [], [])
    return any(
        squeezed(module.partition(".")[0]) == name
        for file in files
        if file.endswith(".py")
        for module in modules.imports(file)
    )


def _drop_duplicate_sources(survey: Survey) -> None:
    """One source for each name: the repository's own folder, or else the first."""
    # A repository's name is not always that of its package.
    on_pypi = {alias: name for name, each in packages.known().items() for alias in each.aliases}
    kept = {}
    declared = {
        it.name: it for it in survey.claims if it.is_installed and not (it.need.source or it.is_constraint)
    }
    for package in sorted(survey.packages, key=lambda it: (not it.is_used, it.source.path is None)):
        package.name = on_pypi.get(package.name, package.name)
        claim = declared.get(package.name)
        if package.source.git and package.name in (*RUNTIME, *packages.compiled()):
            tag = re.fullmatch(r"v?(\d+\.\d+\.\d+)", package.source.rev or "")
            need = Dependency(package.name, f"=={tag[1]}" if tag else "")
            survey.claims.append(Claim(need, package.why.split()[0], Trust.INSTRUCTED))
            survey.note(f"Swapped: a release of {need} in place of {package.source.git}.")
        elif claim and package.source.git and not package.source.rev:
            # The head of a branch has moved on since the repository was written.
            survey.note(
                f"Conflict: {claim.where} has {claim.need}, which is taken, "
                f"but {package.why} from {package.source.git}."
            )
        elif package.name not in kept:
            kept[package.name] = package
        elif (first := kept[package.name]).source != package.source:
            survey.note(
                f"Conflict: {package.name} has two sources. Taken: {first.why}. Not taken: {package.why}."
            )
    survey.packages = list(kept.values())
