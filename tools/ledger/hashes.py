"""A hash for each check, of all the source that decides its outcome."""

import ast
import hashlib
import json
import subprocess
import sys
from functools import lru_cache
from pathlib import Path
from typing import Any

from tools.ledger import registrations, syntax
from tools.ledger.source import PACKAGE, Global, Source

_RUN = (f"{PACKAGE}.context", "Run")
# No check calls these, but they set its seed, its process group and the precision of its GPU.
_WORKER_CHECK = (f"{PACKAGE}.worker", "Worker", "check")
_WORKER_JOIN = (f"{PACKAGE}.worker", "Worker", "join")
_GPU_INITIALIZE = (f"{PACKAGE}.gpu", "initialize")


def hashes(suite: Path) -> dict[str, str]:
    """Each check's hash, by its name. ``suite`` is the folder of a copy of ``knowngood_smoke``."""
    listing = subprocess.check_output([sys.executable, "-I", "-B", registrations.__file__, suite.parent])
    source = Source(suite)
    return {
        name: hashlib.sha256(json.dumps(_parts(source, **place)).encode()).hexdigest()[:16]
        for name, place in json.loads(listing).items()
    }


def _parts(source: Source, module: str, line: int, settings: list[Any]) -> list[object]:
    """All that is hashed for the check that is registered at that line."""
    registration = source.statement_at(module, line)
    distributed = settings[registrations.SETTINGS.index("distributed")]
    setup = [_WORKER_CHECK, _GPU_INITIALIZE, *([_WORKER_JOIN] if distributed else [])]
    roots = [registration.node, *(source.definition(*each) for each in setup)]
    names, methods = _with_methods_of_run(source, roots, registration.uses)
    return [
        settings,
        syntax.text(roots),
        sorted(map(syntax.text, methods)),
        [
            [name, source.origins(name), syntax.text([each.node for each in source.writers.get(name, [])])]
            for name in sorted(names)
        ],
    ]


def _with_methods_of_run(
    source: Source, roots: list[ast.stmt], uses: set[Global]
) -> tuple[set[Global], list[ast.stmt]]:
    """The globals that a check reaches, and the members of ``Run`` that any of its code names."""
    run = source.definition(*_RUN)
    assert isinstance(run, ast.ClassDef)
    members: list[ast.stmt] = []
    while True:
        names = source.reach(uses.union(*(source.uses(_RUN[0], each) for each in members)))
        nodes = [*roots, *members, *(each.node for name in names for each in source.writers.get(name, []))]
        words = {word for each in nodes for word in _words(each)}
        named = [each for each in run.body if "*" in words or _is_named(each, words)]
        if named == members:
            return names, members
        members = named


@lru_cache(4096)
def _words(statement: ast.stmt) -> set[str]:
    return {word for node in ast.walk(statement) for word in _member_names(node)}


def _member_names(node: ast.AST) -> list[str]:
    """The members of ``Run`` that a node may stand for; ``*`` is all of them."""
    match node:
        case ast.Attribute(attr=name):
            return [name]
        case ast.Call(func=ast.Name(id="getattr"), args=[ast.Name(id="run" | "self"), *_]):
            return ["*"]
        case ast.Call(func=ast.Name(id="getattr"), args=[_, ast.Constant(value=str(name)), *_]):
            return [name]
    return []


def _is_named(member: ast.stmt, words: set[str]) -> bool:
    return not isinstance(member, ast.FunctionDef) or member.name.startswith("__") or member.name in words
