"""One run of the suite, as plain values that can be sent to another machine."""

import json
import os
import posixpath
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

import knowngood_smoke
from knowngood.core import redact
from knowngood.core.model import SHARED_GPU, Level, SmokeSettings, UserCheck, is_gpu_level, suite_level
from knowngood.core.redact.shapes import secrets_in
from knowngood.core.redact.variables import is_withheld
from knowngood.core.text import warn
from knowngood.evidence.carry import Offer
from knowngood.evidence.record import Problem
from knowngood.project.files import of_check
from knowngood.trials.inputs import Inputs, outermost
from knowngood.trials.nvidia import Gpu
from knowngood.trials.plan import Observe, Subject, Trial, compiles_ptx
from knowngood_smoke import catalogue, transfer
from knowngood_smoke.jit import ALLOWANCE

_warn_once = cache(warn)

MOUNT = "/run/knowngood"
SUITE = "suite"
_USERS = "checks"
_PATHS = ("root", "script", "cwd", "baseline", "replay")
_NO_PYTEST = Problem("not-run", "the image has no pytest, and nothing is installed into it")

_START_SECONDS = 600
_GPU_START_SECONDS = 3600  # The driver may have to compile PTX.
_RESTART_SECONDS = 60
_USERS_CHECK_SECONDS = 600


class Node(Struct, frozen=True):
    """Where one part of a job runs."""

    rank: int = 0
    gpus: tuple[Gpu, ...] = ()
    network: str = "none"
    """``none``, ``host``, or a network on which this node is known as ``node<rank>``."""
    master_addr: str = "node0"
    master_port: int = 29500


class Job(Struct, frozen=True):
    level: Level
    nodes: int
    nproc: int
    python: tuple[str, ...]
    options: tuple[str, ...]
    env: dict[str, str]
    files: dict[str, bytes | Path]
    """What a container finds under ``MOUNT``."""
    limit: float
    """Seconds. Each check has its own limit; this one is for a suite that fails to enforce them."""
    compiles_ptx: bool = False
    """The driver must first compile the image's PTX, which is slow and worth a cache."""
    user_checks: tuple[dict[str, Any], ...] = ()
    """As the suite takes them, but with their paths relative to ``files``."""
    mounts: tuple[str, ...] = ()
    """The host's folders and files that a container must have read-only, each at the same path."""
    only: tuple[str, ...] | None = None
    """The checks to run, if not all. With none, there is nothing to launch."""
    not_run: dict[str, Problem] = {}
    """The user's checks that it leaves out for want of their data or models."""
    is_found: bool = False
    """The image may have a PYTHONPATH of its own, so ``python`` adds the suite to it from inside."""
    fail_fast: bool = False
    """As ``Trial.fail_fast``."""
    offer: Offer | None = None
    """As ``Trial.offer``."""

    @property
    def world_size(self) -> int:
        return self.nodes * self.nproc

    @property
    def output_limit(self) -> int:
        """The most bytes of files that a node may send."""
        return transfer.TOTAL_LIMIT + sum(check.get("out_limit", 0) for check in self.user_checks)

    def learn_secrets(self) -> None:
        """For a node, which reads no matrix file and yet writes the log of checks that may print them."""
        commands = ([*it.get("command", ()), *it.get("pytest", ()), *it["args"]] for it in self.user_checks)
        redact.learn(env=self.env.items(), words=[word for each in commands for word in secrets_in(each)])
        places = (pair for check in self.user_checks for pair in check.get("data", {}).items())
        redact.learn_paths({path: place for place, path in places})

    def repeating(self, names: Sequence[str], tests: Mapping[str, Sequence[str]]) -> "Job":
        """The job for only these checks and, in those that ``tests`` has, only those tests."""
        checks = [check for check in self.user_checks if check["name"] in names]
        narrowed = [it | {"only_tests": tests[it["name"]]} if it["name"] in tests else it for it in checks]
        return structs.replace(self, only=tuple(names), user_checks=tuple(narrowed), offer=None)

    def share_out(self, gpus: Sequence[Gpu]) -> list[tuple[Gpu, ...]]:
        """The GPUs of each node, where all nodes are on one machine."""
        if self.level == SHARED_GPU:
            return [tuple(gpus)] * self.nodes
        return [tuple(gpus[rank * self.nproc : (rank + 1) * self.nproc]) for rank in range(self.nodes)]

    def environment(self, node: Node) -> dict[str, str]:
        # NCCL refuses two ranks on one GPU unless it takes them for two hosts.
        # Simulated nodes would also be taken for one host, and so not use the network.
        has_hosts = self.nodes > 1 and is_gpu_level(self.level)
        return self.env | {"NCCL_HOSTID": f"node{node.rank}"} if has_hosts else self.env

    def command(self, node: Node, root: str = MOUNT) -> list[str]:
        """``root`` is where the command finds ``files``."""
        words = [*self.python, "-m", "knowngood_smoke", "--level", suite_level(self.level)]
        words += ["--nproc", str(self.nproc)]
        if self.user_checks:
            placed = [
                check | {key: f"{root}/{check[key]}" for key in _PATHS if key in check}
                for check in self.user_checks
            ]
            words += ["--user-checks", json.dumps(placed)]
        if self.nodes > 1:
            words += ["--nnodes", str(self.nodes), "--node-rank", str(node.rank)]
            words += ["--master-addr", node.master_addr, "--master-port", str(node.master_port)]
        if self.fail_fast:
            words.append("--fail-fast")
        if self.offer:
            words.append(f"--carry={self.offer.digest}")
        return [*words, *self.options, *(f"--only={name}" for name in self.only or ()), "--json"]


