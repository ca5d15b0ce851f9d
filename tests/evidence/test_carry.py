"""Which stored outcomes are offered to the test of an edited project, and how the suite's answer is taken."""

import pytest
from msgspec.structs import replace

from evidence.lab import A100, CAPABILITY, CORE, H100, ONE_CELL, Lab
from knowngood.evidence import carry, store
from knowngood.evidence.history import History
from knowngood.evidence.levels import judge
from knowngood.evidence.record import Host, Image, Problem, ProjectReach
from knowngood.recipe.stored import stored_recipe
from knowngood.trials.job import Node
from knowngood.trials.plan import Subject, Trial
from knowngood.trials.run import run_trial
from trials.stand_ins import ending, report

NOW = Image("knowngood:now", "sha256:now", "now", foundation="beneath", builder="9")
UNREACHED = ProjectReach("digest")
GPU = Host("one", *A100, 1, "535.104.05")


class Edits(Lab):
    def before(self, level="cpu", reach=UNREACHED, make=Lab.smoke, **fields):
        """A test of another image on the same foundation."""
        fields.setdefault("image", replace(NOW, content=f"before{len(self.results)}"))
        result = make(self, level, **fields)
        result = replace(result, attempts=[replace(it, project=reach) for it in result.attempts])
        self.results.append(result)
        return result

    def offer(self, level="cpu", host=None, damaged=()):
        recipe = stored_recipe(self.plan.recipes_dir, self.cell)
        history = History(self.cell, recipe, store.Records(self.results, list(damaged)), self.criteria)
        return carry.offer(history, NOW, self.smoke().versions, level, host or Host("one"))

    def test(self, offer, **changes):
        """The result of a run in which the suite says that it has left out the offered checks."""
        versions = self.smoke().versions
        subject = Subject(self.cell.id, self.cell.inputs(), "recipe", NOW, versions, project=("mine",))
        document = report("cpu", of=versions, checks=[], project={"digest": "digest"}, carried=True)
        trial, output = Trial("cpu", Host("one"), offer=offer), ending(document | changes)
        log = self.folder / "log"
        return run_trial(subject, trial, self.plan.smoke, self.folder, log, lambda _: [(Node(), output)])


@pytest.fixture
def lab(tmp_path):
    return Edits(tmp_path)


def test_the_result_says_what_was_carried_and_from_where(lab):
    source = lab.before(fail=[CAPABILITY])
    result = lab.test(lab.offer())
    assert judge(result, lab.criteria).status == "passed"
    assert result.attempts[0].checks == source.attempts[0].checks  # With the capability that it lacks.
    (origin,) = result.attempts[0].carried
    assert (origin.result, origin.time, origin.content) == (source.id, source.time, source.content)
    assert origin.checks == [run.name for run in source.attempts[0].checks]


def test_a_copy_is_never_the_origin_of_a_further_one(lab):
    source = lab.before()
    lab.results.append(replace(lab.test(lab.offer()), image=replace(NOW, content="between")))
    assert [origin.result for origin in lab.offer().origins] == [source.id]
    lab.results.remove(source)
    assert lab.offer() is None


@pytest.mark.parametrize(
    "changes",
    [{"project": {"digest": "other"}}, {"project": {"digest": "digest", "reached": "so"}}, {"project": None}],
)
def test_a_report_of_another_project_gets_nothing(lab, changes):
    lab.before()
    assert judge(lab.test(lab.offer(), **changes), lab.criteria).status == "failed"


def test_a_report_cannot_carry_what_was_not_offered(lab):
    assert judge(lab.test(None), lab.criteria).status == "failed"


def test_only_the_same_level_host_gpu_and_driver_carry(lab):
    lab.before("gpu")
    assert lab.offer("gpu", GPU)
    others = [{"id": "two"}, {"gpu": H100[0], "sm": H100[1]}, {"driver": "550.54.14"}, {"gpu_count": 2}]
    assert [lab.offer("gpu", replace(GPU, **other)) for other in others] == [None] * 4
    assert lab.offer("multi-gpu", GPU) is lab.offer() is None


@pytest.mark.parametrize(
    "fields",
    [
        {"image": replace(NOW, content="other", foundation="other")},
        {"image": replace(NOW, content="other", foundation=None)},
        {"image": replace(NOW, content="other", builder="8")},
        {"reach": None},
        {"reach": ProjectReach("digest", "the suite's checks import mine")},
        {"suite": "another"},
        {"only": [CORE]},
        {"fail": [CORE]},
        {"make": Lab.flaky},
        {"time": "2999-01-01T00:00:00.000000Z"},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_a_test_that_proves_less_is_not_offered(lab, fields):
    lab.before(**fields)
    assert lab.offer() is None


@pytest.mark.parametrize(
    "later", [{"fail": [CORE]}, {"make": Lab.flaky}, {"problem": Problem("failed", "it hung")}]
)
def test_later_trouble_on_that_foundation_takes_the_offer_back_until_a_whole_run_passes(lab, later):
    lab.before()
    lab.before(**later)
    assert lab.offer() is None
    passed = lab.before()
    assert [origin.result for origin in lab.offer().origins] == [passed.id]


def test_a_later_record_that_cannot_be_read_may_be_such_trouble(lab):
    lab.before()
    lab.add(lab.smoke())
    next(lab.plan.results_dir.glob("*/*-cpu-*.json")).write_text("{")
    assert lab.offer(damaged=store.reader(lab.plan.results_dir)([lab.cell.id]).damaged) is None


def test_a_capability_that_has_since_become_required_is_tried_again(lab):
    lab.before(fail=[CAPABILITY])
    lab.write(f'{ONE_CELL}[smoke]\nrequire = ["{CAPABILITY}"]')
    assert lab.offer() is None


@pytest.mark.parametrize("smoke", ['env = { MODE = "fast" }', "timeout = 7"])
def test_other_settings_carry_nothing(lab, smoke):
    lab.before()
    lab.write(f"{ONE_CELL}[smoke]\n{smoke}")
    assert lab.offer() is None
    lab.before()
    assert lab.offer()


@pytest.mark.parametrize(
    "variable", ['PYTHONPATH = "src"', 'LD_PRELOAD = "a.so"', 'CXX = "/opt/python/site-packages/mine/cc.py"']
)
def test_a_variable_that_can_lead_to_the_projects_files_carries_nothing(lab, variable):
    lab.write(f"{ONE_CELL}[smoke]\nenv = {{ {variable} }}")
    lab.before()
    assert lab.offer() is None
