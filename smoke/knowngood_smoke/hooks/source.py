"""What a script's source says of the point where it stands: which imports lie ahead, and why it gave up."""

import ast
import functools
import linecache
import re
from types import CodeType, FrameType
from typing import Any, Iterator, List, Optional, Sequence, Set

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_SETS_PATH = re.compile(r"id='sys'(, ctx=Load\(\))?\), attr='path'|'(chdir|addsitedir)'")
_PREPARES = re.compile(r"'(__file__|environ)'")
_HARMLESS_CALL = re.compile(r"'(str|int|get|join|split|Path|resolve|absolute|dirname|(abs|real|norm)path)'")
_EXITS = re.compile(r"Raise\(|'(_?exit|quit)'")
_FAILS = re.compile(r"Raise\(|Expr\(.*'(_?exit|quit)'.*args=\[(?!\]|\w+\((n|value)=0\b)")
_REPORTS_CRASH = re.compile(r"'(print_exc|format_exc|exception)'")
_TESTS_ENVIRONMENT = re.compile(
    r"'(__version__|version_info|hasattr|find_spec|which)'|id='sys'(, ctx=Load\(\))?\), attr='version'"
)
_CATCHES_ALL = re.compile(r"^None$|'(Base)?Exception'")
_CATCHES_IMPORTS = re.compile(_CATCHES_ALL.pattern + "|'(Import|ModuleNotFound)Error'")


@functools.lru_cache(maxsize=None)
def _tree(path: str) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(path)), path)
    except (SyntaxError, ValueError):
        return ast.parse("")


def _dump(node: Any) -> str:
    return "None" if node is None else ast.dump(node)


def _blocks(node: Any) -> List[List[ast.stmt]]:
    parts = [*getattr(node, "handlers", []), *getattr(node, "cases", [])]
    blocks = [getattr(node, name, []) for name in ("body", "orelse", "finalbody")]
    return [block for block in blocks + [part.body for part in parts] if block]


def _holds(statements: Sequence[ast.stmt], line: int) -> bool:
    nodes = [node for each in statements for node in ast.walk(each)]
    lines: List[int] = [node.lineno for node in nodes if hasattr(node, "lineno")]
    return min(lines) <= line <= max(lines)


def _around(path: str, line: int) -> List[ast.stmt]:
    """The statements that hold the line, outermost first."""
    found: List[ast.stmt] = []
    blocks = [_tree(path).body]
    while True:
        holder = next((each for block in blocks for each in block if _holds([each], line)), None)
        if holder is None:
            return found
        found.append(holder)
        blocks = _blocks(holder)


def guard(path: str, line: int) -> str:
    """The condition under which the line asserts, raises, exits or returns, as ``ast.dump`` writes it."""
    *outer, last = [None, *_around(path, line)]
    if isinstance(last, ast.Assert):
        return _dump(last.test)
    if (
        outer
        and isinstance(outer[-1], ast.If)
        and (isinstance(last, ast.Return) or _EXITS.search(_dump(last)))
    ):
        return _dump(outer[-1].test)
    return ""


def rejects_environment(path: str, line: int) -> bool:
    """Whether the line gives up after a test of a version, or of what is installed."""
    return bool(_TESTS_ENVIRONMENT.search(guard(path, line)))


def _tries(path: str, line: int) -> List[ast.Try]:
    return [each for each in _around(path, line) if isinstance(each, ast.Try) and _holds(each.body, line)]


def _catches(statement: ast.Try, pattern: Any) -> List[ast.ExceptHandler]:
    return [each for each in statement.handlers if pattern.search(_dump(each.type))]


def catches_all(path: str, line: int) -> bool:
    """Whether a handler around the line takes any exception, and so expected none in particular."""
    return any(_catches(each, _CATCHES_ALL) for each in _tries(path, line))


def hides_errors(path: str, line: int) -> bool:
    """Whether a handler around the line takes any exception, and may leave the exit status at 0."""
    handlers = [handler for each in _tries(path, line) for handler in _catches(each, _CATCHES_ALL)]
    return any(not _FAILS.match(_dump(each.body[-1])) for each in handlers)


def has_fallback(path: str, line: int) -> bool:
    """Whether a handler around the line imports something in place of what failed."""
    handlers = [handler for each in _tries(path, line) for handler in each.handlers]
    return any(
        isinstance(each, _IMPORTS) and "traceback" not in _dump(each) for it in handlers for each in it.body
    )


def is_import(statement: ast.stmt) -> bool:
    return isinstance(statement, _IMPORTS)


def called_name(statement: ast.stmt) -> List[str]:
    """The parts of ``module.function``, if the statement is only that. A walk gives a call in this form."""
    node, parts = statement.value if isinstance(statement, ast.Expr) else None, []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return [node.id, *reversed(parts)] if isinstance(node, ast.Name) else []


def sets_path(statement: ast.stmt) -> bool:
    return bool(_SETS_PATH.search(_dump(statement)))


def _prepares(statement: ast.stmt) -> bool:
    """Whether it only works out a path or sets a variable, on which an import may depend."""
    called = [node.func for node in ast.walk(statement) if isinstance(node, ast.Call)]
    names = [repr(getattr(each, "attr", getattr(each, "id", ""))) for each in called]
    is_harmless = isinstance(statement, ast.Assign) and all(map(_HARMLESS_CALL.fullmatch, names))
    return is_harmless and bool(_PREPARES.search(_dump(statement)))


