"""A repository's Python modules and what they import, read from their syntax."""

import ast
import copy
import posixpath
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from knowngood.core.errors import InputError
from knowngood.core.syntax import parse_python
from knowngood.core.text import decode
from knowngood.project.requirements import reader


class Modules:
    def __init__(self, folder: Path, files: list[str], roots: Iterable[str]) -> None:
        """``roots`` are the folders from which modules are imported. The first that has a name wins."""
        self._read, self._sources = reader(folder), [name for name in files if name.endswith(".py")]
        self._packages = {posixpath.dirname(it) for it in self._sources if it.endswith("/__init__.py")}
        self._import_nodes = cache(self._find_imports)
        self._index(list(roots))

    def _index(self, roots: list[str]) -> None:
        self._order = roots
        self.files: dict[str, str] = {}
        """Each module's file, or for a package with no ``__init__.py`` its folder."""
        self.roots: dict[str, str] = {}
        """The root of each top-level name."""
        for root in roots:
            prefix = "" if root == "." else f"{root}/"
            for file in (each for each in self._sources if each.startswith(prefix)):
                parts = file.removeprefix(prefix).removesuffix(".py").removesuffix("/__init__").split("/")
                if all(part.isidentifier() for part in parts):
                    self.roots.setdefault(parts[0], root)
                    if not self.files.get(".".join(parts), "").endswith(".py"):
                        self.files[".".join(parts)] = file
                    for depth in range(1, len(parts)):
                        self.files.setdefault(".".join(parts[:depth]), prefix + "/".join(parts[:depth]))

    def beside(self, script: str) -> "Modules":
        """The modules as a script sees them, with its own folder and those that it puts on the path."""
        home, seen = posixpath.dirname(script) or ".", copy.copy(self)
        typed = (it for line in self.path_changes(script) for it in re.findall(r"'([\w./-]+)'", line))
        added = (posixpath.normpath(f"{start}/{path}") for path in typed for start in (".", home))
        seen._index(list(dict.fromkeys([home, *added, *self._order])))
        return seen

    def path_changes(self, script: str) -> list[str]:
        """Its statements that change ``sys.path``."""
        kinds = ast.Expr | ast.Assign | ast.AugAssign | ast.If
        lines = (ast.unparse(node) for node in self.statements(script) if isinstance(node, kinds))
        return [line for line in lines if "sys.path" in line]

    def is_in_package(self, file: str) -> bool:
        return posixpath.dirname(file) in self._packages

    def name_of(self, file: str) -> str:
        """Its dotted name, which starts at its outermost package. Empty if it cannot be imported."""
        names = sorted((name for name, it in self.files.items() if it == file), key=len, reverse=True)
        in_package = (it for it in names if self.files[it.partition(".")[0]].endswith("/__init__.py"))
        return next(in_package, names[0] if names else "")

    def statements(self, file: str) -> list[ast.stmt]:
        """None if the file cannot be parsed."""
        try:
            return parse_python(decode(self._read(file) or b"")).body
        except (SyntaxError, ValueError, RecursionError, InputError):
            return []

    def _find_imports(self, file: str) -> tuple[list[ast.AST], list[ast.AST]]:
        """All of the file's import statements, and those that run whenever it is loaded."""
        body = self.statements(file)
        every = [it for each in body for it in ast.walk(each) if isinstance(it, ast.Import | ast.ImportFrom)]
        return list(every), [node for node in every if node.col_offset == 0]

    def imports(self, file: str, module: str = "", is_certain: bool = True) -> list[str]:
        """What the file imports. ``is_certain`` keeps only what it imports whenever it is loaded."""
        package = module if posixpath.basename(file) == "__init__.py" else module.rpartition(".")[0]
        return list(self.named_by(self._import_nodes(file)[is_certain], package))

    def named_by(self, statements: Iterable[ast.AST], package: str = "") -> Iterator[str]:
        for node in statements:
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and (package or not node.level):
                parents = package.split(".")[: package.count(".") + 2 - node.level] if node.level else []
                base = ".".join([*parents, *filter(None, [node.module])])
                for alias in node.names:
                    yield f"{base}.{alias.name}" if f"{base}.{alias.name}" in self.files else base

    def reach(self, modules: Iterable[str], is_certain: bool = True) -> set[str]:
        """These modules, and all that loading them imports: the repository's own, and others'."""
        seen: set[str] = set()
        waiting = list(modules)
        while waiting:
            if (module := waiting.pop()) and module not in seen:
                seen.add(module)
                waiting.append(module.rpartition(".")[0])
                if self.files.get(module, "").endswith(".py"):
                    waiting += self.imports(self.files[module], module, is_certain)
        return seen

    def reached_by(self, script: str, is_certain: bool = True) -> set[str]:
        """All that running the script imports."""
        return self.reach(self.imports(script, self.name_of(script), is_certain), is_certain)

    def outside(self, names: Iterable[str]) -> set[str]:
        """Those that are neither the repository's nor Python's."""
        own = self.roots.keys() | sys.stdlib_module_names
        return {name for name in names if name.partition(".")[0] not in own}
