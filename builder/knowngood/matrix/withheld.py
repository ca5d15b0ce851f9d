"""A matrix file without its secrets, for an export, and taking them from the environment on the other host.

The copy plans the same cells with the same hashes, so its results count for the original.
"""

import json
import os
import posixpath
import re
from pathlib import Path

import msgspec
import tomli
from msgspec.structs import replace

from knowngood.core import redact
from knowngood.core.data import EXPORTED
from knowngood.core.errors import InputError
from knowngood.core.model import SmokeSettings, UserCheck
from knowngood.core.redact import shapes, variables
from knowngood.core.redact.known import tokens_in_path
from knowngood.core.redact.sources import secrets_of_url, url_without_secrets
from knowngood.core.text import warn
from knowngood.matrix.parse import document, parse_spec
from knowngood.matrix.parse.model import Spec

_URL = re.compile(r"""[A-Za-z+]+://[^\s"'\\]+""")
_IN_ARGUMENT = re.compile(r"\{withheld:(\w+)\}")
_STRING = r'''"""(?:\\.|[^\\])*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\\n])*"|'[^'\n]*\''''
_KEY_BEFORE = re.compile(r"""("[^"]*"|'[^']*'|[\w-]+)[ \t]*=[ \t]*\Z""")
# A comment, or a value with its key if it has one. tomli does not say where in the text a value stands.
_TOML = re.compile(
    rf"""(?P<comment>\#[^\n]*)|(?P<key>["']?(?P<name>\w+)["']?[ \t]*=[ \t]*)?"""
    rf"(?P<value>{_STRING}|(?<![\w.-])[+-]?\d[\w.]*)",
    re.DOTALL,
)


def matrix_text(file: Path) -> str:
    """The file's text, with its layout and comments, and with no secret and no path of the host's data."""
    text = document.clean(document.read_text(file))
    spec = parse_spec(text, file)
    env = _variables(spec)
    indexes = set(filter(None, msgspec.structs.astuple(spec.indexes)))
    arguments = _argument_secrets(spec.smoke)
    paths = _data_paths(spec.smoke)
    data = {pair for check in spec.smoke.checks for pair in check.data if pair[1] in paths}
    known = redact.Redactor((), env, [*arguments, *paths])

    def changed(name: str, value: str) -> str:
        if (name, value) in env:
            return variables.to_export(name, value)
        if value.strip().rstrip("/") in indexes:
            for token in tokens_in_path(re.sub(r".*?://[^/]*", "", value, count=1)):
                value = value.replace(f"/{token}", "/withheld")
            return shapes.without_logins(value)
        if name in ("git", "url") or not any(secret in value for secret in arguments):
            return (
                url_without_secrets(value.strip())
                if re.fullmatch(r"[A-Za-z+]+://\S+", value.strip())
                else value
            )
        pattern = "|".join(map(re.escape, sorted(arguments, key=len, reverse=True)))
        return re.sub(pattern, lambda found: f"{{withheld:{arguments[found[0]]}}}", value)

    def token(found: re.Match[str]) -> str:
        if found["comment"]:
            return known.hide(shapes.without_credentials(without_url_secrets(found[0])))
        try:
            value = str(tomli.loads(f"value = {found['value']}", parse_float=str)["value"])
        except tomli.TOMLDecodeError:  # A key that starts with a digit.
            return found[0]
        new = changed(found["name"] or "", value)
        if value.strip() in paths and (key := _KEY_BEFORE.search(text[: found.start("value")][-500:])):
            place = posixpath.normpath(key[1].strip("\"' ").replace("\\", "/"))
            new = f"${{{paths[value.strip()]}}}" if (place, value.strip()) in data else new
        return found[0] if new == value else (found["key"] or "") + json.dumps(new, ensure_ascii=False)

    return _TOML.sub(token, text)


def without_url_secrets(text: str) -> str:
    """For a requirements file or a pyproject.toml. Its comments also lose what looks like a secret."""
    text = _URL.sub(lambda found: url_without_secrets(found[0]), text)
    return re.sub(r"""(?m)(?:^|(?<=\s))#[^\n"']*$""", lambda it: shapes.without_credentials(it[0]), text)


