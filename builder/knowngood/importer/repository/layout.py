"""A repository's files, and which of its folders are packages to install."""

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from knowngood.core.errors import InputError
from knowngood.importer.survey import Survey
from knowngood.project.files import of_folder
from knowngood.project.metadata import Metadata, read_metadata, read_pyproject
from knowngood.project.requirements import reader

MAX_FILES = 200_000
# The settings of editors and CI do not say how the project is installed.
_ASIDE = re.compile(r"(^|/)\.(?!docker|devcontainer)[^/]*/")
NOT_ITS_OWN = re.compile(
    r"(^|/)(tests?|docs?|third_?party|3rdparty|externals?|extern|vendor(ed)?|submodules)/", re.I
)
"""Finds the folders whose scripts and packages are not what a user of the repository is after."""
_COMPILES = re.compile(r"\b\w*Extension\(|\bcythonize\(|\bext_modules\b")


@dataclass(frozen=True)
class PackageFolder:
    """One with a setup.py, or a pyproject.toml that declares a project."""

    path: str
    metadata: Metadata
    pyproject: dict[str, Any]
    setup: str
    """The text of its setup.py."""
    has_namesake: bool
    """Whether a module in it has the project's name."""

    @property
    def compiles(self) -> bool:
        return bool(_COMPILES.search(self.setup))

    @property
    def needs_cuda(self) -> bool:
        """Whether its setup.py has no way to build without a CUDA toolkit."""
        has_choice = re.search(r"CppExtension\b(?!,| *\n)|is_available|CUDA_HOME|environ|getenv", self.setup)
        return "CUDAExtension(" in self.setup and not has_choice

    @property
    def is_buildable(self) -> bool:
        """False for an application whose pyproject.toml only lists what it needs."""
        tool = self.pyproject.get("tool", {})
        if tool.get("uv", {}).get("package") is False or tool.get("poetry", {}).get("package-mode") is False:
            return False
        # Unless they are told of another, these builders look for the module with the project's name.
        backend = self.pyproject.get("build-system", {}).get("build-backend", "")
        is_told = re.search(r"'(packages|include|only-include|module|module-name|module-root)'", str(tool))
        if re.match("poetry|hatchling|flit|uv_build", str(backend)) and not (self.has_namesake or is_told):
            return False
        return bool(self.setup or "build-system" in self.pyproject or "setuptools" in tool)

    @property
    def takes_version_from_git(self) -> bool:
        is_dynamic = "version" in self.pyproject.get("project", {}).get("dynamic", ())
        tool = self.pyproject.get("tool", {})
        is_from_git = (
            "setuptools_scm" in tool or tool.get("hatch", {}).get("version", {}).get("source") == "vcs"
        )
        return (is_dynamic and is_from_git) or "use_scm_version" in self.setup


def list_files(survey: Survey) -> list[str]:
    """The project's files that may say what it needs, shallowest first."""
    found = of_folder(survey.folder, survey.folder / "matrix.toml")
    # Where nothing is tracked, as in a downloaded archive, any file may be a document. They are only read.
    every = found.files if found.has_tracked else [*found.files, *found.data]
    survey.untracked = found.data if found.has_tracked else []
    names = (name for name in every if name.isprintable() and not _ASIDE.search(name))
    files = [name for name in names if os.path.isfile(survey.folder / name)]
    files.sort(key=lambda name: (name.count("/"), name.split("/")))
    if len(files) > MAX_FILES:
        survey.note(f"Only the {MAX_FILES:,} files nearest to the repository's root were looked at.")
    return files[:MAX_FILES]


def package_folders(survey: Survey, files: list[str]) -> Iterator[PackageFolder]:
    marks = (name for name in files if posixpath.basename(name) in ("setup.py", "pyproject.toml"))
    for path in dict.fromkeys(posixpath.dirname(name) or "." for name in marks):
        if folder := read_folder(survey, path):
            yield folder


def read_folder(survey: Survey, path: str, extras: tuple[str, ...] = ()) -> PackageFolder | None:
    setup = survey.text(posixpath.normpath(f"{path}/setup.py"))
    if not re.search(r"setuptools|distutils|skbuild", setup):
        setup = ""  # A module that happens to have this name.
    read = reader(survey.folder / path)
    try:
        pyproject = read_pyproject(read, "pyproject.toml")
        is_project = "project" in pyproject or "poetry" in pyproject.get("tool", {})
        if not (setup or is_project or ("build-system" in pyproject and read("setup.cfg"))):
            return None
        metadata, home = read_metadata(read, extras=extras), survey.folder / path
        modules = {each.stem.lower() for each in (*home.glob("*"), *home.glob("src/*"))}
        return PackageFolder(
            path, metadata, pyproject, setup, str(metadata.name).replace("-", "_") in modules
        )
    except InputError as error:
        survey.note(f"The package in {path} is left out, as it cannot be read: {error.message}.")
        return None
