"""Ways in which a cell once came out green without proof. Each is tried on the table, pick and the push."""

import json
from datetime import datetime, timedelta, timezone

import pytest
from msgspec.structs import replace

from evidence.lab import A100, CORE, DIGEST, ONE_CELL, V100, Lab
from knowngood.evidence import store
from knowngood.evidence.record import Attempt, Problem, as_text
from knowngood.evidence.table import load_table
from knowngood.flow.pushes import proven_contents
from knowngood.pick.choose import Want, choose
from knowngood.publish.badge import render_badge

CPU_LEVELS = ("cpu", "multi-cpu", "multi-node-cpu")
FULL_DISK = Problem("error", "the disk is full")
ONE_GPU = Problem("not-run", "it needs 2 GPUs, and this host has 1")
GREEN = "#1a7f45"


@pytest.fixture
def outcome(lab, knowngood):
    """The cell's status, after a test that pick, here and from the JSON, and the push agree with it."""

    def ask(*options):
        (row,) = load_table(lab.plan).cells
        (lab.folder / "table.json").write_text(knowngood("table", "--format", "json").out)
        works = row.status in ("passed", "cpu-only")
        assert bool(proven_contents(row)) == works
        for source in ((), ("--from", "table.json")):
            assert knowngood("pick", *source, *options).code == (0 if works else 1)
        return row.status

    return ask


def require_own(lab, levels, script="print(1)", cell=ONE_CELL):
    (lab.folder / "mine.py").write_text(script)
    lab.write(f'{cell}[[smoke.check]]\nname = "mine"\nscript = "mine.py"\nlevels = {json.dumps(levels)}\n')


@pytest.mark.parametrize("levels", [["multi-cpu"], ["cpu", "multi-cpu"]])
def test_a_required_check_that_failed_is_not_excused_by_a_comment(lab, outcome, knowngood, levels):
    require_own(lab, levels)
    lab.add(lab.smoke(), lab.smoke("multi-cpu", fail=["mine"]), lab.push())
    assert outcome() == "failed"
    require_own(lab, levels, "print(1)  # a comment")
    assert outcome() == "stale"
    lab.add(lab.smoke())  # And then Ctrl-C.
    assert outcome() == "stale"
    lab.add(lab.smoke("multi-cpu", problem=FULL_DISK))
    assert outcome() == "error"
    assert knowngood("pick", "--level", "cpu").code == (0 if "cpu" in levels else 1)
    lab.add(lab.smoke("multi-cpu", only=["mine"]))
    assert outcome() == "cpu-only"


def test_an_edit_does_not_excuse_the_host_on_which_a_check_failed(lab, outcome):
    require_own(lab, ["gpu"])
    lab.add(lab.smoke("gpu"), lab.smoke("gpu", host="two", fail=["mine"]), lab.push())
    require_own(lab, ["gpu"], "print(1)  # a comment")
    lab.add(lab.smoke("gpu", only=["mine"]))
    assert outcome("--gpu", "a100") == "stale"
    lab.add(lab.smoke("gpu", host="two", only=["mine"]))
    assert outcome("--gpu", "a100") == "passed"


def test_a_required_check_must_have_had_its_first_run(lab, outcome, knowngood):
    lab.add(lab.smoke(), lab.push())
    assert outcome() == "cpu-only"
    require_own(lab, ["multi-cpu"])
    assert outcome() == "not-run"
    assert "the required check mine has no pass at multi-cpu" in knowngood("table").out
    assert "the required check mine" in knowngood("pick", "--level", "cpu").err
    (row,) = json.loads((lab.folder / "table.json").read_text())["cells"]
    assert [(item["status"], item["image"]) for item in row["evidence"]] == [("passed", None)]


def test_a_required_check_of_several_gpus_is_not_passed_on_one(lab, outcome, knowngood):
    require_own(lab, ["multi-gpu"])
    lab.add(*map(lab.smoke, (*CPU_LEVELS, "gpu")), lab.smoke("multi-gpu", problem=ONE_GPU), lab.push())
    assert outcome("--gpu", "a100") == outcome() == "not-run"
    assert knowngood("pick", "--gpu", "a100", "--level", "gpu").code == 1
    lab.add(lab.smoke("gpu", V100, "two"), lab.smoke("multi-gpu", V100, "two"))
    assert outcome("--gpu", "v100") == "passed"
    assert knowngood("pick", "--gpu", "a100").code == 1


def test_a_required_check_passed_by_another_image_does_not_count(lab, knowngood):
    require_own(lab, ["multi-cpu"])
    lab.add(lab.smoke(), lab.smoke("multi-cpu", content="c2"), lab.push())
    assert knowngood("pick", "--level", "cpu").code == 1


def test_a_check_of_every_level_asks_only_for_the_hardware_that_is_there(lab, outcome):
    require_own(lab, [*CPU_LEVELS, "gpu", "multi-gpu", "multi-node-gpu"])
    lab.add(*map(lab.smoke, CPU_LEVELS), lab.push())
    assert outcome() == "cpu-only"
    lab.add(lab.smoke("gpu"), lab.smoke("multi-gpu", problem=ONE_GPU))
    assert outcome("--gpu", "a100") == "passed"


