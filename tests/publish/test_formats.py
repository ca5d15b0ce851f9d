import csv
import io
import json
import re

import click
import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from evidence.lab import CAPABILITY, CORE, H100, ONE_CELL, V100, Lab
from knowngood.core.model import LEVELS
from knowngood.evidence.model import Table
from knowngood.evidence.record import Interconnect, Problem
from knowngood.publish.page_data import overview
from knowngood.publish.table.files import read_table
from knowngood.publish.table.formats import to_csv
from knowngood.publish.table.markdown import to_markdown
from knowngood.publish.table.terminal import to_text
from publish.samples import row, run

MATRIX = """
[[matrix]]
python = "3.10"
torch = ["1.13.1", "2.1.2"]
[[matrix]]
python = "3.10"
torch = "2.1.2"
mmcv = "2.1.0"
mmcv_ops = "cpu"
[[matrix]]
python = "3.6"
torch = "2.1.2"
[[smoke.check]]
name = "my-training"
command = ["true"]
"""
HOSTILE = (
    "=1+1 \x1b[32mgreen\x1b]0;title\x07 \x9b31m \u202e | <script>x</script> &amp; `a` "
    "[b](http://example.org) ![c](d) *e* _f_ ~~g~~\rh\n```\n# i\n<img src=x>"
)


@pytest.fixture
def busy(tmp_path):
    lab = Lab(tmp_path, MATRIX)
    for cell in lab.plan.cells:
        if cell.status == "possible":
            fail = [CAPABILITY] if cell.torch == "1.13.1" else []
            lab.add(*(lab.smoke(level, cell=cell, fail=fail) for level in LEVELS[:3]))
            blocked = Problem("not-run", "no GPU on this host")
            lab.add(*(lab.smoke(level, (None, None), cell=cell, problem=blocked) for level in LEVELS[3:]))
    return lab


@pytest.mark.parametrize("write", [to_text, to_markdown])
def test_a_level_with_several_ranks_shows_its_transport_and_bandwidth(write):
    now = run("multi-node-cpu", interconnect=Interconnect("gloo/TCP", 1.25), simulated=True)
    stale = run("multi-cpu", "stale", interconnect=Interconnect("gloo/TCP", 9.75))
    text = write(Table(cells=[row("cpu-only", now, stale)]))
    assert "transport and bus bandwidth at multi-node-cpu" in text
    assert "gloo/TCP, 1.25 GB/s (simulated)" in text and "9.75" not in text


def test_the_page_gives_a_one_process_check_the_levels_at_which_it_counts(busy):
    found = {outcome[2:4] for outcome in overview(busy.table())["outcomes"] if outcome[0] == "my-training"}
    assert found == {("passed", ("cpu",))}


def test_text(busy, knowngood):
    done = knowngood("table")
    assert (done.code, done.err) == (0, "")
    assert "\x1b" not in done.out
    assert max(map(len, done.out.splitlines())) <= 100
    assert re.search(
        r"^py3.10-torch1.13.1-cu117 +cpu-only +passed +passed +passed\* +not-run +1$", done.out, re.M
    )
    assert done.out.count("GPU levels: no GPU on this host") == 1
    assert "mmcv has CPU ops only" in done.out
    assert "simulated" in done.out
    assert re.search(rf"{CAPABILITY} +my-training\n.*torch1.13.1\S* +failed\b.* passed\n", done.out)
    assert done.out.endswith("4 cells: 3 cpu-only, 1 impossible\n")


def test_text_with_gpus_and_a_failure(busy, knowngood):
    busy.add(*(busy.smoke(level, V100) for level in LEVELS[3:]))
    busy.add(busy.smoke("gpu", H100, fail=[CORE], detail="wrong\nthe decisive line", log="logs/x/gpu.log"))
    out = knowngood("table", "-f", busy.file).out
    assert "GPU levels: passed on Tesla V100-SXM2-32GB (sm_70)" in out
    assert f"gpu: on NVIDIA H100 PCIe: {CORE} failed: wrong" in out
    assert "| the decisive line" in out
    assert "log:   results/logs/x/gpu.log" in out
    for width in (80, 100):
        assert max(map(len, to_text(busy.table(), width=width).splitlines())) <= width


def test_cpu_only_is_never_green(busy):
    text = to_text(busy.table(), colour=True)
    assert set(re.findall("\x1b\\[32m(.*?)\x1b", text)) == {"passed", "passed*"}
    assert click.unstyle(text) == to_text(busy.table())


