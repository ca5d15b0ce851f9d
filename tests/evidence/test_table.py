"""A cell's results together: which count, and what they add up to."""

import shutil

import pytest
from msgspec.structs import replace

from evidence.lab import A100, CAPABILITY, CORE, DIGEST, H100, ONE_CELL, V100, Lab, build_table, edited
from knowngood.core.model import LEVELS
from knowngood.evidence.record import Problem, RunSettings

ERROR = Problem("error", "the disk is full")
NOT_RUN = Problem("not-run", "no GPU on this host")


def evidence(row):
    return [(item.level, item.sm, item.status) for item in row.evidence]


def test_no_results(lab):
    row = lab.add()
    assert (row.status, row.reason, row.image) == ("not-run", "not tested yet", None)
    assert row.levels == dict.fromkeys(LEVELS, "not-run")


def test_a_cuda_cell_is_cpu_only_until_it_passes_on_a_gpu(lab):
    row = lab.add(
        lab.build(), lab.smoke(), lab.smoke("multi-cpu"), lab.smoke("gpu", (None, None), problem=NOT_RUN)
    )
    assert row.status == "cpu-only"
    assert "no GPU on this host" in row.reason
    assert evidence(row) == [("cpu", None, "passed"), ("multi-cpu", None, "passed")]
    row = lab.add(lab.smoke("gpu"))
    assert (row.status, row.reason) == ("passed", None)
    assert [level for level in LEVELS if row.levels[level] == "passed"] == ["cpu", "multi-cpu", "gpu"]


def test_a_cpu_build_passes_on_cpu_and_never_on_a_gpu(tmp_path):
    lab = Lab(tmp_path, ONE_CELL.replace("12.1", "cpu"))
    row = lab.add(lab.smoke(), lab.smoke("gpu"))
    assert (row.status, row.levels["gpu"]) == ("passed", "not-run")


def test_cpu_ops_never_pass_a_gpu_level(tmp_path):
    lab = Lab(tmp_path, f'{ONE_CELL}mmcv = "2.1.0"\nmmcv_ops = "cpu"\n')
    row = lab.add(lab.smoke(), lab.smoke("gpu"))
    assert (row.status, row.levels["gpu"], row.mmcv_ops) == ("cpu-only", "not-run", "cpu")


def test_the_newest_verdict_of_a_host_counts_and_no_error_or_push_hides_it(lab):
    def quiet():
        return lab.smoke(problem=ERROR), lab.smoke(problem=NOT_RUN), lab.build(problem="error"), lab.push()

    assert lab.add(lab.smoke(problem=ERROR)).status == "error"
    assert lab.add(lab.smoke()).status == "cpu-only"
    assert lab.add(*quiet()).status == "cpu-only"
    assert lab.add(lab.smoke(fail=[CORE])).status == "failed"
    assert lab.add(*quiet()).status == "failed"
    assert lab.add(lab.smoke()).status == "cpu-only"
    assert lab.add(lab.flaky()).status == "flaky"


def test_an_error_from_before_the_gpu_could_be_seen_does_not_stay(lab):
    assert lab.add(lab.smoke("gpu", (None, None), problem=ERROR)).status == "error"
    assert lab.add(lab.smoke("gpu"), lab.smoke("gpu", (None, None), problem=ERROR)).status == "passed"
    assert lab.add(lab.smoke("gpu", H100, problem=ERROR)).status == "error"


def test_a_tie_in_time_goes_to_the_failure(lab):
    failed = lab.smoke(fail=[CORE])
    assert lab.add(failed, lab.smoke(time=failed.time)).status == "failed"


def test_a_pass_on_one_gpu_does_not_hide_a_failure_on_another(lab):
    row = lab.add(lab.smoke("gpu", H100, fail=[CORE]), lab.smoke("gpu", V100))
    assert (row.status, row.levels["gpu"]) == ("failed", "failed")
    assert evidence(row) == [("gpu", "7.0", "passed"), ("gpu", "9.0", "failed")]
    assert H100[0] in row.reason
    assert {check.sm: check.status for check in row.checks if check.name == CORE} == {
        "7.0": "passed",
        "9.0": "failed",
    }


def test_a_pass_on_one_host_does_not_hide_a_failure_on_another(lab):
    row = lab.add(lab.smoke(host="a", fail=[CORE]), lab.smoke(host="b"), lab.smoke(host="c"))
    assert row.status == "failed"
    assert evidence(row) == [("cpu", None, "failed"), ("cpu", None, "passed")]
    assert lab.add(lab.smoke(host="a")).status == "cpu-only"


def test_a_capability_has_passed_only_if_it_did_on_every_host_and_try(lab):
    def capability(*results):
        checks = build_table(lab.plan, results).cells[0].checks
        return [check.status for check in checks if check.name == CAPABILITY]

    good, bad = lab.smoke(), lab.smoke(host="b", fail=[CAPABILITY])
    assert capability(good) == ["passed"]
    assert capability(good, bad) == ["failed"]
    assert capability(good, edited(bad, CAPABILITY)) == ["skipped"]
    assert capability(edited(good, CAPABILITY, revision="99")) == []
    assert capability(replace(good, attempts=bad.attempts + good.attempts)) == ["failed"]


def test_another_environment_is_stale_until_it_comes_back(lab):
    lab.add(lab.build(), lab.smoke(), lab.smoke("gpu", fail=[CORE]), lab.smoke("multi-cpu", problem=ERROR))
    lab.render(sha256="1" * 64)
    row = lab.add()
    assert (row.status, row.image, row.checks) == ("stale", None, [])
    assert [row.levels[level] for level in ("cpu", "gpu", "multi-cpu")] == ["stale", "stale", "not-run"]
    lab.render()
    assert lab.add().levels["cpu"] == "passed"


