"""Joins the reports of a job's nodes into one attempt. Whatever is missing or out of place is a problem."""

import re
import signal
from collections.abc import Sequence

import msgspec
from msgspec import Struct, structs

from knowngood.core.model import is_gpu_level, suite_level
from knowngood.core.redact import hide
from knowngood.evidence.carry import Offer
from knowngood.evidence.outcomes import joined_tests
from knowngood.evidence.record import Attempt, CheckRun, Interconnect, Problem, ProjectReach, Static
from knowngood.trials.job import Job, Node
from knowngood.trials.nvidia import Gpu
from knowngood.trials.output import PEER_ENDED, NodeOutput
from knowngood_smoke import transfer

FORMAT = 1
OUT_OF_MEMORY = "the container was killed for lack of memory"

_FROM_OUTSIDE = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)


class Device(Struct, frozen=True):
    rank: int
    name: str | None = None
    sm: str | None = None


class ReportedRun(CheckRun, frozen=True):
    """A check in a node's report, with what the host needs and does not store."""

    one_process: bool = False
    """It would have passed, but it started no ranks at a level that has several."""
    all_tests_ran: bool = False
    outputs: dict[str, int] = msgspec.field(default_factory=dict)
    """The size of each file of ``KNOWNGOOD_OUT`` that was sent."""
    traces: dict[str, int] = msgspec.field(default_factory=dict)
    """The same for the traces of a comparison's run."""


class Report(Struct, frozen=True, kw_only=True):
    format: int
    level: str
    world_size: int
    versions: dict[str, str]
    installed: dict[str, str] = {}
    devices: list[Device]
    static: Static | None = None
    interconnect: Interconnect | None = None
    checks: list[ReportedRun]
    unreached: list[str] = []
    project: ProjectReach | None = None
    carried: bool = False
    """It has accepted ``Job.offer``, and so left those checks out."""
    problem: Problem | None
    complete: bool


class Joined(Struct, frozen=True):
    attempt: Attempt
    versions: dict[str, str] = {}
    static: Static | None = None
    sm: str | None = None
    installed: dict[str, str] = {}
    failed_tests: dict[str, list[str]] = {}
    """For each pytest check that ran to its end, the tests that failed, by their ids with nothing hidden."""
    kept: dict[str, dict[str, bytes]] = {}
    """For each check, its files of ``KNOWNGOOD_OUT``. Those of further nodes lie under ``node<rank>/``."""


def read_report(job: Job, node: Node, output: NodeOutput) -> Report | Problem:
    """One node's report, or why there is none to believe."""

    def failed(reason: str) -> Problem:
        return Problem("failed", reason, output.excerpt)

    code = output.exit.code
    if output.exit.stopped:
        return failed(output.exit.stopped)
    for number in _FROM_OUTSIDE:
        if code in (128 + number, -number):
            return Problem("error", f"the suite was stopped from outside, by {number.name}", output.excerpt)
    if not output.last_line.startswith(b"{"):
        return failed(f"the suite left no report (exit status {code})")
    try:
        report = msgspec.json.decode(transfer.unpack(output.last_line), type=Report)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        return failed(f"the suite's report is cut short or damaged: {error}")
    if flaw := _flaw(report, job, node, code):
        return failed(f"the suite's report {flaw}")
    if not report.problem and (wrong := _wrong_devices(report.devices, job, node)):
        return Problem("error", wrong)
    return report


def _ranks(job: Job, node: Node) -> list[int]:
    return list(range(node.rank * job.nproc, (node.rank + 1) * job.nproc))


def _flaw(report: Report, job: Job, node: Node, code: int) -> str | None:
    """What is wrong with the report, as the end of a sentence."""
    if report.format != FORMAT:
        return f"has format {report.format}, not {FORMAT}"
    if report.level != suite_level(job.level):
        return f"is for the level {report.level[:40]!r}, not {job.level}"
    if report.world_size != job.world_size:
        return f"is for {report.world_size} ranks, not {job.world_size}"
    if report.problem:
        return None
    if not report.complete:
        return "is not complete"
    if not report.checks and not report.carried:
        return "holds no checks"
    if len({check.name for check in report.checks}) != len(report.checks):
        return "holds a check twice"
    for check in report.checks:
        if (ranks := sorted(rank.rank for rank in check.ranks)) != _ranks(job, node):
            return f"has {check.name} for ranks {ranks[:16]}, not {_ranks(job, node)}"
    has_failure = any(
        rank.status != "passed" for check in report.checks if check.core for rank in check.ranks
    )
    if code not in ((0, 1) if has_failure else (0,)):
        return f"does not explain its exit status of {code}"
    return None


