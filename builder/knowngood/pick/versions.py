"""Version ranges as people type them, and which of two cells is the newer."""

import re

from msgspec import Struct
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from knowngood.core.errors import InputError
from knowngood.core.versions import parsed
from knowngood.evidence.hardware import cpu_ops_reason
from knowngood.evidence.model import EXTENSIONS, Row
from knowngood.facts import cuda_of
from knowngood.facts.gpus import NO_ROCM, is_amd

_ABSENT = {"cuda": "cpu", **dict.fromkeys(EXTENSIONS, "none")}
"""The word by which a user asks for an image without it."""


class VersionRange(Struct, frozen=True):
    """One of ``pick``'s version options, such as ``--torch '>=2.0'``."""

    name: str
    text: str
    allowed: SpecifierSet | None
    """``None``: the image must be without it."""

    def admits(self, row: Row) -> bool:
        found = row.version_of(self.name)
        if self.allowed is None:
            return found == ("cpu" if self.name == "cuda" else None)
        if found and self.text.strip() == "*":  # Also a package from a source, which has no version.
            return True
        version = parsed(found)
        return version != parsed(None) and self.allowed.contains(version, prereleases=True)


def parse_ranges(name: str, text: str) -> list[VersionRange]:
    """The ranges in one option's text. ``2.1`` means any 2.1.x, and ``2.1.2+cu121`` constrains CUDA too."""
    spec = text.strip().lower()
    if spec == _ABSENT.get(name):
        return [VersionRange(name, text, None)]
    if name in ("torch", "cuda") and is_amd(spec):
        raise InputError(f"--{name} {text!r} is for ROCm. {NO_ROCM}")
    if name == "torch" and (label := re.fullmatch(r"(.+)\+(cpu|cu\d{2,3})", spec)):
        return [*parse_ranges(name, label[1]), *parse_ranges("cuda", label[2])]
    if name == "cuda":
        spec = re.sub(r"\bcu\d{2,3}\b", lambda match: cuda_of(match[0]), spec)
    try:
        return [VersionRange(name, text, SpecifierSet(",".join(map(_clause, spec.split(",")))))]
    except InvalidSpecifier:
        examples = {"python": "3.10, '>=3.9'", "cuda": "12.1, cu118, '11.*', '<12'"}
        forms = examples.get(name, "2.1, 2.1.2, '2.*', '>=2.0,<2.2'")
        forms += f" or {_ABSENT[name]}" if name in _ABSENT else ""
        raise InputError(f"--{name} {text!r} is not a version or a range", f"Write it as {forms}.") from None


def parse_package(text: str) -> list[VersionRange]:
    """The value of ``--package``: a name, and maybe a version or a range. ``NAME=none`` is its absence."""
    found = re.fullmatch(r"\s*([A-Za-z0-9][\w.-]*)\s*(|[<>=!~].*)", text, re.ASCII)
    if not found:
        raise InputError(f"--package {text!r} is not a package", "Write it as timm, timm=0.9 or 'timm>=0.9'.")
    name = canonicalize_name(found[1])
    if found[2].lstrip("= ").lower() == "none":
        return [VersionRange(name, "none", None)]
    try:
        return parse_ranges(name, found[2] or "*")
    except InputError as error:
        raise InputError(f"--package {text!r} has no version or range after its name", error.fix) from None


def _clause(text: str) -> str:
    """One clause as PEP 440 writes it: ``2.1`` and ``2.1.x`` are both ``==2.1.*``."""
    text = text.strip()
    if text == "*":
        return ">=0"
    if text.startswith(("<", ">", "==", "!=", "~=")):
        return text
    text = re.sub(r"\.x$", ".*", text.lstrip("=v"))
    return f"=={text}.*" if re.fullmatch(r"\d+(\.\d+)*", text) else f"=={text}"


def newness(row: Row) -> tuple[object, ...]:
    """A sort key that puts the newest cell last, and one with CUDA ops after the same one without."""
    names = ("torch", *EXTENSIONS, "cuda", "python", "torchvision")
    versions = [parsed(row.version_of(name)) for name in names]
    packages = sorted((name, parsed(version)) for name, version in row.packages.items())
    return versions, cpu_ops_reason(row) is None, packages, row.id
