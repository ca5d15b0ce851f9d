"""The files that ``requirements`` can name besides pip's: lock files, and the manifests that they lock.

A lock holds more than is needed to run, such as the tools for development. So where its manifest lies beside
it, that says what to install, and the lock's pins are constraints on it.
"""

import json
import posixpath
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli
from msgspec.structs import replace
from packaging.markers import UndefinedEnvironmentName
from packaging.utils import canonicalize_name

from knowngood.core.errors import InputError
from knowngood.core.model import Dependency, Source
from knowngood.core.text import decode, one_line
from knowngood.core.versions import parsed
from knowngood.facts.indexes import is_private
from knowngood.facts.packages import is_in_range
from knowngood.project.conda import conda_needs, load_yaml
from knowngood.project.metadata import add_pyproject, read_pyproject, source_in, standard_range
from knowngood.project.overrule import follows_torch
from knowngood.project.requirements import (
    Read,
    Requirements,
    applies,
    parse_need,
    read_requirements,
    source_of,
)

_PYTHONS = [f"3.{minor}" for minor in range(6, 20)]
_RUNTIME = ("python", "cuda")


@dataclass(frozen=True)
class _Pin:
    need: Dependency
    index: str | None = None
    pythons: str = ""
    """The range of Pythons that this release accepts."""
    files: str = ""
    """Any text that holds the names of its wheels."""
    is_optional: bool = False


def read_dependency_file(name: str, read: Read) -> Requirements:
    """Any file that lists dependencies, known by its name. Raises ``InputError`` if it is not valid."""
    found, base = Requirements(), posixpath.basename(name)
    if not (is_lock(base) or base == "Pipfile" or base.endswith(".toml")):
        return read_requirements(name, read)
    if name.startswith(("/", "../")) or (data := read(name)) is None:
        raise InputError(f"{name} is not a file in the project's folder")
    try:
        if is_lock(base):
            _add_lock(name, decode(data), read, found)
        elif not _add_manifest(name, read, found):
            raise InputError(
                f"{name} lists no dependencies", 'To install it, add [package.NAME] with path = ".".'
            )
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        said = f"it has no {error}" if isinstance(error, KeyError) else one_line(str(error))[:200]
        raise InputError(
            f"{name} is not valid: {said}", "Write it again with the tool that made it."
        ) from None
    return found


def is_lock(name: str) -> bool:
    return _kind(name) in _LOCKS


def _kind(name: str) -> str:
    return re.sub(r"^pylock\.[^.]+\.toml$", "pylock.toml", posixpath.basename(name))


def _add_lock(name: str, text: str, read: Read, found: Requirements) -> None:
    parse, manifests = _LOCKS[_kind(name)]
    folder = posixpath.dirname(name)
    found.files.append(name)
    pins = list(parse(text))
    found.runtime += [(name, pin.need) for pin in pins if pin.need.name in _RUNTIME and pin.need.versions]
    # NVIDIA's libraries and triton come with torch, which pins them itself.
    of_torch = {it.need.name for it in pins if follows_torch(it.need.name)} - {"torchaudio"}
    pins = [pin for pin in pins if pin.need.name not in (*_RUNTIME, *of_torch)]
    if pythons := _with_wheels(pins):
        found.runtime.append((f"the wheels in {name}", Dependency("python", pythons)))
    for each in (posixpath.join(folder, manifest) for manifest in manifests):
        if read(each) is not None:
            _add_manifest(each, read, found)
            break
    has_manifest = len(found.files) > 1
    direct = {need.name for _, need in found.needs}
    for pin in _for_each_python(pins):
        need = pin.need
        if need.source and need.source.path:
            need = replace(need, source=Source(posixpath.normpath(posixpath.join(folder, need.source.path))))
        is_listed = not (has_manifest or pin.is_optional)
        if pin.index and is_private(pin.index) and (is_listed or need.name in direct):
            found.index_of.setdefault(need.name, (name, pin.index.rstrip("/")))
        if is_listed:
            found.needs.append((name, need))
        elif not need.source:
            found.constraints.append((name, need))
        elif need.name in direct:
            found.needs = [
                (where, replace(it, versions="", source=need.source) if it.name == need.name else it)
                for where, it in found.needs
            ]
        else:
            found.notes.append(
                f"{name}: the source of {need.name} is set aside, as the project does not name it"
            )


