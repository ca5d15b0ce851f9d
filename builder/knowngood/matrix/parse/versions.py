"""Versions and package names, from the ways people write them to one strict form."""

import difflib
import re
from collections.abc import Sequence

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from knowngood import facts
from knowngood.core.errors import InputError
from knowngood.facts import packages
from knowngood.facts.cuda import toolkits
from knowngood.facts.gpus import NO_ROCM, is_amd
from knowngood.facts.tables import minor
from knowngood.matrix.parse.keys import AXES
from knowngood.matrix.parse.model import AUTO, NONE, TorchVersion
from knowngood.matrix.parse.reader import show
from knowngood.matrix.parse.values import word

ABSENT = ("none", "false")
_OWN_KEY = {key.replace("_", "-") for key in AXES if key not in ("packages", "ops")}


def _refuse(said: str, noun: str, example: str, known: Sequence[str] = ()) -> InputError:
    if is_amd(said):
        return _no_rocm(said)
    if re.search(r"[<>~!^]", said):
        fix = f'Name exact versions, as ["{example}"]. A range of torch or a package goes as ">=2,<3".'
    elif re.search(r"\.\w+\s*[,; ]\s*\w+\.", said):
        fix = f'Quote each value of a list by itself: ["{example}", ...].'
    elif family := [each for each in known if each.startswith(said.removeprefix("cu").rstrip(".*x") + ".")]:
        fix = f"Name one release, from {family[0]!r} to {family[-1]!r}."
    elif close := difflib.get_close_matches(said[:40], known, n=1):
        fix = f"Did you mean {close[0]!r}?"
    else:
        fix = f'Write it as "{example}".'
    return InputError(f"{show(said)} is not {noun}", fix)


def _no_rocm(said: str) -> InputError:
    return InputError(f"{show(said)} is for ROCm. {NO_ROCM}", 'Name a CUDA version, or "cpu".')


def python(value: object) -> str:
    """``3.10``, or ``3.10.13`` if it was given so."""
    said = word(value)
    if said == AUTO:
        return AUTO
    match = re.fullmatch(r"(?:python|py|cp|v|==)? ?([23])\.?([1-9]?\d)(?:(\.\d\d?)|\.[*x])?", said, re.ASCII)
    if not match:
        raise _refuse(said, "a Python version", "3.10", [f"3.{each}" for each in range(6, 16)])
    if (match[1], match[2]) == ("3", "1"):
        raise InputError("no torch runs on Python 3.1", 'Did you mean "3.10"?')
    return f"{match[1]}.{match[2]}{match[3] or ''}"


def cuda(value: object) -> str:
    said = word(value)
    if said in ("cpu", *ABSENT):
        return "cpu"
    if said == AUTO:
        return AUTO
    match = re.fullmatch(
        r"(?:cuda|cu|\+cu|v|==)?[-_ ]?([7-9]|[12]\d)(?:(\d)|\.(\d)(?:\.\d+)*)", said, re.ASCII
    )
    if not match:
        raise _refuse(said, "a CUDA version", "12.1", ["cpu", *toolkits()])
    return f"{match[1]}.{match[2] or match[3]}"


def _version(said: str, name: str, example: str, known: Sequence[str] = ()) -> Version:
    try:
        version = Version(said.removeprefix("==").removesuffix(".*").removesuffix(".x")[:41])
    except InvalidVersion:
        version = None
    if version is None or version.epoch or len(said) > 40 or not said.isascii():
        raise _refuse(said, f"a version of {name}", example, known)
    return version


def _complete(version: Version, name: str, known: Sequence[str]) -> str:
    """``2.1`` as its newest patch release, for the packages whose versions have three parts."""
    if len(version.release) == 1:
        family = [each for each in known if each.startswith(f"{version.major}.")] or known
        raise InputError(f"{version.public} is not one release of {name}", f"Did you mean {family[-1]!r}?")
    if len(version.release) == 2 and version.public == version.base_version:
        patches = [each for each in known if minor(each) == version.public]
        if patches:
            return patches[-1]
    rest = version.public.removeprefix(version.base_version)
    release = version.release if any(version.release[3:]) else (version.major, version.minor, version.micro)
    return ".".join(map(str, release)) + rest


def _build(said: str, name: str, example: str, known: Sequence[str]) -> TorchVersion:
    version = _version(said, name, example, known)
    if version.local and not re.fullmatch(r"cpu|cu([7-9]|[12]\d)\d", version.local):
        if is_amd(said):
            raise _no_rocm(said)
        raise InputError(f"unknown build {show('+' + version.local)}", "A label is +cpu or as +cu121.")
    return TorchVersion(
        _complete(version, name, known), facts.cuda_of(version.local) if version.local else None
    )


