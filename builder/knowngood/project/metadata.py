"""A source tree's name and dependencies, from whichever file declares them. None of its code is run."""

import configparser
import contextlib
import email
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
import tomli
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from knowngood.core.errors import InputError
from knowngood.core.model import Dependency, Source
from knowngood.core.text import decode
from knowngood.project.pyproject_indexes import add_indexes
from knowngood.project.pyproject_shape import Pyproject
from knowngood.project.requirements import Read, Requirements, parse_need, read_requirements
from knowngood.project.setup_py import SetupPy


@dataclass
class Metadata:
    name: str | None = None
    python: str | None = None
    """The range of Pythons that it accepts."""
    requires: Requirements = field(default_factory=Requirements)
    """With those of the extras that were asked for. A marker may still name an extra."""
    build_requires: list[Dependency] = field(default_factory=list)
    setup_imports: set[str] = field(default_factory=set)
    is_complete: bool = True
    """False if it computes dependencies in a way that cannot be read."""


def read_metadata(read: Read, names: Collection[str] = (), extras: tuple[str, ...] = ()) -> Metadata:
    """``names`` lists the files of an sdist, whose generated metadata is then preferred to its sources."""
    found, pyproject = Metadata(), read_pyproject(read, "pyproject.toml")
    setup = None
    if (data := read("setup.py")) is not None:
        try:
            setup = SetupPy(decode(data), read)
        except (SyntaxError, ValueError, RecursionError):
            found.is_complete = False
    config = configparser.ConfigParser(interpolation=None, strict=False)
    with contextlib.suppress(configparser.Error):
        config.read_string(decode(read("setup.cfg") or b""))

    project, poetry = pyproject.get("project", {}), pyproject.get("tool", {}).get("poetry", {})
    name = project.get("name") or poetry.get("name") or config.get("metadata", "name", fallback=None)
    name = name or (setup and setup.text("name"))
    found.name = canonicalize_name(name) if name else None
    found.python = project.get("requires-python") or config.get("options", "python_requires", fallback=None)
    found.python = found.python or (setup.text("python_requires") if setup else None)
    found.python = (
        found.python or standard_range(str(poetry.get("dependencies", {}).get("python", ""))) or None
    )
    found.build_requires = [
        parse_need(each) for each in pyproject.get("build-system", {}).get("requires", ())
    ]

    if (generated := _generated(read, names)) is not None:
        found.requires.needs, found.is_complete = generated, True
    elif not add_pyproject(pyproject, "pyproject.toml", read, extras, found.requires):
        _add_setup_cfg(config, read, extras, found.requires)
        if setup:
            for part in filter(None, (setup.requirements("install_requires"), *map(setup.extra, extras))):
                found.requires.needs += part.needs
                found.requires.notes += part.notes
                found.requires.files += part.files
                found.requires.indexes += part.indexes
                found.requires.main_indexes |= part.main_indexes
                found.requires.find_links += part.find_links
                found.requires.no_index = found.requires.no_index or part.no_index
            found.is_complete = setup.is_complete
    if setup:
        found.setup_imports = setup.imports()
        found.build_requires += [need for _, need in setup.requirements("setup_requires").needs]
    return found


def read_pyproject(read: Read, name: str) -> dict[str, Any]:
    try:
        pyproject = tomli.loads(decode(read(name) or b""))
        msgspec.convert(pyproject, Pyproject)
    except tomli.TOMLDecodeError as error:
        raise InputError(f"{name}:{error.lineno}: not valid TOML: {error.msg}") from None
    except msgspec.ValidationError as error:
        raise InputError(f"{name}: {str(error).replace('$.', '')}") from None
    return pyproject


def add_pyproject(
    pyproject: dict[str, Any], name: str, read: Read, extras: tuple[str, ...], found: Requirements
) -> bool:
    """Adds the dependencies that it declares. False if it leaves them to another file."""
    project, tool = pyproject.get("project", {}), pyproject.get("tool", {})
    dynamic = tool.get("setuptools", {}).get("dynamic", {})
    folder = name.removesuffix("pyproject.toml")
    add_indexes(tool, name, found)
    if "dependencies" in dynamic:
        optional = dynamic.get("optional-dependencies", {})
        for entry in (dynamic["dependencies"], *(optional[each] for each in extras if each in optional)):
            for file in [entry["file"]] if isinstance(entry["file"], str) else entry["file"]:
                read_requirements(folder + file, read, found)
    elif "dependencies" not in project and "dependencies" in tool.get("poetry", {}):
        found.needs += [(name, need) for need in _poetry(tool["poetry"], extras)]
        return True
    elif not project or "dependencies" in project.get("dynamic", ()):
        return False

    groups = pyproject.get("dependency-groups", {}) | project.get("optional-dependencies", {})
    groups = {canonicalize_name(key): lines for key, lines in groups.items()}
    sources = {canonicalize_name(key): it for key, it in tool.get("uv", {}).get("sources", {}).items()}
    lines, wanted = list(project.get("dependencies", ())), list(extras)
    for extra in wanted:
        lines += [line for line in groups.get(canonicalize_name(extra), ()) if isinstance(line, str)]
    for line in lines:  # An extra that names others of its own package makes the list grow.
        need = parse_need(line)
        if need.name == canonicalize_name(project.get("name", "")):
            further = [extra for extra in need.extras if extra not in wanted]
            wanted += further
            lines += [line for extra in further for line in groups.get(canonicalize_name(extra), ())]
        else:
            source = need.source or source_in(sources.get(canonicalize_name(need.name)), folder)
            found.needs.append((name, replace(need, source=source)))
    return True


