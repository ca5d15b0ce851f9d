"""Reads facts out of a wheel on a server, and downloads only the members that hold them."""

import re
from email.parser import BytesHeaderParser

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from knowngood.explain.wheel import Wheel
from knowngood.facts import Kernels, variant
from knowngood_smoke.fatbin import dotted

# torch.cuda.get_arch_list() returns this string, as "sm_80 sm_90 compute_90". The library that holds it is
# 2% of the wheel. The GPU code itself would mislead: a few kernels are built for further architectures.
BINDINGS = "torch/lib/libtorch_python.so"
_ARCH_LIST = re.compile(rb"sm_\d+[af]?(?: (?:sm|compute)_\d+[af]?)+(?=\0)")


def members(url: str, pattern: str) -> dict[str, bytes]:
    """The content of each member whose whole path matches."""
    return Wheel(url, may_download=False).members(pattern)


def torch_build(url: str) -> tuple[str | None, Kernels | None]:
    """A torch wheel's CUDA variant and its GPU code. Either is ``None`` if the wheel does not say."""
    found = members(url, f"torch/version.py|{BINDINGS}")
    cuda = re.search(r"^cuda\b.*= ['\"](\d+\.\d+)", found.get("torch/version.py", b"").decode(), re.MULTILINE)
    lists = set(_ARCH_LIST.findall(found.get(BINDINGS, b"")))
    kernels = None
    if len(lists) == 1:
        flags = lists.pop()
        sm, ptx = (dotted(map(int, re.findall(kind + rb"_(\d+)", flags))) for kind in (b"sm", b"compute"))
        kernels = Kernels(tuple(sm), tuple(ptx))
    return variant(cuda[1]) if cuda else None, kernels


def required_torch(url: str) -> SpecifierSet:
    """The releases of torch that a wheel's metadata accepts."""
    (text,) = members(url, r"[^/]+\.dist-info/METADATA").values()
    metadata = BytesHeaderParser().parsebytes(text)
    needs = map(Requirement, metadata.get_all("Requires-Dist", []))
    return next((need.specifier for need in needs if need.name == "torch"), SpecifierSet())
