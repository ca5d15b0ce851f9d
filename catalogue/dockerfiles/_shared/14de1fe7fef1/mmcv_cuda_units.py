"""Group CUDA files into translation units. nvcc parses torch's headers three times for each unit.

A file is read together with the headers of mmcv's that it includes, whatever `#if` they stand under.
Two files share a unit only if neither mentions a name that the other brings into it.
benchmarks/cuda_compile.py compares the kernels with those of mmcv's own build.
"""

import os
import re
from pathlib import Path
from typing import Dict, FrozenSet, List, NamedTuple, Sequence, Set, Tuple

from mmcv_units import COMMENTS_AND_STRINGS, WORD

_INCLUDE = re.compile(r'^[ \t]*#\s*include\s*["<]([^">]+)', re.M)
_DIRECTIVE = re.compile(r"^[ \t]*#(?:.*\\\n)*.*", re.M)
_MACRO = re.compile(r"#\s*(define|undef)\s+(\w+)(.*)")
# A member, or a name in a library's namespace, is not one that mmcv declares.
_NOT_OURS = re.compile(r"\b(?:at|c10|std|torch)(?:::\w+)+|(?:(?<!\.)\.|->)\w+")
_TOKEN = re.compile(r"namespace\s*\w*\s*\{|[A-Za-z_]\w*|::|\S")
_UNDEFINED = "#undef"
_KEYWORDS = {"template", "__launch_bounds__", "decltype", "sizeof", "enum", "struct", "const", "operator"}


class Part(NamedTuple):
    """A source file or a header."""

    includes: List[str]
    words: Set[str]
    declares: Set[str]
    macros: Set[Tuple[str, str]]
    """Each one's name and text. A macro that it undefines again has the text ``_UNDEFINED``."""
    leaks: bool
    """Whether it can change code that mentions none of its names, as a using-directive or an operator can."""
    size: int


def outline(code: str) -> List[str]:
    """The tokens at namespace scope, without what bodies, parameters and template arguments hold."""
    tokens: List[str] = []
    hidden: List[bool] = []  # For each open bracket, whether it hides what it holds.
    angles = 0
    for token in _TOKEN.findall(_DIRECTIVE.sub("", code)):
        is_seen = not any(hidden)
        if token in ")}":
            hidden = hidden[:-1]
        elif token[-1] in "({":
            is_enum = token == "{" and "enum" in tokens[-3:]
            hidden.append(token in "({" and not is_enum)
        if is_seen and not angles:
            tokens.append(token)
        if is_seen:
            angles = 0 if token in ";{" else max(0, angles + (token == "<") - (token == ">"))
    return tokens


def read(path: str) -> Part:
    text = Path(path).read_text("utf-8", "replace")
    code = COMMENTS_AND_STRINGS.sub("", text)
    tokens = outline(code)
    declares = {
        name
        for before, name, after in zip(["", *tokens], tokens, tokens[1:])
        if WORD.fullmatch(name)
        and before != "namespace"
        and (after in tuple("(=[;{,:}") or before in ("struct", "class"))
    }
    found = [it for line in _DIRECTIVE.findall(code) for it in _MACRO.findall(" ".join(line.split()))]
    macros = {(name, body) for verb, name, body in found if verb == "define"}
    for name, verb in {name: verb for verb, name, _ in found}.items():
        if verb == "undef":
            macros = {macro for macro in macros if macro[0] != name} | {(name, _UNDEFINED)}
    leaks = "operator" in tokens or ("using", "namespace") in zip(tokens, tokens[1:])
    words = set(WORD.findall(_NOT_OURS.sub(" ", code)))
    size = len(" ".join(code.split()))
    return Part(_INCLUDE.findall(text), words, declares - _KEYWORDS, macros, leaks, size)


class Sources:
    def __init__(self, folders: Sequence[str]) -> None:
        """``folders`` are mmcv's own on the include path."""
        self.folders = folders
        self.parts: Dict[str, Part] = {}
        self.closures: Dict[str, FrozenSet[str]] = {}

    def closure(self, source: str) -> FrozenSet[str]:
        """The file, and mmcv's headers that it includes."""
        if source not in self.closures:
            found, waiting = set(), [source]
            while waiting:
                path = waiting.pop()
                # Parrots is another framework, whose headers stand in for torch's under an #ifdef.
                if path in found or not os.path.isfile(path) or os.path.basename(path).startswith("parrots"):
                    continue
                found.add(path)
                if path not in self.parts:
                    self.parts[path] = read(path)
                for folder in (os.path.dirname(path), *self.folders):
                    waiting += [
                        os.path.normpath(os.path.join(folder, it)) for it in self.parts[path].includes
                    ]
            self.closures[source] = frozenset(found)
        return self.closures[source]

    def unseen(self, source: str, other: str) -> List[Part]:
        """What ``source`` brings into a unit that ``other`` would not see by itself."""
        return [self.parts[path] for path in self.closure(source) - self.closure(other)]

    def clashes(self, source: str, other: str) -> Set[str]:
        """The names by which ``source`` could change what ``other`` means."""
        others = [self.parts[path] for path in self.closure(other)]
        # A macro may be defined again with the same text. An empty one may be an include guard.
        alike = {macro for part in others for macro in part.macros if macro[1]}
        declared: Set[str] = set()
        for part in self.unseen(source, other):
            declared.update(part.declares, (name for name, _ in part.macros - alike))
        return {name for part in others for name in declared & part.words}

    def may_follow(self, earlier: str, later: str) -> bool:
        if any(part.leaks for part in self.unseen(earlier, later)):
            return False
        return not self.clashes(earlier, later) and not self.clashes(later, earlier)

    def weight(self, unit: Sequence[str]) -> int:
        return sum(self.parts[path].size for path in {path for it in unit for path in self.closure(it)})

    def torch_headers(self, unit: Sequence[str]) -> List[str]:
        """Those that the files include. A unit reads them first, so that no file's macro reaches them."""
        names = {name for it in unit for path in self.closure(it) for name in self.parts[path].includes}
        return sorted(name for name in names if name.startswith(("ATen/", "THC/", "c10/", "torch/")))

    def group(self, paths: Sequence[str]) -> List[List[str]]:
        """Few units, of about equal weight. Each lists its files in the order in which to include them.

        The files that are hardest to place go first, and settle how many units there are.
        """
        pairs = {(one, other) for one in paths for other in paths if self.may_follow(one, other)}

        def partners(path: str) -> int:
            return sum((path, other) in pairs or (other, path) in pairs for other in paths)

        def burden(unit: List[str], order: List[str]) -> Tuple[bool, bool, int]:
            # The largest file decides the wall time. The real torch/script.h doubles the time of a unit.
            return largest in unit, not has_script(unit) and has_script(order), self.weight(order)

        def has_script(unit: List[str]) -> bool:
            return "torch/script.h" in self.torch_headers(unit)

        largest = max(paths, key=os.path.getsize, default=None)
        units: List[List[str]] = []
        for path in sorted(paths, key=lambda it: (it != largest, not has_script([it]), partners(it), it)):
            orders = [
                (unit, [*unit[:at], path, *unit[at:]])
                for unit in units
                if not (largest in unit and has_script([path]))
                for at in range(len(unit) + 1)
                if all((other, path) in pairs for other in unit[:at])
                and all((path, other) in pairs for other in unit[at:])
            ]
            if orders:
                unit, order = min(orders, key=lambda pair: burden(*pair))
                unit[:] = order
            else:
                units.append([path])
        return units
