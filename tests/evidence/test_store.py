"""The results folder, and joining several."""

import json
import os
import shutil
from pathlib import Path

import msgspec
import pytest

from evidence.lab import CORE, H100, V100, Lab, kept
from knowngood.evidence import store
from knowngood.publish.table.files import read_table

SAMPLES = Path(__file__).parent / "format-1"


def tree(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_results_come_back_as_saved(lab, capsys):
    folder = lab.plan.results_dir
    assert store.load(folder) == []
    lab.add(lab.build(), lab.smoke("multi-gpu"), lab.push())
    (folder / "logs").mkdir()
    (folder / "logs" / "build.log").write_text("no result")
    (folder / lab.cell.id / ".draft.tmp").write_text("{")
    assert store.load(folder) == store.load(folder, [lab.cell.id]) == lab.results
    assert store.load(folder, ["other"]) == []
    assert capsys.readouterr().err == ""


def without(record, name):
    return json.dumps({key: value for key, value in record.items() if key != name}).encode()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda record: json.dumps(record).encode()[:300], "truncated"),
        (lambda record: b"", "truncated"),
        (lambda record: b"\x89PNG\r\n\x00\xff", "not a knowngood result"),
        (lambda record: b'{"name": "left-pad"}', "not a knowngood result"),
        (lambda record: b'{"a":' + b"[" * 200_000, "not a knowngood result"),
        (lambda record: json.dumps(record).encode().replace(b"passed", b"pa\xffed"), "damaged"),
        (lambda record: without(record, "time"), "lacks"),
        (lambda record: without(record, "format"), "lacks"),
        (lambda record: without(record, "level"), "no level"),
        (lambda record: json.dumps({**record, "time": "tomorrow"}).encode(), "not a time"),
        (lambda record: json.dumps({**record, "cell": "../../x"}).encode(), "not a cell id"),
        (lambda record: json.dumps({**record, "format": 3}).encode(), "Upgrade knowngood"),
        (lambda record: b'{"format": 3, "shape": "new"}', "Upgrade knowngood"),
    ],
)
def test_a_bad_file_is_named_and_skipped(lab, knowngood, damage, words):
    lab.add(lab.smoke())
    bad = lab.plan.results_dir / lab.cell.id / "bad.json"
    bad.write_bytes(damage(msgspec.to_builtins(lab.smoke("gpu"))))
    done = knowngood("table", "--format", "json")
    assert done.code == 0
    is_foreign = words in ("not a knowngood result", "lacks")
    assert json.loads(done.out)["cells"][0]["status"] == ("cpu-only" if is_foreign else "stale")
    assert "bad.json" in done.err
    assert words in done.err
    assert bad.exists()


def test_what_is_not_a_file_does_not_hang_the_reader(lab, capsys):
    lab.add(lab.smoke())
    os.mkfifo(lab.plan.results_dir / "pipe.json")
    (lab.plan.results_dir / "link.json").symlink_to("nowhere")
    assert store.load(lab.plan.results_dir) == lab.results
    assert capsys.readouterr().err.count("skipped") == 2


def test_results_of_format_1_still_open(capsys):
    samples = {(record := json.loads(data))["id"]: record for data in tree(SAMPLES / "results").values()}
    results = store.load(SAMPLES / "results")
    assert capsys.readouterr().err == ""
    assert {result.stage for result in results} == {"lock", "build", "smoke", "push"}
    assert len(results) == len(samples)
    assert all(kept(samples[result.id], msgspec.to_builtins(result)) for result in results)


def test_a_table_of_format_1_still_opens_and_is_picked_from(knowngood):
    sample = json.loads((SAMPLES / "table.json").read_text())
    assert kept(sample, msgspec.to_builtins(read_table(SAMPLES / "table.json")))
    assert knowngood("pick", "--from", SAMPLES, "--gpu", "a100").out.startswith("registry.example.org/")
    assert knowngood("pick", "--from", SAMPLES, "--gpu", "h100").code == 1


@pytest.fixture
def hosts(tmp_path):
    labs = Lab(tmp_path / "a"), Lab(tmp_path / "b")
    for lab, name, gpu, fail in zip(labs, "ab", (V100, H100), ([], [CORE]), strict=True):
        log = f"logs/{lab.cell.id}/{name}.log"
        lab.add(lab.build(name, content=name), lab.smoke("gpu", gpu, name, fail, content=name, log=log))
        (lab.plan.results_dir / log).parent.mkdir(parents=True)
        (lab.plan.results_dir / log).write_text(name)
    return labs


def test_merge_brings_results_and_logs_side_by_side(lab, hosts, knowngood):
    before = [tree(host.folder) for host in hosts]
    done = knowngood("merge", "a/results", "b")
    assert (done.code, done.out) == (0, "")
    assert done.err.count("added 2 results") == 2
    (cell,) = json.loads(knowngood("table", "--format", "json").out)["cells"]
    assert [(item["sm"], item["status"]) for item in cell["evidence"]] == [
        ("7.0", "passed"),
        ("9.0", "failed"),
    ]
    assert cell["status"] == "failed"
    assert (lab.folder / cell["log"]).read_text() == "b"

    merged = tree(lab.plan.results_dir)
    assert knowngood("merge", "b", "a", "results", ".").err.count("added 0 results") == 4
    assert tree(lab.plan.results_dir) == merged
    assert [tree(host.folder) for host in hosts] == before


def test_merge_mends_a_damaged_copy_and_keeps_fields_that_it_does_not_know(lab, hosts, knowngood):
    source = next(hosts[0].plan.results_dir.rglob("*gpu*.json"))
    source.write_text(json.dumps({**json.loads(source.read_text()), "added_later": 1}))
    knowngood("merge", "a")
    copy = next(lab.plan.results_dir.rglob("*gpu*.json"))
    copy.write_text("{")
    knowngood("merge", "a")
    assert copy.read_bytes() == source.read_bytes()


def test_merge_copies_no_file_from_outside_the_logs(lab, hosts, knowngood, tmp_path):
    other = hosts[0]
    (tmp_path / "private").write_text("private")
    (other.plan.results_dir / "logs" / "link").symlink_to(tmp_path / "private")
    names = ("logs/link", "logs/../../../private", str(tmp_path / "private"))
    other.add(*(other.smoke(log=name) for name in names))
    assert knowngood("merge", "a").err.count("does not lie under") == 3
    assert b"private" not in tree(lab.plan.results_dir).values()


def test_merge_says_what_is_amiss(lab, hosts, knowngood, tmp_path):
    done = knowngood("merge", "a", "nowhere")
    assert done.code == 2
    assert "nowhere is not a folder" in done.err
    assert not lab.plan.results_dir.exists()
    (tmp_path / "empty").mkdir()
    (hosts[0].plan.results_dir / "notes.txt").write_text("hello")
    shutil.rmtree(lab.plan.recipes_dir)
    done = knowngood("merge", "a", "empty")
    assert done.code == 0
    for words in ("notes.txt: not a knowngood result", "empty holds no results", "knowngood render"):
        assert words in done.err
