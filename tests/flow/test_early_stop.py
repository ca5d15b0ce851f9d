"""What a failure leaves untested, and what is then run and shown. The suite's reports are made up."""

import contextlib
import shutil

import pytest
from msgspec.structs import replace

from flow.test_decisions import CELL, ROOT, Shelf
from knowngood.evidence.table import load_table
from knowngood.flow import run_cell, work_on_cells
from knowngood.flow.session import Options
from knowngood.matrix.plan import load_plan
from knowngood.trials.job import Node
from knowngood.trials.run import run_trial
from trials.stand_ins import ending, report

CELLS = load_plan(ROOT / "matrix.toml", (CELL,)).cells
NO_MODULE = "ModuleNotFoundError: No module named 'absent'"


class Project(Shelf):
    """``failures`` gives, by check, the detail of each of its next runs. ``None`` is a pass."""

    def __init__(self, folder):
        super().__init__(scheduled=False)
        self.folder, self.jobs, self.failures, self.changes = folder, [], {}, {}
        shutil.copytree(ROOT / "dockerfiles", folder / "dockerfiles")
        smoke = (
            '[smoke]\nlevels = ["cpu", "multi-cpu"]\n[[smoke.check]]\nname = "mine"\nscript = "train.py"\n'
        )
        (folder / "matrix.toml").write_text(f'[[matrix]]\ntorch = "2.13.0"\n{smoke}')
        self.edit()

    def edit(self):
        with (self.folder / "train.py").open("a") as stream:
            stream.write("pass\n")

    def test(self, subject, trial, smoke, folder, log, show):
        def launch(job):
            ranks = range(job.nproc)
            document = report(job.level, ranks, of=subject.versions)
            own = [{"name": it["name"], "revision": it["revision"], "core": False} for it in job.user_checks]
            wanted = [it for it in (*own, *document["checks"]) if not job.only or it["name"] in job.only]
            ran, has_failed = [], False
            while wanted and not (has_failed and job.fail_fast):
                detail = (self.failures.get(wanted[0]["name"]) or [None]).pop(0)
                found = {"status": "failed", "detail": detail} if detail else {"status": "passed"}
                ran.append(wanted.pop(0) | {"ranks": [{"rank": rank} | found for rank in ranks]})
                has_failed |= bool(detail)
            self.jobs.append((job.level, [it["name"] for it in ran]))
            document |= {"checks": ran, "unreached": [it["name"] for it in wanted]}
            return [(Node(), ending(document | self.changes))]

        return run_trial(subject, trial, smoke, folder, log, launch)

    def run(self, failures=(), **options):
        self.jobs, self.failures = [], dict(failures)
        plan = replace(load_plan(self.folder / "matrix.toml"), cells=CELLS)
        work_on_cells(plan, Options(**options), lambda *_: contextlib.nullcontext(self), run_cell)
        return load_table(plan).cells[0]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_a_broken_import_costs_two_runs_of_one_check_and_the_table_says_so(project):
    row = project.run({"mine": [NO_MODULE] * 2})
    assert project.jobs == [("cpu", ["mine"])] * 2
    assert (row.status, row.levels["multi-cpu"]) == ("failed", "not-run")
    assert row.reason == f"cpu: mine failed: {NO_MODULE}"
    assert row.level_reasons["multi-cpu"] == "not started, since cpu failed on an import"
    assert [check.name for check in row.checks] == ["mine"]
    assert {"matmul", "torch-compile"} < set(row.unreached["cpu"])
    assert any(note.startswith("cpu: not run, since a failure had decided") for note in row.notes)

    assert project.run() == row and project.jobs == []

    project.edit()
    assert (
        "the check mine has since been changed"
        in load_table(replace(load_plan(project.folder / "matrix.toml"), cells=CELLS)).cells[0].reason
    )
    row = project.run()
    assert (row.status, row.levels["multi-cpu"], row.unreached) == ("cpu-only", "passed", {})
    assert [{"mine", "matmul"} < set(names) for _, names in project.jobs] == [True, True]


def test_all_checks_fills_in_what_was_left_and_repeats_nothing(project):
    left = project.run({"mine": [NO_MODULE] * 2}).unreached["cpu"]
    row = project.run({"mine": [NO_MODULE] * 2}, all_checks=True)
    assert project.jobs[0] == ("cpu", left)
    assert (row.levels["cpu"], row.levels["multi-cpu"], row.unreached) == ("failed", "failed", {})
    assert {check.level for check in row.checks if check.name == "matmul"} == {"cpu", "multi-cpu"}


def test_any_other_failure_holds_no_level_back(project):
    row = project.run({"matmul": ["wrong value"] * 2})
    assert project.jobs[1] == ("cpu", ["matmul"])
    assert (row.levels["cpu"], row.levels["multi-cpu"]) == ("failed", "passed")


def test_a_level_that_passed_before_says_why_it_was_not_repeated(project):
    project.run()
    project.edit()
    row = project.run({"mine": [NO_MODULE] * 2})
    assert row.levels["multi-cpu"] == "stale" and row.unreached == {}
    assert row.level_reasons["multi-cpu"].endswith("; not started, since cpu failed on an import")


def test_a_retest_that_passes_starts_the_other_levels(project):
    project.run({"mine": [NO_MODULE] * 2})
    assert project.run(retest=True).levels["multi-cpu"] == "passed"


def test_a_pass_on_the_retry_goes_on_with_the_rest_and_is_flaky(project):
    row = project.run({"matmul": ["wrong value"]})
    (_, first), (_, second), _ = project.jobs
    assert set(first) & set(second) == {"matmul"} and "torch-compile" in second
    assert (row.levels["cpu"], row.unreached) == ("flaky", {})


def test_what_the_failure_hid_is_found_once_it_is_mended(project):
    project.run({"mine": ["wrong loss"] * 4})
    project.edit()
    assert "matmul failed" in project.run({"matmul": ["wrong value"] * 2}).reason


def test_a_report_cannot_leave_out_checks_without_a_failure(project):
    project.changes = {"checks": report("cpu")["checks"][:1], "unreached": ["matmul"]}
    assert project.run().levels["cpu"] == "failed"


def test_a_run_that_stopped_early_does_not_clear_a_crash_for_the_checks_that_it_left(project):
    crash = {"problem": {"status": "failed", "reason": "a rank did not exit cleanly"}}
    project.changes = crash
    project.run()
    project.changes = {}
    project.run({"mine": ["wrong loss"] * 4}, retest=True)
    project.edit()
    project.run()
    assert ["matmul" in names for _, names in project.jobs] == [True, True]
