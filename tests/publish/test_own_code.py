"""How the project's own checks are shown: its tests, bounds and training. All outcomes are made up."""

import json
import xml.etree.ElementTree as ET

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from evidence.lab import Lab, edited
from knowngood.core.model import Plan, SmokeSettings, UserCheck
from knowngood.evidence.model import CheckStatus, Table
from knowngood.evidence.redaction import redact
from knowngood.publish.badge import render_range_badge
from knowngood.publish.bounds import find_bounds
from knowngood.publish.page import render_page
from knowngood.publish.table.changes import compare, format_changes
from knowngood.publish.table.markdown import to_markdown
from knowngood.publish.table.terminal import to_text
from knowngood.publish.training import describe_measures
from knowngood.publish.user_tests import find_grids
from publish.samples import row, run

OUTCOMES = {"P": "passed", "F": "failed", "S": "skipped"}
RELEASES = ["1.9.0", "1.10.2", "1.11.0", "1.12.1", "1.13.1"]
HOSTILE = "t.py::test[<img src=x onerror=alert(1)>|*a*\x1b[31m\n{}</script>]"
MEASURES = {
    "loss": [4.17, 3.5, 2.93],
    "accuracy": [0.25, 0.5],
    "step_seconds": 0.035,
    "peak_memory": 412e6,
    "peak_gpu_memory": 2.5e9,
}
SUMMARY = (
    "3 steps, loss 4.17 -> 2.93, accuracy 0.25 -> 0.5, 35 ms a step, "
    "peak memory 412 MB, peak GPU memory 2.5 GB"
)


def cell(torch, tests=None, status=None, measures=None, name="unit", **fields):
    tests = tests or {}
    status = status or ("failed" if "failed" in tests.values() else "passed")
    own = {"name": name, "core": False, "required": True, "user": True, "detail": None}
    check = CheckStatus(level="cpu", sm=None, status=status, tests=tests, measures=measures or {}, **own)
    return row(status, run("cpu", status), torch=torch, **{"cuda": "cpu", "checks": [check], **fields})


def line(letters, releases=RELEASES):
    """A cell for each letter, which gives the outcome of the test "t". "-" lacks it, and "?" has not run."""
    return [
        row("not-run", torch=torch, cuda="cpu")
        if letter == "?"
        else cell(torch, {"always": "passed", **({"t": OUTCOMES[letter]} if letter != "-" else {})})
        for letter, torch in zip(letters, releases, strict=False)
    ]


def finding(rows):
    ((group,),) = (grid.groups for grid in find_grids(rows))
    return group.finding


@pytest.mark.parametrize(
    ("letters", "words"),
    [
        ("PPFF", "fails from torch 1.11.0; passes on 1.9.0 and 1.10.2"),
        ("FFPP", "fails on torch 1.9.0 and 1.10.2; passes from 1.11.0"),
        ("PFP", "fails on torch 1.10.2; passes on 1.9.0 and 1.11.0"),
        ("FPF", "fails on torch 1.9.0 and 1.11.0; passes on 1.10.2"),
        ("PSF", "fails on torch 1.11.0; passes on 1.9.0; is skipped on 1.10.2"),
        ("PF-", "fails on torch 1.10.2; passes on 1.9.0; is missing on 1.11.0"),
        ("SSF", "fails on torch 1.11.0; is skipped on 1.9.0 and 1.10.2"),
        ("SP", "passes on torch 1.10.2; is skipped on 1.9.0"),
        ("FF", "fails in every cell"),
    ],
)
def test_a_test_fails_from_a_version_only_next_to_a_pass_and_with_no_later_exception(letters, words):
    assert finding(line(letters)[::-1]) == words


def test_a_version_is_blamed_only_where_two_cells_differ_in_it_alone():
    old, new = cell("1.9.0", {"t": "passed"}, python="3.8"), cell("1.12.1", {"t": "failed"})
    assert finding([old, new]) == (
        "fails in [torch 1.12.1, Python 3.10]; passes in [torch 1.9.0, Python 3.8] "
        "(the cells isolate no one version)"
    )
    assert finding([old, new, cell("1.12.1", {"t": "passed"}, python="3.8")]).startswith(
        "fails from Python 3.10;"
    )
    assert finding([old, new, cell("1.12.1", {"t": "failed"}, python="3.8")]).startswith(
        "fails from torch 1.12.1;"
    )


