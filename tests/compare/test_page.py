"""A stored comparison in the terminal and on the page. Its figures are made up."""

from msgspec.structs import replace
from playwright.sync_api import expect

from knowngood.compare.report import to_text
from knowngood.evidence.comparison import (
    CheckComparison,
    Compared,
    Comparison,
    Curve,
    Difference,
    Measurement,
)
from knowngood.evidence.model import Table
from knowngood.evidence.record import RunSettings
from knowngood.publish.page import render_page
from publish.browser import browser, page, tab  # noqa: F401 (fixtures)
from publish.samples import row, run

ROWS = [
    row("passed", run("cpu", "passed"), torch=torch, cuda="cpu") for torch in ("1.13.1", "2.0.1", "2.1.2")
]
HOSTILE = "the output of <img src=x onerror=alert(1)></script>"


def compared(candidate, parts_at, ratio):
    time = Measurement(
        "step_seconds", "time", 0.02, 0.02 * ratio, ratio, (ratio - 0.05, ratio + 0.05), 6, "same"
    )
    check = CheckComparison(
        name="train",
        revision="",
        level="cpu",
        outcomes=("passed", "passed"),
        values=4,
        differences=[Difference("train", "value", "loss", 2.00001, 2.00002, 3, HOSTILE)] if parts_at else [],
        measurements=[replace(time, verdict="differs") if ratio > 1.1 else time],
        curves=[Curve("loss", [4.0, 3.0, 2.0, 1.0], [4.0, 3.0, 3.0 if parts_at else 2.0, 1.0], parts_at)],
    )
    return Comparison(
        knowngood="",
        suite="",
        backend="folder",
        settings=RunSettings(),
        baseline=Compared(ROWS[0].id, "", ""),
        candidate=Compared(candidate.id, "", ""),
        changed={"torch": ("1.13.1", candidate.torch)},
        checks=[check],
    )


def test_the_terminal_tells_close_values_apart_and_marks_the_step():
    text = "\n".join(to_text(compared(ROWS[2], 3, 1.5), 100))
    assert "2.00001  2.00002  from step 3" in text and "x1.50 (1.45 to 1.55)" in text
    assert text.count("A") > 1 and "+------^---" in text


def test_the_page_overlays_two_chosen_cells_and_plots_time_over_versions(page, tmp_path):  # noqa: F811
    stored = [compared(ROWS[1], None, 1.0), compared(ROWS[2], 3, 1.5)]
    (tmp_path / "index.html").write_text(render_page(Table(cells=ROWS), (), stored), encoding="utf-8")
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto((tmp_path / "index.html").as_uri())
    card = page.locator("[data-pair]")
    expect(card).to_contain_text("They part at step 3")
    expect(card).to_contain_text(f"It began in {HOSTILE}.")
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    points = page.locator("[data-trend] circle")
    assert [it.get_attribute("data-verdict") for it in points.all()] == ["baseline", "same", "differs"]

    page.select_option("#compare-b", ROWS[1].id)
    expect(card).not_to_contain_text("They part")
    page.select_option("#compare-a", ROWS[2].id)
    expect(card).to_contain_text(f"knowngood compare {ROWS[2].id} {ROWS[1].id}")