def test_a_changed_spec_or_a_missing_recipe_is_stale(lab):
    lab.add(lab.smoke())
    changed = replace(lab.plan, cells=(replace(lab.cell, base_image="ubuntu:22.04"),))
    assert build_table(changed, lab.results).cells[0].status == "stale"
    shutil.rmtree(lab.plan.recipes_dir)
    assert lab.add().status == "stale"
    assert lab.add(lab.smoke(recipe=None)).levels["cpu"] == "error"


def test_a_rebuild_adds_an_image_and_gives_it_none_of_the_proof(lab):
    lab.add(lab.build(), lab.smoke(), lab.smoke("gpu", host="other"), lab.push())
    lab.render(dockerfile="FROM scratch\n# a comment\n")
    row = lab.add(lab.build(content="c2"))
    assert (row.status, row.image) == ("passed", DIGEST)
    assert {item.content for item in row.evidence} == {"c1"}
    row = lab.add(lab.smoke(content="c2"))
    assert (row.status, row.image, row.recipe) == ("passed", DIGEST, lab.results[0].recipe)
    assert [(item.level, item.content) for item in row.evidence] == [
        ("cpu", "c1"),
        ("cpu", "c2"),
        ("gpu", "c1"),
    ]


def test_a_failed_rebuild_leaves_a_pushed_image_its_proof_and_is_noted(lab):
    row = lab.add(lab.build(), lab.smoke("gpu"), lab.push(), lab.build(problem="failed"))
    assert (row.status, row.image) == ("passed", DIGEST)
    assert "but a build failed" in row.notes[-1]


def test_each_host_keeps_the_image_that_it_built(lab):
    lab.add(lab.build("a"), lab.smoke(host="a"), lab.push())
    row = lab.add(lab.build("b", content="c2"), lab.smoke("gpu", host="b", content="c2"))
    assert [(item.status, item.image) for item in row.evidence] == [
        ("passed", DIGEST),
        ("passed", f"knowngood:{row.id}-c2"),
    ]


def test_a_later_build_failure_takes_the_passes_away_until_it_builds_again(lab):
    lab.add(lab.build(), lab.smoke(), lab.smoke("gpu"))
    row = lab.add(lab.build(problem="failed"), lab.build(problem="error"))
    assert (row.status, row.image) == ("failed", None)
    assert "passed" not in {*row.levels.values(), *(item.status for item in row.evidence)}
    row = lab.add(lab.build("other"))
    assert row.status == "passed"
    assert "the build failed on another host" in row.notes[-1]


@pytest.mark.parametrize("kind", ["failed", "error", "not-run"])
def test_a_lock_problem_holds_for_its_inputs_until_there_is_a_recipe(lab, kind):
    shutil.rmtree(lab.plan.recipes_dir)
    problem = {"content": None, "problem": Problem(kind, "why")}
    assert lab.add(lab.record("lock", inputs="others", **problem)).reason == "not tested yet"
    row = lab.add(lab.record("lock", **problem))
    assert (row.status, row.reason) == (kind, "why")
    lab.render()
    assert lab.add().reason == "not tested yet"


def test_an_error_on_a_new_recipe_is_shown_over_stale_evidence(lab):
    lab.add(lab.smoke())
    lab.render(sha256="1" * 64)
    row = lab.add(lab.build(problem="error"))
    assert (row.status, row.levels["cpu"]) == ("error", "stale")


def test_evidence_under_todays_settings_is_not_hidden_by_a_newer_experiment(lab):
    experiment = lab.smoke(settings=RunSettings(env={"A": "1"}))
    assert lab.add(experiment).status == "stale"
    assert lab.add(lab.smoke(), lab.smoke(settings=experiment.settings)).status == "cpu-only"


@pytest.mark.parametrize("versions", [{"torchvision": None}, {"torch": "2.1.0"}, {"python": "3.1.0"}])
def test_a_result_for_other_versions_is_no_pass(lab, versions):
    merged = {name: version for name, version in {**lab.smoke().versions, **versions}.items() if version}
    assert lab.add(lab.smoke(versions=merged)).status == "stale"


def test_an_unknown_cuda_is_taken_from_the_results(tmp_path):
    lab = Lab(tmp_path, '[[matrix]]\npython = "3.12"\ntorch = "9.0.0"\n')
    assert lab.cell.cuda is None
    row = lab.add(lab.smoke(versions={**lab.build().versions, "cuda": "14.0", "torchvision": "7.0.0"}))
    assert (row.status, row.cuda, row.torchvision) == ("cpu-only", "14.0", "7.0.0")


def test_nodes_on_one_machine_are_simulated(lab):
    real = lab.smoke("multi-node-gpu", A100)
    row = lab.add(lab.smoke("multi-node-cpu"), replace(real, host=replace(real.host, machines=2)))
    assert [(item.hosts, item.simulated) for item in row.evidence] == [(1, True), (2, False)]


def test_a_failure_is_explained(lab):
    excerpt = "ImportError: libGL.so.1: cannot open shared object file: No such file or directory"
    row = lab.add(lab.smoke(fail=[CORE], detail=excerpt, log="logs/x/cpu.log"))
    assert (row.excerpt, row.log, row.cause.blame) == (excerpt, "results/logs/x/cpu.log", "environment")
