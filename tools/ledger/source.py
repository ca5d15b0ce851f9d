"""The suite's source as a graph: each top-level statement, and the globals that it uses and writes."""

import ast
import importlib.util
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tools.ledger import syntax

Global = tuple[str, str]
"""A module and a name in it."""

PACKAGE = "knowngood_smoke"
# Not followed, since it only stores the checks. Their settings are hashed as values.
_REGISTRY = f"{PACKAGE}.registry"
# Its globals stand for torch's modules, so `torch.add(...)` does not change a container.
_LAZY = f"{PACKAGE}.lazy"
# A pseudo-global for the statements of a module that are run only for their effect, such as bare calls.
_EFFECTS = "<statements>"


@dataclass(eq=False)
class Statement:
    module: str
    node: ast.stmt
    uses: set[Global] = field(default_factory=set)
    changes: set[Global] = field(default_factory=set)
    """The globals that it changes in place."""


class Source:
    def __init__(self, suite: Path) -> None:
        self._statements: dict[str, list[Statement]] = {}
        self._imports: dict[Global, list[str]] = defaultdict(list)
        self._names: dict[str, set[str]] = {}
        self._uses: dict[ast.AST, set[Global]] = {}
        self.writers: dict[Global, list[Statement]] = defaultdict(list)
        """The statements that assign or change each global, in the order of the source."""
        for path in sorted(suite.rglob("*.py")):
            self._read(path, suite)
        everything = [each for module in self._statements.values() for each in module]
        for each in everything:
            each.uses = self.uses(each.module, each.node)
            changes = self._resolve_all(each.module, syntax.changed(each.node))
            each.changes = {name for name in changes if name[0] != _LAZY and name[1] != _EFFECTS}
            for name in syntax.bound(each.node):
                self.writers[each.module, name].append(each)
        writes = [(each, self._side_effects(each)) for each in everything]
        for each, names in writes:
            for written in names:
                self.writers[written].append(each)

    def statement_at(self, module: str, line: int) -> Statement:
        return next(each for each in self._statements[module] if line <= (each.node.end_lineno or 0))

    def definition(self, module: str, *names: str) -> ast.stmt:
        """A function or a class, or with two names a method."""
        nodes = [each.node for each in self._statements[module]]
        for name in names:
            (node,) = [each for each in nodes if getattr(each, "name", None) == name]
            nodes = getattr(node, "body", [])
        return node

    def origins(self, name: Global) -> list[str]:
        """What the module has imported under that name."""
        return sorted(set(self._imports.get(name, [])))

    def uses(self, module: str, node: ast.AST) -> set[Global]:
        if node in self._uses:
            return self._uses[node]
        found = self._uses[node] = self._resolve_all(module, syntax.used(node))
        for each in ast.walk(node):
            # A module named in a string is run with `python -m`, or imported by importlib.
            if isinstance(each, ast.Constant) and isinstance(each.value, str) and each.value in self._names:
                found.update(self._whole(each.value))
        return found

    def reach(self, names: Iterable[Global]) -> set[Global]:
        """Those globals, and all that their writers use in turn."""
        found, queue = set(), list(names)
        while queue:
            name = queue.pop()
            if name not in found:
                found.add(name)
                queue.extend(used for each in self.writers.get(name, []) for used in each.uses)
        return found

    def _read(self, path: Path, suite: Path) -> None:
        parts = (PACKAGE, *path.relative_to(suite).with_suffix("").parts)
        module = ".".join(parts).removesuffix(".__init__")
        nodes = syntax.parse(path.read_bytes())
        for node in (inner for each in nodes for inner in ast.walk(each)):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    top = alias.name.partition(".")[0]
                    self._imports[module, alias.asname or top].append(alias.name if alias.asname else top)
            elif isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                base = importlib.util.resolve_name(relative, ".".join(parts[:-1]))
                for alias in node.names:
                    if alias.name == "*":
                        raise ValueError(f"{path}: the ledger cannot follow `import *`")
                    self._imports[module, alias.asname or alias.name].append(f"{base}.{alias.name}")
        own = [each for each in nodes if not isinstance(each, (ast.Import, ast.ImportFrom))]
        self._statements[module] = [Statement(module, each) for each in own]
        self._names[module] = {name for each in own for name in syntax.bound(each)}

    def _resolve_all(self, module: str, names: Iterable[syntax.Dotted]) -> set[Global]:
        return {each for name in names for each in self._resolve(module, name)}

    def _resolve(self, module: str, dotted: syntax.Dotted) -> Iterator[Global]:
        """The globals behind a name in a module, through any imports."""
        if module == _REGISTRY:
            return
        if not dotted or dotted[0] in ("__file__", "__name__", "__dict__"):
            yield from self._whole(module)  # As in getattr(module, name), any of it may be used.
            return
        name, rest = dotted[0], dotted[1:]
        if name == "globals":
            yield from self._whole(module)
        if name in self._names[module]:
            yield from [(module, name), (module, _EFFECTS)]
        if f"{module}.{name}" in self._names:
            yield from self._resolve(f"{module}.{name}", rest)
            return
        for origin in self.origins((module, name)):
            package, *inside = origin.split(".")
            if origin != f"{_REGISTRY}.check":
                yield module, name
            if package == PACKAGE:
                yield from self._resolve(PACKAGE, (*inside, *rest))

    def _whole(self, module: str) -> list[Global]:
        return [(module, name) for name in (*self._names[module], _EFFECTS)]

    def _side_effects(self, statement: Statement) -> set[Global]:
        """The globals that a statement may change, by itself or through the functions that it calls."""
        node, module = statement.node, statement.module
        found = set(statement.changes)
        run_on_import = node.decorator_list if isinstance(node, ast.FunctionDef) else [node]
        for name in self.reach(used for each in run_on_import for used in self.uses(module, each)):
            found.update(*(each.changes for each in self.writers.get(name, [])))
        is_definition = isinstance(node, (ast.FunctionDef, ast.ClassDef, ast.Assign))
        if not is_definition and not self._registers(statement):
            # A bare call or a loop is there for its effect, which may be on anything that it is handed.
            found.add((module, _EFFECTS))
            found.update(name for name in statement.uses if self._is_data(name))
        return found

    def _registers(self, statement: Statement) -> bool:
        """Whether the statement calls ``check``, by itself or through a function."""
        reached = [each for name in self.reach(statement.uses) for each in self.writers.get(name, [])]
        return any(
            f"{_REGISTRY}.check" in self.origins((each.module, dotted[0]))
            for each in [statement, *reached]
            for dotted in syntax.used(each.node)
        )

    def _is_data(self, name: Global) -> bool:
        writers = self.writers.get(name, [])
        return name[0] != _LAZY and any(isinstance(each.node, ast.Assign) for each in writers)
