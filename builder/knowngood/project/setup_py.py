"""What a setup.py declares, read from its syntax. It is never run."""

import ast
import contextlib
import posixpath
import re
from collections.abc import Iterator

from knowngood.core.errors import InputError
from knowngood.core.syntax import parse_python
from knowngood.project.requirements import Read, Requirements, parse_need, read_requirements

_ON_LINUX = {"sys.platform": "linux", "platform.system": "linux", "os.name": "posix", "__name__": "__main__"}
_LIST_FILE = re.compile(r"[\w./-]*\.(txt|in|pip)")


class SetupPy:
    """Raises ``SyntaxError`` for a file that this Python cannot parse."""

    def __init__(self, text: str, read: Read) -> None:
        self._tree = parse_python(text)
        self._read = read
        self._values: dict[str, list[ast.AST]] = {}
        """All that is assigned or added to each name, and the function of that name."""
        self._in_doubt: dict[str, ast.AST] = {}
        """The first value that a name gets under an ``if`` whose outcome is unknown."""
        for node, is_certain in _on_linux(self._tree):
            for name, value in _bindings(node):
                if is_certain:
                    self._values.setdefault(name, []).append(value)
                else:
                    self._in_doubt.setdefault(name, value)
        self._values = {name: [value] for name, value in self._in_doubt.items()} | self._values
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
            self.is_complete &= node.id not in self._in_doubt
        elif returned := self._returned_lists(node):
            parts = returned
        elif isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            parts = self._entries(node.value, str(node.slice.value))
            if not parts:
                self._guess(node, found)
        else:
            self._guess(node, found)
        for part in parts:
            self._collect(part, found, seen)

    def _returned_lists(self, node: ast.AST) -> list[ast.AST]:
        """For a call of one of the file's functions, the lists that it returns as they are written."""
        functions = self._values.get(ast.unparse(node.func), ()) if isinstance(node, ast.Call) else ()
        last = (each.body[-1] for each in functions if isinstance(each, ast.FunctionDef))
        values = (each.value for each in last if isinstance(each, ast.Return))
        return [value for value in values if isinstance(value, ast.List) and value.elts]

    def _add(self, line: str, number: int, found: Requirements) -> None:
        try:
            if line := re.sub(r"(^|\s)#.*", "", line).strip():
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


def _on_linux(node: ast.AST, is_certain: bool = True) -> Iterator[tuple[ast.AST, bool]]:
    """The nodes that may run on Linux, each with whether it is sure to."""
    yield node, is_certain
    if isinstance(node, ast.If):
        holds = _holds(node.test)
        children = [*(node.body if holds is not False else ()), *(node.orelse if not holds else ())]
        for child in children:
            yield from _on_linux(child, is_certain and holds is not None)
    else:
        for each in ast.iter_child_nodes(node):
            yield from _on_linux(each, is_certain)


def _holds(test: ast.expr) -> bool | None:
    """The outcome on Linux of a test of the platform. ``None`` for any other test."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return None if (holds := _holds(test.operand)) is None else not holds
    text = ast.unparse(test)
    value = next((value for name, value in _ON_LINUX.items() if name in text), None)
    if value is None or not _strings(test) or not isinstance(test, ast.Compare | ast.Call):
        return None
    is_named = any(value.startswith(string.lower()) for string in _strings(test))
    return is_named != (" != " in text or " not in " in text)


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
