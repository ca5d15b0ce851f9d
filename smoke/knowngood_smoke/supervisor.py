"""Runs one level: launches the ranks, gives them one check at a time, and relaunches after a disaster.

It never imports torch, so nothing that a check does can reach it. Every node runs this same code in step.
"""

import os
from typing import Any, Dict, List, Optional

from knowngood_smoke import jit, static, versions
from knowngood_smoke.catalogue import Check, applicable, suite_hash
from knowngood_smoke.job import Job
from knowngood_smoke.launch import Launcher
from knowngood_smoke.outcomes import TIMED_OUT, Outcome, Problem
from knowngood_smoke.output import log
from knowngood_smoke.peers import Peers
from knowngood_smoke.settings import Settings, UserCheck

FORMAT = 1
Report = Dict[str, Any]

_START_LIMIT = 300
_JOIN_LIMIT = 90
_EXIT_LIMIT = 60
_PROBE_LIMIT = 10
_USER_LIMIT = 600
_GPU_START_LIMIT = 1500


def run_level(settings: Settings) -> Report:
    os.environ["KNOWNGOOD_TIMEOUT"] = str(settings.timeout or "")  # For checks that keep their own time.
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
        self.allowance = 1
        self.facts: Dict[int, Dict[str, Any]] = {}
        self.runs: List[Dict[str, Any]] = []
        self.core_failed = False

    def run(self) -> Report:
        settings, problem = self.settings, None
        try:
            self.run_checks()
        except Problem as raised:
            problem = raised
        except OSError as error:
            problem = Problem("error", f"the suite cannot work here: {error}")
        finally:
            self.stop()
            self.peers.close()
        if problem:
            log(f"{settings.level}: {problem.status}: {problem.reason}")
        own = [(rank, self.facts.get(rank, {})) for rank in settings.ranks]
        return {
            "format": FORMAT,
            "level": settings.level,
            "world_size": settings.world_size,
            "versions": self.installed,
            "devices": [{"rank": rank, "name": it["name"], "sm": it["sm"]} for rank, it in own if "sm" in it],
            "static": static.facts(own[0][1].get("declared")),
            "checks": self.runs,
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
        names = [check.name for check in checks] + [check.name for check in users]
        agendas = self.peers.exchange([suite_hash(), settings.level, settings.nnodes, settings.nproc, names])
        if any(agenda != agendas[0] for agenda in agendas):
            raise Problem("error", "the nodes differ in their suite, options or packages")
        if not all(self.peers.exchange("torch" in self.installed)):
            raise Problem("failed", "torch is not installed")
        if not names:
            raise Problem("not-run", f"none of the chosen checks applies at {settings.level}")

        if checks or settings.on_gpu:
            self.workers()  # Even for a user's check alone: it is they who find out if the GPU can be used.
        for check in checks:
            self.record(check.name, check.revision, check.core, self.run_check(check))
        self.dismiss()
        for user in users:
            self.record(user.name, user.revision, False, self.run_user_check(user))

    def workers(self) -> Job:
        """The running ranks, launched anew if the last ones were lost."""
        while self.job is None:
            self.job = self.launcher.workers()
            outcomes = self.order(":start", _GPU_START_LIMIT if self.settings.on_gpu else _START_LIMIT)
            _demand(outcomes, "torch did not start")
            if any(facts.get("jit") for facts in self.facts.values()):
                self.allowance = jit.ALLOWANCE
            self.start_seconds = max(each.seconds for each in outcomes)
            if self.settings.on_gpu:
                outcomes = self.order(":claim", _GPU_START_LIMIT)
                _demand(outcomes, "torch did not start")
                self.start_seconds += max(each.seconds for each in outcomes)
            if self.warm_up and not _all_passed(self.order(":warm_up", _START_LIMIT * self.allowance, False)):
                self.warm_up = False  # The checks will show which library it was.
                self.stop()
        return self.job

    def order(self, order: str, limit: float, coupled: bool = True, core: bool = True) -> List[Outcome]:
        outcomes = self.workers().order(order, limit, coupled)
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
        self.excuse_compiling(order, outcomes, limit)
        return outcomes

    def excuse_compiling(self, step: str, outcomes: List[Outcome], limit: float) -> None:
        """Raises an ``error`` if the time ran out while the driver was compiling PTX.

        The steps that load libraries do little else. A check must show it by new code in the driver's
        cache, so that a real hang still fails, at the latest when all has been compiled.
        """
        failed = [each for each in outcomes if each.status == "failed"]
        only_late = failed and all(each.detail.startswith(TIMED_OUT) for each in failed)
        # A failure that has already been seen is not to be hidden. Only a failure leads to a probe.
        if not only_late or self.allowance == 1 or self.core_failed or step == ":probe":
            return
        if step in (":claim", ":warm_up") or any(self.peers.exchange(jit.compiled_within(limit / 2))):
            name = "the start" if step.startswith(":") else step
            raise Problem(
                "error",
                f"the driver was still compiling PTX for this GPU when {name} ran out of time",
                f"{failed[0].detail}\nRun it again: what the driver has compiled so far is in its cache.",
            )

    def run_check(self, check: Check) -> List[Outcome]:
        if check.distributed and not self.join():
            return self.failed_join
        self.workers()
        limit = self.settings.timeout or check.timeout * self.allowance
        outcomes = self.order(check.name, limit, check.distributed, check.core)
        alive = all(each.alive for each in outcomes)
        troubled = any(each.status in ("failed", "victim") for each in outcomes)
        if not alive or (troubled and not _all_passed(self.order(":probe", _PROBE_LIMIT))):
            self.stop()
        return outcomes

    def join(self) -> bool:
        """Form the process group. If that fails, so does every check that needs it, without another wait."""
        if not self.joined and not self.failed_join:
            outcomes = self.order(":join", _JOIN_LIMIT * self.allowance)
            self.joined = _all_passed(outcomes)
            if not self.joined:
                self.failed_join = [
                    each._replace(status="victim" if each.status == "passed" else each.status)._replace(
                        detail=f"no process group: {each.detail or 'another rank could not join'}"
                    )
                    for each in outcomes
                ]
                self.stop()
        return self.joined

    def dismiss(self) -> None:
        """A crash at exit fails every job that the environment runs, so the ranks must end well too."""
        if self.job and not self.core_failed:
            _demand(
                self.job.order(":exit", _EXIT_LIMIT, coupled=True, goal="code"), "a rank did not exit cleanly"
            )
        self.stop()

    def run_user_check(self, check: UserCheck) -> List[Outcome]:
        settings = self.settings
        limit = check.timeout or settings.timeout or _USER_LIMIT
        self.job = self.launcher.user_check(check)
        outcomes = self.job.wait("pid", _START_LIMIT, coupled=True)
        if _all_passed(outcomes):
            limit += round(self.start_seconds) if settings.on_gpu else 0
            outcomes = self.job.wait("code", limit, True)
            self.excuse_compiling(check.name, outcomes, limit)
        self.stop()
        if check.script:
            return outcomes
        return [
            each._replace(rank=each.rank + offset) for each in outcomes for offset in range(settings.nproc)
        ]

    def record(self, name: str, revision: str, core: bool, outcomes: List[Outcome]) -> None:
        self.core_failed |= core and not _all_passed(outcomes)
        ranks = [each.as_json() for each in outcomes if each.rank in self.settings.ranks]
        self.runs.append({"name": name, "revision": revision, "core": core, "ranks": ranks})
        if _all_passed(outcomes):
            log(f"{self.settings.level}: {name} passed in {max(each.seconds for each in outcomes):.1f} s")
        for each in outcomes:
            if each.status != "passed":
                log(f"{self.settings.level}: {name} {each.status} on rank {each.rank}: {each.detail}")

    def stop(self) -> None:
        job, self.job, self.joined = self.job, None, False
        if job:
            job.close()


def _all_passed(outcomes: List[Outcome]) -> bool:
    return all(each.status == "passed" for each in outcomes)


def _demand(outcomes: List[Outcome], complaint: str) -> None:
    for each in outcomes:
        if each.status == "failed":
            where = f" (rank {each.rank})" if len(outcomes) > 1 else ""
            raise Problem(
                "failed", f"{complaint}{where}: {each.detail}", (each.facts or {}).get("excerpt", "")
            )