def _is_same(device: Device, gpu: Gpu) -> bool:
    """torch and nvidia-smi word a name differently, so the words of one need only be among the other's."""
    one, other = (
        set(re.findall(r"\w+", name.lower())) - {"nvidia"} for name in (device.name or "", gpu.name)
    )
    return bool(device.sm and one) and gpu.sm in (None, device.sm) and (one <= other or other <= one)


def _wrong_devices(devices: Sequence[Device], job: Job, node: Node) -> str | None:
    if not is_gpu_level(job.level):
        return f"the suite used a GPU at the level {job.level}" if any(each.sm for each in devices) else None
    devices = sorted(devices, key=lambda each: each.rank)
    if [each.rank for each in devices] != _ranks(job, node) or len(devices) != len(node.gpus):
        return "the suite did not name one GPU for each rank"
    for device, gpu in zip(devices, node.gpus, strict=True):
        if not _is_same(device, gpu):
            return (
                f"rank {device.rank} was given {gpu.name} ({gpu.sm}) and ran on {device.name} ({device.sm})"
            )
    return None


def join(job: Job, parts: Sequence[tuple[Node, NodeOutput]]) -> Joined:
    """The attempt that these nodes made together. They may come in any order."""
    parts = sorted(parts, key=lambda part: part[0].rank)
    if [node.rank for node, _ in parts] != list(range(job.nodes)):
        lost = Problem("error", f"{len(parts)} reports came back, and not one from each of {job.nodes} nodes")
        return Joined(Attempt(job.world_size, problem=lost))

    reports, problems = [], []
    kept: dict[str, dict[str, bytes]] = {}
    for node, output in parts:
        read = read_report(job, node, output)
        if isinstance(read, Report):
            reports.append(read)
            own = {check["name"] for check in job.user_checks}  # A name becomes a folder's.
            for run in (run for run in read.checks if run.name in own):
                for name, sizes in ((run.name, run.outputs), (run.name + transfer.TRACE, run.traces)):
                    if sizes or name == run.name:
                        kept[name] = kept.get(name, {}) | _whole_files(name, sizes, node, output)
        if problem := (read.problem if isinstance(read, Report) else read):
            # The host's fault comes first, and a node that was only a victim last.
            order = (["error", "not-run", "failed"].index(problem.status), problem.reason == PEER_ENDED)
            where = f"node {node.rank}: " if job.nodes > 1 and problem.status != "not-run" else ""
            said = Problem(problem.status, where + hide(problem.reason), hide(problem.excerpt))
            problems.append((order, said))
    problem = min(problems, key=lambda each: each[0])[1] if problems else _disagreement(reports)

    runs: dict[str, list[ReportedRun]] = {}
    for run in (run for report in reports for run in report.checks):
        runs.setdefault(run.name, []).append(run)
    checks = [_merge(job, parts) for parts in runs.values()]
    has_failure = problem or any(
        rank.status in ("failed", "victim") for check in checks for rank in check.ranks
    )
    if has_failure and any(output.exit.out_of_memory for _, output in parts):
        problem = Problem("error", OUT_OF_MEMORY, problem.excerpt if problem else "")
    # A start check is skipped if it needs what this level lacks, such as a GPU. That is no fault of the cell.
    starts = {check["name"] for check in job.user_checks if "start" in check}
    unable = {
        run.name: Problem("not-run", run.ranks[0].detail)
        for run in checks
        if run.name in starts and {rank.status for rank in run.ranks} == {"skipped"}
    }
    checks = [run for run in checks if run.name not in unable]
    attempt = Attempt(
        job.world_size, checks, problem, job.not_run | unable, reports[0].interconnect if reports else None
    )
    if not reports:
        return Joined(attempt)
    first = reports[0]
    if has_failure:  # Without one, nothing excuses a check that is missing.
        attempt = structs.replace(attempt, unreached=[name for name in first.unreached if name not in runs])
    attempt, static = structs.replace(attempt, project=_project(reports)), first.static
    if job.offer and not problem and all(it.carried for it in reports):
        attempt, static = _with_offer(attempt, job.offer, job.only), job.offer.static
    sm = first.devices[0].sm if first.devices else None
    failed_tests = {
        name: [test for test, found in joined_tests(it.tests for it in each).items() if found == "failed"]
        for name, each in runs.items()
        if all(it.all_tests_ran for it in each)
    }
    return Joined(attempt, first.versions, static, sm, first.installed, failed_tests, kept)


