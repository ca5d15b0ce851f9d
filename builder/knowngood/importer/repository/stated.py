"""The versions that stand in a document's prose, or that the code asserts."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator

from packaging.utils import canonicalize_name

from knowngood.core.model import Dependency
from knowngood.facts.modules import distribution_of
from knowngood.importer.claims import RUNTIME, Claim, Trust, is_plausible
from knowngood.importer.repository import documents
from knowngood.importer.repository.modules import Modules

_VERSION = r"\d+\.\d+(?:\.\d+)?"
_MENTION = re.compile(
    rf"(?<![\w./-])(?P<name>[A-Za-z][\w-]*?)(?: version)?:? ?\(?"
    rf"(?P<sign>[<>=~]=|[=>\u2265]|v| |) ?v?(?P<version>{_VERSION})"
    r"(?!\.?\d)(?:\.x)?(?:\+cu\d+)?"
    r"(?P<more>(?: ?RC)?\+| ?(?:or|and) (?:later|newer|higher|above|up)| ?(?:-|~|to) ?\d)?"
)
_HOW_IT_RAN = re.compile(
    r"(?i)\b(tested|developed|implemented|based on|built (on|with)|requires?|experiments)\b"
)
_ANOTHER_CASE = re.compile(r"(?i)^\W*(for|if|when|with)\b|\b(not|n't|bugs?|errors?|incompatible|except)\b")
_ASSERTED = re.compile(
    r"(?:[\w.]+\()?(?P<module>[\w.]+)\.__version__\)? ?(?:(?P<sign>[<>=]=|<) (?:[\w.]+\()?|\.startswith\()"
    rf"'(?P<version>{_VERSION})\.?'\)?"
)


def in_prose(text: str, file: str, names: Collection[str]) -> Iterator[Claim]:
    """``names`` are the packages to look for, besides Python, torch and CUDA."""
    for number, line, is_on_installing in documents.prose(text):
        line = re.sub(r"\]\([^)]*\)|https?://\S+|<[a-z/][^>]*>|[`*\[\]]", "", line).replace("&gt;", ">")
        for sentence in re.split(r"[.;!] |, (?=for which|but|although|while)", line):
            is_meant = is_on_installing or _HOW_IT_RAN.search(sentence)
            if not is_meant or _ANOTHER_CASE.search(sentence) or documents.is_choice(sentence):
                continue
            needs = [need for need in map(_mentioned, _MENTION.finditer(sentence)) if need]
            # A CUDA by itself is that of the toolkit or the driver, and says nothing of torch's build.
            has_torch = any(need.name == "torch" for need in needs)
            for need in needs:
                if (need.name in RUNTIME or need.name in names) and (need.name != "cuda" or has_torch):
                    yield Claim(need, f"{file}:{number}", Trust.STATED if is_on_installing else Trust.PROSE)


def _mentioned(match: re.Match[str]) -> Dependency | None:
    name, version, sign = canonicalize_name(match["name"]), match["version"], match["sign"]
    before = match.string[: match.start()].lower()
    if match["more"] or sign in (">", "\u2265") or re.search(r"at least $|minimum", before):
        sign = ">="
    elif sign not in (">=", "<=", "~="):
        sign, version = "==", version if version.count(".") > 1 else f"{version}.*"
    need = Dependency("torch" if name == "pytorch" else name, sign + version)
    return need if is_plausible(need.name, match["version"]) else None


def in_asserts(modules: Modules, files: Iterable[str]) -> Iterator[Claim]:
    """From each ``assert`` on a version that runs whenever one of the files is loaded."""
    for file in files:
        for node in (each for each in modules.statements(file) if isinstance(each, ast.Assert)):
            is_all = isinstance(node.test, ast.BoolOp) and isinstance(node.test.op, ast.And)
            tests = node.test.values if isinstance(node.test, ast.BoolOp) and is_all else [node.test]
            needs = (_asserted(ast.unparse(test), modules) for test in tests)
            yield from (Claim(need, f"{file}:{node.lineno}", Trust.ASSERTED) for need in needs if need)


def _asserted(test: str, modules: Modules) -> Dependency | None:
    if python := re.fullmatch(r"sys\.version_info(?:\[:2\])? (>=|==|<) \(3, (\d+)(?:, \d+)?\)", test):
        return Dependency("python", f"{python[1]}3.{python[2]}")
    if not (match := _ASSERTED.fullmatch(test)) or not modules.outside([match["module"]]):
        return None
    name = distribution_of(match["module"]) or canonicalize_name(match["module"])
    sign, version = match["sign"], match["version"]
    return Dependency(name, sign + version if sign else f"=={version}.*")
