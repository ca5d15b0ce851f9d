"""A package's source on disk, be it a folder, an sdist or a wheel, read without running any of it."""

import email
import posixpath
import re
import tarfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from knowngood.core.errors import InputError
from knowngood.core.model import KernelsKind
from knowngood.project.metadata import Metadata, read_metadata, read_pyproject
from knowngood.project.requirements import MAX_BYTES, Read, parse_need, reader
from knowngood.project.tree import Tree

SETUPTOOLS = "setuptools.build_meta:__legacy__"
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".pyx")
_READ_FROM_ARCHIVES = re.compile(r".*(setup\.(py|cfg)|\.(toml|txt|in|pip)|PKG-INFO)")


@dataclass(frozen=True)
class Contents:
    """The files below the folder that holds its setup.py or pyproject.toml."""

    names: Sequence[str]
    read: Read
    is_sdist: bool = False

    @property
    def is_package(self) -> bool:
        return "setup.py" in self.names or "pyproject.toml" in self.names

    def metadata(self, extras: tuple[str, ...] = ()) -> Metadata:
        return read_metadata(self.read, self.names if self.is_sdist else (), extras)

    @property
    def modules(self) -> set[str]:
        """The top-level packages that it holds."""
        found = (re.fullmatch(r"(?:src/)?(\w+)/__init__\.py", name) for name in self.names)
        return {match[1] for match in found if match}

    @property
    def compiles(self) -> bool:
        return any(name.endswith(_COMPILED) for name in self._own())

    @property
    def kernels(self) -> KernelsKind:
        """CUDA files are built if a build file speaks of CUDA, and at run time if the code loads them."""
        if not any(name.endswith(".cu") for name in self._own()):
            return "none"
        scripts = b"".join(self.read(name) or b"" for name in ("setup.py", "CMakeLists.txt"))
        if re.search(rb"CUDAExtension|nvcc|(?i:languages?\b.*\bcuda)", scripts):
            return "built"
        code = [self._source(name) for name in self._own() if name.endswith(".py") and name != "setup.py"]
        if any(b"CUDAExtension(" in each for each in code):  # In a module that setup.py imports.
            return "built"
        return "at-run-time" if any(b"cpp_extension" in each for each in code) else "none"

    @property
    def backend(self) -> tuple[str, tuple[str, ...]]:
        """Its build backend, and the folders in which it brings that itself."""
        table = read_pyproject(self.read, "pyproject.toml").get("build-system", {})
        return table.get("build-backend", SETUPTOOLS), tuple(table.get("backend-path", ()))

    def _source(self, name: str) -> bytes:
        try:
            return self.read(name) or b""
        except InputError:  # Too large to be code that anyone wrote.
            return b""

    def _own(self) -> list[str]:
        """Without the files of other packages that lie within it."""
        others = tuple(name.removesuffix("setup.py") for name in self.names if name.endswith("/setup.py"))
        own = [name for name in self.names if not name.startswith(others)]
        script = (self.read("setup.py") or b"").decode(errors="replace")
        # As OpenMMLab's forks do, it may compile them itself and keep their old setup.py files.
        named = (posixpath.basename(name) for name in self.names if name.endswith(_COMPILED))
        return [*own, *(name for name in named if name in script)]


def of_tree(tree: Tree, subdirectory: str | None = None) -> Contents:
    return _below(Contents(tree.files, reader(tree.folder)), subdirectory)


def of_sdist(path: Path, subdirectory: str | None = None) -> Contents:
    """An archive with one folder in it."""
    names, files = [], {}
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                for entry in archive.infolist():
                    names.append(entry.filename)
                    if _READ_FROM_ARCHIVES.fullmatch(entry.filename) and entry.file_size <= MAX_BYTES:
                        files[entry.filename] = archive.read(entry)
        else:
            with tarfile.open(path) as tar:
                for member in (each for each in tar if each.isfile()):
                    names.append(posixpath.normpath(member.name))
                    stream = tar.extractfile(member)
                    if stream and _READ_FROM_ARCHIVES.fullmatch(member.name) and member.size <= MAX_BYTES:
                        files[names[-1]] = stream.read()
    except (tarfile.TarError, zipfile.BadZipFile, EOFError):
        raise InputError(f"{path.name} is neither a wheel nor an archive of source") from None
    top = names[0].partition("/")[0] if names else ""
    return _below(_below(Contents(names, files.get, is_sdist=True), top), subdirectory)


def _below(contents: Contents, folder: str | None) -> Contents:
    if not folder or posixpath.normpath(folder) == ".":
        return contents
    start = f"{posixpath.normpath(folder)}/"
    names = [name.removeprefix(start) for name in contents.names if name.startswith(start)]
    return Contents(names, lambda name: contents.read(posixpath.normpath(start + name)), contents.is_sdist)


def holds_only_metadata(wheel: Path) -> bool:
    with zipfile.ZipFile(wheel) as archive:
        return all(name.partition("/")[0].endswith(".dist-info") for name in archive.namelist())


def wheel_metadata(path: Path) -> Metadata:
    try:
        with zipfile.ZipFile(path) as wheel:
            name = next(each for each in wheel.namelist() if re.fullmatch(r"[^/]+-info/METADATA", each))
            headers = email.message_from_bytes(wheel.read(name))
    except (zipfile.BadZipFile, StopIteration):
        raise InputError(f"{path.name} is not a wheel") from None
    found = Metadata(canonicalize_name(headers["Name"]), headers["Requires-Python"])
    found.requires.needs = [(path.name, parse_need(line)) for line in headers.get_all("Requires-Dist", ())]
    return found
