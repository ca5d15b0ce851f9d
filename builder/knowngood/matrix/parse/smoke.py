"""``[smoke]`` and ``[[smoke.check]]``."""

import math
import os
import posixpath
import re
import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from knowngood.core.errors import InputError
from knowngood.core.model import ALL_LEVELS, LEVELS, Level, Pairs, SmokeSettings, UserCheck, is_gpu_level
from knowngood.matrix.parse import keys, values
from knowngood.matrix.parse.model import AUTO, NONE, Block
from knowngood.matrix.parse.reader import TomlTable, show, suggest

_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""", re.DOTALL)
_ADVICE = {
    **keys.ADVICE,
    **dict.fromkeys(("rtol", "atol", "tol"), "Write tolerance = { value = 0.01 }."),
    "require": "Did you mean 'required'?",
    "description": "Did you mean 'about'?",
    **dict.fromkeys(("needs", "when", "packages"), "Did you mean 'only_with'?"),
    **dict.fromkeys(("dataset", "datasets", "mounts", "volumes"), "Did you mean 'data'?"),
}
_RECORDED = ("step_seconds", "peak_memory", "peak_gpu_memory")
_HUB_NAME = r"\w(?:[\w.-]{0,94}\w)?"


def read_smoke(table: TomlTable, folder: Path, blocks: Sequence[Block]) -> SmokeSettings:
    table.expect(keys.SMOKE, {**keys.ADVICE, "checks": "Did you mean [[smoke.check]]?"})
    levels = _levels(table, ALL_LEVELS)
    names = _built_in() if "require" in table or "check" in table else []
    checks = []
    for entry in table.tables("check"):
        check = replace(_read_check(entry, folder, levels), only_with=_only_with(entry, blocks))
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


def _read_check(table: TomlTable, folder: Path, tested: tuple[Level, ...]) -> UserCheck:
    table.expect(keys.CHECK, _ADVICE)
    if "name" not in table:
        table.fail(None, "this check has no name", 'Add name = "my-model".')
    kinds = [key for key in ("script", "command", "pytest") if key in table]
    if not kinds:
        table.fail(None, "a check needs either a script or a command, or pytest")
    elif len(kinds) > 1:
        table.fail(None, f"a check has either {kinds[0]} or {kinds[1]}, and not both")
    start = table.one("start", values.boolean, False)
    check = UserCheck(
        name=table.one("name", _check_name, ""),
        script=table.one("script", partial(_script, folder), None),
        command=table.one("command", _command, ()),
        args=table.one("args", _arguments, ()),
        files=table.many("files", partial(_path, folder)),
        levels=_one_process_levels(table, tested) if start or "pytest" in table else _levels(table, LEVELS),
        required=table.one("required", values.boolean, True),
        timeout=table.one("timeout", values.count, None),
        matrix_file=table.mistakes.file.name,
        pytest=table.one("pytest", _pytest_arguments, None),
        start=start,
        steps=table.one("steps", values.count, None),
        metrics=_metrics(table.table("metrics")),
        data=_data(table.table("data")),
        models=table.many("models", _model),
        about=" ".join(table.one("about", values.text, "").split()),
    )
    _refuse_contradictions(table, check)
    return replace(check, tolerance=_tolerance(table.table("tolerance"), check))


def _only_with(table: TomlTable, blocks: Sequence[Block]) -> tuple[str, ...]:
    """A name that no cell has would leave the check unrun, and every cell green."""
    if "only_with" not in table:
        return ()
    if any(block.images for block in blocks):
        fix = "Put the images in a matrix file of their own."
        table.fail("only_with", "only_with needs a lock, and an existing image has none", fix)
        return ()
    named = [_packages_of(block) for block in blocks]
    known = sorted(set().union(*named))

    def package(value: object) -> str:
        if (name := canonicalize_name(values.word(value))) not in known:
            raise InputError(f"no [[matrix]] names the package {show(name)}", suggest(name, known))
        return name

    names = table.many("only_with", package)
    if blocks and not any(each.issuperset(names) for each in named):
        table.fail("only_with", "this check would never run: no [[matrix]] has all of these packages")
    return names


def _packages_of(block: Block) -> set[str]:
    axes = {"mmcv": block.mmcv, **dict(block.packages)}
    named = {name for name, versions in axes.items() if set(versions) - {NONE, AUTO}}
    return named | {"torchvision" for each in block.torchvision if each.version != NONE}


def _tolerance(table: TomlTable, check: UserCheck) -> tuple[tuple[str, float], ...]:
    known = ["value", "time", "memory", "loss", *(name for name, _ in check.metrics)]

    def measure(name: str) -> str:
        if name not in known:
            raise InputError(
                f"tolerance: {show(name)} is not value, time, memory, loss or a metric", suggest(name, known)
            )
        return name

    return tuple((name, table.one(name, _share, 0.0)) for name in sorted(table.name_keys(measure).typed))


def _share(value: object) -> float:
    text = values.text(value).strip() if not isinstance(value, float) else repr(value)
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = -1.0
    if not 0 <= share < math.inf:
        raise InputError(f"{show(value)} is not a share of 0 or more", 'Write 5% as 0.05, or as "5%".')
    return share


def _refuse_contradictions(table: TomlTable, check: UserCheck) -> None:
    if "pytest" in table:
        if "args" in table:
            table.fail("args", "args does not go with pytest", 'Write them as pytest = "tests -q".')
        if check.start or "steps" in table:
            key = "start" if check.start else "steps"
            table.fail(key, f"{key} does not go with pytest", "It is for a script or a command.")
        if "files" not in table and not any(it.startswith("--pyargs") for it in check.pytest or ()):
            table.fail(
                "pytest", "pytest would find no tests, since the check has no files", 'Add files = ["."].'
            )
    elif check.start and "steps" in table:
        table.fail("steps", "a start check ends before its first step", "Keep either start or steps.")
    if check.start and check.metrics:
        table.fail("metrics", "a start check ends before it has numbers to print", "Use steps for that.")
    for place, _ in check.data:
        for name in filter(None, (check.script, *check.files)):
            if PurePosixPath(name).is_relative_to(place):
                fix = "Take it out of files." if name != check.script else "Choose another place."
                table.fail("data", f"data: {show(place)} would hide {show(name)}", fix)


def _one_process_levels(table: TomlTable, tested: tuple[Level, ...]) -> tuple[Level, ...]:
    """The levels of a check that starts no ranks: ``cpu`` and ``gpu``.

    Where one of those is not tested, the check runs at the next level on that hardware. A pass there proves
    nothing of the level, but a script that cannot start still fails its cell.
    """
    named = _levels(table, LEVELS)
    single = [level for level in named if level in ("cpu", "gpu")]
    if not single:
        table.fail(
            "levels", "this check runs as one process, and these levels have several", 'Use "cpu" or "gpu".'
        )
        return named
    usable = [level for level in named if level in tested]
    return tuple(next((it for it in usable if is_gpu_level(it) == is_gpu_level(one)), one) for one in single)


def _pytest_arguments(value: object) -> tuple[str, ...]:
    arguments = () if value is True else _arguments(value)
    for program in (("pytest",), ("python", "-m", "pytest")):
        if arguments[: len(program)] == program:
            return arguments[len(program) :]
    return arguments


def _metrics(table: TomlTable) -> Pairs:
    table.name_keys(_metric_name)
    return tuple((name, table.one(name, _metric_pattern, "")) for name in sorted(table.typed))


def _metric_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][\w./@-]{0,63}", name, re.ASCII):
        raise InputError(f"{show(name)} cannot name a metric", "Use up to 64 letters, digits and _ - . / @.")
    if name in _RECORDED:
        raise InputError(f"{show(name)} is a measure that knowngood records itself", "Choose another name.")
    return name


def _metric_pattern(value: object) -> str:
    pattern = values.text(value)
    example = "Write it in single quotes, as 'acc ([0-9.]+)'."
    if "\b" in pattern:
        raise InputError("in double quotes, \\b is a backspace", example)
    try:
        groups = re.compile(pattern).groups
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"{show(pattern)} is not a regular expression: {error}", example) from None
    if groups != 1:
        fix = "Write the others as (?:...)." if groups else example
        raise InputError(f"it needs one group, around the number, and has {groups}", fix)
    return pattern


def _data(table: TomlTable) -> Pairs:
    places = sorted(table.name_keys(_place).typed)
    for place in places:
        if outer := next((it for it in places if place.startswith(f"{it}/")), None):
            table.fail(place, f"data: {show(place)} lies in {show(outer)}, which is read-only")
    return tuple((place, table.one(place, _host_path, "")) for place in places)


def _place(typed: str) -> str:
    place = posixpath.normpath(values.text(typed).strip().replace("\\", "/"))
    if place.startswith(("/", "~", "$")) or place.split("/")[0] in (".", ".."):
        raise InputError(
            f"data: {show(typed)} is not a place inside the check's folder",
            'Write the place first and the host\'s path second, as { "data/tiny" = "~/datasets/tiny" }.',
        )
    return place


def _host_path(value: object) -> str:
    """It need not exist, since the file is also read on machines that lack the data."""
    if isinstance(value, dict):
        raise InputError("expected a path, not a table", "Put a place that holds a dot in quotes.")
    if not (path := values.text(value).strip()):
        raise InputError("the path is empty")
    if "://" in path:
        raise InputError("this is a URL", "Download the data, and give its path on this host.")
    return path


def _model(value: object) -> str:
    name = re.sub(r"^https://(huggingface|hf)\.co/", "", values.text(value).strip()).removesuffix("/")
    if not re.fullmatch(rf"({_HUB_NAME}/)?{_HUB_NAME}", name, re.ASCII) or re.search(r"--|\.\.", name):
        raise InputError(
            f"{show(name)} is not a model's id on the Hugging Face hub",
            'Write it as "distilbert/distilgpt2". A model in a folder goes under data.',
        )
    return name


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