def test_what_the_locks_changed_too_is_named():
    old = cell("1.9.0", {"t": "passed"}, torchvision="0.10.0", installed={"numpy": "1.21.0"})
    installed = {"numpy": "2.0.0", "sympy": "1.12"}
    new = cell("2.0.1", {"t": "failed"}, torchvision="0.15.2", cuda="11.7", installed=installed)
    assert finding([old, new]) == "fails from torch 2.0.1; passes on 1.9.0 (these cells also differ in numpy)"
    same_torch = replace(old, id="other", checks=new.checks, installed=installed)
    assert finding([old, same_torch]) == "fails from numpy 2.0.0; passes on 1.21.0"


def test_a_cell_whose_check_crashed_has_no_passes():
    assert finding([cell("1.9.0", status="failed"), cell("1.10.2", {"t": "passed"})]) == (
        "passes on torch 1.10.2; is missing on 1.9.0"
    )


def many():
    names = [f"tests/test_{number % 7}.py::test_it[{number}]" for number in range(3000)]
    passing = dict.fromkeys(names, "passed")
    return [cell("1.9.0", passing | dict.fromkeys(names[:1000], "failed")), cell("1.10.2", passing)]


@pytest.mark.parametrize("write", [to_text, to_markdown])
def test_thousands_of_tests_take_a_few_lines_until_all_are_asked_for(write):
    table = Table(cells=many())
    text = write(table)
    assert "3,000 tests in 2 cells: 1,000 with different outcomes, 2,000 passed in all" in text
    assert "fails on torch 1.9.0; passes from 1.10.2" in text
    assert f"{1000 - text.count('::test_it')} more tests" in text and len(text.splitlines()) < 40
    assert write(table, fold=False).count("::test_it") == 1000


def test_ids_stay_text_and_their_secrets_stay_home():
    table = Table(cells=[cell("1.9.0", {HOSTILE: "failed"}), cell("1.10.2", {HOSTILE: "passed"})])
    assert "    t.py::test[<img src=x onerror=alert(1)>|*a* {}</script>]\n" in to_text(table)
    assert r"| t.py::test\[&lt;img src=x onerror=alert(1)&gt;\|\*a\* {}&lt;/script&gt;\] |" in to_markdown(
        table
    )
    urls = {
        "t[https://me:hunter2pass@example.org/]": "failed",
        "t[https://me:other2pass@example.org/]": "passed",
    }
    (published,) = redact(Table(cells=[cell("1.9.0", urls)])).cells
    ((name, outcome),) = published.checks[0].tests.items()
    assert outcome == "failed" and "2pass" not in name


@pytest.fixture
def bounds(tmp_path):
    def find(rows, needs='"torch>=1.9"', python=">=3.8"):
        metadata = f'[project]\nname = "lib"\nrequires-python = "{python}"\ndependencies = [{needs}]\n'
        if needs is not None:
            (tmp_path / "pyproject.toml").write_text(metadata)
        smoke = SmokeSettings(checks=(UserCheck("unit", pytest=()),))
        return find_bounds(Plan(tmp_path / "matrix.toml", (), smoke=smoke), rows)

    return find


def badge(bound):
    return ET.fromstring(render_range_badge(bound)).get("aria-label")


@pytest.mark.parametrize(
    ("letters", "words", "proven"),
    [
        ("PPP", "passes from 1.9.0 to 1.11.0", "1.9.0 to 1.11.0"),
        (
            "FFPP",
            "passes from 1.11.0 to 1.12.1; fails on 1.9.0 and 1.10.2; so the declared range is false",
            "1.11.0 to 1.12.1",
        ),
        (
            "PPFPP",
            "passes from 1.9.0 to 1.10.2 and from 1.12.1 to 1.13.1; fails on 1.11.0; "
            "so the declared range is false",
            "1.9.0 to 1.10.2 | 1.12.1 to 1.13.1",
        ),
        ("P?P", "passes on 1.9.0 and on 1.11.0; no verdict on 1.10.2", "1.9.0 | 1.11.0"),
        (
            "?PP",
            "passes from 1.10.2 to 1.11.0; no verdict on 1.9.0; the declared minimum, 1.9.0, is not proven",
            "1.10.2 to 1.11.0",
        ),
        ("FF", "no version is proven; fails on 1.9.0 and 1.10.2; 1 test failed in every cell", "not proven"),
        (
            "SP",
            "passes from 1.9.0 to 1.10.2; 1 test that passed elsewhere did not run on 1.9.0",
            "1.9.0 to 1.10.2",
        ),
    ],
)
def test_the_declared_range_is_held_against_what_passed(bounds, letters, words, proven):
    (torch,) = bounds(line(letters))
    assert torch.finding == f"declares torch>=1.9; {words}"
    assert badge(torch) == f"torch: {proven}"


