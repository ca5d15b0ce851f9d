"""Which of a distribution's files are there to be imported or loaded."""

import os
import re
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from typing import Dict, List, NamedTuple, Optional, Set, Tuple

from knowngood_smoke import elf, metadata
from knowngood_smoke.metadata import Distribution, alphanumeric, spellings

# Careless packaging puts these beside the package. They are not for import, and some are scripts.
_STRAY = re.compile(
    r"tests?|testing|test_\w+|\w+(_test|tests)|conftest|docs?|examples?|samples?|demos?|tutorials?|notebooks?"
    r"|bin|build|dist|ci|setup|versioneer|noxfile|hubconf|venv|share|etc|include",
    re.IGNORECASE,
)
# These are usually stray too, but count as the package where it has no other code.
_USUALLY_STRAY = re.compile(
    r"bench(marks?|marking|es)?|scripts?|tools|configs?|projects|experiments|third_?party|src"
)
_TESTS = re.compile(r"tests?|examples|_\w+_tests")
_TORCH = re.compile(r"lib(torch|c10)(_\w+)?\.so")
_NAMESPACE = re.compile(r"extend_path\(|declare_namespace\(")
_REAL_CODE = re.compile(r"^\s*(def |class |(from|import) (?!pkgutil|pkg_resources|__))", re.MULTILINE)


class Contents(NamedTuple):
    main: Optional[str]
    """The name by which users import it, if one stands out."""
    others: List[str]
    """Its other top-level packages and modules."""
    compiled: Dict[str, str]
    """Its compiled modules for this Python, with their real paths."""
    operators: List[str]
    """The real paths of libraries that are linked to torch and are no Python modules."""
    defect: str
    """What is wrong with the files themselves, if anything."""


def read(distribution: Distribution) -> Contents:
    roots: Dict[str, str] = {}
    compiled: Dict[str, str] = {}
    operators, for_other_pythons = [], []
    packages = _packages(distribution)
    for file in _own_code(distribution):
        parts, suffix = _split(file)
        path = os.path.join(distribution.folder, file)
        if suffix in EXTENSION_SUFFIXES and _is_module(path, parts[-1], suffix):
            compiled[".".join(parts)] = os.path.realpath(path)
        elif suffix.endswith(EXTENSION_SUFFIXES[0]) and _is_module(path, parts[-1], suffix):
            # As in mpi4py's MPI.mpich.cpython-310-x86_64-linux-gnu.so, a package may choose among builds.
            compiled.setdefault(".".join(parts), os.path.realpath(path))
        elif suffix.endswith(".so"):
            if suffix not in EXTENSION_SUFFIXES:
                if re.match(r"\.cpython-3.*-linux", suffix):
                    for_other_pythons.append(file)
            elif os.access(path, os.R_OK) and any(map(_TORCH.match, elf.needs(path).libraries)):
                operators.append(os.path.realpath(path))
            continue
        # A namespace such as `google` always imports, so what counts is the first real package below it.
        outer = [parts[:length] for length in range(1, len(parts) + 1) if parts[:length] in packages]
        if outer:
            roots[".".join(outer[0])] = packages[outer[0]]
        elif not os.path.basename(file).startswith("__init__."):
            roots[".".join(parts)] = path

    public = sorted(name for name in roots if not any(part.startswith("_") for part in name.split(".")))
    names = public or sorted(roots) or _behind_a_path_file(distribution)
    main = _main(names, distribution.name)
    others = [name for name in names if name != main and name not in compiled]
    if main:
        # Leave out loose files in folders of data, and names that top_level.txt does not list.
        others = [name for name in others if "." not in name or tuple(name.split(".")) in packages]
        if main.partition(".")[0] in distribution.top_level:
            others = [name for name in others if name.partition(".")[0] in distribution.top_level]

    defect = ""
    if main in roots and not os.path.exists(roots[main]):
        defect = f"import {main}: {roots[main]} is missing"  # Its folder would import as a namespace.
    elif for_other_pythons and not (compiled or operators or distribution.for_any_python):
        defect = f"all its compiled modules are for another Python, such as {for_other_pythons[0]}"
    return Contents(main, others, compiled, operators, defect)