def _project(reports: Sequence[Report]) -> ProjectReach | None:
    """What the checks could reach on any node."""
    found = [report.project for report in reports if report.project]
    if len(found) != len(reports) or len({each.digest for each in found}) != 1:
        return None
    return max(found, key=lambda each: each.reached is not None)


def _with_offer(attempt: Attempt, offer: Offer, only: Sequence[str] | None) -> Attempt:
    """The attempt with the runs from before the edit, if it has found the project that they hold for."""
    if attempt.project != ProjectReach(offer.digest):
        return attempt
    ran = {run.name for run in attempt.checks}
    runs = {it.name: it for it in offer.runs if it.name not in ran and (only is None or it.name in only)}
    origins = (
        structs.replace(it, checks=[name for name in it.checks if name in runs]) for it in offer.origins
    )
    return structs.replace(
        attempt,
        checks=[*attempt.checks, *runs.values()],
        interconnect=offer.interconnect if runs else None,
        carried=[origin for origin in origins if origin.checks],
    )


def _whole_files(name: str, sizes: dict[str, int], node: Node, output: NodeOutput) -> dict[str, bytes]:
    files, folder = output.kept.get(name, {}), f"node{node.rank}/" if node.rank else ""
    return {folder + path: data for path, data in files.items() if sizes.get(path) == len(data)}


def _disagreement(reports: Sequence[Report]) -> Problem | None:
    if any(report.versions != reports[0].versions for report in reports):
        return Problem("error", "the nodes did not run the same versions")
    ran = {frozenset((run.name, run.revision, run.core) for run in report.checks) for report in reports}
    if len(ran) > 1:
        return Problem("failed", "the nodes did not run the same checks")
    return None


def _merge(job: Job, parts: Sequence[ReportedRun]) -> CheckRun:
    """One check, from each node's part of it."""
    ranks = [
        structs.replace(rank, status="passed", detail="")
        if run.one_process and rank.status == "skipped"
        else structs.replace(rank, detail=hide(rank.detail))
        for run in parts
        for rank in run.ranks
    ]
    tests = joined_tests({hide(name): found} for run in parts for name, found in (run.tests or {}).items())
    first, several_ranks = parts[0], None
    own = next((check for check in job.user_checks if check["name"] == first.name), None)
    if own and job.world_size > 1:
        several_ranks = not ("start" in own or "pytest" in own or any(run.one_process for run in parts))
    ranks.sort(key=lambda each: each.rank)
    return CheckRun(
        first.name, first.revision, first.core, ranks, first.measures, tests or None, several_ranks
    )


def after_retry(first: Attempt, retry: Attempt, job: Job) -> Attempt:
    """A retry of only some checks and tests, made whole with the rest of the first try."""
    names = job.only or ()
    tests = {check["name"]: check["only_tests"] for check in job.user_checks if "only_tests" in check}
    again = {run.name: run for run in retry.checks if run.name in names}

    def whole(run: CheckRun) -> CheckRun:
        new = again.get(run.name, run)
        if run.name not in tests:
            return new
        passed = [test for test, found in (new.tests or {}).items() if found == "passed"]
        # A file or a folder has an id too. A test that is skipped now, or has a random id, has not passed.
        is_mended = all(
            any(map(re.compile(rf"{re.escape(it)}($|::|/)").match, passed)) for it in tests[run.name]
        )
        # The first try's detail counts the failures among all tests, and not among those repeated.
        ranks = new.ranks if is_mended and "failed" not in (new.tests or {}).values() else run.ranks
        return structs.replace(run, ranks=ranks, tests=(run.tests or {}) | (new.tests or {}))

    ran = {run.name for run in first.checks}
    return structs.replace(
        retry,
        checks=[*map(whole, first.checks), *(run for name, run in again.items() if name not in ran)],
        not_run=first.not_run | retry.not_run,
        interconnect=retry.interconnect or first.interconnect,
        carried=first.carried,
        repeated=[name for name in names if name not in retry.unreached],
        unreached=[name for name in retry.unreached if name not in ran],
    )
