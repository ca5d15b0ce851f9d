"""Every package that a report lists, beyond the few whose versions are looked for in its prose."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from knowngood.core.errors import InputError
from knowngood.core.model import Need
from knowngood.core.redact.shapes import without_url_secrets
from knowngood.core.text import one_line
from knowngood.facts import packages
from knowngood.importer.conda import conda_need, read_conda_file
from knowngood.importer.repository.installers import Install
from knowngood.project.overrule import overrule
from knowngood.project.requirements import Requirements, add_line, applies, parse_lines

MAX_LINES = 5000
_REQUIREMENT = re.compile(r"[\w.-]+(\[[\w, -]*\])? ?(([<>=!~]=|[<>]|===) ?\d[^\s;]*(, ?\S+)*( ?;.*)?|@ .+)")
_DEPENDENCIES = re.compile(r"(?m)^dependencies:.*(\n([ \t#-].*|\r?$))*")
_ROW = re.compile(r"(?:\[(?:pip3?|conda)\] )?([A-Za-z][\w.-]*)(?: {2,}|==?)\d+\.\d\S*(?: .*)?")


@dataclass
class Listed:
    needs: list[Need] = field(default_factory=list)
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


def read_listed(text: str) -> Listed:
    found = Listed()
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


def add_install(install: Install, found: Listed) -> None:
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


def _add_conda(text: str, found: Listed) -> bool:
    try:
        file = read_conda_file(text)
    except InputError:
        return False
    for _, spec in file.specs:
        _add_conda_spec(spec, found)
    for _, line in file.pip:
        _add_pip(line, found)
    return True


def _add_conda_spec(spec: str, found: Listed) -> None:
    need, is_python = conda_need(spec) or (None, False)
    if need and is_python:
        found.needs.append(need)
        found.from_conda.append(need.name)
    else:
        found.leave(need.name if need else spec, "PyPI has no such Python packages")


def _add_pip(line: str, found: Listed) -> None:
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
    listed: Listed, versions: Mapping[str, str], own: Collection[str], python: str | None, notes: list[str]
) -> tuple[Need, ...]:
    """The packages that are not among the cell's ``own``. Adds a note on all that is left out."""
    needs = {name: Need(name, f"=={version}") for name, version in versions.items()}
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
