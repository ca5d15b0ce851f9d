"""Real projects of version 0.2 open whole, and only the passes that it could give wrongly are stale."""

import json
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from commands import run_knowngood
from evidence.lab import kept
from knowngood.core.migration import FORMAT
from knowngood.core.release import VERSION
from knowngood.evidence import store
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.history import History
from knowngood.matrix.plan import load_plan
from knowngood.recipe.stored import stored_recipe

SAMPLES = Path(__file__).parent / "format-2"


def knowngood(folder, *arguments, status=0):
    done = run_knowngood(folder, *arguments, status=status)
    assert "warning" not in done.stderr, done.stderr
    return done.stdout


def row_in(folder):
    (row,) = json.loads(knowngood(folder, "table", "--format", "json"))["cells"]
    return row


def old_row(name):
    (row,) = json.loads((SAMPLES / f"{name}.json").read_text())["cells"]
    return row


def left_to_run(folder):
    plan = load_plan(folder / "matrix.toml")
    (cell,) = plan.cells
    records, criteria = store.reader(plan.results_dir)(cell.ids), PassCriteria.of(plan.smoke, folder)
    (test,) = History(cell, stored_recipe(plan.recipes_dir, cell), records, criteria).tests
    return test.to_run


def test_a_cell_with_no_project_and_no_folder_keeps_its_verdict(tmp_path):
    folder = shutil.copytree(SAMPLES / "plain", tmp_path / "plain")
    before = old_row("plain")
    assert before["status"] == "cpu-only" and kept(before, row_in(folder))

    (lock,) = folder.glob("dockerfiles/*/lock.json")
    then = json.loads(lock.read_text())
    knowngood(folder, "render")
    assert then["format"] == 1 and kept(then | {"format": FORMAT}, json.loads(lock.read_text()))
    assert kept(before, row_in(folder)) and left_to_run(folder) == []
    assert knowngood(folder, "table", "--since", SAMPLES / "plain.json") == "0 regressions, 0 fixes\n"


@pytest.mark.parametrize(
    ("name", "reason", "checks"),
    [
        ("tests", "when no test ran", ["unit"]),
        ("project", "whose wheel held no code", ["imports"]),
        ("folder", "the host's programs", None),
    ],
)
def test_a_pass_that_may_have_been_wrong_is_stale_until_it_is_tested_again(tmp_path, name, reason, checks):
    folder = shutil.copytree(SAMPLES / name, tmp_path / name)
    before, row = old_row(name), row_in(folder)
    assert (before["status"], row["status"], row["environment"]) == (
        "cpu-only",
        "stale",
        before["environment"],
    )
    assert "knowngood 0.2.0" in row["reason"] and reason in row["reason"]
    checks = checks or [check["name"] for check in before["checks"] if check["status"] == "passed"]
    assert left_to_run(folder) == checks
    knowngood(folder, "pick", "--level", "cpu", status=1)

    (old,) = (result for result in store.load(folder / "results") if result.attempts)
    later = old.time[:17] + "59.999999Z"
    store.save(folder / "results", replace(old, id="again", time=later, knowngood=VERSION, only=checks))
    assert row_in(folder)["status"] == "cpu-only"


def test_an_optional_test_run_in_doubt_takes_only_itself_away(tmp_path):
    folder = shutil.copytree(SAMPLES / "tests", tmp_path / "tests")
    with (folder / "matrix.toml").open("a") as matrix:
        matrix.write("required = false\n")
    row = row_in(folder)
    (evidence,) = row["evidence"]
    assert row["status"] == "cpu-only" and {"own-sum", "unit"} & set(evidence["capabilities"]) == {"own-sum"}