def _for_each_python(pins: list[_Pin]) -> Iterator[_Pin]:
    """Of several releases of a package, each Python gets the newest that applies to it on Linux."""
    by_name: dict[str, list[_Pin]] = {}
    for pin in pins:
        by_name.setdefault(pin.need.name, []).append(pin)
    for releases in by_name.values():
        # Of the builds of one torch, that for CUDA is the one that a cell can have.
        releases.sort(key=lambda it: parsed(re.sub(r"^==|\+(rocm|xpu).*", "", it.need.versions)))
        left = list(_PYTHONS)
        for pin in reversed(releases):
            own = [it for it in left if _applies(pin, it, is_alone=len(releases) == 1)]
            left = [it for it in left if it not in own]
            marker = " or ".join(f'python_version == "{python}"' for python in own)
            if own or len(releases) == 1:
                # One that is for another platform or for an extra still has its version, if it is asked for.
                need = replace(pin.need, marker=marker if 0 < len(own) < len(_PYTHONS) else None)
                yield _Pin(need, pin.index, is_optional=pin.is_optional or not own)


def _applies(pin: _Pin, python: str, is_alone: bool) -> bool:
    try:
        return applies(pin.need, python) and (is_alone or is_in_range(f"{python}.99", pin.pythons))
    except (UndefinedEnvironmentName, KeyError):
        return False  # pylock.toml's markers on extras and groups, of which none is asked for.


def _with_wheels(pins: list[_Pin]) -> str | None:
    """The range of Pythons for which every compiled package has a wheel."""
    by_name: dict[str, set[int]] = {}
    for pin in (it for it in pins if not re.search("-none-|-abi3-", it.files)):
        minors = re.findall(r"-cp3(\d+)-cp\w+-\w*linux[\w.]*x86_64", pin.files)
        by_name.setdefault(pin.need.name, set()).update(map(int, minors))
    compiled = [minors for minors in by_name.values() if minors]
    common = set.intersection(*compiled) if compiled else ()
    return f">=3.{min(common)},<3.{max(common) + 1}" if common else None


def _pinned(
    name: str, version: object, marker: str | None = None, source: Source | None = None
) -> Dependency:
    need = parse_need(name + (f"=={version}" if version and not source else ""))
    return replace(need, marker=marker, source=source)


def _python(versions: str | None) -> _Pin:
    return _Pin(Dependency("python", standard_range(versions or "")))


def _uv(text: str) -> Iterator[_Pin]:
    lock = tomli.loads(text)
    yield _python(lock.get("requires-python"))
    for entry in lock["package"]:
        place, source = entry["source"], None
        if "git" in place:
            url, _, commit = place["git"].partition("#")
            inside = re.search(r"[?&]subdirectory=([^&]+)", url)
            source = Source(
                git=url.partition("?")[0], rev=commit, subdirectory=inside and inside[1].replace("%2F", "/")
            )
        elif path := place.get("editable") or place.get("directory") or place.get("path"):
            source = Source(path)
        elif "url" in place:
            source = Source(url=place["url"], subdirectory=place.get("subdirectory"))
        if "virtual" not in place and source != Source("."):
            marker = " or ".join(f"({each})" for each in entry.get("resolution-markers", ())) or None
            need = _pinned(entry["name"], entry.get("version"), marker, source)
            yield _Pin(need, place.get("registry"), files=str(entry.get("wheels")))


def _poetry(text: str) -> Iterator[_Pin]:
    lock = tomli.loads(text)
    yield _python(lock["metadata"].get("python-versions"))
    for entry in lock.get("package", ()):
        place, marker = entry.get("source", {}), entry.get("markers") or entry.get("marker")
        url, inside = place.get("url"), place.get("subdirectory")
        source = {
            "git": Source(
                git=url, rev=place.get("resolved_reference") or place.get("reference"), subdirectory=inside
            ),
            "url": Source(url=url, subdirectory=inside),
            **dict.fromkeys(("directory", "file"), Source(url)),
        }.get(place.get("type"))
        marker = marker.get("main") if isinstance(marker, dict) else marker
        files = entry.get("files") or lock["metadata"].get("files", {}).get(entry["name"])
        yield _Pin(
            _pinned(entry["name"], entry["version"], marker, source),
            None if source else url,
            standard_range(entry.get("python-versions", "")),
            str(files),
            entry.get("optional", False)
            or "main" not in entry.get("groups", [entry.get("category", "main")]),
        )


def _pdm(text: str) -> Iterator[_Pin]:
    lock = tomli.loads(text)
    targets = lock["metadata"].get("targets", ())
    yield _python(targets[0].get("requires_python") if len(targets) == 1 else None)
    # A package is there once more for each set of its extras.
    for entry in (each for each in lock.get("package", ()) if not each.get("extras")):
        source = source_in(entry | {"rev": entry.get("revision")})
        need = _pinned(entry["name"], entry.get("version"), entry.get("marker"), source)
        is_optional = "default" not in entry.get("groups", ["default"])
        yield _Pin(
            need, None, standard_range(entry.get("requires_python", "")), str(entry.get("files")), is_optional
        )


