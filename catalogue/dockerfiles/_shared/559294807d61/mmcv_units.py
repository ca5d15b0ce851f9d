"""Group C++ files into translation units, so that torch's headers are instantiated once for many.

Files share a unit only if none can change the meaning of another: they define no macro, open no
namespace, include only mmcv's two common headers, and do not mention each other's private names.
"""

import re
from typing import Dict, List, Optional, Set

MOST_FILES = 24
_COMMON = {'#include "pytorch_cpp_helper.hpp"', '#include "pytorch_device_registry.hpp"'}
COMMENTS_AND_STRINGS = re.compile(
    r"""(#include "[^"]*")|//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])[']""", re.S
)
# Code for accelerators that are never switched on here.
_OTHER_DEVICES = re.compile(r"^#ifdef MMCV_WITH_(?:DIOPI|MLU)\n(?:(?!#if|#else|#endif).*\n)*#endif", re.M)
_PRIVATE = re.compile(r"\b(template|static|inline|struct|class|enum|union|typedef|const|constexpr)\b")
# Bodies, parameters and template arguments shrink to a mark. Default arguments may be stated only once in a
# unit, so they make a function private.
_COLLAPSE = (
    (r"\{[^{}]*\}", "@;"),
    (r"\([^()=]*=[^()]*\)", "@ static @"),
    (r"\([^()]*\)", "@"),
    (r"<[^<>;]*>", ""),
)
WORD = re.compile(r"[A-Za-z_]\w*")


def private_names(code: str) -> Optional[Set[str]]:
    """The names that only this file should see, or None if it must be compiled alone."""
    code = _OTHER_DEVICES.sub("", COMMENTS_AND_STRINGS.sub(r"\1", code))
    for line in re.findall(r"^[ \t]*(#.*?)\s*$", code, re.M):
        if line not in _COMMON and not re.match(r"#(ifdef|ifndef|else|endif|pragma omp)\b", line):
            return None
    outline = re.sub(r"^[ \t]*#.*$", "", code, flags=re.M)
    for brackets, mark in _COLLAPSE:
        count = 1
        while count:
            outline, count = re.subn(brackets, mark, outline)
    if re.search(r"\b(using|namespace|typedef|enum|operator|extern)\b|[{}(),]", outline):
        return None
    names: Set[str] = set()
    for declaration in outline.split(";"):
        if _PRIVATE.search(declaration):
            names.update(re.findall(r"(\w+)\s*(?:[@=\[:]|$)", declaration))
    return names - {"at", "torch", "std", "c10", "static"}


def group(sources: Dict[str, str]) -> List[List[str]]:
    """Units, as lists of paths, from a mapping of path to code."""
    private = {path: private_names(code) for path, code in sources.items()}
    words = {path: set(WORD.findall(code)) for path, code in sources.items()}

    def apart(one: str, other: str) -> bool:
        names = private[one]
        return names is not None and not names & words[other]

    units: List[List[str]] = []
    for path in sorted(sources):
        for unit in units:
            if len(unit) < MOST_FILES and all(apart(path, other) and apart(other, path) for other in unit):
                unit.append(path)
                break
        else:
            units.append([path])
    return units
