"""``[smoke]`` and ``[[smoke.check]]``."""

import os
import re
import shlex
from functools import partial
from pathlib import Path

from knowngood.core.errors import InputError
from knowngood.core.model import ALL_LEVELS, LEVELS, Level, SmokeSettings, UserCheck
from knowngood.matrix.parse import keys, values
from knowngood.matrix.parse.reader import TomlTable, show

_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""", re.DOTALL)


def read_smoke(table: TomlTable, folder: Path) -> SmokeSettings:
    table.expect(keys.SMOKE, {**keys.ADVICE, "checks": "Did you mean [[smoke.check]]?"})
    levels = _levels(table, ALL_LEVELS)
    names = _built_in() if "require" in table or "check" in table else []
    checks = []
    for entry in table.tables("check"):
        check = _read_check(entry, folder)
        if check.name in names:
            owner = "a built-in check" if check.name in _built_in() else "another check"
            entry.fail("name", f"{check.name!r} is the name of {owner}", "Choose another.")
        elif check.name:
            names.append(check.name)
        if check.required and not set(check.levels) & set(levels):
            entry.fail("levels", "this required check would never run: smoke.levels has none of its levels")
        checks.append(check)
    env = table.table("env").name_keys(_variable)
    return SmokeSettings(
        require=table.many("require", values.choice("check", names)),
        env=tuple((name, env.one(name, values.text, "")) for name in sorted(env.typed)),
        gpu_count=table.one("gpu_count", values.count, None),
        timeout=table.one("timeout", values.count, None),
        levels=levels,
        share_gpus=table.one("share_gpus", values.boolean, False),
        checks=tuple(checks),
    )


def _built_in() -> list[str]:
    from knowngood_smoke.catalogue import CHECKS

    return [check.name for check in CHECKS]


def _read_check(table: TomlTable, folder: Path) -> UserCheck:
    table.expect(keys.CHECK, {**keys.ADVICE, "require": "Did you mean 'required'?"})
    if "name" not in table:
        table.fail(None, "this check has no name", 'Add name = "my-model".')
    if ("script" in table) == ("command" in table):
        table.fail(None, "a check needs either a script or a command, and not both")
    return UserCheck(
        name=table.one("name", _check_name, ""),
        script=table.one("script", partial(_script, folder), None),
        command=table.one("command", _command, ()),
        args=table.one("args", _arguments, ()),
        files=table.many("files", partial(_path, folder)),
        levels=_levels(table, LEVELS),
        required=table.one("required", values.boolean, True),
        timeout=table.one("timeout", values.count, None),
        matrix_file=table.mistakes.file.name,
    )


def _levels(table: TomlTable, default: tuple[Level, ...]) -> tuple[Level, ...]:
    named = table.many("levels", values.choice("level", ALL_LEVELS), default)
    return tuple(level for level in ALL_LEVELS if level in named)


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise InputError(f"{show(name)} is not the name of an environment variable")
    return name


def _check_name(value: object) -> str:
    name = values.word(value)
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", name):
        raise InputError(
            f"{show(name)} cannot name a check", "Use up to 64 letters, digits, '-', '_' and '.'."
        )
    return name


def _arguments(value: object) -> tuple[str, ...]:
    if isinstance(value, list):
        return tuple(map(values.text, value))
    line = values.text(value).replace("\\\n", " ").strip()
    try:
        arguments = shlex.split(line)
    except ValueError as error:
        raise InputError(f"cannot split it into arguments: {str(error).lower()}") from None
    # Passed on as plain arguments, the second half of `a && b` would never run, and the check would pass.
    if operator := re.search(r"[|&;<>`$\n]+", _QUOTED.sub("", line)):
        raise InputError(
            f"{show(operator[0])} needs a shell, and there is none",
            'Quote it, or write command = ["sh", "-ec", "..."].',
        )
    return tuple(arguments)


def _command(value: object) -> tuple[str, ...]:
    command = _arguments(value)
    if not command or not command[0]:
        raise InputError("it is empty")
    return command


def _path(folder: Path, value: object) -> str:
    path = os.path.normpath(values.text(value).strip().replace("\\", "/"))
    root = os.path.realpath(folder)
    target = Path(os.path.realpath(folder / path))
    if os.path.isabs(path) or path.split("/")[0] == ".." or not target.is_relative_to(root):
        raise InputError(
            f"{show(path)} is not a relative path inside the matrix file's folder", "Move or copy it there."
        )
    if not os.path.exists(target):
        raise InputError(f"{show(path)} does not exist", "Paths start from the matrix file's folder.")
    return path


def _script(folder: Path, value: object) -> str:
    path = _path(folder, value)
    if not (folder / path).is_file():
        raise InputError(f"{show(path)} is not a file")
    return path
