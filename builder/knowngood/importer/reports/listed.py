"""The packages and indexes in a report's lists and install commands. ``versions.py`` reads its prose."""

import contextlib
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from knowngood.core.errors import InputError
from knowngood.facts import packages
from knowngood.importer.claims import IN_REPORT, Trust
from knowngood.importer.commands import (
    InstallCommand,
    ShellCommand,
    joined_lines,
    parse_install,
    split_commands,
)
from knowngood.importer.dockerfile import FromImage, read_dockerfile
from knowngood.importer.instructions import Instructions
from knowngood.importer.survey import Survey
from knowngood.project.conda import read_conda_file

MAX_LINES = 5000
_REQUIREMENT = re.compile(r"[\w.-]+(\[[\w, -]*\])? ?(([<>=!~]=|[<>]|===) ?\d[^\s;]*(, ?\S+)*( ?;.*)?|@ .+)")
_DEPENDENCIES = re.compile(r"(?m)^dependencies:.*(\n([ \t#-].*|\r?$))*")
_ROW = re.compile(r"(?:\[(?:pip3?|conda)\] )?([A-Za-z][\w.-]*)(?: {2,}|==?)\d+\.\d\S*(?: .*)?")
# What a quotation, or the log of the classic builder or of BuildKit, puts before an instruction.
_LEAD = re.compile(r"[ \t>`]*(?:Step \d+/\d+ : |(?:#\d+ |=> )(?:CACHED |ERROR )?\[[^\]]{1,60}\] )?")
_KEYWORD = re.compile(r"(?:FROM|ARG|ENV|RUN|LABEL)[ \t]|from \S+:\S+(?: as \S+)?\s*$")
_FROM = re.compile(r"FROM[ \t]+(?:--\S+[ \t]+)?\S*[:/$]|from \S+:\S+(?: as \S+)?\s*$")
_WHEEL = re.compile(
    r"(?:/(?P<build>cpu|cu\d+)/|/|^)(?P<name>\w+)-(?P<version>\d[\w.+]*)-cp3(?P<python>\d+)-cp\S*\.whl$"
)
_HINT = re.compile(r"index|find[-_]links|(?<!\S)-[if]", re.IGNORECASE)
_COMMAND = re.compile(r"\b(?:export |(?:PIP|UV)_\w+=|(?:uv )?pip[\d.]* (?:install|config) )[^`]*")
_OPTION = re.compile(
    r"\s*(?:- +)?[\"']?(-(?:[if]|-index-url|-extra-index-url|-find-links)[ =] *(?:http|\$)[^\"']*)"
)
_SEARCHED = re.compile(r"Looking in indexes: (.*)")
_LISTED = ShellCommand((), {}, IN_REPORT, Trust.DECLARED, IN_REPORT)


@dataclass
class PastedDockerfile:
    rest: str
    """The report without the Dockerfile's lines."""
    images: list[str] = field(default_factory=list)
    installs: list[InstallCommand] = field(default_factory=list)

    def pins(self) -> str:
        """All that it installs, as lines of a list. The last comes first, since it replaces the others."""
        lines: list[str] = []
        for install in reversed(self.installs):
            lines += map(_as_pin, install.targets)
            lines += [f"python={python}" for python in install.pythons]
            if any(re.match(r"torch\b(?![-_])", target) for target in install.targets):
                lines += [f"--index-url {url}" for url in (*install.indexes, *install.extra_indexes)]
        return "".join(f"{line}\n" for line in lines if "$" not in line)


def _as_pin(target: str) -> str:
    """A wheel's name gives its version and its Python, and the folder of PyTorch's index its CUDA."""
    if not (wheel := _WHEEL.search(unquote(target))):
        return re.sub(r"-(dev|venv)$", "", target)
    label = f"+{wheel['build']}" if wheel["build"] and "+" not in wheel["version"] else ""
    return f"{wheel['name']}=={wheel['version']}{label}\npython=3.{wheel['python']}"


