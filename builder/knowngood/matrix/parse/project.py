"""``requirements``, ``apt``, ``wheel_indexes`` and ``[package.NAME]``: the user's own project."""

import posixpath
import re
from functools import cache
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from knowngood.core import redact
from knowngood.core.errors import InputError
from knowngood.core.model import BuildOptions, Dependency, Indexes, KernelsKind, Source
from knowngood.matrix.parse import indexes, keys, values, versions
from knowngood.matrix.parse.model import Local, PackageTable, ProjectSettings
from knowngood.matrix.parse.reader import TomlTable, show
from knowngood.project import source
from knowngood.project.locks import read_dependency_file
from knowngood.project.metadata import read_metadata
from knowngood.project.requirements import Requirements, parse_need, reader, source_of
from knowngood.project.tree import file_hash, read_tree

_KERNELS: tuple[KernelsKind, ...] = ("built", "at-run-time", "none")


class ProjectReader:
    """Reads each file and hashes each tree once, however many blocks name it."""

    def __init__(self, matrix_file: Path) -> None:
        self._file, self._folder = matrix_file, matrix_file.parent
        self.files: dict[str, None] = {}
        self.locals: dict[Source, Local] = {}
        self._requirements = cache(self._read_requirements)

    def settings(self, table: TomlTable, inherited: ProjectSettings) -> ProjectSettings:
        """A key of a block replaces that of the top."""
        found = {}
        if "requirements" in table:
            names = table.many("requirements", self._checked_file)
            found["requirements"] = tuple(zip(names, map(self._requirements, names), strict=True))
        plain = {"apt": _apt_name, "wheel_indexes": indexes.page_or_folder}
        plain |= dict.fromkeys(("index_url", "extra_index_url"), indexes.project_url)
        return replace(
            inherited, **found, **{key: table.many(key, plain[key]) for key in plain if key in table}
        )

    def packages(self, table: TomlTable) -> tuple[PackageTable, ...]:
        table.name_keys(versions.package_name)
        return tuple(self._package(name, table.table(name)) for name in table.typed)

    def _checked_file(self, value: object) -> str:
        name = _path(value)
        self._requirements(name)
        return name

    def _read_requirements(self, name: str) -> Requirements:
        found = read_dependency_file(name, reader(self._folder))
        for position, (where, need) in enumerate(found.needs):
            try:
                found.needs[position] = (where, self._with_its_name(need))
            except InputError as error:
                raise InputError(f"{where}: {error.message}", error.fix) from None
        for _, url in found.urls():
            redact.learn(Indexes(wheels=url if "://" in url else None))
        self.files |= dict.fromkeys(found.files)
        return found

    def _package(self, name: str, table: TomlTable) -> PackageTable:
        table.expect(keys.PACKAGE)
        if len(places := [key for key in ("path", "git", "url") if key in table]) > 1:
            table.fail(places[1], f"{name} has both {places[0]} and {places[1]}", "Keep one.")
        for key, needed in (("rev", ["git"]), ("subdirectory", places), ("exclude", ["path", "git"])):
            if key in table and not set(needed) & set(places):
                table.fail(key, f"{key} needs {' or '.join(needed or ['path', 'git', 'url'])}")
        git = table.one("git", _git, Source())
        place = Source(
            table.one("path", _path, None),
            git.git,
            table.one("rev", _revision, git.rev),
            table.one("url", indexes.url, None),
            table.one("subdirectory", _subdirectory, git.subdirectory),
            table.many("exclude", values.text),
        )
        env = table.table("env").name_keys(_variable)
        options = BuildOptions(
            tuple(sorted((key, env.one(key, _setting, "")) for key in env.typed)),
            table.many("build_requires", lambda value: str(_from_index(value))),
            table.many("imports", _module),
            table.one("kernels", values.choice("kind of kernels", _KERNELS), None),
        )
        extras = tuple(sorted(table.many("extras", lambda value: versions.extra(values.text(value)))))
        need = Dependency(name, extras=extras, source=place if place.path or place.git or place.url else None)
        try:
            need = self._with_its_name(need)
        except InputError as error:
            table.fail("path", error.message, error.fix)
        return PackageTable(name, need, options, table.one("index_url", indexes.project_url, None))

    def _with_its_name(self, need: Dependency) -> Dependency:
        """For a path, the name that its own metadata gives."""
        if not need.source or not need.source.path:
            return need
        if need.source not in self.locals:
            self.locals[need.source] = self._local(need.source.path, need.source, need.extras)
        return replace(need, name=self.locals[need.source].name or need.name)

    def _local(self, name: str, place: Source, extras: tuple[str, ...]) -> Local:
        path = self._folder / name
        if path.is_file():
            is_wheel = path.suffix == ".whl"
            found = source.wheel_metadata(path) if is_wheel else source.of_sdist(path).metadata(extras)
            return Local(file_hash(path), found.name, tuple(need for _, need in found.requires.needs))
        if not path.is_dir():
            raise InputError(f"{show(name)} does not exist")
        tree = read_tree(path, place.exclude, self._file)
        contents = source.of_tree(tree, place.subdirectory)
        if not contents.is_package:
            fix = None if tree.files else "If it is a submodule, run `git submodule update --init`."
            raise InputError(f"{show(name)} holds no setup.py or pyproject.toml", fix)
        found = read_metadata(contents.read, (), extras)
        needs, links = tuple(need for _, need in found.requires.needs), found.requires.find_links
        for position, (where, link) in enumerate(links):
            if "://" not in link:  # A folder of wheels, named from within the source.
                links[position] = (
                    where,
                    posixpath.normpath(posixpath.join(name, place.subdirectory or "", link)),
                )
        return Local(
            tree.hash, found.name, needs, tree.note(name), found.requires, contents.kernels != "none"
        )


