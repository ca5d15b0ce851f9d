"""Version constraints as people type them, and the order of versions."""

import functools
import re

from msgspec import Struct
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from knowngood.core.errors import InputError
from knowngood.evidence.model import Row
from knowngood.facts import cuda_of

_ABSENT = {"mmcv": "none", "cuda": "cpu"}
_LOWEST = Version("0")


class Constraint(Struct, frozen=True):
    name: str
    text: str
    allowed: SpecifierSet | None
    """``None``: the image must be without it."""

    def admits(self, row: Row) -> bool:
        found = version_of(row, self.name)
        if self.allowed is None:
            return found == ("cpu" if self.name == "cuda" else None)
        version = parsed(found)
        return version is not _LOWEST and self.allowed.contains(version, prereleases=True)


def constraints(name: str, text: str) -> list[Constraint]:
    """``2.1`` means any 2.1.x, and ``2.1.2+cu121`` constrains CUDA too."""
    spec = text.strip().lower()
    if spec == _ABSENT.get(name):
        return [Constraint(name, text, None)]
    if name == "torch" and (label := re.fullmatch(r"(.+)\+(cpu|cu\d{2,3})", spec)):
        return [*constraints(name, label[1]), *constraints("cuda", label[2])]
    if name == "cuda":
        spec = re.sub(r"\bcu\d{2,3}\b", lambda match: cuda_of(match[0]), spec)
    try:
        return [Constraint(name, text, SpecifierSet(",".join(map(_clause, spec.split(",")))))]
    except InvalidSpecifier:
        examples = {"python": "3.10, '>=3.9'", "cuda": "12.1, cu118, '11.*', '<12'"}
        forms = examples.get(name, "2.1, 2.1.2, '2.*', '>=2.0,<2.2'")
        forms += f" or {_ABSENT[name]}" if name in _ABSENT else ""
        raise InputError(f"--{name} {text!r} is not a version or a range", f"Write it as {forms}.") from None


def _clause(text: str) -> str:
    text = text.strip()
    if text == "*":
        return ">=0"
    if text.startswith(("<", ">", "==", "!=", "~=")):
        return text
    text = re.sub(r"\.x$", ".*", text.lstrip("=v"))
    return f"=={text}.*" if re.fullmatch(r"\d+(\.\d+)*", text) else f"=={text}"


def version_of(row: Row, name: str) -> str | None:
    if name in ("python", "torch", "torchvision", "cuda", "mmcv"):
        found: str | None = getattr(row, name)
        return found
    return row.packages.get(name)


@functools.lru_cache(maxsize=4096)
def parsed(text: str | None) -> Version:
    """What is absent or is no version sorts first."""
    try:
        return Version(text) if text else _LOWEST
    except InvalidVersion:
        return _LOWEST


def newness(row: Row) -> tuple[object, ...]:
    versions = tuple(map(parsed, (row.torch, row.mmcv, row.cuda, row.python, row.torchvision)))
    packages = sorted((name, parsed(version)) for name, version in row.packages.items())
    return *versions, not has_cpu_ops(row), packages, row.id


def has_cpu_ops(row: Row) -> bool:
    return row.mmcv_ops == "cpu" or row.id.endswith("-cpuops")
