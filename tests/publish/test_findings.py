"""What the page says by check and by package, in a real browser. The rows are made up."""

import itertools
import re

import pytest
from playwright.sync_api import expect

from knowngood.evidence.model import CheckStatus
from publish.samples import row, run

LONG = "RuntimeError: \"index_reduce_func_exclude_input_init\" not implemented for 'Long'"
REFUSAL = "mmdet 3.3.0 refuses mmcv 2.2.0 at import"
NEEDS_GPU = "needs_gpu is set, and this host has no GPU"
INDEX_REDUCE = "index-reduce-int64"


def check(status="passed", name=INDEX_REDUCE, level="cpu", sm=None, core=False):
    return CheckStatus(
        name=name, level=level, sm=sm, core=core, status=status, detail=LONG if status == "failed" else None
    )


def on_cpu(torch, cuda, *checks, **fields):
    checks = [*checks, check(name="ops-attention", core=True), check(name="ddp-training", core=True)]
    return row("cpu-only", run("cpu"), torch=torch, cuda=cuda, checks=checks, **fields)


CELLS = [
    on_cpu("1.8.0", "10.2", check("skipped"), python="3.8"),
    on_cpu("1.12.1", "10.2", check("failed"), python="3.8", mmcv="2.0.1", mmcv_ops="cpu"),
    on_cpu("1.13.1", "11.7", check()),
    on_cpu("2.1.2", "12.1", check(), level_reasons={"gpu": "no GPU on this host"}),
    on_cpu("2.13.0", "13.0", check(), python="3.12"),
    row("impossible", torch="2.4.1", mmcv="2.2.0", packages={"mmdet": "3.3.0"}, reason=REFUSAL),
    row("not-run", torch="2.0.1", cuda="11.8", reason=NEEDS_GPU, level_reasons={"cpu": NEEDS_GPU}),
]


def lane(page, name, place="cpu"):
    return page.locator(f'.finding:is([data-check="{name}"], [data-package="{name}"]) [data-place="{place}"]')


def boxes(page, name, place="cpu"):
    pairs = "all => all.map(box => [box.dataset.version, box.dataset.status])"
    return dict(lane(page, name, place).locator(".box").evaluate_all(pairs))


def cards(page):
    return page.locator(".finding h3").all_inner_texts()


def test_it_leads_with_the_check_that_parts_the_versions(page, show):
    show(CELLS)
    assert cards(page)[:2] == [INDEX_REDUCE, "torch"]
    expect(lane(page, INDEX_REDUCE).locator("p")).to_have_text(
        "Fails on torch 1.12.1. Passes on torch 1.13.1 and on both later versions that were tested. "
        "1 release between 1.12.1 and 1.13.1 was not tested. Skipped on torch 1.8.0."
    )
    expect(page.locator(".notes").first).to_contain_text(LONG)
    expect(lane(page, INDEX_REDUCE, "gpu")).to_have_text("GPUNot tested")
    assert page.locator("main :is(.box, .square)[data-status=passed]").count() == 0
    lane(page, INDEX_REDUCE).locator("[data-status=failed]").click()
    expect(page.get_by_role("dialog").locator(".line")).to_contain_text([f"at cpu{LONG}"])


def test_a_cell_of_a_bisection_counts_for_its_check_alone(page, show):
    show([*CELLS, row("not-run", torch="1.13.0", cuda="11.7", checks=[check()])])
    assert boxes(page, INDEX_REDUCE)["1.13.0"] == "cpu-pass"
    expect(lane(page, INDEX_REDUCE)).to_contain_text("Passes on torch 1.13.0 and on all 3 later")
    expect(lane(page, INDEX_REDUCE)).not_to_contain_text("between")
    assert boxes(page, "torch")["1.13.0"] == "not-run"


def test_a_version_that_fails_again_ends_the_claim(page, show):
    show([*CELLS, on_cpu("2.5.1", "12.4", check("failed"))])
    expect(lane(page, INDEX_REDUCE).locator("b").first).to_have_text(
        "Fails on torch 1.12.1 and 2.5.1. Passes on torch 1.13.1, 2.1.2 and 2.13.0."
    )


def test_a_pass_stays_on_its_own_hardware(page, show):
    a100 = [check(level="gpu", sm="8.0"), check(name="ddp-training", level="gpu", sm="8.0", core=True)]
    at_two_levels = [check(level="gpu", sm="8.0"), check("failed", level="multi-gpu", sm="8.0")]
    doubt = run("multi-gpu", "stale", "8.0", in_doubt=True)
    cells = [
        row("passed", run("gpu", sm="8.0"), checks=a100),
        row("passed", run("gpu", sm="8.0"), torch="2.2.2", checks=at_two_levels),
        row("stale", run("gpu", sm="8.0"), doubt, torch="2.3.1", checks=a100),
        on_cpu("2.4.1", "12.1", check()),
        row("failed", run("cpu", "failed"), torch="2.5.1"),
    ]
    show(cells)
    assert boxes(page, INDEX_REDUCE, "8.0") == {"2.1.2": "passed", "2.2.2": "failed", "2.4.1": "not-run"}
    assert boxes(page, INDEX_REDUCE) == {"2.1.2": "not-run", "2.2.2": "not-run", "2.4.1": "cpu-pass"}
    assert [*boxes(page, "torch", "8.0").values()] == ["passed", "passed", "stale", "not-run", "not-run"]
    show(cells, "#q=ddp")
    expect(lane(page, "ddp-training", "8.0")).to_contain_text("one GPU only")
    show(cells, "#gpu=H100")
    assert page.locator(":is(.box, .square)[data-status=passed]").count() == 0


