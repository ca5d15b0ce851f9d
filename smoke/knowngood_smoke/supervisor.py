"""Runs one level: starts the ranks, gives them one check at a time, and relaunches after a crash or hang.

It never imports torch, so no check can crash it. Every node runs this same code in lockstep.
"""

import contextlib
import os
from typing import Any, Dict, List, Optional, Sequence, Union

from knowngood_smoke import jit, metadata, static, transfer, versions
from knowngood_smoke.catalogue import Check, applicable, suite_hash
from knowngood_smoke.findings import Findings
from knowngood_smoke.job import Job
from knowngood_smoke.launch import Launcher
from knowngood_smoke.outcomes import TIMED_OUT, Outcome, Problem
from knowngood_smoke.output import log
from knowngood_smoke.peers import Peers
from knowngood_smoke.reach import Project
from knowngood_smoke.settings import Settings, UserCheck
from knowngood_smoke.workspace import Workspace

FORMAT = 1
Report = Dict[str, Any]
AnyCheck = Union[Check, UserCheck]

_START_LIMIT = 300
_JOIN_LIMIT = 90
_EXIT_LIMIT = 60
_PROBE_LIMIT = 10
_USER_LIMIT = 600
_GPU_START_LIMIT = 1500


def run_level(settings: Settings) -> Report:
    os.environ["KNOWNGOOD_TIMEOUT"] = str(settings.timeout or "")  # For checks that time themselves.
    return _Supervisor(settings).run()


def passed(report: Report) -> bool:
    ranks = [rank for check in report["checks"] if check["core"] for rank in check["ranks"]]
    return not report["problem"] and all(rank["status"] == "passed" for rank in ranks)