def test_an_untested_release_is_not_part_of_the_proven_range(bounds):
    (torch,) = bounds(line("PPP", ["1.9.1", "1.12.1", "1.13.1"]))
    assert torch.finding == (
        "declares torch>=1.9; passes from 1.9.1 to 1.13.1 (1.10 and 1.11 not tested); "
        "the declared minimum, 1.9.0, is not proven"
    )
    assert badge(torch) == "torch: 1.9.1 | 1.12.1 to 1.13.1"


def test_a_failure_outside_the_declared_range_does_not_make_it_false(bounds):
    (torch,) = bounds(line("FPP"), '"torch>=1.11"')
    assert not torch.is_false and torch.finding.endswith("the declared range leaves out 1.10.2")
    torch, python = bounds([*line("PP"), cell("1.9.0", {"t": "failed"}, python="3.7")])
    assert torch.finding == "declares torch>=1.9; passes from 1.9.0 to 1.10.2"
    assert python.finding == (
        "declares python>=3.8; passes on 3.10; fails on 3.7; the declared minimum, 3.8, is not proven"
    )


@pytest.mark.parametrize(
    ("python", "words"), [(">=3.9.*", "declares python>=3.9;"), ("3", "declares no bound")]
)
def test_an_invalid_range_of_pythons_does_not_hide_that_of_torch(bounds, python, words):
    found = bounds([*line("P"), cell("1.9.0", {"t": "passed"}, python="3.9")], python=python)
    assert found[0].finding.startswith("declares torch>=1.9;") and found[1].finding.startswith(words)


def test_a_marker_chooses_the_bound_of_each_cell(bounds):
    needs = "\"torch>=1.9; python_version<'3.10'\", \"torch>=1.11; python_version>='3.10'\""
    assert not bounds(line("FFP"), needs)[0].is_false
    assert bounds([cell("1.9.0", {"t": "failed"}, python="3.9"), *line("??P")], needs)[0].is_false


def test_what_is_no_pass_stays_out_of_the_range(bounds):
    passed = cell("1.9.0", {"t": "passed"})
    for rows in (
        [cell("1.9.0", {"t": "skipped"})],
        [passed, cell("1.9.0", {"t": "failed"}, python="3.9")],
        *([replace(passed, status=status)] for status in ("failed", "flaky", "stale")),
    ):
        assert bounds(rows)[0].proven == []
    assert badge(bounds([replace(passed, status="cpu-only")])[0]) == "torch: 1.9.0 (on CPU)"


def test_no_bound_is_told_from_one_that_cannot_be_read(bounds, tmp_path):
    (tmp_path / "setup.py").write_text("from setuptools import setup\nsetup(install_requires=compute())\n")
    assert bounds(line("P"), None)[0].finding.startswith("its bound on torch cannot be read")
    (tmp_path / "setup.py").unlink()
    assert bounds(line("FP"), "")[0].finding == (
        "declares no bound on torch; passes from 1.10.2, the newest that was tested; fails on 1.9.0"
    )


def test_since_lists_the_tests_that_changed_in_a_check_that_was_red_already():
    before = {"old": "failed", "breaks": "passed", "mended": "failed", "drops": "passed", "same": "passed"}
    after = before | {"breaks": "failed", "mended": "passed", "drops": "skipped", "new": "failed"}
    changes = compare(*(Table(cells=[cell("1.9.0", tests)]) for tests in (before, after))).changes
    assert {(it.change, it.test, it.before) for it in changes} == {
        ("regression", "breaks", "passed"),
        ("regression", "new", "missing"),
        ("fix", "mended", "failed"),
        ("unproven", "drops", "passed"),
    }
    assert "breaks in unit at cpu: passed -> failed" in format_changes(changes, "text")


def test_since_counts_all_tests_and_lists_a_few():
    red, green = many()
    changes = compare(Table(cells=[replace(green, id=red.id)]), Table(cells=[red])).changes
    text = format_changes(changes, "markdown")
    assert text.count("::test_it") == 10 and "990 more tests" in text and "1,001 regressions" in text
    assert format_changes(changes, "text", fold=False).count("::test_it") == 1000