def test_a_check_is_shown_by_the_package_that_parts_its_outcomes(page, show):
    outcomes = {"4.30.0": "passed", "4.40.0": "failed"}
    cells = [
        on_cpu(torch, "12.1", check(status, "mine"), packages={"transformers": version}, id=torch + version)
        for torch in ("2.1.2", "2.2.2")
        for version, status in outcomes.items()
    ]
    show(cells)
    assert boxes(page, "mine") == {"4.30.0": "cpu-pass", "4.40.0": "failed"}
    page.get_by_label("Show mine by").select_option("torch")
    assert boxes(page, "mine") == {"2.1.2": "mixed", "2.2.2": "mixed"}
    expect(lane(page, "mine")).to_contain_text("fails with transformers 4.40.0")


def test_what_rules_out_a_cell_is_not_held_against_its_other_versions(page, show):
    show(CELLS)
    assert boxes(page, "torch")["2.4.1"] == "not-run"
    expect(page.locator("[data-package=mmcv] .notes")).to_contain_text(REFUSAL)
    square = page.locator(".square[data-status=impossible]")
    expect(square.locator(".name")).to_contain_text("mmdet 3.3.0")
    expect(square).to_contain_text(REFUSAL)
    assert (page.locator(".square").count(), page.locator("#grid .gap").count()) == (len(CELLS), 0)


def test_a_failure_beside_a_stale_pass_does_not_condemn_the_version(page, show):
    pinned = row("failed", packages={"pillow": "8.3.1"}, id="pinned", reason="no resolution")
    show([pinned])
    expect(lane(page, "torch")).to_contain_text("Fails on torch 2.1.2, tried only with pillow 8.3.1.")
    show([pinned, row("stale", run("cpu", "stale"))])
    assert boxes(page, "torch") == {"2.1.2": "mixed"}


def test_the_grids_axes_are_what_varies(page, show):
    cells = [
        row("not-run", python=python, packages={"timm": timm}, id=python + timm)
        for python, timm in itertools.product(("3.9", "3.10"), ("0.6.13", "0.9.16", "1.0.9"))
    ]
    show(cells)
    assert page.locator("#grid th").all_inner_texts() == [
        *("Python 3.9", "Python 3.10"),
        *("timm 1.0.9", "timm 0.9.16", "timm 0.6.13"),
    ]


@pytest.mark.parametrize(
    "fragment", ["#gpu=RTX 5090", "#gpu=sm_120", "#q=NVIDIA GeForce RTX 5090", "#q=rtx5090"]
)
def test_cannot_is_not_untested(page, show, fragment):
    show(CELLS, fragment)
    found = boxes(page, "torch", "12.0")
    assert (found["2.1.2"], found["2.13.0"]) == ("cannot", "not-run")
    expect(page.locator(".square", has_text="torch 2.1.2")).to_contain_text("no sm_120 kernels in torch")
    expect(page.locator(".square", has_text="torch 2.13.0")).to_have_attribute("data-status", "not-run")
    # It is torch that lacks the kernels, so nothing is known of this mmcv.
    expect(lane(page, "mmcv", "12.0")).not_to_contain_text("Cannot")


def test_the_search_finds_operators_errors_packages_and_versions(page, show):
    first_card = {
        "does torch.index_reduce_ work?": INDEX_REDUCE,
        LONG: INDEX_REDUCE,
        "scaled_dot_product_attention": "ops-attention",
        "MMCV": "mmcv",
    }
    cell_count = {
        "torch 2.1": 1,
        "pytorch>=2.1": 3,
        "cu102": 2,
        "1.13.1": 1,
        "mmdet": 1,
        CELLS[1].id: 1,
        "(*": 7,
    }
    show(CELLS)
    for text, name in first_card.items():
        page.get_by_label("Search").fill(text)
        page.keyboard.press("Enter")
        assert cards(page)[0] == name, text
    for text, count in cell_count.items():
        page.get_by_label("Search").fill(text)
        page.keyboard.press("Enter")
        assert page.locator("#cells .line").count() == count, text
    page.get_by_label("Search").fill("torch 2.3")
    expect(page.locator("#notice")).to_contain_text("was not tested")
    assert cards(page) == []
    page.go_back()
    expect(page.get_by_label("Search")).to_have_value("")


def test_every_mark_is_in_the_legend_and_no_word_is_for_the_publisher(page, show):
    statuses = "all => all.map(each => each.dataset.status)"
    for fragment in ("#gpu=5090&columns=cuda", *(f"#cell={cell.id}" for cell in (CELLS[3], CELLS[-1]))):
        show(CELLS, fragment)
        explained = page.locator("#legend .pill").evaluate_all(statuses)
        assert set(page.locator("[data-status]").evaluate_all(statuses)) == set(explained)
        assert not re.search("this host|needs_gpu", page.content(), re.IGNORECASE)
    assert [page.locator(f"#legend {mark}").count() for mark in (".gap", ".untested", "sup", ".shares")] == [
        1
    ] * 4
    expect(page.get_by_role("dialog").locator(".command")).to_contain_text('torch = "2.0.1"')
