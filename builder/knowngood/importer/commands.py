"""Parses lines of shell, and the install commands of pip, conda, uv and apt, without running them."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from string import Template
from typing import Literal

from knowngood.core.redact.shapes import SECRET_NAME
from knowngood.importer.claims import Trust

_PROMPT = re.compile(r"^\s*(?:\([\w.-]+\)\s*)?[$%!]\s*(?=[a-zA-Z])")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_WORD = re.compile(r"""(?:[^\s'";&|]|'[^']*'|"[^"]*")+|[;&|]+""")
_PIP_VALUES = {
    **dict.fromkeys(("-r", "--requirement"), "files"),
    **dict.fromkeys(("-f", "--find-links"), "pages"),
    **dict.fromkeys(("-i", "--index-url", "--pypi-url", "--default-index"), "indexes"),
    **dict.fromkeys(("--extra-index-url", "--index"), "extra_indexes"),
    "--extra": "extras",
    "--python": "pythons",
    **dict.fromkeys(("-c", "--constraint", "-t", "--target", "--prefix", "--root", "--trusted-host"), ""),
    **dict.fromkeys(("--no-binary", "--only-binary", "--config-settings", "-C", "--global-option"), ""),
    **dict.fromkeys(("--cache-dir", "--timeout", "--default-timeout", "--retries", "--proxy", "--group"), ""),
    **dict.fromkeys(("--upgrade-strategy", "--progress-bar", "--torch-backend", "--index-strategy"), ""),
}
_SETTINGS = {
    **dict.fromkeys(("PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX"), "indexes"),
    **dict.fromkeys(("PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_INDEX"), "extra_indexes"),
    **dict.fromkeys(("PIP_FIND_LINKS", "UV_FIND_LINKS"), "pages"),
}
_CONDA_VALUES = {
    **dict.fromkeys(("-f", "--file"), "files"),
    **dict.fromkeys(("-n", "--name", "-p", "--prefix", "-c", "--channel", "--solver"), ""),
}


@dataclass(frozen=True)
class ShellCommand:
    words: tuple[str, ...]
    env: dict[str, str]
    where: str
    trust: Trust
    block: str
    """Commands with the same value, such as those of one code block, share a working folder."""
    aside: str | None = None
    """If it is not a step of the installation, such as an optional command, the reason."""


def joined_lines(lines: list[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Lines that end in a backslash are joined to the next, under the number of the first."""
    start, parts = 0, list[str]()
    for number, line in lines:
        if parts and line.lstrip().startswith("#"):
            continue
        start = start if parts else number
        parts.append(line.rstrip().removesuffix("\\"))
        if not line.rstrip().endswith("\\"):
            yield start, " ".join(parts)
            parts = []
    if parts:
        yield start, " ".join(parts)


def script_commands(text: str, file: str, trust: Trust = Trust.INSTRUCTED) -> Iterator[ShellCommand]:
    """The commands of a shell script, with the plain values of its variables put in."""
    variables: dict[str, str] = {}
    for number, line in joined_lines(list(enumerate(text.split("\n"), 1))):
        line = Template(line).safe_substitute(variables)
        plain = re.fullmatch(r"""\s*(?:export )?(\w+)=["']?([\w./+-]{1,80})["']?\s*(#.*)?""", line)
        if plain and not SECRET_NAME.search(plain[1]):
            variables[plain[1]] = plain[2]
        for words, env in split_commands(line):
            yield ShellCommand(words, env, f"{file}:{number}", trust, file)


def split_commands(line: str) -> Iterator[tuple[tuple[str, ...], dict[str, str]]]:
    """Each command's words, and the variables that are set before it."""
    words: list[str] = []
    env: dict[str, str] = {}
    # An unquoted `torch>=2` stays one word: that is what its author meant, although no shell reads it so.
    tokens = _WORD.findall(re.sub(r"(^|\s)#.*", "", _PROMPT.sub("", line)))
    is_redirected = False
    for token in [*tokens, ";"]:
        if token[0] in ";&|":
            if words:
                yield tuple(words), env
            words, env, is_redirected = [], {}, False
        elif is_redirected or re.fullmatch(r"\d?>>?(/.*)?", token):
            is_redirected = True
        else:
            word = _unquoted(token)
            if not words and (assignment := _ASSIGNMENT.fullmatch(word)):
                env[assignment[1]] = assignment[2]
            elif words or word not in ("sudo", "env", "time", "then", "else", "do"):
                words.append(word)


def _unquoted(token: str) -> str:
    try:
        # A backslash before a letter is Windows's separator, not an escape.
        return "".join(shlex.split(re.sub(r"\\(?=\w)", "/", token)))
    except ValueError:
        return token


@dataclass
class InstallCommand:
    tool: Literal["pip", "conda", "apt"]
    targets: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    pages: list[str] = field(default_factory=list)
    indexes: list[str] = field(default_factory=list)
    """Those that take the place of PyPI. The last one counts."""
    extra_indexes: list[str] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)
    pythons: list[str] = field(default_factory=list)

    def urls(self) -> list[str]:
        return [*self.pages, *self.indexes, *self.extra_indexes]


def parse_install(words: Sequence[str], env: Mapping[str, str] | None = None) -> InstallCommand | None:
    """``None`` for a command that installs nothing. One that only sets an index has no targets."""
    if variables := settings_of(words):
        return with_settings(InstallCommand("pip"), variables)
    found = _parse(words)
    return with_settings(found, env or {}) if found and found.tool == "pip" else found


def settings_of(words: Sequence[str]) -> dict[str, str]:
    """The indexes that a command such as ``export`` or ``pip config set`` sets, as pip's variables."""
    pairs = [word.partition("=")[::2] for word in words[1:]] if words[0] in ("export", "set") else []
    if "config" in words and "set" in words[:-2]:
        pairs = [(variable_of(key), value) for key, value in pairwise(words[words.index("set") + 1 :])]
    return {name: value for name, value in pairs if name in _SETTINGS and value}


def variable_of(key: str) -> str:
    """The variable that stands for a key of pip.conf, such as ``global.index-url``."""
    return f"PIP_{key.rpartition('.')[2].upper().replace('-', '_')}"


def with_settings(install: InstallCommand, env: Mapping[str, str]) -> InstallCommand:
    """Adds the indexes that the variables name, before those of the options, which win."""
    for name, kind in _SETTINGS.items():
        getattr(install, kind)[:0] = env.get(name, "").split()
    for urls in (install.indexes, install.extra_indexes):
        urls[:] = [re.sub(r"^[\w-]+=", "", url) for url in urls]  # uv takes NAME=URL.
    return install


def _parse(words: Sequence[str]) -> InstallCommand | None:
    program, *rest = words
    program = re.sub(r"(?<=pip)[\d.]+$|(?<=python)[\d.]+$", "", program.rpartition("/")[2])
    verb = next((word for word in rest if not word.startswith("-")), "")
    after = rest[rest.index(verb) + 1 :] if verb else []
    if (program == "python" and rest[:1] == ["-m"] and rest[1:]) or (program, verb) == ("uv", "pip"):
        return _parse([verb, *after])
    if program == "python" and verb.rpartition("/")[2] == "setup.py":
        is_building = {"install", "develop", "build", "build_ext"} & set(after)
        return InstallCommand("pip", [f"./{verb.removesuffix('setup.py')}"]) if is_building else None
    if program in ("pip", "mim") and verb == "install":
        return _options(InstallCommand("pip"), after, _PIP_VALUES)
    if (program, verb) in (("uv", "sync"), ("poetry", "install"), ("pdm", "install"), ("uv", "venv")):
        found = _options(InstallCommand("pip"), after, _PIP_VALUES | {"-E": "extras", "-p": "pythons"})
        found.targets = [] if verb == "venv" else ["."]
        return found
    if program in ("conda", "mamba", "micromamba") and verb in ("create", "install", "env"):
        if verb == "env" and after[:1] not in (["create"], ["update"]):
            return None
        return _options(InstallCommand("conda"), after[verb == "env" :], _CONDA_VALUES)
    if program in ("apt", "apt-get") and verb == "install":
        return _options(InstallCommand("apt"), after, {"-o": "", "-t": ""})
    return None


def _options(found: InstallCommand, words: Sequence[str], with_values: dict[str, str]) -> InstallCommand:
    remaining = iter(words)
    for word in remaining:
        option, equals, value = re.sub(r"^(-[if])(?=http)", r"\1=", word).partition("=")
        if option in with_values:
            value = value if equals else next(remaining, "")
            if with_values[option] and value:
                getattr(found, with_values[option]).append(value)
        elif found.targets and (word == "@" or found.targets[-1].endswith("@")):
            found.targets[-1] += f" {word}"
        elif word and not word.startswith("-"):
            found.targets.append(word)
    return found


def public_url(url: str) -> str:
    """git's ``user@host:path`` as a URL: https for the hosts that need no key for it."""
    url = re.sub(r"^git(?:@|://)(github\.com|gitlab\.com)[:/]", r"https://\1/", url)
    return re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", url)
