"""What makes a large table fast gives the same answers as the plain rules, which are written out here."""

import gc
import itertools
import subprocess
import sys

import pytest
from hypothesis import given

from evidence.lab import CORE, Lab, build_table
from evidence.test_agreement import histories, records, require, requirements, seeded
from knowngood.core.model import ALL_LEVELS, is_gpu_level
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.gather import check_statuses
from knowngood.evidence.history import History, is_decisive
from knowngood.evidence.outcomes import PASSED, outcome
from knowngood.evidence.record import CheckRun, Rank
from knowngood.evidence.store import Records
from knowngood.recipe.stored import stored_recipe


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("lab"))


def test_a_check_passes_only_if_each_rank_passed_exactly_once():
    kinds = [Rank(n, status) for n in range(-1, 3) for status in ("passed", "failed", "skipped", "victim")]
    for count, world_size in itertools.product(range(4), range(-1, 5)):
        for ranks in itertools.product(kinds, repeat=count):
            reported = sorted((rank.rank, rank.status) for rank in ranks)
            is_pass = world_size > 0 and reported == [(n, "passed") for n in range(world_size)]
            assert (outcome(CheckRun("a", "1", True, list(ranks)), world_size) is PASSED) == is_pass


@seeded
@given(histories, requirements)
def test_a_checks_status_is_its_worst_on_all_images_hosts_and_drivers(lab, history, required):
    require(lab, required)
    results = records(lab, history)
    recipe = stored_recipe(lab.plan.recipes_dir, lab.cell)
    tests = [it for it in History(lab.cell, recipe, Records(results), lab.criteria).shown if is_decisive(it)]

    def place(test):
        return test.result.level, test.result.host.sm if is_gpu_level(test.result.level) else None

    plain = {}
    for level, sm in map(place, tests):
        for name, check in lab.criteria.expected(level, results[0].versions).items():
            found = [test.outcomes.get(name) for test in tests if place(test) == (level, sm)]
            if any(found):
                statuses = (each.status if each else "skipped" for each in found)
                worst = max(statuses, key=["passed", "skipped", "failed"].index)
                plain[name, level, sm] = worst, check.core, check.user

    statuses = check_statuses(tests, lab.criteria)
    assert {(it.name, it.level, it.sm): (it.status, it.core, it.user) for it in statuses} == plain
    assert all(it.required == (it.name in required) for it in statuses if not it.user)


def test_the_checks_of_one_cell_do_not_depend_on_the_cells_before_it(lab):
    require(lab, ["both"])
    packages = [{}, {"torchvision": "0.16.2"}, {"mmcv": "2.1.0"}, {"einops": "0.7.0"}]
    for torch, more, level in itertools.product(("1.4.0", "1.12.1", "2.1.2"), packages, ALL_LEVELS):
        versions = {"python": "3.8.1", "cuda": "11.8", "torch": torch, **more}
        alone = PassCriteria.of(lab.plan.smoke, lab.folder).expected(level, versions)
        assert [*lab.criteria.expected(level, versions).items()] == [*alone.items()]


def test_a_cells_results_are_freed_without_a_search_for_cycles(lab):
    results = [lab.build(), lab.smoke(), lab.smoke("gpu", fail=[CORE])]
    gc.collect()
    gc.disable()
    try:
        before = sum(isinstance(each, History) for each in gc.get_objects())
        build_table(lab.plan, results)
        assert sum(isinstance(each, History) for each in gc.get_objects()) == before
    finally:
        gc.enable()


@pytest.mark.parametrize("command", [["table"], ["pick", "--gpu", "A100"]], ids=lambda words: words[0])
def test_reading_results_imports_nothing_that_builds(tmp_path, command):
    lab = Lab(tmp_path)
    lab.add(lab.smoke("gpu"), lab.push())
    words = [sys.executable, "-X", "importtime", "-m", "knowngood", *command]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "knowngood.evidence.table" in imported
    assert not imported & {"docker", "requests", "rich", "jinja2", "rattler", "filelock", "asyncio"}
