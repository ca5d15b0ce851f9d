"""Imports each package that was installed from a path from the user's folder, so that edits count at once.

A .pth file in the package's wheel imports this when KNOWNGOOD_EDITABLE is set. KNOWNGOOD_SOURCES is JSON that
gives each package's folder.

A package that is all source is imported where it lies, as after `pip install -e`. One with compiled or
generated files is imported from a mirror that holds both kinds, because such packages look for their
libraries beside `__file__`. Its code is still read from the user's files, and tracebacks name those.
"""

import contextlib
import csv
import fcntl
import hashlib
import json
import os
import re
import shutil
import sys
from collections import defaultdict
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from os.path import basename, dirname, isdir, isfile, join, realpath
from typing import Any, Dict, Iterator, List, Optional, Set, Tuple

EMPTY = "sha256=47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU"
MIRRORS = join(dirname(os.path.abspath(__file__)), "mirrors")


def parents(path: str) -> Iterator[str]:
    """The folders above a relative path, innermost first. The last is the empty one."""
    while path:
        path = dirname(path)
        yield path


class Distribution:
    """One installed wheel, and where in the user's folder its files came from."""

    def __init__(self, info: str, source: str) -> None:
        self.site, self.source = dirname(info), source
        with open(join(info, "knowngood-sources.json"), encoding="utf-8") as stream:
            sources: Dict[str, str] = json.load(stream)
        with open(join(info, "RECORD"), encoding="utf-8", newline="") as stream:
            rows = [row for row in csv.reader(stream) if row]
        is_other = re.compile(r"\.\./|[^/]+\.dist-info/|[^/]+\.pth$|(.*/)?__pycache__/").match
        self.files = {row[0]: row[1] for row in rows if not is_other(row[0])}
        self.folders = self._match_folders(sources)
        self.generated = {
            name for name, digest in self.files.items() if sources.get(self.origin(name)) != digest
        }

    def _match_folders(self, sources: Dict[str, str]) -> Dict[str, str]:
        """Each installed folder's place in the source, by the files that both had at the build."""
        alike: Dict[Tuple[str, str], List[str]] = defaultdict(list)
        for name, digest in sources.items():
            alike[basename(name), digest].append(name)
        votes: Dict[str, Dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for name, digest in self.files.items():
            twins = alike.get((basename(name), digest), [])
            for twin in twins:
                for here, there in zip(parents(name), parents(twin)):
                    votes[here][there] += (0.001 if digest == EMPTY else 1) / len(twins)
                    if basename(here) != basename(there):
                        break
        folders: Dict[str, str] = {}
        for here in sorted({"", *(folder for name in self.files for folder in parents(name))}):
            usual = join(folders[dirname(here)], basename(here)) if here else ""
            cast = votes[here]
            best = max(
                sorted(cast), key=lambda it: (cast[it], it == usual, basename(it) == here), default=usual
            )
            # Empty __init__.py files are all alike, so they place no subpackage.
            is_weak = "/" in here and cast.get(best, 0) < cast.get(usual, 0) + 0.5
            folders[here] = usual if is_weak else best
        return folders

    def origin(self, name: str) -> str:
        """The place in the source of an installed file or folder."""
        return (
            self.folders[name] if name in self.folders else join(self.folders[dirname(name)], basename(name))
        )

    def roots(self, folder: str = "") -> Iterator[str]:
        """Its top-level modules and packages or, in a namespace that others share, those within that."""
        for name in sorted({*self.files, *self.folders}):
            if not name or dirname(name) != folder:
                continue
            if name in self.folders and self._is_shared(name):
                yield from self.roots(name)
            elif name in self.folders or (name.endswith(".py") and name not in self.generated):
                yield name

    def _is_shared(self, folder: str) -> bool:
        entries = {
            join(folder, name) for name in os.listdir(join(self.site, folder)) if name != "__pycache__"
        }
        return join(folder, "__init__.py") not in self.files and bool(
            entries.difference(self.files, self.folders)
        )


class FromSource(SourceFileLoader):
    """Loads a mirrored module's code from the user's file."""

    source: str

    def get_code(self, fullname: str) -> Any:
        return SourceFileLoader(fullname, self.source).get_code(fullname)


class Root:
    """One top-level module or package. ``name`` is its path in site-packages."""

    def __init__(self, distribution: Distribution, name: str) -> None:
        self.distribution, self.name = distribution, name
        self.source = self._source_of(name)
        self.generated = sorted(each for each in distribution.generated if each.startswith(name + "/"))
        self.folders = {each for each in distribution.folders if (each + "/").startswith(name + "/")}
        is_rearranged = any(self._source_of(it) != self.source + it[len(name) :] for it in self.folders)
        layout = [distribution.site, self.source, sorted(self.folders), self.generated]
        key = hashlib.sha256(ascii(layout).encode()).hexdigest()
        self.mirror = join(MIRRORS, key[:12]) if self.generated or is_rearranged else None
        self.copies: Dict[str, str] = {}
        """The user's file for each module of the mirror."""

    def _source_of(self, name: str) -> str:
        return os.path.normpath(join(self.distribution.source, self.distribution.origin(name)))

    def is_own(self, spec: ModuleSpec) -> bool:
        """Whether Python has found this package, and not another of its name that comes first on the path."""
        own = {realpath(self.source), realpath(join(self.distribution.site, self.name))}
        return any(realpath(path) in own for path in spec.submodule_search_locations or [str(spec.origin)])

    def spec(self, fullname: str) -> Optional[ModuleSpec]:
        place = self.source
        if self.mirror:
            self.refresh()
            place = join(self.mirror, self.name)
        if isfile(place):
            return spec_from_file_location(fullname, place)
        if isfile(join(place, "__init__.py")):
            return self.from_source(spec_from_file_location(fullname, join(place, "__init__.py")))
        if not isdir(place):
            raise ModuleNotFoundError(
                "No module named {!r}: {} is gone".format(fullname, place), name=fullname
            )
        spec = ModuleSpec(fullname, None, is_package=True)
        spec.submodule_search_locations = [place]
        return spec

    def from_source(self, spec: Optional[ModuleSpec]) -> Optional[ModuleSpec]:
        if spec and spec.origin in self.copies:
            spec.loader = loader = FromSource(spec.name, spec.origin)
            loader.source = self.copies[spec.origin]
        return spec

    def refresh(self) -> None:
        """Updates the mirror. Modules are copies, since code resolves `__file__`. The rest are links."""
        assert self.mirror
        wanted: Dict[str, str] = {}
        for folder in self.folders:
            source = self._source_of(folder)
            names = os.listdir(source) if isdir(source) else []
            wanted.update({join(folder, name): join(source, name) for name in names if name != "__pycache__"})
        wanted = {name: path for name, path in wanted.items() if name not in self.folders}
        copied = {name for name, path in wanted.items() if name.endswith(".py") and isfile(path)}
        copied -= set(self.generated)
        wanted.update({name: join(self.distribution.site, name) for name in self.generated})
        self.copies = {join(self.mirror, name): wanted[name] for name in copied}
        os.makedirs(self.mirror, exist_ok=True)
        with open(self.mirror + ".lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # The ranks of a job all import at once.
            self._remove_all_but(wanted)
            for name, source in wanted.items():
                place(source, join(self.mirror, name), name in copied)

    def _remove_all_but(self, wanted: Dict[str, str]) -> None:
        """Only links and modules go. Any other file there is one that the package wrote beside itself."""
        assert self.mirror
        for top, folders, files in os.walk(join(self.mirror, self.name), topdown=False):
            for path in (join(top, name) for name in folders + files):
                name = os.path.relpath(path, self.mirror)
                if name not in wanted and (os.path.islink(path) or path.endswith(".py")):
                    os.unlink(path)
            with contextlib.suppress(OSError):
                if not isdir(self._source_of(os.path.relpath(top, self.mirror))):
                    os.rmdir(top)


def place(source: str, target: str, is_copy: bool) -> None:
    """Makes ``target`` a copy of the file or a link to it, unless it is one already."""
    with contextlib.suppress(OSError):
        old, new = os.lstat(target), os.stat(source)
        is_same_file = (old.st_size, old.st_mtime_ns) == (new.st_size, new.st_mtime_ns)
        if is_same_file if is_copy else os.readlink(target) == source:
            return
    os.makedirs(dirname(target), exist_ok=True)
    draft = target + ".draft"
    with contextlib.suppress(FileNotFoundError):
        os.unlink(draft)
    (shutil.copy2 if is_copy else os.symlink)(source, draft)
    os.replace(draft, target)


class Finder:
    def __init__(self, roots: Dict[str, Root]) -> None:
        self.roots = roots

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> Optional[ModuleSpec]:
        if fullname in self.roots:
            root, usual = self.roots[fullname], PathFinder.find_spec(fullname, path)
            return root.spec(fullname) if usual is None or root.is_own(usual) else None
        for name, root in self.roots.items():
            if root.mirror and fullname.startswith(name + "."):
                spec = PathFinder.find_spec(fullname, path)
                if spec is None or not isfile(root.copies.get(str(spec.origin), __file__)):
                    root.refresh()  # The file may have been made or deleted since this Python started.
                    PathFinder.invalidate_caches()
                    spec = PathFinder.find_spec(fullname, path)
                return root.from_source(spec)
        return None


def install(sources: Dict[str, str]) -> None:
    roots: Dict[str, Root] = {}
    tops: Set[str] = set()
    for folder in [each for each in sys.path if basename(each) == "site-packages" and isdir(each)]:
        for entry in os.listdir(folder):
            name = re.sub(r"[_.]+", "-", entry.partition("-")[0]).lower()
            if name in sources and isfile(join(folder, entry, "knowngood-sources.json")):
                distribution = Distribution(join(folder, entry), sources[name])
                for each in distribution.roots():
                    roots[re.sub(r"\.py$", "", each).replace("/", ".")] = Root(distribution, each)
                tops.add(os.path.normpath(join(distribution.source, distribution.folders[""])))
    sys.meta_path.insert(0, Finder(roots))
    sys.path.extend(sorted(tops))  # For top-level modules that are newer than the wheel.


install(json.loads(os.environ.get("KNOWNGOOD_SOURCES", "{}")))