def torch(value: object) -> TorchVersion:
    known = [release.version for release in facts.torch_releases() if not release.index_path]
    return _build(word(value), "torch", "2.1.2", known)


def _range(said: str) -> str | None:
    """The clean form of a range. ``==1.2`` is an exact version, and ``===1.2`` a range that holds only it."""
    if said != "*" and not re.match(r"[<>!~]|===|==.*,|==\d+\.\*$", said):
        return None
    try:
        if len(said) <= 100 and said.isascii():
            return "*" if said == "*" else str(SpecifierSet(said.replace("===", "==")))
    except InvalidSpecifier:
        pass
    raise InputError(f"{show(said)} is not a range of versions", 'Write it as ">=2.1,<2.5".')


def torches(value: object) -> tuple[TorchVersion, ...]:
    """One version, or the newest patch of each minor release in a range."""
    if (wanted := _range(word(value))) is None:
        return (torch(value),)
    known = [release.version for release in facts.torch_releases() if not release.index_path]
    newest = {
        minor(each): each for each in known if packages.is_in_range(each, "" if wanted == "*" else wanted)
    }
    if not newest:
        raise InputError(f"no known torch is in {wanted}", f"The known ones are {known[0]} to {known[-1]}.")
    return tuple(map(TorchVersion, newest.values()))


def torchvision(value: object) -> TorchVersion:
    said = word(value)
    if said in (AUTO, "true"):
        return TorchVersion(AUTO)
    if said in ABSENT:
        return TorchVersion(NONE)
    known = [release.torchvision for release in facts.torch_releases() if not release.index_path]
    build = _build(said, "torchvision", "0.16.2", known)
    # Which patch release "0.16" means depends on the cell's torch.
    short = re.fullmatch(r"(?:==|v)?\d+\.\d+(?:\.[*x])?(?:\+.*)?", said)
    return TorchVersion(minor(build.version), build.cuda) if short else build


def package(name: str, value: object) -> str:
    """A version of any package but torch and torchvision."""
    said = word(value)
    if said in ABSENT:
        return NONE
    if said == AUTO and name in _OWN_KEY:
        return AUTO
    known = list(packages.get(name).releases)
    version = _version(said, name, known[-1] if known else "1.2.3", known)
    if version.local:
        raise InputError(f"{show(said)} has a build label", f"Write {version.public!r}.")
    if known:
        return _complete(version, name, known)
    if said.endswith((".*", ".x")):
        raise InputError(f"the releases of {name} are not known", "Name an exact version.")
    return version.public


def package_or_range(name: str, value: object) -> str:
    said, known = word(value), packages.get(name).releases
    if not known and re.fullmatch(r"(==)?\d+(\.\d+)*\.[*x]", said, re.ASCII):
        return f"=={said.removeprefix('==')[:-1]}*"
    if (wanted := _range(said)) is None:
        return package(name, value)
    if name in _OWN_KEY and wanted != "*" and not any(packages.is_in_range(each, wanted) for each in known):
        raise InputError(f"no known {name} is in {wanted}")
    return wanted


def extra(typed: str) -> str:
    if not re.fullmatch(r"[a-z0-9]+([-_.][a-z0-9]+)*", said := typed.strip().lower(), re.ASCII):
        raise InputError(f"{show(typed)} is not the name of an extra")
    return re.sub(r"[_.]", "-", said)


def extras(typed: str) -> tuple[str, ...]:
    """Those of a key such as ``ray[tune,serve]``."""
    return tuple(sorted(map(extra, typed.strip().partition("[")[2].removesuffix("]").split(","))))


def name_before_extras(typed: str) -> str:
    if "[" in typed:
        extras(typed)
    return package_name(typed.partition("[")[0])


def package_name(typed: str) -> str:
    name = re.sub(r"[-_.]+", "-", typed.strip()).lower()
    if not typed.isascii() or len(name) > 100 or not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
        raise InputError(f"{show(typed)} is not a package name")
    meant = packages.meant_name(name)
    if meant in _OWN_KEY:
        raise InputError(f"{name} does not go in packages", f"Set {meant.replace('-', '_')} in the block.")
    if meant != name:
        raise InputError(f"{name} is not that project's name on PyPI", f"Did you mean {meant!r}?")
    return name
