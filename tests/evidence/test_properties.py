"""Seeded property tests. Each made-up result carries its own truth, which the table must not outdo."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from evidence.lab import A100, H100, Lab, build_table, edited
from knowngood.core.model import LEVELS, is_gpu_level
from knowngood.evidence import store
from knowngood.evidence.merge import merge
from knowngood.evidence.record import Attempt, Problem, Rank, Result, RunSettings, Static
from knowngood.pick.choose import Want, choose
from properties import examples

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=examples(100), phases=[Phase.generate]
)


def core(result):
    return next(run for run in result.attempts[0].checks if run.core)


def with_ranks(result, change):
    return edited(result, core(result).name, ranks=change(core(result).ranks))


def failed(result):
    return with_ranks(result, lambda ranks: [*ranks[:-1], Rank(len(ranks) - 1, "failed")])


def too_small(result):
    if is_gpu_level(result.level):
        return replace(result, host=replace(result.host, gpu_count=result.host.gpu_count - 1))
    size = result.attempts[0].world_size - 1
    checks = [replace(run, ranks=run.ranks[:size]) for run in result.attempts[0].checks]
    return replace(result, attempts=[Attempt(size, checks)])


FAULTS = {
    "failed": failed,
    "flaky": lambda result: replace(result, attempts=failed(result).attempts + result.attempts),
    "rank missing": lambda result: with_ranks(result, lambda ranks: ranks[1:]),
    "rank twice": lambda result: with_ranks(result, lambda ranks: [*ranks, ranks[0]]),
    "skipped": lambda result: with_ranks(result, lambda ranks: [Rank(0, "skipped"), *ranks[1:]]),
    "check missing": lambda result: replace(edited(result, core(result).name), suite="older"),
    "revised": lambda result: edited(result, core(result).name, revision="older"),
    "empty": lambda result: replace(result, attempts=[]),
    "too small": too_small,
    "settings": lambda result: replace(result, settings=RunSettings(env={"A": "1"})),
    "recipe": lambda result: replace(result, environment="other", image=replace(result.image, content="c0")),
    "future": lambda result: replace(result, time=result.time.replace("2026", "2999")),
    "no recipe": lambda result: replace(result, recipe=None),
    "no image": lambda result: replace(result, image=None),
    "versions": lambda result: replace(result, versions={**result.versions, "torch": "2.1.1"}),
    "error": lambda result: replace(result, problem=Problem("error", "why")),
    "not-run": lambda result: replace(result, problem=Problem("not-run", "why")),
    "cpu ops": lambda result: replace(result, static=Static(mmcv_ops="cpu")),
}


class Event(NamedTuple):
    what: str
    level: str
    gpu: tuple
    host: str
    content: str
    minute: int


class Made(NamedTuple):
    event: Event
    result: Result

    @property
    def place(self):
        return self.event.level, self.event.gpu[1] if is_gpu_level(self.event.level) else None

    @property
    def sound(self):
        return self.event.what == "sound" or (self.event.what == "cpu ops" and self.place[1] is None)


def events(*kinds):
    parts = (kinds, ["cpu", "gpu", "multi-gpu", *LEVELS], [A100, H100], "ab", ["c1", "c2"], range(30))
    return st.builds(Event, *map(st.sampled_from, parts))


histories = st.lists(
    events("sound") | events(*FAULTS) | events("sound", "failed", "build", "broken build", "push"),
    max_size=12,
)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("lab"))


def make(lab, history):
    made = []
    for number, event in enumerate(history):
        fields = {
            "content": event.content,
            "id": str(number),
            "time": f"2026-01-01T00:{event.minute:02}:00.000000Z",
        }
        if event.what == "push":
            result = lab.push(f"example.org/x@sha256:{event.content}", **fields)
        elif event.what == "build":
            result = lab.build(event.host, **fields)
        elif event.what == "broken build":
            result = lab.build(event.host, "failed", **{**fields, "content": None})
        else:
            result = FAULTS.get(event.what, lambda same: same)(lab.smoke(*event[1:4], **fields))
        made.append(Made(event, result))
    return made


def table(lab, made):
    return build_table(lab.plan, [each.result for each in made])


@settings(seeded, max_examples=examples(250))
@given(histories)
def test_no_set_of_results_gives_a_pass_that_none_of_them_holds(lab, history):
    made = make(lab, history)
    proofs = {(*each.place, each.event.content) for each in made if each.sound}
    built = table(lab, made)
    (row,) = built.cells
    for item in row.evidence:
        assert item.status != "passed" or (item.level, item.sm, item.content) in proofs
    for level, status in row.levels.items():
        assert status != "passed" or any(proof[0] == level for proof in proofs)
    assert row.status != "passed" or any(sm for _, sm, _ in proofs)
    assert row.status != "cpu-only" or proofs
    for level in LEVELS:
        for sm in ("8.0", "9.0") if is_gpu_level(level) else (None,):
            for choice in choose(built, Want(level=level, sms=(sm,) if sm else ()))[0]:
                assert (level, sm, choice.image[-2:]) in proofs


@seeded
@given(st.lists(events("sound", "failed", "flaky", "error", "not-run", "push", "recipe"), max_size=14))
def test_a_level_is_the_worst_of_each_host_and_gpu_whose_newest_verdict_counts_unless_one_was_flaky(
    lab, history
):
    made = make(lab, [event._replace(content="c1") for event in history])
    order = ["sound", "flaky", "failed"]
    newest = {}
    verdicts = [each for each in made if each.event.what in order]
    for each in sorted(verdicts, key=lambda each: (each.event.minute, order.index(each.event.what))):
        key = each.place, each.event.host
        was_flaky = any(
            other.event.what == "flaky" and (other.place, other.event.host) == key for other in verdicts
        )
        newest[key] = "flaky" if was_flaky and each.event.what == "sound" else each.event.what
    (row,) = table(lab, made).cells
    for level in LEVELS:
        found = [what for ((at, _), _), what in newest.items() if at == level]
        if found:
            worst = max(found, key=order.index)
            untried = {each.place for each in made if each.event.what == "error" and each.place[0] == level}
            untried -= {place for place, _ in newest}
            allowed = ["passed", "error"] if untried else ["passed"]
            assert row.levels[level] in (allowed if worst == "sound" else [worst])
        else:
            assert row.levels[level] in ("error", "not-run", "stale")


@seeded
@given(histories, st.lists(events("error", "not-run", "push"), min_size=1, max_size=4))
def test_an_error_a_not_run_or_a_push_changes_no_verdict(lab, history, more):
    def verdicts(made):
        evidence = table(lab, made).cells[0].evidence
        return [
            (it.level, it.sm, it.status, it.time)
            for it in evidence
            if it.status in ("passed", "failed", "flaky")
        ]

    # A pushed image is the one thing that outlives a failed build.
    pushes = any(event.what == "push" for event in more)
    history = [event for event in history if not (pushes and event.what == "broken build")]
    made = make(lab, history + more)
    assert verdicts(made) == verdicts(made[: len(history)])


@seeded
@given(histories, st.randoms())
def test_order_and_repeats_do_not_matter(lab, history, random):
    made = make(lab, history)
    jumbled = made + random.sample(made, len(made) // 2)
    random.shuffle(jumbled)
    assert table(lab, jumbled) == table(lab, made)


@settings(seeded, max_examples=examples(30))
@given(histories, st.randoms())
def test_merges_in_any_order_and_number_give_the_same_folder(lab, history, random):
    made = make(lab, history)
    with tempfile.TemporaryDirectory() as top:
        shards = [Path(top, name) for name in "abc"]
        for each in made:
            for folder in (*random.sample(shards, random.randint(1, 2)), Path(top, "whole")):
                store.save(folder, each.result)
        for _ in range(2):
            merge(*random.sample(shards, 2))
        order = [*shards, random.choice(shards)]
        random.shuffle(order)
        for shard in order:
            merge(shard, Path(top, "merged"))
        whole, merged = (
            {path.name: path.read_bytes() for path in Path(top, name).rglob("*.json")}
            for name in ("whole", "merged")
        )
        assert merged == whole
        assert build_table(lab.plan, store.load(Path(top, "merged"))) == table(lab, made)
        shared = store.reader(Path(top, "merged"))(lab.cell.ids).results
        assert build_table(lab.plan, shared) == table(lab, made)