@cache
def suite_snapshot() -> tuple[str, dict[str, bytes]]:
    """The suite's hash and files, read once so that an edit cannot reach half of a run."""
    root = Path(knowngood_smoke.__file__).parent
    paths = (path for path in sorted(root.rglob("*")) if path.is_file() and "__pycache__" not in path.parts)
    files = {f"{SUITE}/{path.relative_to(root.parent)}": path.read_bytes() for path in paths}
    return catalogue.suite_hash(), files


def own_checks(smoke: SmokeSettings, subject: Subject, trial: Trial) -> list[UserCheck]:
    """The user's checks that the trial runs."""
    at_level = (it for it in smoke.checks if trial.level in it.levels and it.applies_to(subject.versions))
    return [check for check in at_level if trial.only is None or check.name in trial.only]


def make_job(
    subject: Subject,
    trial: Trial,
    smoke: SmokeSettings,
    folder: Path,
    revisions: Mapping[str, str],
    inputs: Mapping[str, Inputs | Problem] | None = None,
) -> Job:
    """``inputs`` holds each check's data and models. A check that has a problem there is left out."""
    redact.learn(env=smoke.env)  # A check may print them.
    wanted = {check: (inputs or {}).get(check.name, Inputs()) for check in own_checks(smoke, subject, trial)}
    if subject.lacks_pytest:
        wanted |= {check: _NO_PYTEST for check in wanted if check.pytest is not None}
    own = {check: given for check, given in wanted.items() if isinstance(given, Inputs)}
    not_run = {check.name: given for check, given in wanted.items() if isinstance(given, Problem)}
    files, described = _user_checks(own, folder, revisions)
    if trial.observe:
        further, keys = _observed(trial.observe)
        files, described = files | further, [each | keys for each in described]
    options = []
    if not subject.is_found:
        options += ["--expect", json.dumps(subject.versions)]
    if smoke.timeout:
        options += ["--timeout", str(smoke.timeout)]
    if trial.fail_fast:
        required = (*smoke.require, *(check.name for check in own if check.required))
        options += [f"--require={name}" for name in required]
    if not trial.observe:
        options += [f"--project={name}" for name in subject.project]
    level = suite_level(trial.level)
    limits = [smoke.timeout or check.timeout for check in catalogue.CHECKS if level in check.levels]
    limits += [check.timeout or smoke.timeout or _USERS_CHECK_SECONDS for check in own]
    start = _GPU_START_SECONDS if trial.host.gpu_count else _START_SECONDS
    limit = start + sum(seconds + _RESTART_SECONDS for seconds in limits)
    is_slow = compiles_ptx(subject, trial.host)
    return Job(
        trial.level,
        trial.host.nodes,
        trial.nproc,
        subject.python,
        tuple(options),
        {name: value for name, value in smoke.env if not is_withheld(value)},  # An export lacks its secrets.
        {**suite_snapshot()[1], **files},
        limit * ALLOWANCE if is_slow else limit,
        is_slow,
        tuple(described),
        outermost(path for given in own.values() for path in given.mounts),
        tuple(name for name in trial.only if name not in not_run) if trial.only else None,
        not_run,
        subject.is_found,
        trial.fail_fast,
        trial.offer,
    )


def _observed(observe: Observe) -> tuple[dict[str, bytes | Path], dict[str, object]]:
    """The further files of a comparison's run, and the further keys of its check."""
    files: dict[str, bytes | Path] = {}
    keys: dict[str, object] = {
        "observe": {name: getattr(observe, name) for name in ("tensors", "detail_from", "jitter", "pinned")}
    }
    if observe.keeps_all:
        keys["out_limit"] = transfer.BASELINE_LIMIT
    if observe.replay:
        files["replay.json"], keys["replay"] = observe.replay, "replay.json"
    if observe.baseline:
        paths = (path for path in observe.baseline.rglob("*") if path.is_file())
        files |= {f"baseline/{path.relative_to(observe.baseline)}": path for path in paths}
        keys["baseline"] = "baseline"
    return files, keys


def _user_checks(
    checks: Mapping[UserCheck, Inputs], folder: Path, revisions: Mapping[str, str]
) -> tuple[dict[str, bytes | Path], list[dict[str, object]]]:
    """Each check gets its own copy of the layout around the matrix file, with only the files it names."""
    files: dict[str, bytes | Path] = {}
    described: list[dict[str, object]] = []
    folder = Path(os.path.abspath(folder))
    for number, (check, given) in enumerate(checks.items()):
        names = [*([check.script] if check.script else []), *check.files]
        top = os.path.commonpath([folder, *(os.path.abspath(folder / name) for name in names)])

        def inside(path: Path, top: str = top, number: int = number) -> str:
            return posixpath.normpath(f"{_USERS}/{number}/{os.path.relpath(path, top)}")

        files[f"{inside(folder)}/.knowngood"] = b""  # The working folder exists even with no file in it.
        for listing in of_check(check, folder).values():
            paths = (folder / name for name in listing.files)
            files |= {inside(path): path for path in paths if path.is_file()}
            if note := listing.note(", or name the file itself in `files`"):
                _warn_once(f"the check {check.name!r}: {note}")
        asked = {
            "script": check.script and inside(folder / check.script),
            "command": check.command,
            "start": check.start,
            "steps": check.steps,
            "metrics": dict(check.metrics),
            "data": given.data,
            "models": given.models,
        }
        described.append(
            {
                "name": check.name,
                "revision": revisions[check.name],
                **{key: value for key, value in asked.items() if value},
                **({} if check.pytest is None else {"pytest": check.pytest}),
                "args": check.args,
                "root": f"{_USERS}/{number}",
                "cwd": inside(folder),
                "timeout": check.timeout,
            }
        )
    return files, described
