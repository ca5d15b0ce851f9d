"""Seeded property tests over random histories: all readers agree, and bad news never makes a cell greener."""

import json

import msgspec
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from evidence.lab import A100, CAPABILITY, CORE, H100, ONE_CELL, Lab, build_table
from knowngood.core.model import LEVELS, is_gpu_level
from knowngood.evidence.history import History
from knowngood.evidence.model import Table
from knowngood.evidence.record import Problem
from knowngood.evidence.store import Records
from knowngood.flow.pushes import needs_push, proven_contents
from knowngood.pick.choose import Want, choose
from knowngood.publish.page_data import overview
from knowngood.publish.table.formats import to_json
from knowngood.recipe.stored import stored_recipe
from properties import examples

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=examples(80), phases=[Phase.generate]
)

WORKING = ("passed", "cpu-only")
SMS = (None, "8.0", "9.0", "7.0")
OWN = '[[smoke.check]]\nname = "{}"\ncommand = ["true"]\nlevels = {}\nrequired = false\n'
OWN_CHECKS = {"pair": ["multi-cpu"], "cards": ["multi-gpu"], "both": ["cpu", "gpu", "multi-gpu"]}
REQUIRABLE = [CAPABILITY, "torch-compile", "sync-batchnorm", *OWN_CHECKS]

RECORDS = {
    "pass": lambda lab, **where: lab.smoke(**where),
    "failure": lambda lab, **where: lab.smoke(fail=[CORE], **where),
    "crash": lambda lab, **where: lab.smoke(problem=Problem("failed", "killed"), **where),
    "flaky": lambda lab, **where: lab.flaky(**where),
    "error": lambda lab, **where: lab.smoke(problem=Problem("error", "why"), **where),
    "not-run": lambda lab, **where: lab.smoke(problem=Problem("not-run", "why"), **where),
    "optional failure": lambda lab, **where: lab.smoke(fail=REQUIRABLE[:1] + list(OWN_CHECKS), **where),
    "some checks": lambda lab, **where: lab.smoke(only=["matmul", CAPABILITY], **where),
    "future": lambda lab, **where: replace(lab.smoke(**where), time="2999-01-01T00:00:00.000000Z"),
}


def events(*kinds):
    where = st.fixed_dictionaries(
        {
            "level": st.sampled_from(["cpu", "gpu", "multi-cpu", "multi-gpu", "multi-node-gpu"]),
            "gpu": st.sampled_from([A100, A100, H100]),
            "host": st.sampled_from("aab"),
            "driver": st.sampled_from(["535.104.05", "535.104.05", "550.54.14"]),
            "content": st.sampled_from(["c1", "c1", "c2"]),
            "time": st.integers(0, 29).map("2026-01-01T00:{:02}:00.000000Z".format),
        }
    )
    return st.tuples(st.sampled_from(kinds), where)


histories = st.builds(
    lambda passes, others: passes + others,
    st.lists(events("pass"), min_size=2, max_size=10),
    st.lists(events(*RECORDS), max_size=3),
)
requirements = st.lists(st.sampled_from(REQUIRABLE), max_size=2, unique=True)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("lab"))


def require(lab, names):
    checks = "".join(OWN.format(name, json.dumps(levels)) for name, levels in OWN_CHECKS.items())
    lab.write(f"{ONE_CELL}[smoke]\nrequire = {json.dumps(names)}\n{checks}")


def records(lab, history):
    return [RECORDS[kind](lab, **where) for kind, where in history]


def picks(table, level, sm, driver=None):
    want = Want(level=level, sms=(sm,) if sm else (), driver=driver)
    return {choice.evidence[0].content for choice in choose(table, want)[0]}


