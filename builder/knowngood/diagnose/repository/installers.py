"""What one install command of pip, conda, uv or apt asks for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

_PIP_VALUES = {
    **dict.fromkeys(("-r", "--requirement"), "files"),
    **dict.fromkeys(("-f", "--find-links"), "pages"),
    **dict.fromkeys(("-i", "--index-url", "--extra-index-url", "--index"), "indexes"),
    "--extra": "extras",
    "--python": "pythons",
    **dict.fromkeys(("-c", "--constraint", "-t", "--target", "--prefix", "--root", "--trusted-host"), ""),
    **dict.fromkeys(("--no-binary", "--only-binary", "--config-settings", "-C", "--global-option"), ""),
    **dict.fromkeys(("--cache-dir", "--timeout", "--default-timeout", "--retries", "--proxy", "--group"), ""),
    **dict.fromkeys(("--upgrade-strategy", "--progress-bar", "--torch-backend", "--index-strategy"), ""),
}
_CONDA_VALUES = {
    **dict.fromkeys(("-f", "--file"), "files"),
    **dict.fromkeys(("-n", "--name", "-p", "--prefix", "-c", "--channel", "--solver"), ""),
}


@dataclass
class Install:
    tool: Literal["pip", "conda", "apt"]
    targets: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    pages: list[str] = field(default_factory=list)
    indexes: list[str] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)
    pythons: list[str] = field(default_factory=list)


def parse_install(words: Sequence[str]) -> Install | None:
    """``None`` for a command that installs nothing."""
    program, *rest = words
    program = re.sub(r"(?<=pip)[\d.]+$|(?<=python)[\d.]+$", "", program.rpartition("/")[2])
    verb = next((word for word in rest if not word.startswith("-")), "")
    after = rest[rest.index(verb) + 1 :] if verb else []
    if (program == "python" and rest[:1] == ["-m"] and rest[1:]) or (program, verb) == ("uv", "pip"):
        return parse_install([verb, *after])
    if program == "python" and verb.rpartition("/")[2] == "setup.py":
        is_building = {"install", "develop", "build", "build_ext"} & set(after)
        return Install("pip", [f"./{verb.removesuffix('setup.py')}"]) if is_building else None
    if program in ("pip", "mim") and verb == "install":
        return _options(Install("pip"), after, _PIP_VALUES)
    if (program, verb) in (("uv", "sync"), ("poetry", "install"), ("pdm", "install"), ("uv", "venv")):
        found = _options(Install("pip"), after, _PIP_VALUES | {"-E": "extras", "-p": "pythons"})
        found.targets = [] if verb == "venv" else ["."]
        return found
    if program in ("conda", "mamba", "micromamba") and verb in ("create", "install", "env"):
        if verb == "env" and after[:1] not in (["create"], ["update"]):
            return None
        return _options(Install("conda"), after[verb == "env" :], _CONDA_VALUES)
    if program in ("apt", "apt-get") and verb == "install":
        return _options(Install("apt"), after, {"-o": "", "-t": ""})
    return None


def _options(found: Install, words: Sequence[str], with_values: dict[str, str]) -> Install:
    remaining = iter(words)
    for word in remaining:
        option, equals, value = word.partition("=")
        if option in with_values:
            value = value if equals else next(remaining, "")
            if with_values[option] and value:
                getattr(found, with_values[option]).append(value)
        elif found.targets and (word == "@" or found.targets[-1].endswith("@")):
            found.targets[-1] += f" {word}"
        elif word and not word.startswith("-"):
            found.targets.append(word)
    return found
