"""From what the nodes hand back to the verdict, with no engine."""

import json

import pytest
from msgspec import structs

from knowngood.core.model import SmokeSettings, UserCheck
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.levels import judge
from knowngood.evidence.record import Attempt, CheckRun, Rank
from knowngood.trials.attempt import after_retry
from knowngood.trials.job import Node, make_job
from knowngood.trials.run import run_trial
from trials.stand_ins import A100, SUBJECT, VERSIONS, ending, machine, report, trial_at

HANG = "timed out after 60 s"


@pytest.fixture
def verdict(tmp_path):
    """Each of ``tries`` is what the nodes of one launch hand back. The last is repeated."""

    def run(level, *tries, on=None, subject=SUBJECT, **settings):
        smoke, trial, run.jobs = SmokeSettings(**settings), trial_at(level, on), []

        def launch(job):
            endings = tries[min(len(run.jobs), len(tries) - 1)]
            run.jobs.append(job)
            gpus = trial.candidates[: job.nproc]
            return [(Node(rank, gpus), each) for rank, each in enumerate(endings)][::-1]

        run.result = run_trial(subject, trial, smoke, tmp_path, tmp_path / "log", launch)
        return judge(run.result, PassCriteria.of(smoke, tmp_path))

    return run


def node(rank, level="multi-node-cpu", **changes):
    return ending(report(level, [rank], 2, **changes))


@pytest.mark.parametrize("level", ["multi-node-cpu", "multi-node-gpu"])
def test_nodes_are_joined_in_order(verdict, level):
    assert verdict(level, [node(0, level), node(1, level)]).status == "passed"
    (attempt,) = verdict.result.attempts
    assert {tuple(rank.rank for rank in check.ranks) for check in attempt.checks} == {(0, 1)}
    assert (verdict.result.host.nodes, verdict.result.host.machines) == (2, 1)


SOUND = report("cpu")


@pytest.mark.parametrize(
    ("broken", "reason"),
    [
        (ending(b""), "no report"),
        (ending(json.dumps(SOUND).encode()[:-1]), "cut short"),
        (ending(b'{"level": "\xff"}'), "damaged"),
        (ending({}), "damaged"),
        (ending(SOUND | {"format": 2}), "format 2"),
        (ending(SOUND | {"level": "gpu"}), "for the level 'gpu'"),
        (ending(SOUND | {"world_size": 2}), "for 2 ranks"),
        (ending(SOUND | {"complete": False}), "not complete"),
        (ending(SOUND | {"checks": []}), "no checks"),
        (ending(SOUND | {"checks": SOUND["checks"][1:]}), "missing from the report"),
        (ending(SOUND | {"checks": SOUND["checks"] * 2}), "twice"),
        (ending(report("cpu", [1])), "for ranks [1]"),
        (ending(report("cpu", [], 1)), "for ranks []"),
        (ending(SOUND, code=139), "exit status of 139"),
        (ending(SOUND, code=1), "exit status of 1"),
        (ending(SOUND, code=137, stopped="the suite hung"), "hung"),
    ],
)
def test_a_flawed_report_fails(verdict, broken, reason):
    found = verdict("cpu", [broken])
    assert found.status == "failed" and reason in found.reason
    assert len(verdict.result.attempts) == 2


@pytest.mark.parametrize(
    ("endings", "status", "reason"),
    [
        ([node(0)], "error", "not one from each"),
        ([node(0), node(0)], "failed", "node 1"),
        ([node(0), ending(b"", 1)], "failed", "node 1: the suite left no report"),
        ([node(0), node(1, versions=VERSIONS | {"torch": "2.0.1"})], "error", "same versions"),
        ([node(0), node(1, checks=report("multi-node-cpu", [1])["checks"][:-1])], "failed", "same checks"),
        ([ending(b"", 1), ending(b"", 137, out_of_memory=True)], "error", "memory"),
    ],
)
def test_one_bad_node_spoils_the_trial(verdict, endings, status, reason):
    found = verdict("multi-node-cpu", endings)
    assert found.status == status and reason in found.reason


@pytest.mark.parametrize(
    ("level", "devices"),
    [
        ("gpu", []),
        ("gpu", [{"rank": 0, "name": "cpu", "sm": None}]),
        ("gpu", [{"rank": 0, "name": A100, "sm": "8.6"}]),
        ("gpu", [{"rank": 0, "name": "NVIDIA A30", "sm": "8.0"}]),
        ("gpu", [{"rank": 1, "name": A100, "sm": "8.0"}]),
        ("cpu", [{"rank": 0, "name": A100, "sm": "8.0"}]),
    ],
)
def test_other_devices_than_those_given_prove_nothing(verdict, level, devices):
    assert verdict(level, [ending(report(level, devices=devices))]).status == "error"