def test_json_has_the_promised_names_and_reads_back(busy, knowngood, tmp_path):
    out = knowngood("table", "--format", "json").out
    table = json.loads(out)
    cell = table["cells"][0]
    assert table["format"] == 2
    assert set(cell) >= {
        "id",
        "python",
        "torch",
        "torchvision",
        "cuda",
        "mmcv",
        "packages",
        "status",
        "reason",
    }
    assert set(cell) >= {"image", "levels", "evidence", "checks"}
    assert set(cell["evidence"][0]) >= {"level", "gpu", "sm", "gpu_count", "hosts", "driver", "status"}
    assert set(cell["evidence"][0]) >= {"reason", "image", "recipe", "time"}
    assert set(cell["checks"][0]) >= {"name", "level", "sm", "core", "status", "detail"}
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / "table.json").write_text(out, encoding=encoding)
        assert read_table(tmp_path) == busy.table()


def test_csv_and_html(busy, knowngood):
    rows = list(csv.DictReader(io.StringIO(knowngood("table", "--format", "csv", "--only", "*cpuops").out)))
    assert [(row["python"], row["status"], row["mmcv_ops"], row["simulated"]) for row in rows] == [
        ("3.10", "cpu-only", "cpu", "multi-node-cpu")
    ]
    page = knowngood("table", "--format", "html").out
    assert page.lower().startswith("<!doctype html")
    assert busy.cell.id in page


@pytest.fixture
def hostile(lab):
    row = lab.add(lab.smoke("gpu", (HOSTILE, "8.0"), fail=[CORE, CAPABILITY], detail=HOSTILE, log=HOSTILE))
    return Table(cells=[replace(row, reason=HOSTILE, notes=[HOSTILE, "# a", "- b", "1. c"])])


def test_text_stays_text_in_a_terminal(hostile):
    text = to_text(hostile)
    assert "<script>" in text
    assert text.replace("\n", "").isprintable()


def test_text_stays_text_in_markdown(hostile):
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(to_markdown(hostile))
    allowed = {"table", "thead", "tbody", "tr", "th", "td", "strong", "ol", "li", "p", "pre", "code"}
    assert set(re.findall(r"<(\w+)", html)) == allowed
    assert html.count("<ol") == html.count("<pre") == html.count("<code") == 1
    assert "&lt;script&gt;x&lt;/script&gt; &amp;amp; `a` [b](http://example.org) ![c](d) *e* _f_" in html


@pytest.mark.parametrize("start", ["=", "+", "-", "@", "\t=", " =", "\r=", "\x1b[0m="])
def test_no_formula_in_csv(hostile, start):
    table = Table(cells=[replace(hostile.cells[0], reason=f'{start}SUM(A1),"x"\nmore')])
    (row,) = csv.DictReader(io.StringIO(to_csv(table)))
    assert row["reason"].startswith("'")
    assert row["reason"].endswith('SUM(A1),"x" more')


@pytest.fixture
def since(lab, knowngood, tmp_path):
    """Keeps the table as it now stands, and returns a function that lists the changes since."""

    def keep():
        (tmp_path / "before.json").write_text(knowngood("table", "--format", "json").out)

        def changes():
            done = knowngood("table", "--since", "before.json", "--format", "json")
            names = ("change", "level", "sm", "check")
            return done.code, [
                tuple(change[name] for name in names) for change in json.loads(done.out)["changes"]
            ]

        return changes

    return keep


def test_since_lists_regressions_and_fixes(lab, since, knowngood):
    lab.add(lab.smoke(), lab.smoke("gpu", V100), lab.smoke("gpu", H100, fail=[CORE]))
    changes = since()
    assert changes() == (0, [])
    lab.add(lab.smoke("gpu", H100))
    assert changes() == (0, [("fix", "gpu", "9.0", None)])
    lab.add(lab.flaky("gpu", gpu=V100))
    assert changes() == (1, [("regression", "gpu", "7.0", None), ("fix", "gpu", "9.0", None)])
    for format in ("text", "markdown", "csv"):
        done = knowngood("table", "--since", "before.json", "--format", format)
        assert done.code == 1
        assert "regression" in done.out
        assert lab.cell.id in done.out