def _pipenv(text: str) -> Iterator[_Pin]:
    lock = json.loads(text)
    yield _Pin(_pipenvs_python(lock["_meta"].get("requires", {})))
    indexes = {each.get("name"): each["url"] for each in lock["_meta"].get("sources", ())}
    for name, entry in (lock.get("develop", {}) | lock["default"]).items():
        index = indexes.get(entry.get("index"), next(iter(indexes.values()), None))
        yield _Pin(_pipenvs_need(name, entry), index, is_optional=name not in lock["default"])


def _pipenvs_python(requires: dict[str, str]) -> Dependency:
    version = re.match(r"3\.\d+", requires.get("python_version") or requires.get("python_full_version") or "")
    return Dependency("python", f"=={version[0]}.*" if version else "")


def _pipenvs_need(name: str, entry: str | dict[str, Any]) -> Dependency:
    """pixi's ``pypi-dependencies`` have the same form."""
    table = entry if isinstance(entry, dict) else {"version": entry}
    markers = [f"({table['markers']})"] if "markers" in table else []
    markers += [f"{key} {it}" for key, it in table.items() if re.match("(sys|os|platform|python)_", key)]
    source = (
        source_of(table["file"])
        if "file" in table
        else source_in(table | {"rev": table.get("ref") or table.get("rev")})
    )
    versions = "" if source else standard_range(table.get("version", ""))
    line = f"{name}[{','.join(table.get('extras', ()))}]{versions}"
    return replace(parse_need(f"{line}; {' and '.join(markers)}" if markers else line), source=source)


def _pylock(text: str) -> Iterator[_Pin]:
    from packaging.pylock import Pylock, PylockValidationError

    try:
        lock = Pylock.from_dict(tomli.loads(text))
    except PylockValidationError as error:
        raise ValueError(error) from None
    yield _python(str(lock.requires_python or ""))
    groups = "|".join(map(re.escape, lock.default_groups or ()))
    for each in lock.packages:
        source = None
        if each.vcs:
            source = Source(git=each.vcs.url, rev=each.vcs.commit_id, subdirectory=each.vcs.subdirectory)
        elif each.directory:
            source = Source(each.directory.path)
        elif each.archive:
            source = Source(each.archive.path, url=each.archive.url, subdirectory=each.archive.subdirectory)
        marker = re.sub(f'"({groups})" in dependency_groups', 'os_name == "posix"', str(each.marker or ""))
        need = _pinned(each.name, each.version, marker or None, source)
        yield _Pin(need, each.index, str(each.requires_python or ""), str(each.wheels))


def _pixi(text: str) -> Iterator[_Pin]:
    """Its ``default`` environment, unless only another has torch."""
    from rattler import CondaLockedBinaryPackage, LockFile, PypiLockedPackage  # Slow to import.

    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "pixi.lock")).write_text(text, encoding="utf-8")
        try:
            environments = sorted(
                LockFile.from_path(file).environments(), key=lambda it: (it[0] != "default", it[0])
            )
        except Exception as error:  # rattler's errors have no common class.
            raise ValueError(error) from None
    choices = []
    for _, environment in environments:
        platforms = sorted(environment.platforms(), key=lambda it: it.name != "linux-64")
        choices += [environment.packages(platform) or [] for platform in platforms[:1]]
    with_torch = (each for each in choices if any(it.name in ("torch", "pytorch") for it in each))
    for each in next(with_torch, choices[0]):
        if isinstance(each, PypiLockedPackage):
            link = each.location.removeprefix("direct+")
            if link.startswith("git+"):
                source = Source(git=re.split("[?#]", link[4:])[0], rev=link.partition("#")[2] or None)
                yield _Pin(_pinned(each.name, None, source=source))
            elif "://" in link:
                yield _Pin(_pinned(each.name, each.version))
            elif posixpath.normpath(link) != ".":
                yield _Pin(_pinned(each.name, None, source=Source(link)))
        elif isinstance(each, CondaLockedBinaryPackage):
            record = each.repo_data_record()
            yield from _of_conda(each.name, str(record.version), str(record.build), record.depends)


