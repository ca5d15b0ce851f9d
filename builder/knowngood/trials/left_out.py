"""Modules that are missing only because a check's ``files`` leave them out."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from knowngood.core.model import UserCheck
from knowngood.evidence.record import Attempt, CheckRun, Rank
from knowngood.project.files import of_check

_NO_MODULE = re.compile(r"No module named '?(\w+(?:\.\w+)*)")


def left_out(module: str, check: UserCheck, folder: Path) -> str | None:
    """The file or folder beside the matrix file that holds this module, if the check is not given it."""
    scripts = [word for word in (check.script or "", *check.command) if word.endswith(".py")]
    given = [name for listing in of_check(check, folder).values() for name in listing.files]
    for root in dict.fromkeys((*map(posixpath.dirname, scripts), "")):
        path = posixpath.normpath(posixpath.join(root, *module.split(".")))
        if f"{path}.py" in given or any(name.startswith(f"{path}/") for name in given):
            return None
        if (folder / f"{path}.py").is_file():
            return f"{path}.py"
        if any((folder / path).glob("*.py")):
            return path
    return None


def explained(attempt: Attempt, checks: Sequence[UserCheck], folder: Path) -> Attempt:
    """The attempt, in which each failure for want of such a module begins by saying so."""
    by_name = {check.name: check for check in checks}

    def rank(each: Rank, check: UserCheck) -> Rank:
        modules = _NO_MODULE.findall(each.detail) if each.status == "failed" else []
        # An earlier one may have been caught, so only the last can be the cause.
        if not modules or not (path := left_out(modules[-1], check, folder)):
            return each
        is_named = any(entry == "." or Path(path).is_relative_to(entry) for entry in check.files)
        fix = f"git does not track it, so run `git add {path}`" if is_named else f'add "{path}" to them'
        note = f"the module {modules[-1]} is the project's own, and the check's `files` leave it out: {fix}"
        return replace(each, detail=f"{note}\n{each.detail}")

    def run(each: CheckRun) -> CheckRun:
        check = by_name.get(each.name)
        return replace(each, ranks=[rank(it, check) for it in each.ranks]) if check else each

    return replace(attempt, checks=[run(each) for each in attempt.checks])
