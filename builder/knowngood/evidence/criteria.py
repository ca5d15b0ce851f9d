"""What a pass needs today: the suite's checks at their revisions, the user's checks, and the settings."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from knowngood.core import data, hub
from knowngood.core.errors import InputError
from knowngood.core.model import (
    LEVELS,
    Level,
    SmokeSettings,
    UserCheck,
    fingerprint,
    is_gpu_level,
    suite_level,
)
from knowngood.core.redact import variables
from knowngood.core.versions import numbers
from knowngood.evidence.record import RunSettings
from knowngood.project import manifest
from knowngood.project.files import of_check
from knowngood.project.tree import file_hash
from knowngood_smoke import catalogue


class ExpectedCheck(Struct, frozen=True, gc=False):
    """One check that a report should hold."""

    revision: str
    core: bool
    required: bool
    """Whether the user requires it."""
    must_pass: bool
    """It is core or required."""
    built_in: catalogue.Check | None
    """The suite's check, or ``None`` for one of the user's."""
    user: bool = False
    may_be_one_process: bool = False
    """The level has several ranks, and the check gets no launcher that starts them."""

    def counts(self, revision: str, passed: bool) -> bool:
        """Whether an outcome that was recorded at this revision still says something."""
        if revision == self.revision:
            return True
        if self.built_in is None:
            return _is_unchanged(revision, self.revision)
        return self.built_in.pass_counts(revision) if passed else self.built_in.failure_counts(revision)


@dataclass(frozen=True)
class PassCriteria:
    """Which checks a test must hold, which of them must pass, and the settings that it must have had."""

    smoke: SmokeSettings
    settings: RunSettings
    """As a result stores them, with a digest in place of each secret."""
    revisions: dict[str, str]
    """For each of the user's checks, a hash of its keys and files, and after each ``/`` the revision of
    one of its data and models. That of a model is empty if it is not locked."""
    folder: Path
    """The one that holds the matrix file."""
    release: str | None = None
    """If set, only the checks that this version of knowngood had are asked for."""
    _expected: dict[object, dict[str, ExpectedCheck]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @classmethod
    def of(cls, smoke: SmokeSettings, folder: Path) -> "PassCriteria":
        """``folder`` holds the matrix file."""
        settings = RunSettings(
            env=variables.to_record(dict(smoke.env)), gpu_count=smoke.gpu_count, timeout=smoke.timeout
        )
        return cls(smoke, settings, {check.name: _revision(check, folder) for check in smoke.checks}, folder)

    @cached_property
    def suite(self) -> str:
        return catalogue.suite_hash()

    @cached_property
    def may_run_tests(self) -> frozenset[str]:
        """The user's checks whose command or files mention pytest or unittest, or which run make or tox."""
        in_command = r"pytest|py\.test|unittest|nose2?\b|\b(make|tox|nox)\b|setup\.py test"
        return self._mentioning(in_command, "pytest|unittest")

    @cached_property
    def may_train(self) -> frozenset[str]:
        """The user's checks whose command or files have a word of training."""
        words = r"(?i)train|backward|optim|\bfit\b|fine_?tune"
        return self._mentioning(words, words)

    @cached_property
    def may_read_baseline(self) -> frozenset[str]:
        return self._mentioning("KNOWNGOOD_BASELINE", "KNOWNGOOD_BASELINE")

    def _mentioning(self, in_command: str, in_files: str) -> frozenset[str]:
        return frozenset(
            it.name for it in self.smoke.checks if _mentions(it, self.folder, in_command, in_files)
        )

    def expected(self, level: str, versions: Mapping[str, str]) -> dict[str, ExpectedCheck]:
        """The checks that apply to these versions at this level, in running order."""
        key = (level, *versions.items())
        if (found := self._expected.get(key)) is None:
            built_in = catalogue.applicable(suite_level(level), versions)
            own = [it for it in self.smoke.checks if level in it.levels and it.applies_to(versions)]
            # Most cells have the same checks, and so share one answer.
            by_names = (level, *[check.name for check in built_in], *[check.name for check in own])
            found = self._expected.get(by_names) or self._with_own(level, built_in, own)
            self._expected[key] = self._expected[by_names] = found
        return found

    def _with_own(
        self, level: str, built_in: list[catalogue.Check], users: list[UserCheck]
    ) -> dict[str, ExpectedCheck]:
        checks = {}
        for check in built_in:
            if self.release and numbers(check.added_in) > numbers(self.release):
                continue
            core, required = check.core, check.name in self.smoke.require
            checks[check.name] = ExpectedCheck(check.revision, core, required, core or required, check)
        for own in users:
            required = own.required or own.name in self.smoke.require
            alone = suite_level(level).startswith("multi") and (own.start or not own.script)
            checks[own.name] = ExpectedCheck(
                self.revisions[own.name], False, required, required, None, user=True, may_be_one_process=alone
            )
        return checks

    def required(self, versions: Mapping[str, str], can_use_gpu: bool) -> dict[str, list[Level]]:
        """Each check that the user requires, with the levels, if any, at which this cell runs it."""
        own = (check.name for check in self.smoke.checks if check.required and check.applies_to(versions))
        names = [*self.smoke.require, *own]
        asked = [level for level in LEVELS if level in self.smoke.levels]
        if {"cpu", "gpu"}.isdisjoint(asked):  # As under `check --level multi-gpu`.
            alone = [check for check in self.smoke.checks if check.start or check.pytest is not None]
            apart = {check.name for check in alone if set(check.levels).isdisjoint(self.smoke.levels)}
            names = [name for name in names if name not in apart or name in self.smoke.require]
        levels = [level for level in asked if can_use_gpu or not is_gpu_level(level)]
        return {name: [level for level in levels if name in self.expected(level, versions)] for name in names}