def green(lab, results):
    """Every question to which the answer is yes."""
    table = build_table(lab.plan, results)
    (row,) = table.cells
    questions = [(level, sm) for level in (None, *LEVELS) for sm in SMS]
    return {
        *(("pick", *question, it) for question in questions for it in picks(table, *question)),
        *(("pick on 550", sm, it) for sm in SMS for it in picks(table, None, sm, "550.54.14")),
        *(("push", content) for content in proven_contents(row)),
        *(("level", level) for level, status in row.levels.items() if status == "passed"),
        *([("works",)] if row.status in WORKING else []),
        *([("passed",)] if row.status == "passed" else []),
    }


def pushed_by_run(lab, results):
    history = History(lab.cell, stored_recipe(lab.plan.recipes_dir, lab.cell), Records(results), lab.criteria)
    images = {result.image.content: result.image for result in results}
    return {content for content, image in images.items() if needs_push(lab.plan, history, image, "a/b")}


@seeded
@given(histories, requirements)
def test_the_table_pick_the_push_and_the_page_agree(lab, history, required):
    require(lab, required)
    results = records(lab, history)
    table = build_table(lab.plan, results)
    (row,) = table.cells
    published = msgspec.json.decode(to_json(table), type=Table)
    (page,) = msgspec.json.decode(msgspec.json.encode(overview(table)))["verdicts"]

    assert page[""]["status"][""] == row.status
    assert pushed_by_run(lab, results) == proven_contents(row).keys()
    assert bool(proven_contents(row)) == (row.status in WORKING)
    if row.status in WORKING:
        assert any(picks(table, None, sm) for sm in SMS)
        assert any(picks(table, None, sm) for sm in SMS[1:]) == (row.status == "passed")
    for level in (None, *LEVELS):
        for sm in SMS:
            picked = picks(table, level, sm)
            assert picks(published, level, sm) == picked
            # With no GPU chosen, the page speaks for all GPUs at once, and pick for any one or for the CPU.
            speaks_for_all = sm is None and (level is None or is_gpu_level(level))
            sheet = page.get(sm or "", page["other"])
            if not speaks_for_all:
                assert (sheet["status"][level or ""] in WORKING) == bool(picked), (level, sm)
            if picked and not speaks_for_all:
                assert row.evidence[sheet["proof"][level or ""]].content in picked


@seeded
@given(histories, requirements, events("failure", "crash", "flaky", "error"))
def test_a_further_failure_or_error_makes_nothing_greener(lab, history, required, bad):
    require(lab, required)
    results = records(lab, history)
    kind, where = bad
    # A failure reports its other checks too. Those may complete an image that was only partly tested.
    only = {"only": [CORE]} if kind in ("failure", "flaky") else {}
    assert green(lab, results + records(lab, [(kind, where | only)])) <= green(lab, results)


@seeded
@given(histories, requirements, events("failure", "crash", "flaky"))
def test_the_newest_failure_is_never_hidden(lab, history, required, bad):
    require(lab, required)
    kind, where = bad
    results = records(lab, [*history, (kind, where | {"time": "2026-01-02T00:00:00.000000Z"})])
    table = build_table(lab.plan, results)
    assert table.cells[0].status in ("failed", "flaky")
    sm = where["gpu"][1] if is_gpu_level(where["level"]) else None
    for level in (None, where["level"]):
        assert not picks(table, level, sm, where["driver"])


@seeded
@given(histories, requirements, st.sampled_from(REQUIRABLE))
def test_a_further_requirement_makes_nothing_greener(lab, history, required, name):
    require(lab, required)
    results = records(lab, history)
    before = green(lab, results)
    require(lab, sorted({*required, name}))
    assert green(lab, results) <= before


@seeded
@given(histories, requirements, st.lists(events("pass"), min_size=1, max_size=6))
def test_passes_in_a_folder_get_no_image_picked_or_pushed(lab, history, required, passes):
    require(lab, required)
    results = records(lab, history)
    folder = {"subject": "folder", "backend": "folder", "content": "f" * 64}
    further = [lab.smoke(**where | folder) for _, where in passes]
    gained = green(lab, results + further) - green(lab, results)
    assert not {answer for answer in gained if answer[0].startswith(("pick", "push"))}