def test_a_required_check_that_no_tested_level_runs_fails_the_cell(lab, outcome):
    lab.write(f'{ONE_CELL}[smoke]\nlevels = ["multi-cpu", "multi-gpu"]\n')
    lab.add(lab.smoke("multi-cpu"), lab.push())
    assert outcome() == "cpu-only"
    lab.write(lab.file.read_text() + 'require = ["torch-compile"]\n')
    assert outcome() == "failed"


@pytest.mark.parametrize(
    "cell", [ONE_CELL.replace("12.1", "cpu"), f'{ONE_CELL}mmcv = "2.1.0"\nmmcv_ops = "cpu"\n']
)
def test_a_cell_that_cannot_use_a_gpu_fails_a_required_gpu_check(lab, outcome, cell):
    require_own(lab, ["gpu"], cell=cell)
    lab.render()
    lab.add(*map(lab.smoke, CPU_LEVELS), lab.push())
    assert outcome() == "failed"


def test_no_retest_or_rebuild_makes_a_flaky_cell_green(lab, outcome, revise):
    lab.add(lab.flaky(), lab.push())
    for later in (lab.smoke(), lab.smoke(host="two"), lab.build(content="c2"), lab.smoke(content="c2")):
        lab.add(later)
        assert outcome() == "flaky"
    lab.add(lab.smoke(fail=["matmul"]), lab.smoke(content="c2"))
    assert outcome() == "flaky"
    revise(CORE, revision="2", failures_since=2)
    lab.add(lab.smoke())
    assert outcome() == "cpu-only"


def test_a_failure_on_one_driver_stands_until_that_driver_passes(lab, outcome, knowngood):
    lab.add(lab.smoke("gpu", fail=[CORE], driver="550.54.14"), lab.smoke("gpu"), lab.push())
    for driver in ((), ("--driver", "550.54.14"), ("--driver", "550"), ("--driver", "560.28.03")):
        assert outcome("--gpu", "a100", *driver) == "failed"
    done = knowngood("pick", "--gpu", "a100", "--driver", "535.104.05")
    assert done.out == f"{DIGEST}\n" and "with driver 550.54.14" in done.err
    lab.add(lab.smoke("gpu", driver="550.54.14"))
    assert outcome("--gpu", "a100", "--driver", "550.54.14") == "passed"


def test_a_pass_dated_in_the_future_is_withheld_and_hides_nothing(lab, outcome):
    lab.add(lab.smoke(time="2999-01-01T00:00:00.000000Z"), lab.push())
    assert outcome() == "stale"
    lab.add(lab.smoke(fail=[CORE]))
    assert outcome() == "failed"


def test_a_pass_dated_a_little_ahead_answers_no_failure(lab, outcome):
    soon = as_text(datetime.now(timezone.utc) + timedelta(minutes=4))
    lab.add(lab.smoke(fail=["bf16"], time=soon), lab.push())
    assert outcome() == "cpu-only"
    lab.add(lab.smoke(fail=[CORE]))
    assert outcome() == "failed"


def test_a_misdated_pass_hides_nothing_even_once_its_date_has_come(lab, outcome):
    failure, misdated = lab.smoke(fail=[CORE]), lab.smoke()
    lab.add(misdated, store.stamped(failure, [misdated]), lab.push())
    assert misdated.time > failure.time
    assert outcome() == "failed"


def test_a_failure_dated_in_the_future_is_answered_by_a_pass_that_came_after_it(lab, outcome):
    failure = lab.smoke(fail=[CORE], time="2999-01-01T00:00:00.000000Z")
    lab.add(failure, lab.smoke(), lab.push())
    assert outcome() == "failed"
    lab.add(store.stamped(lab.smoke(), lab.results))
    assert outcome() == "cpu-only"


@pytest.mark.parametrize("level", ["cpu", "multi-cpu", "multi-node-cpu"])
@pytest.mark.parametrize("damage", [lambda data: data[:200], lambda _: b"", lambda _: b'{"format": 9}'])
def test_a_damaged_failure_revives_no_pass_here_or_after_a_merge(lab, outcome, knowngood, level, damage):
    lab.add(lab.smoke(), lab.smoke("multi-cpu"), lab.push())
    path = store.save(lab.plan.results_dir, lab.smoke(level, fail=[CORE]))
    path.write_bytes(damage(path.read_bytes()))
    assert outcome() == "stale"
    lab.plan.results_dir.rename(lab.folder / "theirs")
    assert knowngood("merge", "theirs").code == 0
    assert outcome() == "stale"
    lab.add(lab.smoke(level))
    assert outcome() == "cpu-only"


def test_a_damaged_gpu_result_casts_doubt_on_each_gpu_until_its_own_retest(lab, knowngood):
    lab.add(lab.smoke("gpu"), lab.smoke("gpu", V100), lab.push())
    store.save(lab.plan.results_dir, lab.smoke("multi-gpu", V100, fail=[CORE])).write_bytes(b"{")
    lab.add(lab.smoke("multi-gpu", A100))
    assert [knowngood("pick", "--gpu", gpu).code for gpu in ("a100", "v100")] == [0, 1]