def test_the_commands_from_stored_results_to_the_badge_and_across_an_edit(tmp_path, knowngood):
    (tmp_path / "test_a.py").write_text("")
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "lib"\ndependencies = ["torch>=1.12"]\n')
    check = '[[smoke.check]]\nname = "unit"\npytest = ""\nfiles = ["test_a.py"]\n'
    lab = Lab(tmp_path, f'[[matrix]]\npython = "3.10"\ntorch = ["1.12.1", "1.13.1"]\n{check}')

    def record(cell, *failed):
        tests = {name: "failed" if name in failed else "passed" for name in ("a", "b")}
        result = lab.smoke(cell=cell, fail=["unit"] if failed else [])
        lab.add(lab.build(cell=cell), edited(result, "unit", tests=tests))

    old, new = lab.find("1.12.1"), lab.find("1.13.1")
    record(old, "a")
    record(new)
    for format in ("text", "markdown", "html"):
        out = knowngood("table", "--format", format).out
        assert "fails on torch 1.12.1; passes from 1.13.1" in out and "the declared range is false" in out
    assert knowngood("publish", "--out", "site").code == 0
    assert "torch: 1.13.1 (on CPU)" in (tmp_path / "site/badge-torch.svg").read_text()

    (tmp_path / "test_a.py").write_text("# edited")
    lab.write(lab.file.read_text())
    (tmp_path / "before.json").write_text(knowngood("table", "--format", "json").out)
    record(old, "a", "b")
    record(new)
    done = knowngood("table", "--since", "before.json", "--format", "json")
    assert done.code == 1
    assert [(it["change"], it["test"]) for it in json.loads(done.out)["changes"]] == [("regression", "b")]


@pytest.mark.parametrize("write", [to_text, to_markdown])
def test_training_is_told_in_a_few_words(write):
    text = write(Table(cells=[cell("1.9.0", measures=MEASURES, name="train")]))
    assert "train at cpu" in text and SUMMARY in text.replace("&gt;", ">")


def test_a_loss_that_ends_unknown_is_not_told_by_its_last_good_value():
    assert describe_measures({"loss": [2.0, 1.0, None]}) == "3 steps, loss 2 -> unknown"
    assert (
        describe_measures({"loss": [None], "step_seconds": 2.5}) == "1 step, no loss recorded, 2.5 s a step"
    )


def test_the_page_draws_each_curve_with_its_gaps_and_fits_a_phone(page, show):
    broken = {"loss": [5.0, None, 1.0, 0.5, None], "<b>x</b>": [0.0]}
    cells = [
        cell("1.9.0", measures=broken, name="train", status="failed"),
        cell("1.10.2", measures=MEASURES, name="train"),
    ]
    page.set_viewport_size({"width": 320, "height": 700})
    show(cells)
    assert page.locator("#own figcaption").all_text_contents() == ["loss", "accuracy", "<b>x</b>"]
    loss = page.get_by_role("img", name="loss by step")
    assert f"{cells[1].id}: from 4.17 to 2.93 in 3 steps" in loss.get_attribute("aria-label")
    # The axes run from 0 to 6, and from step 1 to 5.
    assert [path.get_attribute("d") for path in loss.locator("path").all()] == [
        "M0.00 30.50L25.00 41.67L50.00 51.17",
        "M0.00 16.67M50.00 83.33L75.00 91.67",
        "M0.00 16.67h0",
    ]
    page.locator("#own summary").first.click()
    page.wait_for_selector("#own tbody")
    assert page.locator("#own tbody tr").nth(1).locator("td").all_text_contents() == ["3.5", "unknown"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    page.locator("#own .key a").first.click()
    page.wait_for_selector("#panel figure")
    assert page.locator("#panel figcaption").all_text_contents() == ["loss", "accuracy"]


def test_the_page_lists_tests_as_text_a_few_at_a_time_and_finds_one(page, tmp_path, bounds):
    red, green = many()
    green = cell(green.torch, green.checks[0].tests | {HOSTILE: "failed"})
    cells = [red, green, cell("1.11.0", green.checks[0].tests | {HOSTILE: "passed"})]
    (tmp_path / "index.html").write_text(render_page(Table(cells=cells), bounds(cells)), encoding="utf-8")
    page.goto((tmp_path / "index.html").as_uri())
    assert "Declares torch>=1.9; passes from 1.11.0" in page.inner_text("#own .bound")
    first, second = page.locator("#own .group").all()
    assert first.locator("h4").inner_text() == "Fails on torch 1.9.0; passes from 1.10.2"
    assert first.locator("li").count() == 5
    first.get_by_role("button").click()
    assert first.locator("li").count() == 55
    assert "<img src=x" in second.inner_text() and page.locator("#own img").count() == 0
    assert [box.get_attribute("data-status") for box in second.locator(".box").all()] == [
        *("not-run", "failed", "cpu-pass")
    ]
    page.fill("#q", "test_it 999")
    expect(page.locator("#own li")).to_have_count(1)
    assert "matches the search" not in page.inner_text("#notice")
    page.locator("#own .box").first.click()
    page.wait_for_selector("#panel h3:text('1,000 failed tests of unit at cpu')")
