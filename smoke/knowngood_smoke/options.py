"""The command line, turned into the settings of each level to run."""

import argparse
import difflib
import json
import subprocess
import sys
from typing import Any, Dict, List, Optional, Tuple

from knowngood_smoke import levels, versions
from knowngood_smoke.catalogue import CHECKS
from knowngood_smoke.settings import Settings, UserCheck


def parse() -> Tuple[List[Settings], bool]:
    """The levels to run, and whether to print JSON."""
    parser = argparse.ArgumentParser(
        prog="python -m knowngood_smoke",
        description="Test this Python environment's torch and the packages that are built on it. "
        "Exits with 0 if every core check passed, and with 1 if not.",
    )
    add = parser.add_argument
    add("--level", choices=levels.ALL, help="default: every single-node level that this machine offers")
    add("--nproc", type=_positive, metavar="N", help="ranks on this node")
    add("--nnodes", type=_positive, default=1, metavar="N", help="nodes, each of which runs this command")
    add("--node-rank", type=int, default=0, metavar="R", help="this node's number, from 0")
    add("--master-addr", default="127.0.0.1", metavar="HOST", help="node 0, as all nodes reach it")
    add("--master-port", type=_port, default=29500, metavar="PORT", help="a free port on node 0")
    add("--expect", type=_expected, metavar="JSON", help="versions by name; default: those installed")
    add("--timeout", type=_seconds, metavar="SECONDS", help="for each check, in place of its own limit")
    add("--only", action="append", default=[], metavar="NAME", help="run this check alone; may be repeated")
    add(
        "--user-checks", type=_user_checks, default=[], metavar="JSON", help="scripts and commands to run too"
    )
    add("--fail-fast", action="store_true", help="start with imports and your checks; stop after a failure")
    add("--require", action="append", default=[], metavar="NAME", help="--fail-fast stops for this check too")
    add("--project", action="append", default=[], metavar="NAME", help="report whether checks reach it")
    add("--carry", metavar="DIGEST", help="if --project has this digest, run only imports and your checks")
    add("--json", action="store_true", help="print one line of JSON for each level")
    given = parser.parse_args()

    names = [check.name for check in (*CHECKS, *given.user_checks)]
    for name in names:
        if names.count(name) > 1:
            parser.error(f"two checks are named {name}")
    for name in set(given.only) - set(names):
        (nearest,) = difflib.get_close_matches(name, names, n=1, cutoff=0)
        parser.error(f"no check is named {name}; the nearest is {nearest}")
    if not 0 <= given.node_rank < given.nnodes:
        parser.error(f"--node-rank must be from 0 to {given.nnodes - 1} with --nnodes {given.nnodes}")
    if (given.nnodes > 1) != ("node" in (given.level or "")):
        parser.error(
            "--nnodes of 2 or more goes with --level multi-node-cpu or multi-node-gpu, and only with them"
        )
    if given.level is None:
        if given.nproc:
            parser.error("--nproc needs --level")
        sizes = _offered()
    else:
        size = given.nproc or (2 if given.level in ("multi-cpu", "multi-gpu") else 1)
        if (size * given.nnodes > 1) != (given.level in levels.MULTI):
            parser.error(f"--level {given.level} cannot run with --nproc {size}")
        sizes = {given.level: size}

    common = {
        name: getattr(given, name) for name in Settings._fields if name not in ("level", "nproc", "versions")
    }
    expected = given.expect or versions.installed()
    return [Settings(level, size, versions=expected, **common) for level, size in sizes.items()], given.json


def _offered() -> Dict[str, int]:
    """The number of ranks of each single-node level that this machine can run."""
    try:
        gpus = int(subprocess.check_output([sys.executable, "-m", "knowngood_smoke.driver"], timeout=120))
    except (subprocess.SubprocessError, ValueError):
        gpus = 1  # The driver crashed or hung. Run the gpu level, so that it is reported.
    ranks = {"cpu": 1, "multi-cpu": 2}
    if gpus > 0:
        ranks["gpu"] = 1
    if gpus > 1:
        ranks["multi-gpu"] = gpus
    return ranks


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of 1 or more")
    return int(text)


def _port(text: str) -> int:
    if _positive(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text} is not a port")
    return int(text)


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or float(text) == 0:
        raise argparse.ArgumentTypeError(f"{text} is not a number of seconds above 0")
    return float(text)


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"this is not JSON: {error}") from None


def _is_text(values: Any) -> bool:
    return isinstance(values, (list, tuple)) and all(
        isinstance(each, str) and "\0" not in each for each in values
    )


def _expected(text: str) -> Dict[str, str]:
    value = _json(text)
    if not isinstance(value, dict) or not _is_text(list(value.values())):
        raise argparse.ArgumentTypeError('give versions as text, as in {"python": "3.10", "torch": "2.1.2"}')
    return value


def _user_checks(text: str) -> List[UserCheck]:
    value = _json(text)
    try:
        checks = [UserCheck(**{key: it for key, it in each.items() if it is not None}) for each in value]
    except (TypeError, AttributeError):
        raise argparse.ArgumentTypeError(
            f"give a list of objects with {', '.join(UserCheck._fields)}"
        ) from None
    for check in checks:
        flaw = _flaw(check)
        if flaw:
            raise argparse.ArgumentTypeError(f"{check.name}: {flaw}")
    return checks


def _is_table(value: Any) -> bool:
    return isinstance(value, dict) and _is_text([*value, *value.values()])


def _flaw(check: UserCheck) -> Optional[str]:
    words = [check.name, check.revision, check.script or "", check.cwd or "", check.root or ""]
    if not all(map(_is_text, (words, check.command, check.args, check.pytest or (), check.only_tests or ()))):
        return "command, args, pytest and only_tests are lists of text, and names and paths are text"
    if bool(check.script) + bool(check.command) + (check.pytest is not None) != 1:
        return "give either a script or a command or pytest's arguments"
    if check.timeout is not None and not (isinstance(check.timeout, (int, float)) and check.timeout > 0):
        return "timeout is a number of seconds above 0"
    if check.steps is not None and not (type(check.steps) is int and check.steps > 0):
        return "steps is a whole number of 1 or more"
    if bool(check.start) + bool(check.steps) + (check.pytest is not None) > 1:
        return "start, steps and pytest exclude one another"
    if not _is_table(check.metrics) or not _is_table(check.data):
        return "metrics and data are objects of text"
    if check.data and not check.root:
        return "data needs root, since it is linked into the copy of that folder"
    if not isinstance(check.models, dict) or not all(
        _is_table(model) and set(model) == {"commit", "path"} for model in check.models.values()
    ):
        return "each of models has a commit and a path"
    return None
