"""Reads one syntax tree: its text without docstrings, the globals it uses, and those it changes."""

import ast
from collections.abc import Iterator

Dotted = tuple[str, ...]
"""A name with the attributes that follow it: ``dense.matmul`` is ``("dense", "matmul")``."""

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_MUTATORS = {
    *("add", "append", "clear", "discard", "extend", "insert", "pop", "popitem"),
    *("remove", "reverse", "setdefault", "sort", "update"),
}


class _Stripper(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_Pass(self, node: ast.Pass) -> None:
        return None

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.annotation = None
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value is None:  # It may be a field of a NamedTuple, where the name and the order count.
            return ast.copy_location(ast.Expr(node.target), node)
        return ast.copy_location(ast.Assign([node.target], self.visit(node.value)), node)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        # Some releases of Python 3.12 leave empty pieces in an f-string.
        node.values = [each for each in node.values if getattr(each, "value", None) != ""]
        return self.generic_visit(node)


def parse(source: bytes) -> list[ast.stmt]:
    """A module's statements, without docstrings and annotations."""
    return list(_Stripper().visit(ast.parse(source)).body)


def text(node: object) -> str:
    """Like ``ast.dump``, but the same on every Python: newer ones add fields, which are then empty."""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.AST):
        fields = [(name, value) for name, value in ast.iter_fields(node) if value not in (None, [])]
        return f"{type(node).__name__}({', '.join(f'{name}={text(value)}' for name, value in fields)})"
    if isinstance(node, list):
        return f"[{', '.join(map(text, node))}]"
    return ascii(node)


def bound(node: ast.AST) -> set[str]:
    """The names that a statement assigns or defines in its own scope. Imports are left out."""
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
        return {node.name}
    if isinstance(node, (ast.Lambda, *_COMPREHENSIONS)):
        return set()
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Load) else {node.id}
    return {name for child in ast.iter_child_nodes(node) for name in bound(child)}


def used(node: ast.AST, local: frozenset[str] = frozenset()) -> Iterator[Dotted]:
    """Each use of a name that is not local to a function or a comprehension."""
    name = _dotted(node)
    if name:
        if name[0] not in local:
            yield name
        return
    children: list[ast.AST] = list(ast.iter_child_nodes(node))
    if isinstance(node, _FUNCTIONS):
        body: list[ast.AST] = list(node.body) if isinstance(node.body, list) else [node.body]
        own = {each.arg for each in ast.iter_child_nodes(node.args) if isinstance(each, ast.arg)}
        inner = local.union(own, *map(bound, body)) - _declared_global(node)
        for child in children:  # Decorators and defaults are read outside the function.
            yield from used(child, inner if child in body else local)
        return
    if isinstance(node, _COMPREHENSIONS):
        yield from used(node.generators[0].iter, local)
        local = local.union(*(bound(each.target) for each in node.generators))
    for child in children:
        yield from used(child, local)


def changed(statement: ast.AST) -> set[Dotted]:
    """The globals that a statement changes in place, as ``TABLE[key] = 1`` and ``TABLE.append(1)`` do."""
    found: set[Dotted] = {(name,) for name in _declared_global(statement)}
    for node in ast.walk(statement):
        if isinstance(node, (ast.Subscript, ast.Attribute)) and not isinstance(node.ctx, ast.Load):
            found.add(_container(node))
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", None) in _MUTATORS:
            found.add(_container(node.func))
    return found & set(used(statement))


def _container(node: ast.AST) -> Dotted:
    """The name at the start of an expression such as ``TABLE[key].lines``."""
    while not _dotted(node) and isinstance(node, (ast.Subscript, ast.Attribute, ast.Call)):
        node = node.func if isinstance(node, ast.Call) else node.value
    return _dotted(node)


def _dotted(node: ast.AST) -> Dotted:
    if isinstance(node, ast.Attribute):
        start = _dotted(node.value)
        return (*start, node.attr) if start else ()
    return (node.id,) if isinstance(node, ast.Name) else ()


def _declared_global(node: ast.AST) -> set[str]:
    return {name for each in ast.walk(node) if isinstance(each, ast.Global) for name in each.names}