def test_since_sees_a_lost_capability_a_new_gpu_and_a_broken_build(lab, since):
    lab.add(lab.build(), lab.smoke())
    changes = since()
    lab.add(lab.smoke(fail=[CAPABILITY]))
    assert changes() == (1, [("regression", "cpu", None, CAPABILITY)])
    lab.add(lab.smoke(), lab.smoke("gpu", fail=[CORE]))
    assert changes() == (1, [("regression", None, None, None)])
    changes = since()
    lab.add(lab.build(problem="failed"))
    assert changes() == (1, [("regression", None, None, None)])


def test_stale_evidence_is_listed_and_is_no_regression(lab, since):
    lab.add(lab.smoke())
    changes = since()
    lab.write(f"{ONE_CELL}[smoke]\ntimeout = 99\n")
    assert changes() == (0, [("unproven", "cpu", None, None)])


def with_own_check(lab, script, required="true"):
    (lab.folder / "mine.py").write_text(script)
    lab.write(f'{ONE_CELL}[[smoke.check]]\nname = "mine"\nscript = "mine.py"\nrequired = {required}\n')


@pytest.mark.parametrize("edit", ["source", "check"])
@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([], ["mine"], (1, [("regression", "cpu", None, None)])),
        ([], [CAPABILITY], (1, [("regression", "cpu", None, CAPABILITY)])),
        ([], [], (0, [])),
        (["mine"], ["mine"], (0, [])),
        ([CAPABILITY], [CAPABILITY], (0, [])),
        (["mine"], [], (0, [("fix", "cpu", None, None)])),
    ],
)
def test_since_follows_a_cell_whose_baseline_was_made_after_the_edit(
    lab, since, edit, first, second, expected
):
    with_own_check(lab, "old = 1")
    lab.add(lab.smoke(fail=first))
    if edit == "source":
        lab.render(sha256="1" * 64)
    else:
        with_own_check(lab, "new = 1")
    assert lab.add().status == "stale"
    changes = since()
    assert changes() == (2, [])
    lab.add(lab.smoke(fail=second, content="c2" if edit == "source" else "c1"))
    assert changes() == expected


def test_a_stale_baseline_of_an_older_release_hides_no_regression(lab, since, tmp_path):
    lab.add(lab.smoke())
    lab.render(sha256="1" * 64)
    changes, file = since(), tmp_path / "before.json"
    table = json.loads(file.read_text())
    for item in table["cells"][0]["evidence"]:
        del item["last_status"], item["last_checks"]
    file.write_text(json.dumps(table))
    lab.add(lab.smoke(fail=[CORE], content="c2"))
    assert changes() == (1, [("regression", "cpu", None, None)])


def test_since_refuses_when_it_compared_no_cell(lab, since, knowngood):
    changes = since()
    assert changes() == (2, [])
    lab.add(lab.smoke(fail=[CORE]))
    assert changes() == (2, [])
    lab.add(lab.smoke())
    assert changes() == (0, [])
    since()
    lab.write(ONE_CELL.replace("3.10", "3.11"))
    done = knowngood("table", "--since", "before.json")
    assert done.code == 2 and "no cell was compared" in done.err


@pytest.mark.parametrize("stage", ["build", "smoke", "engine"])
def test_since_does_not_pass_when_an_error_kept_a_pass_from_being_tested(
    lab, since, knowngood, monkeypatch, stage
):
    lab.add(lab.build(), lab.smoke())
    changes = since()
    lab.render(sha256="1" * 64)
    if stage == "engine":
        monkeypatch.setenv("DOCKER_HOST", f"unix://{lab.folder}/no-engine.sock")
        assert knowngood("run").code == 3
    elif stage == "build":
        lab.add(lab.build(problem="error"))
    else:
        lab.add(
            lab.build(content="c2"), lab.smoke(content="c2", problem=Problem("error", "the disk is full"))
        )
    assert changes() == (3, [("unproven", "cpu", None, None)])
    lab.add(lab.build(content="c2"), lab.smoke(content="c2"))
    assert changes() == (0, [])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "cannot read"),
        (b"", "not a knowngood table"),
        (b"\xff\x00\xfe", "not a knowngood table"),
        (b'{"cells": []}', "not a knowngood table"),
        (b'{"format": 1, "cells": [{"id": 1}]}', "not a knowngood table"),
        (b'{"format": 3, "rows": {}}', "Upgrade knowngood"),
    ],
)
def test_a_bad_table_is_refused(lab, knowngood, tmp_path, content, words):
    if content is not None:
        (tmp_path / "bad.json").write_bytes(content)
    done = knowngood("table", "--since", "bad.json")
    assert (done.code, done.out) == (2, "")
    assert "bad.json" in done.err
    assert words in done.err