def _conda_lock(text: str) -> Iterator[_Pin]:
    for entry in (each for each in load_yaml(text)["package"] if each["platform"] == "linux-64"):
        if entry["manager"] == "pip":
            yield _Pin(_pinned(entry["name"], entry["version"]))
        else:
            build = re.sub(r"\.(conda|tar\.bz2)$", "", entry["url"].rpartition("-")[2])
            yield from _of_conda(entry["name"], entry["version"], build, list(entry["dependencies"]))


def _of_conda(name: str, version: str, build: str, depends: list[str]) -> Iterator[_Pin]:
    is_python = any(each.split()[0] == "python" for each in depends)
    needs = conda_needs(f"{name}=={version}={build}")
    yield from (_Pin(need) for need in needs if is_python or need.name in _RUNTIME)


_LOCKS: dict[str, tuple[Callable[[str], Iterator[_Pin]], tuple[str, ...]]] = {
    "uv.lock": (_uv, ("pyproject.toml",)),
    "poetry.lock": (_poetry, ("pyproject.toml",)),
    "pdm.lock": (_pdm, ("pyproject.toml",)),
    "pylock.toml": (_pylock, ()),
    "Pipfile.lock": (_pipenv, ("Pipfile",)),
    "pixi.lock": (_pixi, ("pixi.toml", "pyproject.toml")),
    "conda-lock.yml": (_conda_lock, ()),
}
"""Each with its reader, and the names that its manifest may have."""


def _add_manifest(name: str, read: Read, found: Requirements) -> bool:
    """False if it leaves the dependencies to another file."""
    base, folder = posixpath.basename(name), posixpath.dirname(name)
    found.files.append(name)
    if base == "Pipfile":
        _add_pipfile(tomli.loads(decode(read(name) or b"")), name, found)
    elif base == "pixi.toml":
        _add_pixi(tomli.loads(decode(read(name) or b"")), name, found)
    else:
        pyproject = read_pyproject(read, name)
        _add_pixi(pyproject.get("tool", {}).get("pixi", {}), name, found)
        return add_pyproject(pyproject, name, read, (), found) or bool(found.needs)
    for position, (where, need) in enumerate(found.needs):
        if need.source and need.source.path:
            path = posixpath.normpath(posixpath.join(folder, need.source.path))
            found.needs[position] = (where, replace(need, source=Source(path)))
    return True


def _add_pipfile(pipfile: dict[str, Any], name: str, found: Requirements) -> None:
    indexes = {each.get("name"): each["url"] for each in pipfile.get("source", ())}
    # Pipenv takes a package from its first source, unless the package names another.
    for url in list(indexes.values())[:1]:
        found.add_index(name, url, is_main=True)
    if (python := _pipenvs_python(pipfile.get("requires", {}))).versions:
        found.runtime.append((name, python))
    for package, entry in pipfile.get("packages", {}).items():
        found.needs.append((name, _pipenvs_need(package, entry)))
        if isinstance(entry, dict) and entry.get("index") in indexes:
            found.index_of[canonicalize_name(package)] = (name, indexes[entry["index"]].rstrip("/"))
    if development := pipfile.get("dev-packages"):
        found.notes.append(f"{name}: its dev-packages are set aside: {', '.join(development)}")


def _add_pixi(manifest: dict[str, Any], name: str, found: Requirements) -> None:
    """What its ``default`` environment has on Linux."""
    features, used = manifest.get("feature", {}), manifest.get("environments", {}).get("default", [])
    used = used.get("features", []) if isinstance(used, dict) else used
    parts = [manifest, *(features[each] for each in used if each in features)]
    parts += [part.get("target", {}).get(it, {}) for part in parts for it in ("unix", "linux", "linux-64")]
    left = [f"the feature {each}" for each in features if each not in used]
    for part in parts:
        options = part.get("pypi-options", {})
        for url in filter(None, [options.get("index-url"), *options.get("extra-index-urls", ())]):
            found.add_index(name, url, is_main=url == options.get("index-url"))
        for package, entry in part.get("dependencies", {}).items():
            versions = entry.get("version", "*") if isinstance(entry, dict) else entry
            needs = conda_needs(f"{package} {versions.replace(' ', '')}")
            left += [] if needs else [package]
            for need in needs:
                (found.runtime if need.name in _RUNTIME else found.needs).append((name, need))
        for package, entry in part.get("pypi-dependencies", {}).items():
            found.needs.append((name, need := _pipenvs_need(package, entry)))
            if isinstance(entry, dict) and "index" in entry:
                found.index_of[need.name] = (name, entry["index"].rstrip("/"))
    if left:
        found.notes.append(
            f"{name}: these are set aside, as optional or no Python packages: {', '.join(left)}"
        )