class _Supervisor:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.installed = versions.installed(settings.versions)
        self.peers = Peers(settings.nnodes, settings.node_rank, settings.master_addr, settings.master_port)
        self.launcher = Launcher(settings, self.installed, self.peers)
        self.job: Optional[Job] = None
        self.joined = False
        self.failed_join: List[Outcome] = []
        self.warm_up = settings.on_gpu
        self.start_seconds = 0.0
        self.time_factor = 1
        self.facts: Dict[int, Dict[str, Any]] = {}
        self.runs: List[Dict[str, Any]] = []
        self.core_failed = False
        self.decided_by: Optional[AnyCheck] = None
        """Under ``fail_fast``, the first check that had to pass and failed."""
        self.unreached: List[str] = []
        self.project: Optional[Project] = None
        self.has_carried = False
        self.interconnect: Optional[Dict[str, Any]] = None
        self.room = transfer.TOTAL_LIMIT

    def run(self) -> Report:
        settings, problem = self.settings, None
        try:
            self.project = self.launcher.project = Project(settings.project) if settings.project else None
            self.run_checks()
        except Problem as raised:
            problem = raised
        except OSError as error:
            problem = Problem("error", f"the suite cannot work here: {error}")
        finally:
            self.stop()
            self.peers.close()
            if self.project and not self.has_carried:
                self.project.look()
            reach = self.project.close() if self.project else None
        if problem:
            log(f"{settings.level}: {problem.status}: {problem.reason}")
        facts = {rank: self.facts.get(rank, {}) for rank in settings.ranks}
        gpus = {rank: it for rank, it in facts.items() if "sm" in it}
        arch_flags = facts[settings.ranks[0]].get("arch_flags")
        is_compared = any(check.observe is not None for check in settings.user_checks)  # Then in many runs.
        return {
            "format": FORMAT,
            "level": settings.level,
            "world_size": settings.world_size,
            "versions": self.installed,
            "installed": metadata.versions(),
            "devices": [{"rank": rank, "name": gpu["name"], "sm": gpu["sm"]} for rank, gpu in gpus.items()],
            "static": None if is_compared else static.facts(arch_flags, settings.versions),
            "checks": self.runs,
            **({"interconnect": self.interconnect} if self.interconnect else {}),
            **({"unreached": self.unreached} if self.unreached else {}),
            **({"project": reach, "carried": self.has_carried} if reach else {}),
            "problem": problem.as_json() if problem else None,
            "complete": True,
        }

    def run_checks(self) -> None:
        settings = self.settings
        checks = [
            check for check in applicable(settings.level, settings.versions) if settings.wants(check.name)
        ]
        users = [check for check in settings.user_checks if settings.wants(check.name)]
        self.peers.connect()
        names = [check.name for check in _in_order(checks, users, settings.fail_fast)]
        plans = self.peers.exchange([suite_hash(), settings.level, settings.nnodes, settings.nproc, names])
        if any(plan != plans[0] for plan in plans):
            raise Problem("error", "the nodes differ in their suite, options or packages")
        if not all(self.peers.exchange("torch" in self.installed)):
            raise Problem("failed", "torch is not installed")
        for reason in filter(None, self.peers.exchange(versions.why_too_old(self.installed["torch"]))):
            raise Problem("not-run", reason)
        if not names:
            raise Problem("not-run", f"none of the chosen checks applies at {settings.level}")

        if settings.on_gpu or (checks and not settings.fail_fast):
            self.workers()  # Even for a user's check alone, since the workers test whether the GPU is usable.

        if self.may_carry():
            self.has_carried = True
            checks = [check for check in checks if check.name == "imports"]

        in_order = _in_order(checks, users, settings.fail_fast)
        for number, check in enumerate(in_order, 1):
            if not self.is_still_wanted(check):
                self.unreached.append(check.name)
                continue
            log(f"{settings.level}: starting {check.name}, {number} of {len(in_order)}")
            if isinstance(check, UserCheck):
                self.shut_down()
                self.run_user_check(check)
            else:
                self.record(check.name, check.revision, check.core, self.run_check(check))
            if settings.fail_fast and self.decided_by is None and self.has_decided(self.runs[-1]):
                self.decided_by = check
        self.shut_down()
        if self.unreached:
            log(f"{settings.level}: not run after that failure: {', '.join(self.unreached)}")

    def may_carry(self) -> bool:
        """Whether the project is, on every node, the one for which the host has outcomes."""
        project, level = self.project, self.settings.level
        if project is None or self.settings.carry is None:
            return False
        project.look()
        reason = project.reached
        if project.digest != self.settings.carry:
            reason = reason or "more has changed than the Python files of its modules"
        for each in filter(None, self.peers.exchange(reason)):
            log(f"{level}: nothing carries over from before the edit of the project: {each}")
            return False
        log(f"{level}: the suite's checks but imports carry over from before the edit of the project")
        return True

    def has_decided(self, run: Dict[str, Any]) -> bool:
        """Whether the check had to pass, and failed on any node."""
        has_failed = any(rank["status"] in ("failed", "victim") for rank in run["ranks"])
        return any(self.peers.exchange(has_failed and (run["core"] or run["name"] in self.settings.require)))

    def is_still_wanted(self, check: AnyCheck) -> bool:
        """After a failure, ``versions`` still runs, to tell whether torch itself is the cause.

        The user's checks run together or not at all, since each is a column of their table.
        """
        if self.decided_by is None or check.name == "versions":
            return True
        return isinstance(check, UserCheck) and isinstance(self.decided_by, UserCheck)

    def workers(self) -> Job:
        """The running ranks, launched anew if the last ones were lost."""
        while self.job is None:
            self.job = self.launcher.workers()
            outcomes = self.run_step(":start", _GPU_START_LIMIT if self.settings.on_gpu else _START_LIMIT)
            _require_no_failure(outcomes, "torch did not start")
            if any(facts.get("jit") for facts in self.facts.values()):
                self.time_factor = jit.ALLOWANCE
            self.start_seconds = max(each.seconds for each in outcomes)
            if self.settings.on_gpu:
                outcomes = self.run_step(":initialize", _GPU_START_LIMIT)
                _require_no_failure(outcomes, "torch did not start")
                self.start_seconds += max(each.seconds for each in outcomes)
            if self.warm_up:
                outcomes = self.run_step(":warm_up", _START_LIMIT * self.time_factor, coupled=False)
                if not _all_passed(outcomes):
                    self.warm_up = False  # Relaunch without it: the checks will show which library is broken.
                    self.stop()
        return self.job

    def run_step(self, step: str, limit: float, coupled: bool = True, core: bool = True) -> List[Outcome]:
        """The ranks' outcomes. Raises the gravest Problem that any of them met."""
        outcomes = self.workers().run_step(step, limit, coupled)
        problems = []
        for each in outcomes:
            facts = dict(each.facts or {})
            if "problem" in facts:
                problems.append(Problem(**facts.pop("problem")))
            self.facts.setdefault(each.rank, {}).update(facts)
        # A driver too old for one capability, such as a JIT compiler, still runs all the rest.
        problems = [problem for problem in problems if core or problem.status == "error"]
        if problems:
            raise min(problems, key=lambda problem: ["error", "not-run", "failed"].index(problem.status))
        self.raise_if_compiling(step, outcomes, limit)
        return outcomes

    def raise_if_compiling(self, step: str, outcomes: List[Outcome], limit: float) -> None:
        """Raises an ``error`` if the time ran out while the driver was compiling PTX.

        The steps that load libraries are assumed to be compiling. For a check, the driver must have added
        to its cache lately, so a real hang still fails once there is nothing left to compile.
        """
        failed = [each for each in outcomes if each.status == "failed"]
        only_timeouts = failed and all(each.detail.startswith(TIMED_OUT) for each in failed)
        # An error would hide an earlier failure, and a probe runs only after a failure.
        has_failed = self.core_failed or self.decided_by is not None
        if not only_timeouts or self.time_factor == 1 or has_failed or step == ":probe":
            return
        if step in (":initialize", ":warm_up") or any(self.peers.exchange(jit.compiled_within(limit / 2))):
            name = "the start" if step.startswith(":") else step
            raise Problem(
                "error",
                f"the driver was still compiling PTX for this GPU when {name} ran out of time",
                f"{failed[0].detail}\nRun it again: what the driver has compiled so far is in its cache.",
            )

    def run_check(self, check: Check) -> List[Outcome]:
        if check.distributed and not self.join():
            return self.failed_join
        if check.name == "imports" and self.job is None and not self.settings.on_gpu:
            return self.run_imports(self.settings.timeout or check.timeout)
        self.workers()
        limit = self.settings.timeout or check.timeout * self.time_factor
        with contextlib.ExitStack() as stack:
            if self.project and check.name == "imports":
                stack.enter_context(self.project.unwatched())
            outcomes = self.run_step(check.name, limit, check.distributed, check.core)
        alive = all(each.alive for each in outcomes)
        unsuccessful = any(each.status in ("failed", "victim") for each in outcomes)
        if not alive or (unsuccessful and not _all_passed(self.run_step(":probe", _PROBE_LIMIT))):
            self.stop()
        return outcomes

    def run_imports(self, limit: float) -> List[Outcome]:
        """Without the ranks, which would each load torch only to wait for this check's own processes."""
        self.job = self.launcher.workers(alone=True)
        outcomes = self.job.run_step(":imports", limit, coupled=False)
        self.stop()
        return self.for_all_ranks(outcomes)

    def for_all_ranks(self, outcomes: List[Outcome]) -> List[Outcome]:
        """What ran once on each node counts for all ranks there."""
        offsets = range(self.settings.nproc)
        return [each._replace(rank=each.rank + offset) for each in outcomes for offset in offsets]

    def join(self) -> bool:
        """Form the process group. If that fails, so does every check that needs it, without another wait."""
        if not self.joined and not self.failed_join:
            outcomes = self.run_step(":join", _JOIN_LIMIT * self.time_factor)
            self.joined = _all_passed(outcomes)
            if not self.joined:
                for each in outcomes:
                    status = "victim" if each.status == "passed" else each.status
                    detail = f"no process group: {each.detail or 'another rank could not join'}"
                    self.failed_join.append(each._replace(status=status, detail=detail))
                self.stop()
            elif self.interconnect is None and self.settings.world_size > 1:
                self.interconnect = self.measure_interconnect()
                return self.join()
        return self.joined

    def measure_interconnect(self) -> Dict[str, Any]:
        """Nothing if it fails. The ranks are then launched anew, and the checks will show any fault."""
        outcomes = self.workers().run_step(":measure", _JOIN_LIMIT * self.time_factor, coupled=True)
        if not _all_passed(outcomes):
            log(f"{self.settings.level}: the bandwidth between the ranks could not be measured")
            self.stop()
            return {}
        ranks = [each.facts or {} for each in outcomes]
        transports = {name for each in ranks for name in each["transport"].split(" + ")}
        slowest = min(each["bus_bandwidth"] for each in ranks)
        return {"transport": " + ".join(sorted(transports)), "bus_bandwidth": slowest}

    def shut_down(self) -> None:
        """Requires the ranks to exit cleanly, since a crash at exit would fail every real job."""
        if self.job and not self.core_failed:
            outcomes = self.job.run_step(":exit", _EXIT_LIMIT, coupled=True, goal="code")
            _require_no_failure(outcomes, "a rank did not exit cleanly")
        self.stop()

    def run_user_check(self, check: UserCheck) -> None:
        settings = self.settings
        limit = check.timeout or settings.timeout or _USER_LIMIT
        with Workspace(check, limit) as workspace, contextlib.ExitStack() as cleanup:
            cleanup.callback(self.stop)
            findings = Findings(check, settings, self.peers, workspace.records)
            self.job = self.launcher.user_check(check, workspace)
            outcomes = self.job.wait("pid", _START_LIMIT, coupled=True)
            if _all_passed(outcomes):
                limit += round(self.start_seconds) if settings.on_gpu else 0
                is_decided = findings.training.is_decided if check.steps else None
                outcomes = self.job.wait("code", limit, coupled=True, is_decided=is_decided)
                self.job.kill()  # Nothing is to change the records or KNOWNGOOD_OUT while they are read.
                outcomes = findings.judge(outcomes, self.job)
                self.raise_if_compiling(check.name, outcomes, limit)
            outputs, note = transfer.send(
                check.name, workspace.out, check.out_limit or min(transfer.LIMIT, self.room)
            )
            self.room -= sum(outputs.values())
            if check.observe is not None:
                traces, lost = transfer.send(
                    check.name + transfer.TRACE, workspace.trace, transfer.TRACE_LIMIT
                )
                findings.entry["traces"] = traces
                note = "\n".join(filter(None, [lost and transfer.TRACE_LOST, note]))
        outcomes = [each.noting(note) for each in outcomes]
        if not check.on_every_rank:
            outcomes = self.for_all_ranks(outcomes)
        more = dict(findings.entry, outputs=outputs) if outputs else findings.entry
        self.record(check.name, check.revision, False, outcomes, **more)

    def record(self, name: str, revision: str, core: bool, outcomes: List[Outcome], **more: Any) -> None:
        self.core_failed |= core and not _all_passed(outcomes)
        ranks = [each.as_json() for each in outcomes if each.rank in self.settings.ranks]
        self.runs.append({"name": name, "revision": revision, "core": core, "ranks": ranks, **more})
        if _all_passed(outcomes):
            log(f"{self.settings.level}: {name} passed in {max(each.seconds for each in outcomes):.1f} s")
        for each in outcomes:
            if each.status != "passed":
                log(f"{self.settings.level}: {name} {each.status} on rank {each.rank}: {each.detail}")

    def stop(self) -> None:
        job, self.job, self.joined = self.job, None, False
        if job:
            job.close()


def _in_order(checks: Sequence[Check], users: Sequence[UserCheck], fail_fast: bool) -> List[AnyCheck]:
    """To fail fast, it starts with what an edit or a new version is most likely to break."""
    if not fail_fast:
        return [*checks, *users]
    imports = [check for check in checks if check.name == "imports"]
    return [*imports, *users, *(check for check in checks if check not in imports)]


def _all_passed(outcomes: List[Outcome]) -> bool:
    return all(each.status == "passed" for each in outcomes)


def _require_no_failure(outcomes: List[Outcome], complaint: str) -> None:
    for each in outcomes:
        if each.status == "failed":
            where = f" (rank {each.rank})" if len(outcomes) > 1 else ""
            raise Problem(
                "failed", f"{complaint}{where}: {each.detail}", (each.facts or {}).get("excerpt", "")
            )