def find_dockerfile(text: str) -> PastedDockerfile:
    own: list[str] = []
    rest: list[str] = []
    is_continued = False
    for line in text.split("\n") if re.search(r"FROM[ \t]|from \S{1,200}:", text) else ():
        bare = _LEAD.sub("", line, count=1).rstrip("`")
        if is_continued or _KEYWORD.match(bare):
            own.append(bare)
            is_continued = bare.rstrip().endswith("\\") or (is_continued and bare[:1] in ("#", ""))
        else:
            rest.append(line)
    if not any(map(_FROM.match, own)):
        return PastedDockerfile(text)
    found = PastedDockerfile("\n".join(rest))
    # A value on the command line of `docker build` replaces the default.
    given = dict(re.findall(r"""--build-arg[ =]["']?(\w+)=["']?([\w./:+-]+)""", text))
    for step in read_dockerfile("\n".join(own), IN_REPORT, given):
        if isinstance(step, FromImage):
            found.images.append(step.name)
        elif install := not step.aside and parse_install(step.words, step.env):
            found.installs.append(install)
    return found


def read_listed(dockerfile: PastedDockerfile, installed: Collection[str]) -> Survey:
    """What the report asks for, read as a repository's lists and commands are."""
    told, text = Instructions(Survey()), dockerfile.rest.replace("\\_", "_")
    survey, pip = told.survey, []
    if conda := _DEPENDENCIES.search(text):
        with contextlib.suppress(InputError):
            file = read_conda_file(conda[0])
            told.install(InstallCommand("conda", [spec for _, spec in file.specs]), _LISTED)
            pip, text = [line for _, line in file.pip], text.replace(conda[0], "")
    lines = [re.sub(r"(^|\s)#.*| --hash.*|\\$", "", line).strip() for line in text.splitlines()]
    lines = [line for line in lines if line and len(line) < 500]
    # Only in a file of requirements is a lone word a package's name.
    likely = [line for line in lines if _REQUIREMENT.fullmatch(line) or re.match(r"-[-a-z]|git\+|http", line)]
    words = [line for line in lines if re.fullmatch(r"[A-Za-z][\w.-]*(\[[\w, -]*\])?( ?;.*)?", line)]
    is_list = len(likely) + len(words) >= 0.8 * len(lines) and bool(likely or "torch" in words)
    pip += lines[:MAX_LINES] if is_list else filter(_REQUIREMENT.fullmatch, likely[:MAX_LINES])
    for line in pip:
        told.add_requirement(line, _LISTED)
    for install in dockerfile.installs:
        told.install(install, _LISTED)
    for install in _in_text(dockerfile.rest):
        told.add_index_use(install, _LISTED)
    for name in survey.apt:
        survey.leave(IN_REPORT, name, "they are the system's packages, which go under `apt`")
    taken = {*installed, *(claim.name for claim in survey.claims)}
    rows = () if is_list else filter(None, map(_ROW.fullmatch, lines))
    for name in dict.fromkeys(canonicalize_name(row[1]) for row in rows):
        if packages.meant_name(name) not in taken:
            survey.leave(
                IN_REPORT, name, "a table of installed packages does not say which of them are needed"
            )
    return survey


def _in_text(text: str) -> Iterator[InstallCommand]:
    lines = (line for _, line in joined_lines(list(enumerate(text.split("\n")))) if len(line) < 2000)
    for line in [*filter(_HINT.search, lines)][:MAX_LINES]:
        if searched := _SEARCHED.search(line):
            first, *others = searched[1].strip().split(", ")
            yield InstallCommand("pip", indexes=[first], extra_indexes=others)
        elif option := _OPTION.match(line):
            yield from filter(None, [parse_install(["pip", "install", *option[1].split()])])
        elif command := _COMMAND.search(line):
            # A variable with no command after it is a line of `env`.
            shell = f"export {command[0]}" if " " not in command[0].strip() else command[0]
            installs = (parse_install(words, env) for words, env in split_commands(shell))
            yield from (install for install in installs if install and install.urls())
