"""One result: every way in which it can fall short of a pass."""

import pytest
from msgspec.structs import replace

from evidence.lab import CAPABILITY, CORE, ONE_CELL, Lab, edited
from knowngood.core.errors import InputError
from knowngood.core.model import LEVELS, SmokeSettings, UserCheck
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.levels import join, judge, judge_attempt
from knowngood.evidence.record import Attempt, CheckRun, Problem, Rank, RunSettings, Static
from knowngood_smoke import catalogue

REQUIRING = f'{ONE_CELL}[smoke]\nrequire = ["{CAPABILITY}"]\n'
OWN_CHECK = f'{ONE_CELL}[[smoke.check]]\nname = "mine"\nscript = "mine.py"\nfiles = ["data"]\n'


def status(lab, result):
    return judge(result, lab.criteria).status


def settled(result, criteria):
    return join([result], criteria).to_run == []


def with_own_check(folder, extra=""):
    (folder / "data").mkdir()
    (folder / "data" / "config").write_text("a")
    (folder / "mine.py").write_text("print(1)")
    return Lab(folder, OWN_CHECK + extra)


@pytest.mark.parametrize("level", LEVELS)
def test_a_whole_report_passes_and_each_core_check_is_needed(lab, level):
    result = lab.smoke(level)
    assert status(lab, result) == "passed"
    core = [check.name for check in catalogue.applicable(level, result.versions) if check.core]
    assert core
    for name in core:
        assert status(lab, lab.smoke(level, fail=[name])) == "failed"
        assert status(lab, edited(result, name)) == "failed"
        assert status(lab, replace(edited(result, name), suite="older")) == "stale"
        assert status(lab, edited(result, name, revision="older")) == "stale"


@pytest.mark.parametrize(
    "ranks",
    [
        [],
        [(0, "passed")],
        [(1, "passed")],
        [(0, "passed"), (0, "passed")],
        [(0, "passed"), (2, "passed")],
        [(0, "passed"), (1, "passed"), (1, "passed")],
        [(0, "passed"), (1, "passed"), (2, "passed")],
        [(0, "passed"), (1, "skipped")],
        [(0, "passed"), (1, "victim")],
        [(0, "skipped"), (1, "skipped")],
    ],
)
def test_every_rank_must_pass_once(lab, ranks):
    result = lab.smoke("multi-cpu")
    name = next(run.name for run in result.attempts[0].checks if run.core)
    assert status(lab, edited(result, name, ranks=[Rank(*rank) for rank in ranks])) == "failed"
    assert status(lab, edited(result, name, ranks=[Rank(1, "passed"), Rank(0, "passed")])) == "passed"


def test_the_culprit_is_named_and_not_its_victim(lab):
    verdict = judge(lab.smoke("multi-cpu", fail=["gather-order"]), lab.criteria)
    assert verdict.reason == "gather-order failed on rank 1: got 3, expected 4"


def test_a_missing_empty_or_doubled_report_fails(lab):
    result = lab.smoke()
    checks = result.attempts[0].checks
    for attempts in ([], [Attempt(1)], [Attempt(0, checks)], [Attempt(1, [*checks, checks[0]])]):
        assert status(lab, replace(result, attempts=attempts, suite="older")) == "failed"


def test_a_record_cannot_excuse_a_check_by_calling_it_optional(lab):
    assert status(lab, edited(lab.smoke(fail=[CORE]), CORE, core=False)) == "failed"


def test_a_failed_core_check_of_a_newer_suite_counts(lab):
    result = lab.smoke(suite="newer")
    checks = [*result.attempts[0].checks, CheckRun("from-the-future", "1", True, [Rank(0, "failed")])]
    assert status(lab, replace(result, attempts=[Attempt(1, checks)])) == "failed"


@pytest.mark.parametrize(
    ("change", "old_pass", "old_failure"),
    [
        ({}, "passed", "failed"),
        ({"passes_since": 2}, "stale", "failed"),
        ({"failures_since": 2}, "passed", "stale"),
        ({"passes_since": 2, "failures_since": 2}, "stale", "stale"),
    ],
)
def test_a_stricter_check_outdates_passes_and_a_fixed_one_failures(
    lab, revise, change, old_pass, old_failure
):
    good, bad, other = lab.smoke(), lab.smoke(fail=[CORE]), lab.smoke(fail=["matmul"])
    revise(CORE, revision="2", **change)
    assert [status(lab, result) for result in (good, bad, other)] == [old_pass, old_failure, "failed"]


def test_one_rank_is_not_several(lab):
    result = lab.smoke("multi-cpu")
    alone = Attempt(1, [replace(run, ranks=run.ranks[:1]) for run in result.attempts[0].checks])
    assert status(lab, replace(result, attempts=[alone])) == "error"


@pytest.mark.parametrize(
    ("level", "host"),
    [
        ("gpu", {"gpu_count": 0}),
        ("gpu", {"sm": None}),
        ("multi-gpu", {"gpu_count": 1}),
        ("multi-gpu", {"gpu_count": 8}),
        ("multi-node-gpu", {"gpu_count": 1}),
        ("multi-node-gpu", {"nodes": 1}),
        ("multi-node-cpu", {"nodes": 1}),
    ],
)
def test_the_hardware_must_fit_the_level(lab, level, host):
    result = lab.smoke(level)
    assert status(lab, replace(result, host=replace(result.host, **host))) == "error"


def test_two_gpus_are_not_the_four_that_were_asked_for(tmp_path):
    lab = Lab(tmp_path, f"{ONE_CELL}[smoke]\ngpu_count = 4\n")
    assert status(lab, lab.smoke("multi-gpu")) == "error"


