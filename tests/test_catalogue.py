"""The committed catalogue: that its evidence still counts, and what `pick` and `explain` offer from it."""

import json
import subprocess
from pathlib import Path

import msgspec
import pytest

from commands import run_knowngood
from knowngood.core.model import LEVELS, is_gpu_level
from knowngood.evidence import store
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.hardware import why_no_gpu
from knowngood.evidence.history import History
from knowngood.evidence.model import WORKING
from knowngood.evidence.table import load_table
from knowngood.explain.table import with_causes
from knowngood.facts.tables import rows as fact_rows
from knowngood.matrix.plan import load_plan, plan_text
from knowngood.publish import offers
from knowngood.publish.commands import cuda_for
from knowngood.recipe.lock.releases import IndexFile, Release
from knowngood.recipe.stored import stored_recipe
from tools.catalogue import MATRIX, new_blocks, summary_of

RERUN = "run `make catalogue`, then `python -m tools.catalogue summary`, and commit what they write"
CPU_LEVELS = [level for level in LEVELS if not is_gpu_level(level)]


@pytest.fixture(scope="module")
def plan():
    return load_plan(MATRIX)


@pytest.fixture(scope="module")
def rows(plan):
    return with_causes(load_table(plan)).cells


def outdated(plan):
    """Each cell whose evidence is missing or no longer counts in full, with what it lacks."""
    criteria, read, found = PassCriteria.of(plan.smoke, plan.folder), store.reader(plan.results_dir), {}
    for cell, row in zip(plan.cells, load_table(plan).cells, strict=True):
        history = History(cell, stored_recipe(plan.recipes_dir, cell), read(cell.ids), criteria)
        tests = [test for test in history.tests if test.result.level in CPU_LEVELS]
        lacks = [name for test in tests for name in test.to_run or () if name not in test.unreached]
        lacks += [
            f"{item.level} is {item.status}" for item in row.evidence if item.status in ("stale", "error")
        ]
        if row.status in ("not-run", "stale", "error", "flaky"):
            lacks.append(row.reason)
        if row.status in WORKING:
            lacks += [level for level in CPU_LEVELS if row.levels[level] != "passed"]
        if lacks:
            found[cell.id] = lacks
    return found


def test_no_evidence_is_stale(plan):
    assert outdated(plan) == {}, RERUN


def test_a_change_to_an_optional_check_is_seen_to_cost_a_rerun(plan):
    first, *others = plan.smoke.checks
    assert not first.required
    checks = (msgspec.structs.replace(first, timeout=77), *others)
    found = outdated(msgspec.structs.replace(plan, smoke=msgspec.structs.replace(plan.smoke, checks=checks)))
    assert found and all(first.name in lacks for lacks in found.values())


def test_the_summary_in_the_package_is_that_of_the_evidence(plan):
    assert msgspec.json.encode(offers.summary()) == msgspec.json.encode(summary_of(plan)), RERUN


def test_every_red_cell_has_a_cause_and_a_remedy(rows):
    assert {row.id: row.reason for row in rows if row.status == "failed" and not row.cause} == {}


def test_only_locks_on_a_cpu_are_proven(rows):
    passes = {(it.subject, it.level) for row in rows for it in row.evidence if it.status == "passed"}
    assert passes == {("folder", level) for level in CPU_LEVELS}


def test_the_committed_evidence_is_small_and_has_no_logs(missing):
    if not (MATRIX.parents[1] / ".git").exists():
        missing("listing what is committed needs a git checkout")
    listed = subprocess.check_output(["git", "ls-files", "-z"], cwd=MATRIX.parent, text=True)
    files = [MATRIX.parent / name for name in listed.split("\0") if name]
    assert sum(file.stat().st_size for file in files) < 30e6
    assert [file for file in files if file.suffix == ".log"] == []


def test_each_matrix_for_a_gpu_plans_the_same_versions_with_kernels_for_it(rows):
    working = [row for row in rows if row.status in WORKING]
    sms = {card["compute_capability"] for card in fact_rows("gpus")} & {"6.1", "7.0", "8.6", "9.0", "12.0"}
    built = [(row, sm) for row in working for sm in sms if cuda_for(row, sm)]
    assert len(built) > len(working)
    for row, sm in built:
        (cell,) = plan_text(offers.Offer.of(row, [sm]).matrix, Path("matrix.toml")).cells
        assert (cell.status, why_no_gpu(cell)) == ("possible", None), (row.id, sm, cell.reason)
        versions = (cell.python, cell.torch, cell.mmcv, dict(cell.packages))
        assert versions == (row.python, row.torch, row.mmcv, row.packages)


def test_a_new_release_of_torch_gets_a_block_and_a_known_one_does_not(plan):
    def release(version, python, **fields):
        name = f"torch-{version}-cp{python}-cp{python}-manylinux_2_28_x86_64.whl"
        return Release(version, (IndexFile(name, **fields),))

    found = [release("2.9.1", 312), release("9.0.0rc1", 312), release("9.0.0", 314), release("1.3.1", 312)]
    blocks = new_blocks(plan, [*found, release("9.0.1", 312, yanked=True)])
    assert blocks == ['[[matrix]]\npython = "3.14"\ntorch = "9.0.0"']


def knowngood(folder, *arguments, status):
    return run_knowngood(folder, *arguments, env={"CUDA_VISIBLE_DEVICES": ""}, status=status)


def test_pick_with_no_matrix_offers_a_cell_and_gives_a_script_nothing_to_run(tmp_path):
    done = knowngood(tmp_path, "pick", "--torch", "1.13.1", status=2)
    assert done.stdout == ""
    assert "py3.10-torch1.13.1-cu117 is proven elsewhere" in done.stderr
    assert "at cpu, multi-cpu and multi-node-cpu" in done.stderr
    assert knowngood(tmp_path, "pick", "--torch", "1.13.1", "--install", status=2).stdout == "false\n"
    assert "elsewhere" not in knowngood(tmp_path, "pick", "--torch", "0.4", status=2).stderr
    assert "elsewhere" not in knowngood(tmp_path, "pick", "-f", "typo.toml", status=2).stderr


def test_for_a_gpu_pick_offers_cuda_ops_and_says_that_they_are_not_proven(tmp_path):
    asked = ("pick", "--package", "mmdet", "--torch", "1.13.1", "--gpu")
    said = knowngood(tmp_path, *asked, "A100", status=2).stderr
    assert "for sm_80, where they are not proven" in said
    assert 'gpus = ["sm_80"]' in said and "mmdet" in said and "mmcv_ops" not in said
    assert "elsewhere" not in knowngood(tmp_path, *asked, "5090", status=2).stderr


def test_explain_with_no_matrix_offers_a_cell_that_passed_the_check_of_the_fault(tmp_path):
    error = "RuntimeError: \"index_reduce_func_cuda_exclude_input_init\" not implemented for 'Long'"
    (tmp_path / "log").write_text(f"PyTorch: 1.12.1\n{error}\n")
    answer = json.loads(knowngood(tmp_path, "explain", "log", "--json", status=0).stdout)
    assert answer["image"] is None
    assert answer["elsewhere"]["cell"] in ("py3.10-torch1.13.0-cu117", "py3.10-torch1.13.1-cu117")
    assert answer["elsewhere"]["levels"] == CPU_LEVELS
    assert "proven elsewhere" in knowngood(tmp_path, "explain", "log", status=0).stdout
    (tmp_path / "matrix.toml").write_text(answer["elsewhere"]["matrix"])
    assert "elsewhere" not in knowngood(tmp_path, "explain", "log", status=0).stdout
