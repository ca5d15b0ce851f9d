"""A repository's lists of dependencies: requirements files, conda's files, lock files and their manifests."""

import configparser
import os
import posixpath
import re
from pathlib import PurePosixPath

import tomli

from knowngood.core.errors import InputError
from knowngood.core.model import Dependency
from knowngood.facts.gpus import NO_ARM
from knowngood.importer.claims import RUNTIME, Claim, Trust
from knowngood.importer.commands import (
    InstallCommand,
    ShellCommand,
    parse_install,
    variable_of,
    with_settings,
)
from knowngood.importer.indexes import IndexUse
from knowngood.importer.instructions import Instructions
from knowngood.importer.repository.layout import NOT_ITS_OWN
from knowngood.importer.survey import Survey, some
from knowngood.project.conda import is_conda_list, read_conda_file
from knowngood.project.locks import is_lock, read_dependency_file
from knowngood.project.pyproject_indexes import add_indexes
from knowngood.project.requirements import Requirements, reader

_REQUIREMENTS = re.compile(r"([\w.-]*requirements?[\w.-]*|(requirements|envs?|docker)/[\w.-]+)\.txt", re.I)
_CONDA = re.compile(r"((conda|envs?|docker)/)?([\w.-]*(env(ironment)?|conda)[\w.-]*)\.ya?ml", re.I)
_MAIN = re.compile(r"(pip[_-])?requirements?(/(runtime|base|main|core|requirements))?\.txt", re.I)
_TEXT = re.compile(r"((conda|envs?|docker|requirements)/)?[\w.-]+\.(txt|lock|list)")
_LOCKED = re.compile(
    r"(uv|poetry|pdm|pixi|Pipfile)\.lock|pylock(\.\w+)?\.toml|conda-lock\.yml|Pipfile|pixi\.toml"
)
_DECLARES = re.compile(
    rf"(?i)[\w.-]*requirements?[\w.-]*\.txt|{_CONDA.pattern}|{_LOCKED.pattern}|setup\.py|pyproject\.toml"
)
_ENVIRONMENT = re.compile(
    rf"(?i)([\w.-]*(requirements?|constraints)[\w.-]*)\.(txt|in|lock)|[\w.-]*(environment|conda)[\w.-]*\.ya?ml|env\.ya?ml"
    rf"|{_LOCKED.pattern}|dockerfile([._-].*)?|.*\.dockerfile|containerfile|cog\.yaml|[\w-]*(singularity|apptainer).*"
    r"|(install|setup|conda|create_env)[\w-]*\.sh|(flake|shell)\.nix|spack\.yaml|meta\.yaml|apt\.txt"
)


def in_folder(files: list[str], home: str, pattern: re.Pattern[str]) -> list[str]:
    """The files whose path from ``home`` matches."""
    start = "" if home == "." else f"{home}/"
    return [name for name in files if name.startswith(start) and pattern.fullmatch(name.removeprefix(start))]


def find_home(files: list[str], script: str | None) -> str:
    """The folder whose files declare the environment: the root, or else the nearest one above the script."""
    above = [str(each) for each in PurePosixPath(script).parents] if script else []
    others = dict.fromkeys(
        posixpath.dirname(it) for it in files if it.count("/") == 1 and not NOT_ITS_OWN.match(it)
    )
    declaring = [
        it
        for it in dict.fromkeys([".", *above, *([] if script else others)])
        if in_folder(files, it, _DECLARES)
    ]
    return declaring[0] if declaring and (script or len(declaring) == 1) else "."


def conda_files(survey: Survey, files: list[str], home: str, told: Instructions) -> list[str]:
    """Those that the commands name come first. A list that conda exported is known by its header."""
    named = [name for name in told.files if _is_conda(survey, name)]
    exported = [name for name in in_folder(files, home, _TEXT)[:50] if is_conda_list(survey.peek(name))]
    found = (name for name in sorted(in_folder(files, home, _CONDA), key=len) if not is_lock(name))
    return list(dict.fromkeys([*named, *found, *exported]))


def _is_conda(survey: Survey, name: str) -> bool:
    return name.endswith((".yml", ".yaml")) or is_conda_list(survey.peek(name))


