"""Chooses the repository's own packages, its extensions and its submodules."""

import posixpath
import re
from collections.abc import Callable

from knowngood.core.model import Dependency, Source
from knowngood.importer.claims import RUNTIME, Claim, SourcePackage, Trust
from knowngood.importer.instructions import Instructions, squeezed
from knowngood.importer.repository import history
from knowngood.importer.repository.layout import NOT_ITS_OWN, PackageFolder, read_folder
from knowngood.importer.survey import Survey
from knowngood.project.requirements import guess_name

# A project that leaves the build of torch to its user often pins it only in extras with these names.
_OF_A_DEVICE = re.compile(r"gpu|cuda[\w.-]*|cu\d+|cpu|(py)?torch")


def add_folders(survey: Survey, folders: list[PackageFolder], told: Instructions) -> list[PackageFolder]:
    """Adds the folders to install, and returns them as read with their extras."""
    submodules = {each.path for each in history.submodules(survey.folder)}
    has_root = any(folder.path == "." for folder in folders) or (survey.folder / "requirements.txt").exists()
    own = [it.path for it in folders if not (NOT_ITS_OWN.search(f"{it.path}/") or "examples/" in it.path)]
    shallowest = min((path.count("/") for path in own), default=0)
    chosen = []
    for folder in folders:
        named = told.folders.get(folder.path)
        if folder.path == ".":
            why = "the repository itself"
        elif named:
            why = named.why
        elif folder.compiles:
            why = f"{folder.path}/setup.py compiles an extension"
        elif folder.path in submodules:
            why = "a submodule"
        elif (
            not has_root and not told.folders and folder.path in own and folder.path.count("/") == shallowest
        ):
            why = "one of the repository's packages"
        else:
            continue
        extras = named.extras if named else ()
        folder = (extras and read_folder(survey, folder.path, extras)) or folder
        name = folder.metadata.name or guess_name(Source(path=str(survey.folder / folder.path)))
        if twin := next((it for it in survey.packages if it.name == name and it.source.path), None):
            survey.note(
                f"Conflict: {twin.source.path} and {folder.path} are both {name}; the first is taken."
            )
            continue
        if folder.is_buildable:
            env = dict(named.env) if named else {}
            if folder.takes_version_from_git:
                # A package is built from its files alone, without .git.
                env["SETUPTOOLS_SCM_PRETEND_VERSION"] = history.last_tag(survey.folder) or "0.0.0"
            survey.packages.append(
                SourcePackage(name, Source(path=folder.path), why, extras, env, folder.compiles)
            )
        else:
            file = posixpath.normpath(f"{folder.path}/pyproject.toml")
            survey.requirements[file] = "it lists what the project needs, and builds no package"
        _add_claims(survey, folder)
        chosen.append(folder)
    return chosen


def leave_out_cuda(survey: Survey, folders: list[PackageFolder]) -> None:
    """For a cell that compiles only CPU ops. Code often has a slower way that does without such kernels."""
    paths = {folder.path for folder in folders if folder.needs_cuda and folder.path != "."}
    for package in (each for each in survey.packages if each.source.path in paths):
        package.is_used = False
        survey.note(
            f"{package.name} is commented out below, as it has only CUDA kernels and --pypi-builds has none."
        )


def _add_claims(survey: Survey, folder: PackageFolder) -> None:
    metadata = folder.metadata
    prefix = "" if folder.path == "." else f"{folder.path}/"
    if metadata.python:
        where = prefix + ("pyproject.toml" if "python" in str(folder.pyproject) else "setup.py")
        survey.claims.append(Claim(Dependency("python", metadata.python), where, Trust.DECLARED, True))
    for where, need in metadata.requires.needs:
        if folder.is_buildable or not need.marker or "extra" not in need.marker:
            survey.claims.append(Claim(need, prefix + where, Trust.DECLARED, True))
    offered = folder.pyproject.get("project", {}).get("optional-dependencies", {})
    for extra in sorted(filter(_OF_A_DEVICE.fullmatch, offered), key=lambda it: it == "cpu")[:1]:
        with_extra = read_folder(survey, folder.path, (extra,)) or folder
        for where, need in with_extra.metadata.requires.needs:
            if need.name in RUNTIME and (where, need) not in metadata.requires.needs:
                survey.claims.append(Claim(need, f"the extra {extra} of {prefix}{where}", Trust.EXAMPLE))
    for note in metadata.requires.notes:
        survey.note(f"{prefix}{note}.")
    if not metadata.is_complete:
        survey.note(
            f"{prefix}setup.py computes its dependencies, so some may be missing: add them to `packages`."
        )


def add_other_paths(survey: Survey, folders: list[PackageFolder], told: Instructions) -> None:
    """What the commands install that is no package folder: a wheel, an sdist or a mistake."""
    known = {it.path for it in folders} | {it.path for it in history.submodules(survey.folder)}
    for path, package in told.folders.items():
        if path.endswith((".whl", ".tar.gz", ".zip")):
            survey.packages.append(package)
        elif path not in known:
            survey.note(f"{package.why.removesuffix(' it')} {path}, which holds no package; it is left out.")


def add_empty_submodules(survey: Survey, told: Instructions, is_imported: Callable[[str], bool]) -> None:
    required = {claim.need.source.path for claim in survey.claims if claim.need.source}
    for each in history.submodules(survey.folder):
        folder = survey.folder / each.path
        if folder.is_dir() and any(folder.iterdir()):
            continue
        if not each.commit and not folder.is_dir():
            survey.leave(".gitmodules", each.path, "the repository no longer has these folders")
            continue
        if "://" not in each.url and not each.url.startswith("/"):
            survey.leave(".gitmodules", each.path, "their URLs are relative, and the checkout has no origin")
            continue
        name, named = guess_name(Source(path=each.path)), told.folders.get(each.path)
        # Many submodules are no packages, and an empty folder does not tell.
        is_used = bool(named or each.path in required or not told.count or is_imported(squeezed(name)))
        commit = "at the commit that git records" if each.commit else "and git records no commit for it"
        why = f".gitmodules: {each.path} is not checked out, {commit}"
        if not is_used:
            survey.note(
                f"The submodule {each.path} is commented out below, as nothing installs or imports it."
            )
        source = Source(git=each.url, rev=each.commit)
        extras, env = (named.extras, named.env) if named else ((), {})
        survey.packages.append(SourcePackage(name, source, why, extras, env, is_used=is_used))
