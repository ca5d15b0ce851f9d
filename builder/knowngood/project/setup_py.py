"""What a setup.py declares, read from its syntax. It is never run."""

import ast
import contextlib
import posixpath
import re
import warnings
from collections.abc import Iterator

from knowngood.core.errors import InputError
from knowngood.project.requirements import Read, Requirements, parse_need, read_requirements

_LIST_FILE = re.compile(r"[\w./-]*\.(txt|in|pip)")


class SetupPy:
    """Raises ``SyntaxError`` for a file that this Python cannot parse."""

    def __init__(self, text: str, read: Read) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Old files are full of invalid escapes.
            self._tree = ast.parse(text)
        self._read = read
        self._values: dict[str, list[ast.AST]] = {}
        """All that is assigned or added to each name, and the function of that name."""
        for node in _on_linux(self._tree):
            for name, value in _bindings(node):
                self._values.setdefault(name, []).append(value)
        self.is_complete = True
        """False once a list has been asked for that cannot be told without running the file."""

    def imports(self) -> set[str]:
        """The top-level modules that it imports."""
        found = set()
        for node in ast.walk(self._tree):
            if isinstance(node, ast.Import):
                found |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                found.add(node.module)
        return {name.partition(".")[0] for name in found}

    def text(self, keyword: str) -> str | None:
        node: ast.AST | None = self._argument(keyword)
        if isinstance(node, ast.Name):
            node = self._values.get(node.id, [None])[0]
        return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None

    def requirements(self, keyword: str) -> Requirements:
        node = self._argument(keyword)
        return self._requirements(node) if node else Requirements()

    def extra(self, name: str) -> Requirements | None:
        """What ``extras_require`` lists under this name."""
        table = self._argument("extras_require")
        keys = {name, name.replace("-", "_")}
        nodes = [node for key in keys for node in self._entries(table, key)] if table else []
        return self._requirements(ast.List(nodes)) if nodes else None  # type: ignore[arg-type]

    def _argument(self, keyword: str) -> ast.expr | None:
        """An argument of ``setup``, also where it is passed through a dict."""
        calls = (node for node in ast.walk(self._tree) if isinstance(node, ast.Call))
        for call in (each for each in calls if ast.unparse(each.func).rpartition(".")[2] == "setup"):
            for argument in call.keywords:
                if argument.arg == keyword:
                    return argument.value
                if argument.arg is None and (entries := self._entries(argument.value, keyword)):
                    return entries[-1]  # type: ignore[return-value]
        return None

    def _entries(self, table: ast.AST, key: str) -> list[ast.AST]:
        if isinstance(table, ast.Name):
            literals = (each for each in self._values.get(table.id, ()) if not isinstance(each, ast.Name))
            entries = [entry for each in literals for entry in self._entries(each, key)]
            return [*entries, *self._values.get(f"{table.id}[{key!r}]", ())]
        if isinstance(table, ast.Dict):
            pairs = zip(table.keys, table.values, strict=True)
            return [value for name, value in pairs if isinstance(name, ast.Constant) and name.value == key]
        if isinstance(table, ast.Call):
            return [argument.value for argument in table.keywords if argument.arg == key]
        return []

    def _requirements(self, node: ast.AST) -> Requirements:
        found = Requirements()
        self._collect(node, found, set())
        return found

    def _collect(self, node: ast.AST, found: Requirements, seen: set[int]) -> None:
        if id(node) in seen:
            return
        seen.add(id(node))
        parts: list[ast.AST] = []
        if isinstance(node, ast.Constant):
            for line in node.value.splitlines() if isinstance(node.value, str) else ():
                self._add(line, node.lineno, found)
        elif isinstance(node, ast.List | ast.Tuple | ast.Set):
            parts = [*node.elts]
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            parts = [node.left, node.right]
        elif isinstance(node, ast.Starred):
            parts = [node.value]
        elif isinstance(node, ast.Name) and node.id in self._values:
            parts = self._values[node.id]
        elif isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            parts = self._entries(node.value, str(node.slice.value))
            if not parts:
                self._guess(node, found)
        else:
            self._guess(node, found)
        for part in parts:
            self._collect(part, found, seen)

    def _add(self, line: str, number: int, found: Requirements) -> None:
        try:
            if line := line.partition(" #")[0].strip():
                found.needs.append((f"setup.py:{number}", parse_need(line)))
        except InputError:
            self.is_complete = False

    def _guess(self, node: ast.AST, found: Requirements) -> None:
        """For code that computes a list: the file that it names, or the entries that it picks by name."""
        own = _strings(node)
        for strings in (own, *self._strings_behind(node)):
            names = [name for name in (posixpath.join(*strings or [""]), *strings) if self._is_list(name)]
            if names:
                with contextlib.suppress(InputError):
                    read_requirements(names[0], self._read, found)
                    return
        lists = (each for each in ast.walk(self._tree) if isinstance(each, ast.List))
        listed = Requirements()
        for entry in (entry for each in lists for entry in each.elts if isinstance(entry, ast.Constant)):
            with contextlib.suppress(InputError):
                listed.needs.append((f"setup.py:{entry.lineno}", parse_need(str(entry.value))))
        names = [re.sub(r"[-_.]+", "-", name.partition("[")[0]).lower() for name in own]
        picked = {need.name: (where, need) for where, need in reversed(listed.needs) if need.name in names}
        found.needs += picked.values()
        self.is_complete &= bool(picked)

    def _strings_behind(self, node: ast.AST) -> Iterator[list[str]]:
        """The strings of the variables and functions that the node uses, the nearest first."""
        seen: set[str] = set()
        nodes = [node]
        while nodes:
            used = (each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name))
            names = [name for name in dict.fromkeys(used) if name not in seen]
            seen.update(names)
            nodes = [value for name in names for value in self._values.get(name, ())]
            yield from map(_strings, nodes)

    def _is_list(self, name: str) -> bool:
        is_likely = re.search("req|dep", name, re.IGNORECASE) and _LIST_FILE.fullmatch(name)
        return bool(is_likely) and self._read(posixpath.normpath(name)) is not None


def _strings(node: ast.AST) -> list[str]:
    constants = [each for each in ast.walk(node) if isinstance(each, ast.Constant)]
    constants.sort(key=lambda each: (each.lineno, each.col_offset))
    return [each.value for each in constants if isinstance(each.value, str)]


def _on_linux(node: ast.AST) -> Iterator[ast.AST]:
    """The node and those below it, without what an ``if`` leaves in doubt, such as Windows's packages."""
    yield node
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.If) and "__name__" not in ast.unparse(child.test):
            continue
        yield from _on_linux(child)


def _bindings(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    if isinstance(node, ast.Assign):
        yield from ((ast.unparse(target), node.value) for target in node.targets)
    elif isinstance(node, ast.AugAssign | ast.AnnAssign) and node.value:
        yield ast.unparse(node.target), node.value
    elif isinstance(node, ast.withitem) and node.optional_vars:
        yield ast.unparse(node.optional_vars), node.context_expr
    elif isinstance(node, ast.For):
        yield ast.unparse(node.target), node.iter
    elif isinstance(node, ast.FunctionDef):
        yield node.name, node
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.args:  # noqa: SIM102
        if node.func.attr in ("append", "extend"):
            yield ast.unparse(node.func.value), node.args[0]
