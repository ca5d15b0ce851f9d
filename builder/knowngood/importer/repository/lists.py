"""A repository's lists of dependencies: requirements files, conda's files and lock files."""

import configparser
import os
import posixpath
import re

import tomli

from knowngood.core.errors import InputError
from knowngood.core.model import Dependency
from knowngood.importer.claims import Claim, Trust
from knowngood.importer.commands import (
    InstallCommand,
    ShellCommand,
    parse_install,
    variable_of,
    with_settings,
)
from knowngood.importer.indexes import IndexUse
from knowngood.importer.instructions import Instructions
from knowngood.importer.survey import Survey
from knowngood.project.conda import read_conda_file
from knowngood.project.pyproject_indexes import add_indexes
from knowngood.project.requirements import Requirements, read_requirements, reader

_REQUIREMENTS = re.compile(r"([\w.-]*requirements?[\w.-]*|(requirements|envs?|docker)/[\w.-]+)\.txt", re.I)
_CONDA = re.compile(r"((conda|envs?|docker)/)?([\w.-]*(env(ironment)?|conda)[\w.-]*)\.ya?ml", re.I)
_MAIN = re.compile(r"(pip[_-])?requirements?(/(runtime|base|main|core|requirements))?\.txt", re.I)


def conda_files(files: list[str], told: Instructions) -> list[str]:
    named = [name for name in told.files if name.endswith((".yml", ".yaml"))]
    return list(dict.fromkeys([*named, *sorted(filter(_CONDA.fullmatch, files), key=len)]))


def add_requirements(
    survey: Survey, files: list[str], told: Instructions, read_by_packages: set[str]
) -> None:
    """Takes the files that the instructions name, or else the main one."""
    chosen = {name: f"{where} installs it" for name, where in told.files.items() if not _is_yaml(name)}
    if not chosen:
        found = [name for name in files if _REQUIREMENTS.fullmatch(name) and "/" not in name]
        is_only = len(found) == 1 and not survey.packages and not re.search("dev|doc|test|lint", found[0])
        main = [*filter(_MAIN.fullmatch, files), *(found if is_only else ())]
        chosen = dict.fromkeys(main[:1], "the repository's main list")
    seen = set(read_by_packages)
    while name := next((each for each in chosen if each not in seen), None):
        seen.update([name, *_add_file(survey, name, chosen[name], told)])
        # A file that is copied line by line may name others.
        chosen |= {each: f"{at} installs it" for each, at in told.files.items() if not _is_yaml(each)}
    for name in filter(_REQUIREMENTS.fullmatch, files):
        if name not in seen:
            survey.leave("the repository", name, "nothing says to install these lists")


def _is_yaml(name: str) -> bool:
    return name.endswith((".yml", ".yaml"))


def _add_file(survey: Survey, name: str, why: str, told: Instructions) -> list[str]:
    """Returns the files that were read."""
    try:
        found = read_requirements(name, reader(survey.folder))
        for where, need in found.needs:
            path = survey.folder / need.source.path if need.source and need.source.path else None
            if path and not any(map(os.path.isfile, (path, path / "setup.py", path / "pyproject.toml"))):
                raise InputError(f"{where}: {need.name} is a path that holds no package")
    except InputError as error:
        survey.note(f"{error.message}. So {name} is not named here, and its usable lines are copied.")
        for number, line in enumerate(survey.text(name).split("\n"), 1):
            line = re.sub(r"(^|\s)#.*", "", line).strip()
            if re.fullmatch(r"[\w.-]+=[^=\s]+(=\S+)?", line):
                told.install(InstallCommand("conda", [line]), _command(name, number, Trust.DECLARED))
            elif line:
                _add_pip_line(line, told, _command(name, number, Trust.DECLARED))
        return [name]
    survey.requirements[name] = why
    survey.claims += [
        Claim(need, at, Trust.DECLARED, True) for at, need in (*found.needs, *found.constraints)
    ]
    for note in found.notes:
        survey.note(f"{note}.")
    for where, url in (*found.indexes, *found.find_links):
        told.link(url, ShellCommand((), {}, where, Trust.DECLARED, name, "the file itself names it"))
    return found.files


def add_conda_file(survey: Survey, name: str, told: Instructions, is_used: bool) -> None:
    """A file that is not used still says which Python, torch and CUDA its author had."""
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
    for number, spec in file.specs:
        reading.install(InstallCommand("conda", [spec]), _command(name, number, trust))
    for number, line in file.pip:
        _add_pip_line(line, reading, _command(name, number, trust))
    if not is_used:
        # Its indexes may still be meant for packages that other files name.
        uses = reading.survey.index_uses
        names = tuple(name for use in uses if use.install.tool == "pip" for name in use.names)
        survey.index_uses += [IndexUse(use.install, use.where, names) for use in uses if use.install.urls()]
        survey.claims += [it for it in reading.survey.claims if it.name in ("python", "torch", "cuda")]
        survey.note(f"{name} gives only Python, torch and CUDA, as other files say what to install.")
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


def _add_settings(survey: Survey) -> None:
    """The indexes in the settings of pip, uv and Pipenv that the repository holds."""
    for name in ("pip.conf", "pip.ini", ".pip/pip.conf", "docker/pip.conf"):
        config = configparser.ConfigParser(interpolation=None, strict=False)
        try:
            config.read_string(survey.text(name))
        except configparser.Error:
            survey.note(f"Not read: {name} is not in the form of pip's settings.")
        variables = {variable_of(key): value for part in config.values() for key, value in part.items()}
        if (install := with_settings(InstallCommand("pip"), variables)).urls():
            survey.index_uses.append(IndexUse(install, name, is_for_all=True))
    for name in ("uv.toml", "Pipfile"):
        found = Requirements()
        try:
            settings = tomli.loads(survey.text(name))
            # Pipenv takes a package from its first source, unless the package names another.
            for position, source in enumerate(settings.get("source", ())):
                found.add_index(name, source["url"], is_main=position == 0)
            add_indexes({"uv": settings} if name == "uv.toml" else {}, name, found)
        except (tomli.TOMLDecodeError, TypeError, KeyError, AttributeError):
            survey.note(f"Not read: the indexes in {name}.")
        extra = [url for _, url in found.indexes if url not in found.main_indexes]
        pages = [str(url) for _, url in found.find_links]
        install = InstallCommand("pip", pages=pages, indexes=sorted(found.main_indexes), extra_indexes=extra)
        if install.urls():
            survey.index_uses.append(IndexUse(install, name, is_for_all=True))


def add_lock_files(survey: Survey) -> None:
    _add_settings(survey)
    if python := re.match(r"\s*(3\.\d+)", survey.text(".python-version")):
        survey.claims.append(Claim(Dependency("python", f"=={python[1]}.*"), ".python-version", Trust.LOCKED))
    for name in ("uv.lock", "poetry.lock", "pdm.lock", "pixi.lock", "Pipfile"):
        if not (survey.folder / name).is_file():
            continue
        try:
            entries = tomli.loads(survey.text(name)).get("package", [])
            torches = [str(it["version"]) for it in entries if it["name"] == "torch"]
        except (tomli.TOMLDecodeError, TypeError, KeyError):
            torches = []
        survey.claims += [
            Claim(Dependency("torch", f"=={it.partition('+')[0]}"), name, Trust.LOCKED) for it in torches
        ]
        survey.note(f"{name} gives only the version of torch." if torches else f"Not read: {name}.")