def _mentions(check: UserCheck, folder: Path, in_command: str, in_files: str) -> bool:
    if re.search(in_command, " ".join((*check.command, *check.args))):
        return True
    paths = (folder / name for listing in of_check(check, folder).values() for name in listing.files)
    small = (path for path in paths if path.is_file() and path.stat().st_size < 10**6)
    return any(re.search(in_files.encode(), path.read_bytes()) for path in small)


def _revision(check: UserCheck, folder: Path) -> str:
    originals = manifest.originals(folder)
    try:
        contents = {
            entry: {ascii(os.path.relpath(name, entry)): _hash(folder / name, originals) for name in it.files}
            for entry, it in of_check(check, folder).items()
        }
    except OSError as error:
        raise InputError(
            f"the check {check.name!r} needs {error.filename}: {error.strerror}",
            "Paths in [[smoke.check]] are relative to the matrix file.",
        ) from None
    further: dict[str, object] = {"start": check.start, "steps": check.steps, "metrics": check.metrics}
    further |= {"pytest": check.pytest, "data": [place for place, _ in check.data], "models": check.models}
    # Only the keys that are set count, so that a check which has none keeps its stored passes.
    asked = [(key, value) for key, value in further.items() if value or (key, value) == ("pytest", ())]
    parts = [fingerprint([check.script, check.command, check.args, check.timeout, contents, *asked])[:16]]
    parts += (data.revision(written, folder) for _, written in check.data)
    pins = hub.read_lock(folder) if check.models else {}
    parts += (fingerprint(pins[model])[:12] if model in pins else "" for model in check.models)
    return "/".join(parts)


def _is_unchanged(then: str, now: str) -> bool:
    """Whether two revisions of a user's check agree in all that this host can see of it."""
    before, after = then.split("/"), now.split("/")
    pairs = zip(before, after, strict=True)
    return len(before) == len(after) and all(data.is_same(old, new) for old, new in pairs)


def _hash(path: Path, originals: Mapping[str, str]) -> str:
    if not path.is_file():
        return ascii(os.readlink(path)) if path.is_symlink() else ""
    digest = file_hash(path)
    return originals.get(digest, digest)
