"""What a pass needs today: the suite's checks at their revisions, the user's checks, and the settings."""

import difflib
import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct

from knowngood.errors import InputError
from knowngood.model import LEVELS, SmokeSettings, UserCheck, fingerprint, is_gpu_level
from knowngood.redact import variables
from knowngood.results.record import Result, Settings
from knowngood_smoke import catalogue

T = TypeVar("T")

# Cells that differ only in other packages owe the same checks.
_DECIDING = {
    "cuda",
    "torch",
    *(re.split("[<>=!~ ]", need)[0] for check in catalogue.CHECKS for need in check.needs + check.cpu_needs),
}


class Expected(Struct, frozen=True):
    """One check that a report should hold."""

    revision: str
    core: bool
    required: bool
    """By the user. A core check must pass whatever this says."""
    user: bool = False


class Syllabus(Struct, frozen=True):
    """All that is asked of one set of versions at one level."""

    checks: dict[str, Expected]
    out_of_reach: tuple[str, ...]
    """Required checks that apply to these versions at no level at all."""


@dataclass(frozen=True)
class Demands:
    smoke: SmokeSettings
    settings: Settings
    """As a result stores them, with a digest in place of each secret."""
    revisions: dict[str, str]
    """Of the user's checks: a hash of the command and of the content of its files."""
    _syllabi: dict[object, Syllabus] = field(default_factory=dict, repr=False, compare=False)
    _answers: dict[object, tuple[object, Any]] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, smoke: SmokeSettings, folder: Path) -> "Demands":
        """``folder`` holds the matrix file."""
        known = [*(check.name for check in catalogue.CHECKS), *(check.name for check in smoke.checks)]
        for name in smoke.require:
            if name not in known:
                nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
                raise InputError(f"[smoke] requires {name!r}, which is not a check", f"Nearest: {nearest}")
        for check in smoke.checks:
            if known.count(check.name) > 1:
                raise InputError(f"two checks are named {check.name!r}", "Rename the [[smoke.check]].")
        settings = Settings(
            env=variables.to_record(dict(smoke.env)), gpu_count=smoke.gpu_count, timeout=smoke.timeout
        )
        return cls(smoke, settings, {check.name: _revision(check, folder) for check in smoke.checks})

    @cached_property
    def suite(self) -> str:
        return catalogue.suite_hash()

    def syllabus(self, level: str, versions: Mapping[str, str]) -> Syllabus:
        key = (level, *map(versions.get, _DECIDING))
        if (found := self._syllabi.get(key)) is None:
            found = Syllabus(self._checks(level, versions), self._out_of_reach(versions))
            self._syllabi[key] = found
        return found

    def once(self, result: Result, question: object, work: Callable[[], T]) -> T:
        """Results that share their attempts and owe the same checks share an answer."""
        key = (id(result.attempts), question, result.level, *map(result.versions.get, _DECIDING))
        if (kept := self._answers.get(key)) is None:
            kept = self._answers[key] = (result.attempts, work())  # Holding them keeps their id theirs.
        answer: T = kept[1]
        return answer

    def _checks(self, level: str, versions: Mapping[str, str]) -> dict[str, Expected]:
        require = self.smoke.require
        checks = {
            check.name: Expected(check.revision, check.core, check.name in require)
            for check in catalogue.applicable(level, versions)
        }
        for own in self.smoke.checks:
            if level in own.levels:
                required = own.required or own.name in require
                checks[own.name] = Expected(self.revisions[own.name], False, required, user=True)
        return checks

    def _out_of_reach(self, versions: Mapping[str, str]) -> tuple[str, ...]:
        left = set(self.smoke.require) - self.revisions.keys()
        for level in LEVELS:
            if left and not (is_gpu_level(level) and versions.get("cuda") == "cpu"):
                left -= {check.name for check in catalogue.applicable(level, versions)}
        return tuple(sorted(left))


def _revision(check: UserCheck, folder: Path) -> str:
    names = [*([check.script] if check.script else []), *check.files]
    try:
        contents = {
            name: {
                ascii(os.path.relpath(path, folder / name)): _hash(path) for path in files_of(folder, name)
            }
            for name in names
        }
    except OSError as error:
        raise InputError(
            f"the check {check.name!r} needs {error.filename}: {error.strerror}",
            "Paths in [[smoke.check]] are relative to the matrix file.",
        ) from None
    return fingerprint([check.script, check.command, check.args, check.timeout, contents])[:16]


def files_of(folder: Path, name: str) -> Iterator[Path]:
    """Leaves out what changes by itself, so that ``files = ["."]`` is not stale after every run."""
    top = folder / name
    if not top.is_dir():
        top.stat()
        yield top
        return
    outputs = {(folder / output).resolve() for output in ("results", "dockerfiles", "site")}
    for parent, folders, files in os.walk(top, onerror=_raise):
        folders[:] = [
            child
            for child in folders
            if child not in (".git", "__pycache__") and Path(parent, child).resolve() not in outputs
        ]
        links = (child for child in folders if Path(parent, child).is_symlink())
        yield from (Path(parent, child) for child in (*files, *links))


def _hash(path: Path) -> str:
    if not path.is_file():
        return ascii(os.readlink(path)) if path.is_symlink() else ""
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _raise(error: OSError) -> None:
    raise error