def needed_variables(smoke: SmokeSettings) -> list[str]:
    """What must be in the environment to run the checks of ``matrix_text``, each with what it stands for."""
    needed = [name for name, value in smoke.env if variables.is_secret(name, value) and _is_read(name, smoke)]
    places = {path: place for check in smoke.checks for place, path in check.data}
    data = [
        f"{variable} (the path of the data {places[path]})" for path, variable in _data_paths(smoke).items()
    ]
    return (
        needed
        + data
        + [
            f"{variable} (the secret in the arguments of the check {_check_with(smoke, secret)})"
            for secret, variable in _argument_secrets(smoke).items()
            if variable not in needed
        ]
    )


def from_environment(smoke: SmokeSettings) -> SmokeSettings:
    """The settings with each withheld value that this process's variables have."""

    def value(name: str, stored: str) -> str:
        if not variables.is_withheld(stored) or not os.environ.get(name):
            return stored
        if variables.digest(name, os.environ[name]) != variables.digest(name, stored):
            warn(f"{name} is not what the original matrix file has, so there these results will be stale")
        return os.environ[name]

    def filled(words: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(_IN_ARGUMENT.sub(lambda it: os.environ.get(it[1]) or it[0], word) for word in words)

    return replace(
        smoke,
        env=tuple((name, value(name, stored)) for name, stored in smoke.env),
        checks=tuple(
            replace(
                it, command=filled(it.command), args=filled(it.args), pytest=it.pytest and filled(it.pytest)
            )
            for it in smoke.checks
        ),
    )


def refuse_missing(smoke: SmokeSettings) -> None:
    """A check that ran without its secret would be recorded as if it had had it."""
    missing = [name for name, value in smoke.env if variables.is_withheld(value) and _is_read(name, smoke)]
    missing += [name for it in smoke.checks for name in _IN_ARGUMENT.findall(" ".join(_words(it)))]
    if names := ", ".join(dict.fromkeys(missing)):
        raise InputError(
            f"the checks need {names}, which the export left out of the matrix file",
            "Set each in the environment, to the value that the original matrix file has.",
        )


def learn(spec: Spec) -> None:
    """Tells the redactor of the secrets that a download, a build or a check may print."""
    projects = {id(each): each for each in (spec.project, *(block.project for block in spec.blocks))}
    urls = _URL.findall(msgspec.json.encode([spec.packages, [*projects.values()]]).decode())
    words = [secret for url in urls for secret in secrets_of_url(os.path.expandvars(url))]
    named = [(name, os.environ.get(name, "")) for url in urls for name in re.findall(r"\$\{(\w+)\}", url)]
    redact.learn(env=[*named, *_variables(spec)], words=[*words, *_argument_secrets(spec.smoke)])


def _variables(spec: Spec) -> set[tuple[str, str]]:
    return {*spec.smoke.env, *(pair for package in spec.packages for pair in package.options.env)}


def _is_read(name: str, smoke: SmokeSettings) -> bool:
    """The built-in checks read no secret, but torch may read a setting that only looks like one."""
    return bool(smoke.checks) or variables.is_tuning(name)


def _words(check: UserCheck) -> tuple[str, ...]:
    return (*check.command, *check.args, *(check.pytest or ()))


def _data_paths(smoke: SmokeSettings) -> dict[str, str]:
    """Each path under ``data`` that may lead out of the project, with the variable that stands for it."""
    paths = (path for check in smoke.checks for _, path in check.data)
    outside = dict.fromkeys(path for path in paths if path.startswith(("/", "~", "$")) or ".." in path)
    return {path: f"{EXPORTED}{number}" for number, path in enumerate(outside, 1)}


def _argument_secrets(smoke: SmokeSettings) -> dict[str, str]:
    """Each secret in a check's arguments, with the variable that gives it on the other host."""
    names: dict[str, str] = {}
    own = {value: name for name, value in smoke.env if variables.is_secret(name, value) and len(value) >= 8}
    for check in smoke.checks:
        words = _words(check)
        names |= {value: name for value, name in own.items() if value in " ".join(words)}
        for secret in sorted(shapes.secrets_in(words) - names.keys(), key=" ".join(words).find):
            names[secret] = f"KNOWNGOOD_SECRET_{len(names) + 1}"
    return names


def _check_with(smoke: SmokeSettings, secret: str) -> str:
    return next(check.name for check in smoke.checks if secret in " ".join(_words(check)))