def locked_files(files: list[str], home: str) -> list[str]:
    """The lock files, then the manifests that only their own tools read."""
    found = in_folder(files, home, _LOCKED)
    return sorted(found, key=lambda name: (not is_lock(name), not name.endswith("uv.lock")))


def add_requirements(
    survey: Survey, files: list[str], home: str, told: Instructions, read_by_packages: set[str]
) -> None:
    """Takes the first valid lock, and the files that the instructions name, or else the main one."""
    seen, before = set(read_by_packages), len(survey.claims)
    for file in locked_files(files, home):
        why = "it locks the versions" if is_lock(file) else "it lists what the project needs"
        seen.update(_add_file(survey, file, why, told))
        if file in survey.requirements:
            break
    chosen = {
        name: f"{where} installs it" for name, where in told.files.items() if not _is_conda(survey, name)
    }
    if not chosen and all(claim.is_constraint for claim in survey.claims[before:]):
        files = [name for name in files if name not in survey.seen]
        found = [it for it in in_folder(files, home, _REQUIREMENTS) if (posixpath.dirname(it) or ".") == home]
        is_only = len(found) == 1 and not survey.packages and not re.search("dev|doc|test|lint", found[0])
        main = [*in_folder(files, home, _MAIN), *(found if is_only else ())]
        chosen = dict.fromkeys(main[:1], "the repository's main list")
    while name := next((each for each in chosen if each not in seen), None):
        seen.update([name, *_add_file(survey, name, chosen[name], told)])
        # A file that is copied line by line may name others.
        chosen |= {
            each: f"{at} installs it" for each, at in told.files.items() if not _is_conda(survey, each)
        }
    survey.seen |= seen


def _add_file(survey: Survey, name: str, why: str, told: Instructions) -> list[str]:
    """Returns the files that were read."""
    try:
        found = read_dependency_file(name, reader(survey.folder))
        for where, need in found.needs:
            path = survey.folder / need.source.path if need.source and need.source.path else None
            if path and not any(map(os.path.isfile, (path, path / "setup.py", path / "pyproject.toml"))):
                raise InputError(f"{where}: {need.name} is a path that holds no package")
    except InputError as error:
        if _LOCKED.fullmatch(posixpath.basename(name)):
            survey.note(f"Not read: {name}: {error.message.removeprefix(f'{name} is ')}.")
            return [name]
        survey.note(f"{error.message}. So {name} is not named here, and its usable lines are copied.")
        for number, line in enumerate(survey.text(name).split("\n"), 1):
            line = re.sub(r"(^|\s)#.*", "", line).strip()
            if re.fullmatch(r"[\w.-]+=[^=\s]+(=\S+)?", line):
                told.install(InstallCommand("conda", [line]), _command(name, number, Trust.DECLARED))
            elif line:
                _add_pip_line(line, told, _command(name, number, Trust.DECLARED))
        return [name]
    survey.requirements[name] = why
    trust = Trust.LOCKED if is_lock(name) else Trust.DECLARED
    survey.claims += [Claim(need, at, Trust.DECLARED, True) for at, need in found.needs]
    survey.claims += [Claim(need, at, trust, True, True) for at, need in (*found.constraints, *found.runtime)]
    for note in found.notes:
        survey.note(f"{note}.")
    for where, url in (*found.indexes, *found.find_links):
        told.link(url, ShellCommand((), {}, where, Trust.DECLARED, name, "the file itself names it"))
    return found.files


