"""Reads a repository into a survey, the most trusted files first."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from knowngood.core.model import Dependency, Source
from knowngood.facts import packages
from knowngood.importer.choose import as_published
from knowngood.importer.claims import RUNTIME, Claim, Trust
from knowngood.importer.commands import ShellCommand
from knowngood.importer.dockerfile import image_claims, read_dockerfile
from knowngood.importer.instructions import Instructions, squeezed
from knowngood.importer.repository import documents, history, lists, sources
from knowngood.importer.repository.check import ImportCheck, import_check
from knowngood.importer.repository.layout import PackageFolder, list_files, package_folders
from knowngood.importer.repository.modules import Modules
from knowngood.importer.survey import Survey
from knowngood.project.requirements import guess_name

_DOCKERFILE = re.compile(r"(\.?(docker|devcontainer)/)?(dockerfile([._-][\w.-]+)?|[\w.-]+\.dockerfile)", re.I)
_OTHER_PLATFORM = re.compile("rocm|arm|jetson|xpu|npu|doc(?!ker)|ignore", re.I)


def read_repository(folder: Path) -> tuple[Survey, ImportCheck | None]:
    survey = Survey(folder.resolve())
    files = list_files(survey)
    folders = list(package_folders(survey, files))
    guides = documents.names(files)
    told = Instructions(survey, _own_names(survey, folders, guides))
    for name in guides:
        told.follow(documents.commands(survey, name))

    is_declared = (
        bool(told.files)
        or "requirements.txt" in files
        or any(each.metadata.requires.needs for each in folders if each.path == ".")
    )
    for index, name in enumerate(lists.conda_files(files, told)):
        lists.add_conda_file(survey, name, told, index == 0 and (name in told.files or not is_declared))

    has_packages = is_declared or any(claim.name not in RUNTIME for claim in survey.claims)
    for_image = "other files say what to install" if has_packages else None
    told.follow(
        replace(command, aside=None if command.words[0].startswith("apt") else for_image)
        for command in _dockerfile_commands(survey, files)
    )

    chosen = sources.add_folders(survey, folders, told)
    rest = [it for it in folders if it.path not in {each.path for each in chosen}]
    read = {posixpath.normpath(f"{it.path}/{name}") for it in chosen for name in it.metadata.requires.files}
    lists.add_requirements(survey, files, told, read)
    # The lists may name further folders.
    chosen += sources.add_folders(survey, [it for it in rest if it.path in told.folders], told)
    required = {claim.need.source.path for claim in survey.claims if claim.need.source}
    for each in rest:
        if each.path not in {*told.folders, *required}:
            survey.leave("the repository", each.path, "nothing says to install these packages")
    sources.add_other_paths(survey, folders, told)
    lists.add_lock_files(survey)
    sources.add_empty_submodules(survey, told, lambda name: _is_imported(survey, files, name))
    _drop_duplicate_sources(survey)
    return survey, import_check(survey, files, chosen, guides)


def _dockerfile_commands(survey: Survey, files: list[str]) -> Iterator[ShellCommand]:
    """The commands of the main Dockerfile. Adds the claims of its base images to the survey."""
    names = sorted(
        filter(_DOCKERFILE.fullmatch, files), key=lambda it: (bool(_OTHER_PLATFORM.search(it)), len(it))
    )
    if len(names) > 1:
        survey.note(f"Not read, since {names[0]} is: {', '.join(names[1:])}.")
    for name in names[:1]:
        for step in read_dockerfile(survey.text(name), name):
            if isinstance(step, ShellCommand):
                yield step
            elif claims := list(image_claims(step.name, step.where)):
                survey.claims += (as_published(claim, survey.notes) for claim in claims)
            else:
                survey.note(f"{step.where}: the name of its base image, {step.name}, gives no versions.")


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
    declared = {it.name: it for it in survey.claims if it.is_installed and not it.need.source}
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