def source_in(entry: object, folder: str = "") -> Source | None:
    """uv, Poetry, PDM and Pipenv name a git repository, a path or a URL with the same keys."""
    if not isinstance(entry, dict) or not entry.keys() & {"git", "path", "url"}:
        return None
    rev = entry.get("rev") or entry.get("tag") or entry.get("branch")
    path = folder + entry["path"] if "path" in entry else None
    return Source(path, entry.get("git"), rev, entry.get("url"), entry.get("subdirectory"))


def _poetry(poetry: dict[str, Any], extras: tuple[str, ...]) -> Iterator[Dependency]:
    optional = {name for extra in extras for name in poetry.get("extras", {}).get(extra, ())}
    for name, entries in poetry["dependencies"].items():
        for entry in entries if isinstance(entries, list) else [entries]:
            table = entry if isinstance(entry, dict) else {"version": entry}
            if name == "python" or (table.get("optional") and name not in optional):
                continue
            pythons = re.findall(r"([<>=!~]+)([\d.*]+)", standard_range(table.get("python", "")))
            markers = [f'python_version {sign} "{version}"' for sign, version in pythons]
            markers += [f"({table['markers']})"] if "markers" in table else []
            line = f"{name}[{','.join(table.get('extras', ()))}]{standard_range(table.get('version', ''))}"
            need = parse_need(f"{line}; {' and '.join(markers)}" if markers else line)
            yield replace(need, source=source_in(table))


def standard_range(versions: str) -> str:
    """Poetry's ``^1.2``, ``~1.2`` and ``1.2`` as standard ranges."""
    clauses = []
    for sign, version in re.findall(r"([<>=!~^]*)\s*(\d[\w.*+]*)", versions if "|" not in versions else ""):
        parts = [int(part) for part in re.findall(r"\d+", version)[:3]]
        if sign in ("^", "~"):
            first = next((index for index, part in enumerate(parts) if part), len(parts) - 1)
            index = first if sign == "^" else min(1, len(parts) - 1)
            clauses += [f">={version}", "<" + ".".join(map(str, [*parts[:index], parts[index] + 1]))]
        else:
            clauses.append(f"{sign if sign not in ('', '=') else '=='}{version}")
    return ",".join(clauses)


def _add_setup_cfg(
    config: configparser.ConfigParser, read: Read, extras: tuple[str, ...], found: Requirements
) -> None:
    keys = [("options", "install_requires"), *(("options.extras_require", extra) for extra in extras)]
    for section, key in keys:
        value = config.get(section, key, fallback="").strip()
        if value.startswith("file:"):
            for file in value.removeprefix("file:").split(","):
                read_requirements(file.strip(), read, found)
        else:
            lines = (line.partition("#")[0].strip() for line in value.splitlines())
            found.needs += [("setup.cfg", parse_need(line)) for line in lines if line]


def _generated(read: Read, names: Collection[str]) -> list[tuple[str, Dependency]] | None:
    """What the sdist's builder wrote down when it ran setup.py, or ``None`` if it wrote nothing."""
    if "PKG-INFO" not in names:
        return None
    if lines := email.message_from_bytes(read("PKG-INFO") or b"").get_all("Requires-Dist"):
        return [("PKG-INFO", parse_need(line)) for line in lines]
    infos = sorted((name for name in names if name.endswith(".egg-info/PKG-INFO")), key=len)
    if not infos:
        return None
    needs, markers = [], []
    for line in decode(read(infos[0].replace("PKG-INFO", "requires.txt")) or b"").splitlines():
        if section := re.fullmatch(r"\[([^:]*):?(.*)\]", line.strip()):
            markers = [f'extra == "{section[1]}"'] * bool(section[1]) + [f"({section[2]})"] * bool(section[2])
        elif line.strip():
            needs.append(("PKG-INFO", parse_need(f"{line} ; {' and '.join(markers)}" if markers else line)))
    return needs