def add_conda_file(survey: Survey, name: str, told: Instructions, is_used: bool) -> None:
    """A file that is not used still says which versions its author had."""
    try:
        file = read_conda_file(survey.text(name))
    except InputError as error:
        return survey.note(f"Not read: {name}: {error.message}.")
    trust = Trust.DECLARED if is_used else Trust.UNUSED_FILE
    reading = told if is_used else Instructions(Survey(survey.folder), told.own_names)
    for channel in re.findall(
        r"(?m)^\s*- +[\"']?(https?://[^\s\"']+)", survey.text(name).partition("dependencies:")[0]
    ):
        if is_used and not re.search(r"//(\w+\.anaconda\.(org|com)/(?!t/)|mirrors?\.)", channel):
            survey.note(
                f"{name} has a channel at {channel.split('/')[2].rpartition('@')[2]}. Its packages "
                "are looked for on PyPI, where they may be a stranger's: remove those that are private."
            )
    # pip runs after conda, and replaces what conda installed.
    for number, line in file.pip:
        _add_pip_line(line, reading, _command(name, number, trust))
    for number, spec in file.specs:
        reading.install(InstallCommand("conda", [spec]), _command(name, number, trust))
    if re.search(r"platform: \w+-(arm64|aarch64)|/(osx-arm64|linux-aarch64)/", survey.text(name)):
        survey.note(f"{name} is from an Arm host, and only its versions are taken. {NO_ARM}.")
    if not is_used:
        # Its indexes may still be meant for packages that other files name.
        uses = reading.survey.index_uses
        names = tuple(name for use in uses if use.install.tool == "pip" for name in use.names)
        survey.index_uses += [IndexUse(use.install, use.where, names) for use in uses if use.install.urls()]
        survey.claims += [it for it in reading.survey.claims if it.name in ("python", "torch", "cuda")]
        survey.mentions += [(it, None) for it in reading.survey.claims if it.name not in RUNTIME]
        survey.note(f"{name} gives only the versions of what is needed, as other files say what to install.")
    return None


def _add_pip_line(line: str, told: Instructions, command: ShellCommand) -> None:
    install = parse_install(["pip", "install", *line.split()]) if line.startswith("-") else None
    if install:
        # A list names others from its own folder.
        folder = posixpath.dirname(command.block)
        install.files = [posixpath.join(folder, each.removeprefix("file:")) for each in install.files]
    told.install(install or InstallCommand("pip", [line]), command)


def _command(name: str, number: int, trust: Trust) -> ShellCommand:
    return ShellCommand((), {}, f"{name}:{number}", trust, name)


def add_settings(survey: Survey) -> None:
    """The indexes in the settings of pip and uv, and the Python in those of pyenv."""
    for name in ("pip.conf", "pip.ini", ".pip/pip.conf", "docker/pip.conf"):
        config = configparser.ConfigParser(interpolation=None, strict=False)
        try:
            config.read_string(survey.text(name))
        except configparser.Error:
            survey.note(f"Not read: {name} is not in the form of pip's settings.")
        variables = {variable_of(key): value for part in config.values() for key, value in part.items()}
        if (install := with_settings(InstallCommand("pip"), variables)).urls():
            survey.index_uses.append(IndexUse(install, name, is_for_all=True))
    found = Requirements()
    try:
        add_indexes({"uv": tomli.loads(survey.text("uv.toml"))}, "uv.toml", found)
    except (tomli.TOMLDecodeError, TypeError, KeyError, AttributeError):
        survey.note("Not read: the indexes in uv.toml.")
    extra = [url for _, url in found.indexes if url not in found.main_indexes]
    pages = [str(url) for _, url in found.find_links]
    install = InstallCommand("pip", pages=pages, indexes=sorted(found.main_indexes), extra_indexes=extra)
    if install.urls():
        survey.index_uses.append(IndexUse(install, "uv.toml", is_for_all=True))
    for name in (".python-version", "runtime.txt"):
        if python := re.match(r"\s*(?:python-)?(3\.\d+)", survey.text(name)):
            survey.claims.append(Claim(Dependency("python", f"=={python[1]}.*"), name, Trust.LOCKED))


def name_unread(survey: Survey, files: list[str]) -> None:
    """Adds a note on the files that look like an environment and that nothing has read."""
    for names, why in (
        (files, "nothing says to install them"),
        (survey.untracked, "git does not track them"),
    ):
        unread = [
            name
            for name in names
            if name not in survey.seen and not name.endswith((".py", ".md"))
            if _ENVIRONMENT.fullmatch(posixpath.basename(name)) or _REQUIREMENTS.fullmatch(name)
        ]
        if unread:
            survey.note(f"Not read, as {why}: {some(unread)}.")