def test_the_report_supplies_a_capability_that_the_driver_withholds(verdict):
    assert verdict("gpu", [ending(report("gpu"))], on=machine(1, sm=None)).status == "passed"
    assert verdict.result.host.sm == "8.0"


def test_a_pass_on_the_retry_is_flaky(verdict):
    assert (
        verdict("cpu", [ending(report("cpu", failing="wrong value"), 1)], [ending(SOUND)]).status == "flaky"
    )


def test_a_capability_is_retried_only_if_required(verdict):
    document = report("cpu")
    capability = next(check for check in document["checks"] if not check["core"])
    capability["ranks"][0]["status"] = "failed"
    assert (verdict("cpu", [ending(document)]).status, len(verdict.jobs)) == ("passed", 1)
    required = verdict("cpu", [ending(document)], require=(capability["name"],))
    assert (required.status, len(verdict.jobs)) == ("failed", 2)


@pytest.mark.parametrize(
    ("detail", "reason"),
    [
        ("OSError: [Errno 28] No space left on device", "disk space"),
        ("CUDA error: all CUDA-capable devices are busy or unavailable", "GPU is busy"),
    ],
)
def test_the_hosts_faults_are_errors_and_are_not_retried(verdict, detail, reason):
    found = verdict("gpu", [ending(report("gpu", failing=detail), 1)])
    assert (found.status, len(verdict.jobs)) == ("error", 1) and reason in found.reason


def test_an_operator_that_asks_for_too_much_memory_has_failed(verdict):
    greedy = report("gpu", failing="CUDA out of memory. Tried to allocate 9000 GiB")
    assert verdict("gpu", [ending(greedy, 1)]).status == "failed"


def two_gpus(failing=None, check="collectives", of=VERSIONS):
    return [ending(report("multi-gpu", [0, 1], failing=failing, check=check, of=of), 1 if failing else 0)]


def test_a_hang_that_needs_peer_to_peer_turned_off_is_the_hosts(verdict):
    found = verdict("multi-gpu", two_gpus(HANG), two_gpus(HANG), two_gpus())
    assert found.status == "error" and "NCCL_P2P_DISABLE=1" in found.reason
    assert [job.env for job in verdict.jobs] == [{}, {}, {"NCCL_P2P_DISABLE": "1"}]
    assert verdict.result.settings.env == {}


@pytest.mark.parametrize(
    ("detail", "env", "launches"),
    [(HANG, (), 3), ("wrong value", (), 2), (HANG, (("NCCL_P2P_DISABLE", "1"),), 2)],
)
def test_other_multi_gpu_failures_stay_failures(verdict, detail, env, launches):
    assert (verdict("multi-gpu", two_gpus(detail), env=env).status, len(verdict.jobs)) == ("failed", launches)


@pytest.mark.parametrize(
    ("links", "env", "last", "status", "launches"),
    [
        (("infiniband",), (), None, "error", 3),
        (("infiniband",), (), "NCCL error: remote process exited", "failed", 3),
        (("infiniband",), (("NCCL_IB_DISABLE", "0"),), None, "failed", 2),
        (("nvlink",), (), None, "failed", 2),
    ],
)
def test_infiniband_is_blamed_only_if_the_level_passes_without_it(
    verdict, links, env, last, status, launches
):
    broken = two_gpus("NCCL WARN Call to ibv_create_cq failed with error Cannot allocate memory")
    found = verdict("multi-gpu", broken, broken, two_gpus(last), on=machine(2, interconnects=links), env=env)
    assert (found.status, len(verdict.jobs)) == (status, launches)
    assert [job.env for job in verdict.jobs[2:]] == [{"NCCL_IB_DISABLE": "1"}] * (launches - 2)
    assert verdict.result.settings.env == dict(env)
    if status == "error":
        assert "passes with NCCL_IB_DISABLE=1" in found.reason and "ulimit -l" in found.excerpt


NEW = VERSIONS | {"torch": "2.7.0", "cuda": "12.6"}
CUMEM_HOST = {"on": machine(2, driver="570.86.10"), "subject": structs.replace(SUBJECT, versions=NEW)}
NCCL_ERROR = "no process group: DistBackendError: NCCL error in: NCCLUtils.cpp:77, unhandled cuda error"
NO_CUMEM, NO_P2P = {"NCCL_CUMEM_HOST_ENABLE": "0"}, {"NCCL_P2P_DISABLE": "1"}