def _path(value: object) -> str:
    if not (said := values.text(value).strip()):
        raise InputError("the path is empty")
    return posixpath.normpath(said.replace("\\", "/"))


def _subdirectory(value: object) -> str:
    if (path := _path(value)).startswith(("/", "../")) or path == "..":
        raise InputError(f"{show(path)} is outside the source")
    return path


def _git(value: object) -> Source:
    said = values.text(value).strip().removeprefix("git+")
    if found := re.fullmatch(r"([\w.-]+@[\w.-]+):(?!//)(\S+)", said):  # As in `git clone git@host:name`.
        said = f"ssh://{found[1]}/{found[2]}"
    if not re.fullmatch(r"(https?|ssh|git|file)://\S+", said):
        raise InputError("not a URL of a git repository", "For a folder, use path.")
    return source_of(f"git+{said}")


def _revision(value: object) -> str:
    if not re.fullmatch(r"\w[\w./+@-]{0,200}", said := values.text(value).strip()):
        raise InputError(f"{show(said)} is not a branch, a tag or a commit")
    return said


def _apt_name(value: object) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9.+-]{0,99}[a-z0-9+]", said := values.word(value)):
        raise InputError(
            f"{show(said)} is not the name of a Debian package", 'List each, as ["git", "ffmpeg"].'
        )
    return said


def _variable(typed: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", typed, re.ASCII):
        raise InputError(f"{show(typed)} is not the name of a variable")
    return typed


def _setting(value: object) -> str:
    return str(int(value)) if isinstance(value, bool) else values.text(value)


def _from_index(value: object) -> Dependency:
    if (need := parse_need(values.text(value))).source:
        raise InputError(f"{canonicalize_name(need.name)} must come from the index")
    return need


def _module(value: object) -> str:
    said = values.text(value).strip()
    if not said.isascii() or not all(map(str.isidentifier, said.split("."))):
        raise InputError(f"{show(said)} is not the name of a module", 'Write it as "my_ops._C".')
    return said