def has_modules(distribution: Distribution, contents: Contents) -> bool:
    """Whether the check would run any code of the distribution."""
    if not distribution.imports:
        return any(contents)
    named = [tuple(name.split(".")) for name in distribution.imports]
    modules = _modules(distribution)
    holds_named = any(parts[: len(name)] == name for name in named for parts in modules)
    # A package may also make a named module as it is imported, or ship it behind a .pth file.
    return holds_named or any(contents)


def below_namespace(distribution: Distribution, name: str) -> List[str]:
    """If ``name`` is only a folder, the outermost packages in it, and then its loose modules."""
    folder, modules, packages = tuple(name.split(".")), _modules(distribution), _packages(distribution)
    if folder in modules:
        return []
    inside = {parts for parts in modules if parts[: len(folder)] == folder}
    outermost = [parts for parts in inside if not any(parts[:end] in inside for end in range(len(parts)))]
    return [".".join(parts) for parts in sorted(outermost, key=lambda parts: (parts not in packages, parts))]


def _modules(distribution: Distribution) -> Set[Tuple[str, ...]]:
    """The names of all its packages and modules, without namespaces."""
    files = (file for file in distribution.files if not os.path.basename(file).startswith("__init__."))
    return {*_packages(distribution), *(_split(file)[0] for file in files)} - {()}


def _split(file: str) -> Tuple[Tuple[str, ...], str]:
    """The parts of the module's name, and the file's suffix. No parts if ``import`` cannot name the file."""
    *folders, last = file.split("/")
    stem, dot, rest = last.partition(".")
    parts, suffix = tuple(folders if stem == "__init__" else [*folders, stem]), dot + rest
    is_code = suffix in (".py", ".pyc") or suffix.endswith(".so")
    # Not str.isidentifier: the name of mypyc's shared module may start with a digit.
    named = all(re.fullmatch(r"\w+", part) and not part.startswith("__") for part in parts)
    return (parts if is_code and named else ()), suffix


def _own_code(distribution: Distribution) -> List[str]:
    """The files that ``import`` can name, without strays and tests."""
    own, doubtful = [], []
    for file in distribution.files:
        parts = _split(file)[0]
        if not parts or any(map(_TESTS.fullmatch, parts[1:])):
            continue
        if alphanumeric(parts[0]) in spellings(distribution.name):
            own.append(file)
        elif _USUALLY_STRAY.fullmatch(parts[0]):
            doubtful.append(file)
        elif not _STRAY.fullmatch(parts[0]):
            own.append(file)
    return own or doubtful


def _packages(distribution: Distribution) -> Dict[Tuple[str, ...], str]:
    """The ``__init__`` file of each package, except where it only declares a namespace."""
    found = {}
    for file in distribution.files:
        parts, suffix = _split(file)
        if parts and os.path.basename(file).startswith("__init__."):
            path = os.path.join(distribution.folder, file)
            if not (suffix == ".py" and _declares_namespace(path)):
                found[parts] = path
    return found


def _declares_namespace(path: str) -> bool:
    source = metadata.read(path)
    return bool(_NAMESPACE.search(source)) and not _REAL_CODE.search(source)


def _is_module(path: str, name: str, suffix: str) -> bool:
    """Whether it has an init function. A damaged or missing file counts if its suffix says that it should."""
    try:
        symbols = elf.symbol_names(path)
    except OSError:
        symbols = b""
    return os.fsencode(f"PyInit_{name}\0") in symbols if symbols else suffix != ".so"


def _behind_a_path_file(distribution: Distribution) -> List[str]:
    """An editable install lists only a .pth file, which leads to the names in ``top_level.txt``."""
    if not any(file.endswith(".pth") for file in distribution.files):
        return []
    names = [name for name in distribution.top_level if not _STRAY.fullmatch(name)]
    return [name for name in names if name.isidentifier() and find_spec(name)]


def _main(names: List[str], distribution: str) -> Optional[str]:
    """The name that is most like the distribution's, or the only one."""
    likely = spellings(distribution)
    by_likelihood = [
        *(name for spelling in likely for name in names if alphanumeric(name) == spelling),
        *(name for name in names if alphanumeric(name.rpartition(".")[2]) in likely),
        *(name for name in sorted(names, key=len, reverse=True) if alphanumeric(name) in likely[0]),
        *(names if len(names) == 1 else []),
    ]
    return by_likelihood[0] if by_likelihood else None