def test_cpu_ops_found_in_the_image_fail_a_gpu_level(lab):
    assert status(lab, lab.smoke("gpu", static=Static(mmcv_ops="cpu"))) == "failed"
    assert status(lab, lab.smoke("cpu", static=Static(mmcv_ops="cpu"))) == "passed"


def test_attempts(lab):
    good, bad = lab.smoke().attempts[0], lab.smoke(fail=[CORE]).attempts[0]
    crash, error = (replace(good, problem=Problem(kind, "why")) for kind in ("failed", "error"))
    for attempts, expected in [
        ([bad, good], "flaky"),
        ([crash, good], "flaky"),
        ([bad, bad], "failed"),
        ([good, bad], "failed"),
        ([crash], "failed"),
        ([bad, error], "error"),
        ([error, good], "passed"),
    ]:
        assert status(lab, replace(lab.smoke(), attempts=attempts)) == expected
    for kind in ("failed", "error", "not-run"):
        assert status(lab, replace(lab.smoke(), problem=Problem(kind, "why"))) == kind


def test_a_fresh_attempt_is_never_stale(lab):
    result = edited(lab.smoke(), CORE, revision="older")
    assert judge_attempt(result.attempts[0], "cpu", result.versions, lab.criteria).status == "failed"


@pytest.mark.parametrize(
    ("level", "settings", "expected"),
    [
        ("cpu", RunSettings(env={"NCCL_P2P_DISABLE": "1"}), "stale"),
        ("cpu", RunSettings(timeout=900), "stale"),
        ("multi-gpu", RunSettings(gpu_count=2), "stale"),
        ("multi-cpu", RunSettings(gpu_count=2), "passed"),
    ],
)
def test_other_settings(lab, level, settings, expected):
    assert status(lab, lab.smoke(level, settings=settings)) == expected


def test_a_capability_counts_only_once_it_is_required(lab):
    good, failed = lab.smoke(), lab.smoke(fail=[CAPABILITY])
    skipped = edited(good, CAPABILITY, ranks=[Rank(0, "skipped", "no kernel")])
    absent, revised = edited(good, CAPABILITY), edited(good, CAPABILITY, revision="older")
    results = (good, failed, skipped, absent, revised)
    assert {status(lab, result) for result in results} == {"passed"}
    assert [settled(result, lab.criteria) for result in results] == [True, True, True, False, False]
    lab.write(REQUIRING)
    assert [status(lab, result) for result in results] == ["passed", "failed", "failed", "failed", "stale"]


def test_a_required_check_that_no_level_can_run_fails_the_cell(tmp_path):
    lab = Lab(tmp_path, f'{ONE_CELL}[smoke]\nrequire = ["mmseg-dataset-order"]\n')
    row = lab.add(lab.smoke())
    assert (row.status, row.levels["cpu"]) == ("failed", "failed")
    assert "mmseg-dataset-order cannot run with these versions" in row.reason


def test_a_required_check_of_another_level_does_not_fail_this_one(lab):
    versions = lab.smoke().versions
    several, one = (
        {check.name for check in catalogue.applicable(at, versions)} for at in ("multi-gpu", "cpu")
    )
    lab.write(f'{ONE_CELL}[smoke]\nrequire = ["{min(several - one)}"]\n')
    assert status(lab, lab.smoke()) == "passed"


def test_unknown_or_clashing_names_are_refused_with_their_line(lab):
    for table, words in [
        ('[smoke]\nrequire = ["index-reduce"]', "unknown check 'index-reduce'"),
        (f'[[smoke.check]]\nname = "{CORE}"\ncommand = "true"', "is the name of a built-in check"),
    ]:
        with pytest.raises(InputError, match=rf"matrix.toml:\d+: .*{words}"):
            lab.write(f"{ONE_CELL}{table}\n")


def test_a_check_whose_file_has_gone_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"gone\.py"):
        PassCriteria.of(SmokeSettings(checks=(UserCheck("mine", script="gone.py"),)), tmp_path)


@pytest.mark.parametrize("changed", ["mine.py", "data/config", "data/new"])
def test_a_change_to_the_files_of_a_users_check_is_stale(tmp_path, changed):
    lab = with_own_check(tmp_path)
    result = lab.smoke()
    assert status(lab, lab.smoke(fail=["mine"])) == "failed"
    (tmp_path / "data" / "__pycache__").mkdir()
    (tmp_path / "data" / "__pycache__" / "x.pyc").write_text("x")
    lab.write(OWN_CHECK)
    assert status(lab, result) == "passed"
    (tmp_path / changed).write_text("print(2)")
    lab.write(OWN_CHECK)
    assert status(lab, result) == "stale"


def test_a_users_check_is_the_same_in_another_checkout_and_not_with_other_arguments(tmp_path):
    for name in "abc":
        (tmp_path / name).mkdir()
    a, b = with_own_check(tmp_path / "a"), with_own_check(tmp_path / "b")
    c = with_own_check(tmp_path / "c", 'args = ["--fast"]\n')
    assert a.criteria.revisions == b.criteria.revisions != c.criteria.revisions


def test_a_new_users_check_is_stale_unless_it_is_optional(tmp_path):
    lab = with_own_check(tmp_path)
    before = edited(lab.smoke(), "mine")
    assert status(lab, before) == "stale"
    lab.write(f"{OWN_CHECK}required = false\n")
    assert status(lab, before) == "passed"
    assert not settled(before, lab.criteria)


@pytest.mark.parametrize("ids", ["ab", "ba"])
def test_of_a_failure_and_a_flake_at_the_same_time_the_failure_counts(lab, ids):
    failed, flaky = lab.smoke(fail=[CORE], id=ids[0]), lab.flaky(id=ids[1])
    assert lab.add(failed, replace(flaky, time=failed.time)).status == "failed"
