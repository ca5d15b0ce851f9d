"""What is installed, read without importing it. The images have neither packaging nor importlib.metadata."""

import os
import platform
import re
from typing import Dict, Iterable, List, Mapping, Optional, Tuple

from knowngood_smoke import metadata
from knowngood_smoke.packages import PACKAGES

ANY = "*"
"""Stands for the version of a package from a path or from git, which only its build can tell."""


def release(version: str) -> Tuple[int, ...]:
    """The leading numbers without trailing zeros: ``2.0.0rc4`` is ``(2,)``."""
    match = re.match(r"\d+(\.\d+)*", version)
    numbers = [int(part) for part in match.group().split(".")] if match else []
    while numbers and numbers[-1] == 0:
        numbers.pop()
    return tuple(numbers)


def public(version: str) -> str:
    """The version without its local label: ``1.12.1+cu102`` is ``1.12.1``."""
    return str(version).partition("+")[0]


def same(one: str, other: str) -> bool:
    """Whether two versions are equal, apart from spelling and local labels. ``other`` may be ``ANY``."""

    def suffix(version: str) -> str:
        return re.sub(r"^[\d.]*|[-_.]", "", public(version).lower())

    return other == ANY or (release(one) == release(other) and suffix(one) == suffix(other))


def satisfies(versions: Mapping[str, str], need: str) -> bool:
    """Whether ``name`` or ``name>=version`` holds. A pre-release counts as its release."""
    name, _, minimum = need.partition(">=")
    return name in versions and release(versions[name]) >= release(minimum)


def why_too_old(torch: str) -> Optional[str]:
    """For the releases before 1.1, whose launcher cannot set LOCAL_RANK, and which lack many operators."""
    is_too_old = re.match(r"0\.[1-4]\.|1\.0\.", torch)
    return f"the checks need torch 1.1 or later, not {torch}" if is_too_old else None


def without_checks(versions: Mapping[str, str]) -> List[str]:
    """The named packages that ``imports`` tries: unknown ones, probed ones, and the user's own forks."""
    known = ("python", "cuda", *(name for name, package in PACKAGES.items() if not package.is_probed))
    return sorted(name for name, version in versions.items() if name not in known or version == ANY)


def package_folder(module: str) -> Optional[str]:
    from importlib.util import find_spec

    spec = find_spec(module)
    if spec is None or not spec.origin or not spec.origin.endswith("__init__.py"):
        return None
    return os.path.dirname(spec.origin)


def installed(further: Iterable[str] = ()) -> Dict[str, str]:
    """``python``, ``cuda``, and the versions of the known packages and of ``further`` that are installed."""
    distributions = {name: public(version) for name, version in metadata.versions().items()}
    for name, package in PACKAGES.items():
        for alias in package.aliases:
            if alias in distributions:
                distributions[name] = distributions[alias]
    found = {"python": platform.python_version()}
    for name in (*PACKAGES, *further):
        if name in distributions and name not in ("python", "cuda"):
            found[name] = distributions[name]
    source = metadata.read(package_folder("torch") or os.devnull, "version.py")
    built = re.search(r"^__version__\b.*?=\s*['\"](.+?)['\"]", source, re.MULTILINE)
    if built:
        found.setdefault("torch", public(built.group(1)))
        cuda = re.search(r"^cuda\b.*?=\s*['\"](\d+\.\d+)", source, re.MULTILINE)
        found["cuda"] = cuda.group(1) if cuda else "cpu"
    return found
