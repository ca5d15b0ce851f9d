"""The packages and indexes in a report's lists and install commands. ``versions.py`` reads its prose."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from knowngood.core.errors import InputError
from knowngood.core.model import Dependency
from knowngood.core.redact.shapes import without_url_secrets
from knowngood.core.text import one_line
from knowngood.facts import packages
from knowngood.importer.claims import IN_REPORT
from knowngood.importer.commands import InstallCommand, joined_lines, parse_install, split_commands
from knowngood.importer.conda import conda_need, read_conda_file
from knowngood.importer.dockerfile import FromImage, read_dockerfile
from knowngood.importer.indexes import IndexUse
from knowngood.project.overrule import overrule
from knowngood.project.requirements import Requirements, add_line, applies, parse_lines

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


@dataclass
class PackageList:
    needs: list[Dependency] = field(default_factory=list)
    """From lines in the form of a requirements file or an environment.yml."""
    left_out: dict[str, list[str]] = field(default_factory=dict)
    """By reason."""
    from_conda: list[str] = field(default_factory=list)
    """The names of those needs that conda installs, on which pip's indexes have no say."""

    def range_of(self, name: str) -> str | None:
        """What it asks of a package, or ``None`` if it does not name it."""
        for need in reversed(self.needs):
            if packages.main_name(need.name) == name:
                compiled = packages.get(name).compiled
                within = compiled.distributions.get(need.name, "") if compiled else ""
                return str(SpecifierSet(re.sub(r"\+[\w.]+", "", need.versions)) & within) or ">0"
        return None

    def leave(self, what: str, why: str) -> None:
        self.left_out.setdefault(why, []).append(one_line(without_url_secrets(what))[:120])


def read_listed(text: str) -> PackageList:
    found = PackageList()
    if (conda := _DEPENDENCIES.search(text)) and _add_conda(conda[0], found):
        text = text.replace(conda[0], "")
    lines = [re.sub(r"(^|\s)#.*| --hash.*|\\$", "", line).strip() for line in text.splitlines()]
    lines = [line for line in lines if line and len(line) < 500]
    # Only in a file of requirements is a lone word a package's name.
    likely = [line for line in lines if _REQUIREMENT.fullmatch(line) or re.match(r"-[-a-z]|git\+|http", line)]
    words = [line for line in lines if re.fullmatch(r"[A-Za-z][\w.-]*(\[[\w, -]*\])?( ?;.*)?", line)]
    is_list = len(likely) + len(words) >= 0.8 * len(lines) and bool(likely or "torch" in words)
    for line in lines[:MAX_LINES] if is_list else filter(_REQUIREMENT.fullmatch, likely[:MAX_LINES]):
        _add_pip(line, found)
    if not is_list:
        taken = {need.name for need in found.needs}
        for name in dict.fromkeys(canonicalize_name(row[1]) for row in map(_ROW.fullmatch, lines) if row):
            if name not in taken:
                found.leave(name, "a table of installed packages does not say which of them are needed")
    return found


def add_install(install: InstallCommand, found: PackageList) -> None:
    """Adds what one command of a Dockerfile installs."""
    for file in install.files:
        found.leave(file, "the report does not hold these files")
    for target in install.targets:
        if "$" in target:
            found.leave(target, "their variables have no value")
        elif install.tool == "apt":
            found.leave(target, "they are the system's packages, which go under `apt`")
        elif install.tool == "conda":
            _add_conda_spec(target, found)
        elif re.match(r"(pip|uv|openmim)(?![\w.-])", target):
            found.leave(target, "they are installers")
        else:
            _add_pip(target, found)


def _add_conda(text: str, found: PackageList) -> bool:
    try:
        file = read_conda_file(text)
    except InputError:
        return False
    for _, spec in file.specs:
        _add_conda_spec(spec, found)
    for _, line in file.pip:
        _add_pip(line, found)
    return True


def _add_conda_spec(spec: str, found: PackageList) -> None:
    need, is_python = conda_need(spec) or (None, False)
    if need and is_python:
        found.needs.append(need)
        found.from_conda.append(need.name)
    else:
        found.leave(need.name if need else spec, "PyPI has no such Python packages")


def _add_pip(line: str, found: PackageList) -> None:
    read = Requirements()
    try:
        for each in parse_lines(line):
            add_line(each, "", read)
    except InputError:
        return found.leave(line, "pip cannot read them")
    plain = [need for _, need in read.needs if not need.source]
    found.needs += plain
    if read.notes:
        found.leave(line, "they belong to the machine that the list was made on")
    elif not plain and not read.urls():
        found.leave(line, "only `requirements = FILE` follows URLs, paths and options")
    return None


def further_needs(
    listed: PackageList,
    versions: Mapping[str, str],
    own: Collection[str],
    python: str | None,
    notes: list[str],
) -> tuple[Dependency, ...]:
    """The packages that are not among the cell's ``own``. Adds a note on all that is left out."""
    needs = {name: Dependency(name, f"=={version}") for name, version in versions.items()}
    left_out = {why: list(names) for why, names in listed.left_out.items()}
    for need in listed.needs:
        if applies(need, python or "3.10"):
            earlier = needs[need.name].versions if need.name in needs else ""
            needs[need.name] = replace(need, versions=need.versions or earlier, marker=None, hashes=())
        else:
            left_out.setdefault(f"they are not for Python {python or '3.10'} on Linux", []).append(str(need))
    aliases = {alias: name for name, each in packages.known().items() for alias in each.aliases}
    taken = {*own, *needs, *aliases}
    others = [("Changed", need) for name, need in needs.items() if aliases.get(name, name) not in own]
    kept, changes = overrule(
        ((where, replace(it, name=aliases.get(it.name, it.name))) for where, it in others), {}
    )
    if changed := [change.split()[1] for change in changes]:
        notes.append(f"These give way to the ones that go with the cell's torch: {', '.join(changed)}.")
    for why, names in left_out.items():
        if rest := [name for name in names if name not in taken]:
            notes.append(f"Left out, as {why}: {', '.join(rest)}.")
    return tuple(kept)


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
        elif install := parse_install(step.words, step.env):
            found.installs.append(install)
    return found


def index_uses(dockerfile: PastedDockerfile, whole: PackageList) -> list[IndexUse]:
    uses = [IndexUse(InstallCommand("conda"), IN_REPORT, tuple(whole.from_conda))]
    for install in (*dockerfile.installs, *_in_text(dockerfile.rest)):
        listed = PackageList()
        add_install(install, listed)
        names = tuple(need.name for need in listed.needs)
        uses.append(IndexUse(install, IN_REPORT, names, bool(install.files) or not install.targets))
    return uses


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