def imports_ahead(frame: FrameType, line: int, has_begun: bool) -> Iterator[ast.stmt]:
    """The imports that a frame at this line will run whatever its arguments are, and what prepares them.

    They include those in the file's functions that it goes on to call. Of any other call, the name is given.
    An import under a condition, or one that the script can do without, is not among them.
    """
    path = frame.f_code.co_filename
    scope: Any = _tree(path)
    if frame.f_code.co_name != "<module>":
        functions = [each for each in _around(path, line) if isinstance(each, _FUNCTIONS)]
        if not functions:
            return iter(())
        scope = functions[-1]
    return _Walk(_tree(path), frame.f_globals.get("__name__") == "__main__", has_begun).block(
        scope.body, line
    )


def imports_in(code: CodeType) -> Iterator[ast.stmt]:
    """As ``imports_ahead``, for a function that has yet to be called."""
    for each in _around(code.co_filename, code.co_firstlineno):
        if isinstance(each, _FUNCTIONS) and each.name == code.co_name:
            yield from _Walk(_tree(code.co_filename), False, False).block(each.body, None)


class _Walk:
    def __init__(self, tree: ast.Module, is_main: bool, has_begun: bool) -> None:
        self._constructors = {
            each.name: method
            for each in tree.body
            if isinstance(each, ast.ClassDef)
            for method in each.body
            if isinstance(method, _FUNCTIONS) and method.name == "__init__"
        }
        self._functions = {each.name: each for each in tree.body if isinstance(each, _FUNCTIONS)}
        self._is_main, self._has_begun = is_main, has_begun
        self._visited: Set[ast.stmt] = set()

    def block(self, statements: Sequence[ast.stmt], line: Optional[int]) -> Iterator[ast.stmt]:
        """``line`` is where the frame stands, or None in a function that has yet to be called."""
        for each in statements:
            is_current = line is not None and _holds([each], line)
            if (line and each.lineno < line and not is_current) or isinstance(
                each, (*_FUNCTIONS, ast.ClassDef)
            ):
                continue
            if not _blocks(each):
                yield from self._simple(each, is_current and self._has_begun)
                if isinstance(each, (ast.Return, ast.Raise)):
                    return
                continue
            entered = [block for block in _blocks(each) if line and _holds(block, line)]
            heads = [getattr(each, "test", None), getattr(each, "iter", None), *getattr(each, "items", [])]
            for head in filter(None, [] if entered else heads):
                yield from self._calls(head)
            for block in entered or self._certain(each, line):
                yield from self.block(block, line)
            if not entered and isinstance(each, ast.If) and sets_path(each) and not self._certain(each, line):
                yield from (it for it in each.body if not _blocks(it) and sets_path(it))
            if line is None and "Return(" in _dump(each):
                return  # A function that may return early may never need the rest.

    def _simple(self, statement: ast.stmt, has_begun: bool) -> Iterator[ast.stmt]:
        if isinstance(statement, ast.Import):
            # One at a time, since `import a, b` that stops in a has not shown anything of b.
            for alias in statement.names[has_begun:]:
                yield ast.copy_location(ast.Import(names=[alias]), statement)
        elif not has_begun and (is_import(statement) or sets_path(statement) or _prepares(statement)):
            yield statement
        yield from self._calls(statement)

    def _calls(self, code: ast.AST) -> Iterator[ast.stmt]:
        for node in _evaluated(code):
            # A function's name is enough, as in fire.Fire(main).
            function = self._functions.get(node.id) if isinstance(node, ast.Name) else None
            if isinstance(node, ast.Call):
                name = getattr(node.func, "id", "")
                function = self._constructors.get(name)
                call = ast.copy_location(ast.Expr(value=node.func), node)
                if not function and name not in self._functions and called_name(call):
                    yield call
            if function and function not in self._visited:
                self._visited.add(function)
                yield from self.block(function.body, None)

    def _certain(self, statement: ast.stmt, line: Optional[int]) -> List[List[ast.stmt]]:
        """The blocks of a compound statement whose imports the script cannot do without."""
        if isinstance(statement, ast.If):
            is_main = re.search(r"'__name__'.*\[Eq\(\)\].*'__main__'", _dump(statement.test))
            return [statement.body] if is_main and self._is_main else []
        if isinstance(statement, ast.Try):
            handlers = _catches(statement, _CATCHES_IMPORTS)
            last = _dump(handlers[0].body[-1]) if handlers else ""
            returns = line is not None and last.startswith("Return(")
            gives_up = _EXITS.search(last) or returns or (_REPORTS_CRASH.search(last) and statement.body[1:])
            is_optional = handlers and not gives_up and any(map(is_import, statement.body))
            return (
                [statement.finalbody]
                if is_optional
                else [statement.body, statement.orelse, statement.finalbody]
            )
        return [getattr(statement, "body", [])]


def _evaluated(node: ast.AST) -> Iterator[ast.AST]:
    """The node and those of its parts that are sure to be evaluated, without functions that are put aside."""
    if isinstance(node, ast.keyword) and isinstance(node.value, ast.Name):
        return  # As in set_defaults(func=export), for a subcommand that may never be chosen.
    if not isinstance(node, (ast.IfExp, ast.BoolOp, ast.Lambda, ast.Dict, ast.List)):
        for child in ast.iter_child_nodes(node):
            yield from _evaluated(child)
        yield node
