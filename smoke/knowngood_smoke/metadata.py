"""What an installed distribution says of itself, in its dist-info or egg-info."""

import csv
import os
import re
import sys
from typing import Dict, Iterator, List, NamedTuple, Optional, Sequence

BUILT = "knowngood-imports.txt"
"""In the dist-info of each wheel that knowngood has built. It lists ``Distribution.imports``, if any."""


class Distribution(NamedTuple):
    name: str
    folder: str
    """The entry of ``sys.path`` that holds it."""
    files: List[str]
    """Relative to ``folder``."""
    top_level: List[str]
    """The lines of ``top_level.txt``, which may be missing or wrong."""
    requires: List[str]
    """The distributions that it always needs."""
    for_any_python: bool
    imports: Sequence[str] = ()
    """The modules that the matrix file says must import, in place of those that its files suggest."""


def alphanumeric(name: str) -> str:
    """The letters and digits alone, so that ``ruamel.yaml`` and ``Ruamel_YAML`` compare equal."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def spellings(distribution: str) -> List[str]:
    """In that form, the names that a distribution's own package is most likely to have."""
    name = alphanumeric(distribution)
    return [name, re.sub(r"^(python|py)|(python|py)$", "", name)]


def find(name: str) -> Optional[Distribution]:
    """The first distribution of that name on ``sys.path``."""
    for info in _infos():
        headers = _text(info).partition("\n\n")[0]
        stated = re.search(r"^Name: *(\S+)", headers, re.MULTILINE)
        if stated and _canonical(stated.group(1)) == _canonical(name):
            folder, top_level = os.path.dirname(info), read(info, "top_level.txt").split()
            files = _listed(info) or list(_walk(folder, top_level or [name.replace("-", "_")]))
            requires = re.findall(r"^Requires-Dist: *([\w.-]+)[^;\n]*$", headers, re.MULTILINE)
            for_any_python = bool(re.search(r"^Tag: .*-none-", read(info, "WHEEL"), re.MULTILINE))
            imports = read(info, BUILT).split()
            return Distribution(name, folder, files, top_level, requires, for_any_python, imports)
    return None


def all_infos() -> List[str]:
    return list(_infos())


def infos_of(names: Sequence[str]) -> List[str]:
    """The dist-info or egg-info of each distribution that has one of these names."""
    stated = ((info, re.search(r"^Name: *(\S+)", _text(info), re.MULTILINE)) for info in _infos())
    return [info for info, name in stated if name and _canonical(name.group(1)) in map(_canonical, names)]


def built() -> List[str]:
    """The distributions whose wheels knowngood has built."""
    texts = (_text(info) for info in _infos() if os.path.exists(os.path.join(info, BUILT)))
    return [
        _canonical(name) for text in texts for name in re.findall(r"^Name: *(\S+)", text, re.MULTILINE)[:1]
    ]


def versions() -> Dict[str, str]:
    """The version of the first distribution of each name on ``sys.path``."""
    found: Dict[str, str] = {}
    for text in map(_text, _infos()):
        name = re.search(r"^Name: *(\S+)", text, re.MULTILINE)
        version = re.search(r"^Version: *(\S+)", text, re.MULTILINE)
        if name and version:
            found.setdefault(_canonical(name.group(1)), version.group(1))
    return found


def _text(info: str) -> str:
    return read(info, "METADATA") or read(info, "PKG-INFO") or read(info)


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _infos() -> Iterator[str]:
    for folder in map(os.path.realpath, sys.path):
        try:
            entries = sorted(os.listdir(folder))
        except OSError:
            continue
        for entry in entries:
            if entry.endswith((".dist-info", ".egg-info", "EGG-INFO")):
                yield os.path.join(folder, entry)


def _listed(info: str) -> List[str]:
    """The files that the installer recorded, without those outside its folder, such as commands."""
    folder = os.path.dirname(info)
    paths = [os.path.join(folder, row[0]) for row in csv.reader(read(info, "RECORD").splitlines()) if row]
    paths += [os.path.join(info, line) for line in read(info, "installed-files.txt").splitlines()]
    relative = (os.path.relpath(path, folder) for path in paths)
    return sorted({path for path in relative if not path.startswith("../")})


def _walk(folder: str, names: List[str]) -> Iterator[str]:
    """The files under those top-level names. `setup.py install` and conda may record no list."""
    for entry in sorted(os.listdir(folder)):
        if entry.partition(".")[0].lower() in map(str.lower, names):
            yield entry
            for parent, _, files in os.walk(os.path.join(folder, entry)):
                yield from (os.path.relpath(os.path.join(parent, each), folder) for each in sorted(files))


def read(*parts: str) -> str:
    """The text of the file at that path, or nothing if it cannot be read."""
    try:
        with open(os.path.join(*parts), encoding="utf-8", errors="replace") as stream:
            return stream.read()
    except OSError:
        return ""