@pytest.mark.parametrize(
    ("details", "status", "diagnoses"),
    [
        ([NCCL_ERROR, NCCL_ERROR, None], "error", [NO_CUMEM]),
        (["no process group: killed by SIGSEGV in all_reduce"] * 2 + [None], "error", [NO_CUMEM]),
        ([HANG, HANG, NCCL_ERROR, None], "error", [NO_P2P, NO_P2P | NO_CUMEM]),
        ([NCCL_ERROR], "failed", [NO_CUMEM]),
        ([HANG], "failed", [NO_P2P]),
        (["wrong value"], "failed", []),
    ],
)
def test_a_pass_with_a_remedy_is_the_hosts_error_and_never_a_pass(verdict, details, status, diagnoses):
    found = verdict("multi-gpu", *(two_gpus(detail, of=NEW) for detail in details), **CUMEM_HOST)
    assert (found.status, [job.env for job in verdict.jobs]) == (status, [{}, {}, *diagnoses])
    assert (verdict.result.settings.env, len(verdict.result.attempts)) == ({}, 2)
    for name, value in diagnoses[-1].items() if status == "error" else ():
        assert f"{name}={value}" in found.reason and f'{name} = "{value}"' in found.excerpt


@pytest.mark.parametrize(
    ("changes", "check", "detail"),
    [
        ({"subject": SUBJECT}, "collectives", NCCL_ERROR),
        ({"on": machine(2, driver="550.54.14")}, "collectives", NCCL_ERROR),
        ({"env": tuple(NO_CUMEM.items())}, "collectives", NCCL_ERROR),
        ({}, "matmul", HANG),
    ],
    ids=["old NCCL", "old driver", "already set", "a check with no NCCL"],
)
def test_no_remedy_is_tried_where_it_cannot_help(verdict, changes, check, detail):
    options = CUMEM_HOST | changes
    found = verdict("multi-gpu", two_gpus(detail, check, options["subject"].versions), **options)
    assert (found.status, len(verdict.jobs)) == ("failed", 2)


def test_ptx_gets_more_time_and_outside_a_container_the_users_own_cache(verdict):
    verdict("gpu", [ending(report("gpu"))])
    (native,) = verdict.jobs
    verdict(
        "gpu", [ending(report("gpu"))], subject=structs.replace(SUBJECT, extensions={"mmcv": ("7.5+PTX",)})
    )
    (compiling,) = verdict.jobs
    assert (compiling.limit, compiling.env) == (5 * native.limit, {})


def test_a_blocked_trial_launches_nothing(verdict):
    assert (verdict("gpu", on=machine(0)).status, verdict.jobs) == ("not-run", [])


def test_a_full_disk_under_the_log_is_an_error(tmp_path):
    (tmp_path / "log").symlink_to("/dev/full")
    result = run_trial(SUBJECT, trial_at("cpu"), SmokeSettings(), tmp_path, tmp_path / "log", list)
    assert result.problem.status == "error" and result.problem.reason.startswith(
        "the disk is full. Free some"
    )


def test_a_script_that_is_edited_meanwhile_proves_nothing(tmp_path):
    script = tmp_path / "mine.py"
    script.write_text("")

    def launch(job):
        script.write_text("edited = True")
        return [(Node(), ending(SOUND))]

    smoke = SmokeSettings(checks=(UserCheck("mine", "mine.py"),))
    result = run_trial(SUBJECT, trial_at("cpu"), smoke, tmp_path, tmp_path / "log", launch)
    assert result.problem.status == "error" and "changed" in result.problem.reason


def test_the_interconnect_is_stored(verdict):
    measured = {"transport": "gloo/TCP", "bus_bandwidth": 0.5}
    verdict("multi-node-cpu", [node(0, interconnect=measured), node(1, interconnect=measured)])
    assert verdict.result.attempts[0].interconnect.bus_bandwidth == 0.5


@pytest.mark.parametrize(
    ("again", "status"),
    [({"b.py::t": "passed"}, "passed"), ({"b.py::t": "skipped"}, "failed"), ({}, "failed")],
)
def test_a_retry_passes_only_if_each_failed_test_does(tmp_path, again, status):
    def attempt(status, tests):
        return Attempt(1, [CheckRun("unit", "1", False, [Rank(0, status)], tests=tests)])

    smoke = SmokeSettings(checks=(UserCheck("unit", pytest=()),))
    failed = dict.fromkeys(["a.py::t[0.5]", "b.py"], "failed")
    job = make_job(SUBJECT, trial_at("cpu"), smoke, tmp_path, {"unit": "1"})
    retry = attempt("passed", {"a.py::t[0.5]": "passed", **again})
    whole = after_retry(attempt("failed", failed), retry, job.repeating(["unit"], {"unit": list(failed)}))
    assert whole.checks[0].ranks[0].status == status
