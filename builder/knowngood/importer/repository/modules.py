"""A repository's Python modules and what they import, read from their syntax."""

import ast
import posixpath
import warnings
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from knowngood.core.errors import InputError
from knowngood.core.text import decode
from knowngood.project.requirements import reader


class Modules:
    def __init__(self, folder: Path, files: list[str], roots: Iterable[str]) -> None:
        """``roots`` are the folders from which modules are imported. The first that has a name wins."""
        self._read = reader(folder)
        self.imports = cache(self._imports)
        self.files: dict[str, str] = {}
        """Each module's file, or for a package with no ``__init__.py`` its folder."""
        self.roots: dict[str, str] = {}
        """The root of each top-level name."""
        for root in roots:
            prefix = "" if root == "." else f"{root}/"
            for file in (each for each in files if each.startswith(prefix) and each.endswith(".py")):
                parts = file.removeprefix(prefix).removesuffix(".py").removesuffix("/__init__").split("/")
                if all(part.isidentifier() for part in parts):
                    self.roots.setdefault(parts[0], root)
                    if not self.files.get(".".join(parts), "").endswith(".py"):
                        self.files[".".join(parts)] = file
                    for depth in range(1, len(parts)):
                        self.files.setdefault(".".join(parts[:depth]), prefix + "/".join(parts[:depth]))

    def _imports(self, file: str, module: str = "", is_certain: bool = True) -> list[str]:
        """What the file imports. ``is_certain`` keeps only what it imports whenever it is loaded."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Old files are full of invalid escapes.
                tree = ast.parse(decode(self._read(file) or b""))
        except (SyntaxError, ValueError, RecursionError, InputError):
            return []
        package = module if posixpath.basename(file) == "__init__.py" else module.rpartition(".")[0]
        return list(self.named_by(tree.body if is_certain else ast.walk(tree), package))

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
