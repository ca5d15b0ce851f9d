"""What an error says is missing, and the frames of its traceback."""

import re
from typing import Literal, NamedTuple

Kind = Literal["module", "distribution", "name", "member", "keyword", "library", "header", "program"]


class Missing(NamedTuple):
    kind: Kind
    """``name``: of a module. ``member``: of a class. ``keyword``: of a function or a constructor."""
    name: str
    owner: str
    """The module, class or function, for those three kinds."""
    line: str


class Frame(NamedTuple):
    path: str
    line_number: int
    source: str

    @property
    def in_wheel(self) -> str | None:
        """Its path in its wheel, if it is an installed package's."""
        found = re.search(r".*/(?:site|dist)-packages/(.+)", self.path)
        return found[1] if found else None

    @property
    def module(self) -> str | None:
        return self.in_wheel and self.in_wheel.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


_FRAME = re.compile(r'File "([^"\n]+)", line (\d{1,9})[^\n]*(?:\n(?:\[\w+\]:)? {4,}(?!File ")(\S[^\n]*))?')
_FORMS: list[tuple[Kind, re.Pattern[str]]] = [
    ("module", re.compile(r"No module named '?(?P<name>\w+(\.\w+)*)")),
    ("name", re.compile(r"cannot import name '?(?P<name>\w+)'?( from [a-z ]*'(?P<owner>[\w.]+)')?")),
    ("name", re.compile(r"module '(?P<owner>[\w.]+)' has no attribute '?(?P<name>\w+)")),
    ("member", re.compile(r"(?<!module )'(?P<owner>[A-Z]\w+)' (object )?has no attribute '(?P<name>\w+)")),
    ("keyword", re.compile(r"\b(?P<owner>[\w.]+)\(\) got an unexpected keyword argument '(?P<name>\w+)")),
    ("distribution", re.compile(r"No package metadata was found for (?P<name>\w[\w.-]*\w)")),
    ("distribution", re.compile(r"The '(?P<name>\w[\w.-]*)[^']*' distribution was not found")),
    ("distribution", re.compile(r"\bpip3? install (-U |--upgrade )?['\"]?(?P<name>\w[\w-]*\w)(?![\w+:/-])")),
    ("library", re.compile(r"\b(?P<name>lib[\w.+-]{1,60}\.so[.\d]*)'?: cannot open shared object")),
    # ctypes.util.find_library takes the name without "lib", and packages then word the error themselves.
    ("library", re.compile(r"Error: (?P<name>[\w-]+) (shared )?library not found")),
    (
        "library",
        re.compile(r"Error: [^\n]{0,20}(find|load|locate) (the )?(?P<name>[\w-]+) (shared )?library"),
    ),
    ("header", re.compile(r"fatal error: (?P<name>[\w./+-]+\.h(pp)?): No such file")),
    ("program", re.compile(r"No such file or directory: '(?P<name>[a-z][\w+-]*)'")),
    ("program", re.compile(r"\b(?P<name>[a-z][\w+-]*)(: (command )?| executable )not found")),
    ("program", re.compile(r"\b(Bad|[Nn]o|find( the)?) (?P<name>[a-z][\w+-]*) (executable|binary)\b")),
    (
        "program",
        re.compile(
            r"Error: (?!file |module )(?P<name>[a-z][\w+-]*)( or \w+)? "
            r"((is )?not installed|(could not be|was not|not) found(?=[^\n]{0,80}(install|PATH)))"
        ),
    ),
    ("program", re.compile(r"command '(?P<name>[a-z][\w+-]*)' failed: No such file")),
    ("program", re.compile(r"\b(?P<name>[\w+-]+) must be installed to build")),
]


def frames(text: str) -> list[Frame]:
    """Outermost first, without Python's own import machinery."""
    found = (Frame(path, int(number), source.strip()) for path, number, source in _FRAME.findall(text))
    return [frame for frame in found if not frame.path.startswith("<frozen")]


def missing_in(text: str) -> list[Missing]:
    """The last comes first, since that is the error which nothing caught."""
    found: dict[tuple[str, ...], tuple[int, Missing]] = {}
    for kind, form in _FORMS:
        for match in form.finditer(text):
            start = text.rfind("\n", 0, match.start()) + 1
            line = text[start : match.end() + 400].partition("\n")[0].strip()
            name, owner = match["name"], match.groupdict().get("owner") or ""
            if kind == "keyword":
                owner = owner.removesuffix(".__init__").rpartition(".")[2]
            if (kind, owner) in (("name", ""), ("keyword", "__init__")):
                # An older Python names no module or class, but the last line of source does.
                source = "".join(each.source for each in frames(text[: match.start()])[-1:])
                named = re.search(r"from (\w[\w.]*) import" if kind == "name" else r"\b([A-Z]\w+)\(", source)
                if not named:
                    continue
                owner = named[1]
            found[kind, name, owner] = start, Missing(kind, name, owner, line)
    return [each for _, each in sorted(found.values(), key=lambda pair: -pair[0])]