def test_a_retest_clears_a_damaged_result_beside_a_gpu_that_cannot_run_its_level(lab, outcome):
    lab.add(
        lab.smoke("gpu"), lab.smoke("gpu", V100), lab.smoke("multi-gpu", V100, problem=ONE_GPU), lab.push()
    )
    store.save(lab.plan.results_dir, lab.smoke("multi-gpu", time="2999-01-01T00:00:00.000000Z")).write_text(
        "{"
    )
    assert outcome("--gpu", "a100") == "stale"
    lab.add(lab.smoke("multi-gpu", time=as_text(datetime.now(timezone.utc))))
    assert outcome("--gpu", "a100") == "passed"


def test_a_not_run_does_not_hide_a_failure_whose_retry_was_cut_short(lab, outcome):
    failed = lab.smoke("multi-gpu", fail=[CORE])
    lab.add(
        lab.smoke("gpu"),
        replace(failed, problem=FULL_DISK),
        lab.smoke("multi-gpu", problem=ONE_GPU),
        lab.push(),
    )
    assert outcome("--gpu", "a100") == "error"


@pytest.mark.parametrize("retry", ["cut short", "failed"])
def test_a_failure_that_ends_in_the_hosts_error_withholds_the_earlier_pass(lab, outcome, retry):
    lab.add(lab.smoke(), lab.push())
    failed = lab.smoke(fail=[CORE])
    if retry == "failed":
        lab.add(replace(failed, attempts=failed.attempts * 2, problem=FULL_DISK))
    else:
        lab.add(replace(failed, attempts=[*failed.attempts, Attempt(1, problem=FULL_DISK)]))
    assert outcome() == "error"
    lab.add(lab.smoke())
    assert outcome() == "cpu-only"


def test_an_image_that_failed_is_not_picked_once_its_rebuild_has_passed(lab, knowngood):
    lab.add(
        lab.smoke(), lab.smoke("gpu"), lab.smoke("multi-gpu", fail=[CORE]), lab.smoke("gpu", V100), lab.push()
    )
    row = lab.add(lab.build(content="c2"), lab.smoke("multi-gpu", content="c2"))
    assert row.status == "passed"
    for level in ("cpu", "gpu"):
        assert knowngood("pick", "--gpu", "a100", "--level", level).code == 1
    assert knowngood("pick", "--gpu", "v100").out == f"{DIGEST}\n"


def test_another_images_pass_on_a_driver_does_not_cure_the_image_that_failed(lab):
    lab.add(lab.smoke("multi-gpu", content="c2", driver="550.54.14"), lab.smoke("gpu", content="c2"))
    lab.add(lab.smoke("gpu"), lab.smoke("multi-gpu", fail=[CORE]))
    choices, _ = choose(lab.table(), Want(sms=("8.0",), driver="550.54.14"))
    assert [choice.evidence[0].content for choice in choices] == ["c2"]


def test_a_new_optional_check_counts_for_the_image_that_ran_it_and_no_other(lab):
    lab.add(lab.smoke())
    require_own(lab, ["cpu"])
    lab.write(lab.file.read_text() + "required = false\n")
    lab.add(lab.smoke(content="c2"))
    choices, _ = choose(lab.table(), Want(needs=("mine",)))
    assert [choice.evidence[0].content for choice in choices] == ["c2"]


def test_a_run_of_some_checks_answers_only_for_those(lab, outcome):
    lab.add(lab.smoke(fail=[CORE]), lab.smoke(only=["matmul"]), lab.push())
    assert outcome() == "failed"
    lab.add(lab.smoke(problem=Problem("failed", "a rank did not exit cleanly")), lab.smoke(only=[CORE]))
    assert outcome() == "failed"
    lab.add(lab.smoke())
    assert outcome() == "cpu-only"


def test_nothing_is_plain_green_until_every_gpu_of_the_matrix_has_passed(tmp_path, knowngood):
    lab = Lab(tmp_path, f'gpus = ["A100", "V100"]\n{ONE_CELL}')
    row = lab.add(lab.smoke(), lab.smoke("gpu"))
    assert (row.status, row.unproven_gpus) == ("passed", ["V100"])
    badge = render_badge(lab.table())
    assert GREEN not in badge and "1 not proven on V100" in badge
    for format in ("text", "markdown"):
        out = knowngood("table", "--format", format).out
        assert "1 cell: 1 partial" in out and "not proven on V100" in out
    assert lab.add(lab.smoke("gpu", V100)).unproven_gpus == []
    assert GREEN in render_badge(lab.table())


def test_a_cpu_pass_is_neither_advised_nor_given_for_a_gpu_that_failed(lab, knowngood):
    lab.add(lab.smoke(), lab.smoke("gpu", fail=[CORE]), lab.push())
    refused = knowngood("pick", "--gpu", "a100")
    assert refused.code == 1 and "--level cpu" not in refused.err
    assert knowngood("pick", "--gpu", "a100", "--level", "cpu").code == 1
    assert knowngood("pick", "--gpu", "v100", "--level", "cpu").code == 0
    assert "--gpus" not in knowngood("pick").err
