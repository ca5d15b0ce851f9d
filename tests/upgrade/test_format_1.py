"""A real project of the first release opens whole."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from commands import run_knowngood
from evidence.lab import kept
from knowngood.evidence import store
from knowngood.evidence.table import load_table
from knowngood.explain.table import with_causes
from knowngood.flow.images import must_build
from knowngood.flow.journal import Journal
from knowngood.flow.session import Options, Session
from knowngood.flow.testing import open_trials
from knowngood.matrix.plan import load_plan
from knowngood.publish import sbom
from knowngood.publish.table.formats import to_json
from knowngood.recipe.stored import read_files
from knowngood.trials.machine import Machine
from knowngood.trials.plan import Subject, plan_trials
from knowngood_smoke import catalogue

PROJECT = Path(__file__).parent / "format-1"
LOCKED = ("--only", "py3.8-*-cpuops", "--only", "py3.12-*")


@pytest.fixture
def knowngood(tmp_path):
    shutil.copytree(PROJECT, tmp_path, dirs_exist_ok=True)

    def run(*arguments):
        done = run_knowngood(tmp_path, *arguments)
        assert "warning" not in done.stderr, done.stderr
        return done.stdout

    return run


def pins(folder):
    return {
        path.parent.name: json.loads(path.read_text())["pins"]
        for path in folder.glob("dockerfiles/*/lock.json")
    }


def recorded(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob("results/*/*.json")}


@pytest.fixture
def checks_of_then(monkeypatch):
    """The suite as the first release had it: no check is new, and none has been revised."""
    results = store.load(PROJECT / "results")
    names = {run.name for result in results for attempt in result.attempts for run in attempt.checks}
    first = {"revision": "1", "passes_since": 1, "failures_since": 1}
    checks = tuple(check._replace(**first) for check in catalogue.CHECKS if check.name in names)
    monkeypatch.setattr(catalogue, "CHECKS", checks)


@pytest.mark.parametrize("rendered", [False, True])
def test_with_the_same_checks_its_table_is_the_one_that_it_had(knowngood, tmp_path, checks_of_then, rendered):
    if rendered:
        knowngood("render", *LOCKED)
        assert pins(tmp_path) == pins(PROJECT) and recorded(tmp_path) == recorded(PROJECT)
    table = json.loads(to_json(with_causes(load_table(load_plan(tmp_path / "matrix.toml")))))
    assert kept(json.loads((PROJECT / "table.json").read_text())["cells"], table["cells"])


def test_only_the_checks_that_are_new_or_stricter_are_left_to_run(knowngood, tmp_path):
    knowngood("render", *LOCKED)
    plan = load_plan(tmp_path / "matrix.toml", LOCKED[1::2])
    assert len(plan.cells) == 2
    for cell in plan.cells:
        results = store.load(PROJECT / "results", [cell.id])
        machine = Machine(results[0].host.id, ())
        session = Session(plan, Options(), machine)
        runner = SimpleNamespace(plan=lambda subject, smoke, on=machine: plan_trials(subject, on, smoke))
        journal = Journal(cell, plan, session.criteria, session.machine.id, print)
        recipe, history = session.recipe(journal), journal.history()
        (made,) = history.images.values()
        assert not must_build(Options(), history, "image") and made.recipe == results[0].recipe != recipe.hash

        left = {
            trial.level: trial.only
            for trial in open_trials(session, runner, history, Subject.of(recipe, made))
        }
        tests = [result for result in results if result.attempts]
        assert left.keys() == {result.level for result in tests}
        for result in tests:
            ran = {run.name for run in result.attempts[-1].checks}
            today = catalogue.applicable(result.level, result.versions)
            assert left[result.level] == tuple(
                check.name for check in today if check.name not in ran or not check.pass_counts("1")
            )


def test_the_site_holds_the_recipes_that_built_its_images(knowngood, tmp_path):
    knowngood("render", *LOCKED)
    knowngood("publish", "--out", "new")
    then, now = (
        json.loads(path.read_text())["cells"]
        for path in (PROJECT / "table.json", tmp_path / "new/table.json")
    )
    assert [row["recipe"] for row in now] == [row["recipe"] for row in then]
    for folder in (PROJECT / "dockerfiles").iterdir():
        assert read_files(tmp_path / "new/cells" / folder.name) == read_files(folder)
        assert read_files(tmp_path / "dockerfiles" / folder.name) != read_files(folder)

    shutil.rmtree(tmp_path / "results/recipes")
    knowngood("publish", "--out", "new")
    assert {path.name for path in tmp_path.glob("new/cells/*/*")} == {"lock.json", sbom.FILE_NAME}


def test_a_pin_that_is_edited_after_the_upgrade_takes_the_old_proof_away(knowngood, tmp_path, checks_of_then):
    knowngood("render", *LOCKED)
    plan = load_plan(tmp_path / "matrix.toml", ["py3.12-*"])
    assert load_table(plan).cells[0].status == "cpu-only"
    lock = plan.recipes_dir / plan.cells[0].id / "lock.json"
    lock.write_text(re.sub(r'("name": "numpy".*"sha256": ")\w', r"\1x", lock.read_text()))
    assert load_table(plan).cells[0].status == "stale"


def test_its_published_table_is_read(knowngood, tmp_path):
    changes = json.loads(knowngood("table", "--since", "site/table.json", "--format", "json"))["changes"]
    assert changes and all(it["change"] == "unproven" and "the check" in it["reason"] for it in changes)
    assert knowngood("pick", "--from", "site", "--level", "cpu").startswith(
        "knowngood:py3.12-torch2.13.0-cu130-"
    )
