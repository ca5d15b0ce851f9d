"""The page in a real browser."""

import functools
import http.server
import re
import shlex
import threading

import pytest
from playwright.sync_api import expect

from evidence.lab import Lab
from knowngood.evidence.model import Cause, CheckStatus, Table
from knowngood.evidence.record import Interconnect
from knowngood.publish.folder import replace_site
from knowngood.publish.page import render_page
from knowngood.publish.site import site_files
from publish.samples import Project, digest, row, run

ON_V100, ON_A100 = (f"example.org/images@sha256:{digest(name)}" for name in ("v100", "a100"))
BY_CUDA = "columns=cuda"
MARKUP = "</script><!-- <img src=x onerror=alert(1)> {{ 7 * 7 }}"
CELLS = [
    row(
        "passed",
        run("cpu"),
        run("gpu", sm="7.0", image=ON_V100),
        run("gpu", sm="8.0", image=ON_A100),
        image=ON_A100,
        size=4_300_000_000,
    ),
    row(
        "cpu-only",
        run("cpu"),
        run("multi-node-cpu", simulated=True),
        python="3.9",
        mmcv="2.1.0",
        mmcv_ops="cpu",
    ),
    row("impossible", python="3.6", reason="no wheel", nearest="py3.10-torch2.1.2-cu121"),
    row("passed", run("cpu"), cuda="cpu"),
    row(
        "failed",
        run("cpu"),
        run("gpu", sm="7.0", image=ON_V100),
        run("gpu", "failed", "8.0", reason=MARKUP),
        torch="2.0.1",
        image=ON_V100,
        reason=MARKUP,
        excerpt=MARKUP,
        notes=[MARKUP],
        cause=Cause(cause="No int64 kernel.", blame="environment", fix=MARKUP),
        checks=[
            CheckStatus(name="index-reduce", level="gpu", sm="8.0", core=True, status="failed", detail=MARKUP)
        ],
    ),
    row("failed", torch="1.13.1", cuda="11.7", reason="the build failed"),
    row("failed", run("multi-cpu", "failed"), run("gpu", sm="7.0"), torch="1.12.1", cuda="11.3"),
    row("stale", run("gpu", "stale", "7.0"), torch="1.9.0", cuda="11.3"),
]


@pytest.fixture
def visit(show):
    return lambda fragment="", cells=CELLS: show(cells, f"{fragment or '#'}&{BY_CUDA}")


def square(page, name):
    return page.locator(".square", has_text=f"torch {name}:")


def squares(page):
    return page.locator(".square").evaluate_all("all => all.map(each => each.dataset.status)")


def test_the_grid_has_the_chosen_axes_and_the_page_asks_for_nothing_else(page, visit):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    visit()
    assert page.locator("#grid thead th").all_inner_texts() == [
        "CPU build",
        "CUDA 11.3",
        "CUDA 11.7",
        "CUDA 12.1",
    ]
    versions = [text.split()[-1] for text in page.locator("#grid tbody th").all_inner_texts()]
    assert versions == ["2.1.2", "2.0.1", "1.13.1", "1.12.1", "1.9.0"]
    expect(square(page, "2.1.2, CUDA 12.1").locator("b")).to_have_text(
        ["1 CPU only", "1 passed", "1 impossible"]
    )
    expect(square(page, "2.1.2, CUDA 12.1")).to_contain_text("1 with CPU ops only")
    assert requests == [page.url.partition("#")[0]]


def test_no_square_is_greener_than_its_evidence(page, visit):
    # The squares: 2.1.2 on CPU, 2.1.2, 2.0.1 (fails on A100), no build, fails at multi-cpu, stale.
    cases = {
        "": "passed cpu-only failed failed failed stale",
        "#gpu=7.0": "cannot passed passed failed failed stale",
        "#gpu=V100&python=3.10": "cannot passed passed failed failed stale",
        "#gpu=sm_80&mmcv=none": "cannot passed failed failed failed not-run",
        "#gpu=8.6": "cannot not-run not-run failed failed not-run",
        "#gpu=nonsense": "cannot not-run not-run failed failed not-run",
        "#level=cpu": "passed cpu-only cpu-only failed not-run not-run",
        "#level=cpu&gpu=8.0": "cannot cpu-only failed failed not-run not-run",
        "#level=cpu&gpu=8.6": "cannot cpu-only cpu-only failed not-run not-run",
        "#level=gpu&python=3.10": "cannot passed failed failed passed stale",
        "#level=multi-gpu&gpu=7.0": "cannot not-run not-run failed not-run not-run",
        "#level=constructor": "not-run not-run not-run not-run not-run not-run",
    }
    visit()
    for fragment, expected in cases.items():
        to = f"{fragment}&{BY_CUDA}"
        page.evaluate("to => { location.hash = to; dispatchEvent(new Event('hashchange')); }", to)
        assert squares(page) == expected.split(), fragment


def test_a_cell_that_lacks_one_of_the_matrixs_gpus_is_green_only_for_those_that_passed(page, tmp_path):
    reason = "not proven on V100, which `gpus` names"
    cell = row("passed", run("gpu", sm="8.0", image=ON_A100), unproven_gpus=["V100"], reason=reason)
    file = tmp_path / "partial.html"
    file.write_text(render_page(Table(cells=[cell])))
    for fragment, expected in {"": "partial", "#gpu=8.0": "passed", "#gpu=7.0": "not-run"}.items():
        page.goto("about:blank")
        page.goto(file.as_uri() + fragment)
        assert squares(page) == [expected]
    page.goto(f"{file.as_uri()}#cell={cell.id}")
    expect(page.locator("#panel")).to_contain_text("not proven on V100")
    expect(page.locator("#panel")).to_contain_text(f"docker pull {ON_A100}")


def test_the_evidence_names_the_transport_and_its_bandwidth(page, show):
    cell = row("passed", run("multi-gpu", sm="8.0", interconnect=Interconnect("P2P", 228.5)))
    show([cell], f"#cell={cell.id}")
    expect(page.locator("#panel")).to_contain_text("P2P, bus bandwidth 228.5 GB/s")


def test_a_filtered_pass_keeps_its_caveats(page, visit):
    visit("#gpu=7.0")
    expect(square(page, "2.0.1, CUDA 12.1")).to_contain_text("fails elsewhere")
    visit("#level=multi-node-cpu")
    expect(square(page, "2.1.2, CUDA 12.1")).to_contain_text("simulated nodes")


def test_filters_live_in_the_url(page, show):
    show(CELLS)
    page.get_by_label("GPU", exact=True).select_option("8.0")
    page.get_by_label("Python").select_option("3.9")
    assert page.url.endswith("#gpu=8.0&python=3.9")
    page.reload()
    expect(page.get_by_label("Python")).to_have_value("3.9")
    assert squares(page) == ["cannot"]
    page.go_back()
    expect(page.locator(".square")).to_have_count(6)
    page.get_by_role("button", name="Clear filters").click()
    assert "#" not in page.url


def test_the_pull_command_is_for_the_image_that_passed_on_that_gpu(page, visit):
    for fragment, image in (("", ON_A100), ("gpu=7.0", ON_V100)):
        visit(f"#cell=py3.10-torch2.1.2-cu121&{fragment}")
        page.get_by_role("button", name="Copy").first.click()
        expect(page.get_by_role("button", name="Copied")).to_be_visible()
        assert page.evaluate("navigator.clipboard.readText()") == f"docker pull {image}"
    for text in ("4.3 GB", "1 × NVIDIA A100 (sm_80)", "driver 535.104.05", "2026-01-02"):  # noqa: RUF001
        expect(page.get_by_role("dialog")).to_contain_text(text)
    visit("#cell=py3.10-torch2.1.2-cu121&gpu=9.0")
    expect(page.get_by_role("dialog")).to_contain_text("Not tested on sm_90")
    expect(page.get_by_role("dialog")).not_to_contain_text("docker pull")


def test_a_failed_cell_names_its_cause_and_neighbour_and_its_log_stays_text(page, visit):
    visit()
    square(page, "2.0.1, CUDA 12.1").click()
    panel = page.get_by_role("dialog")
    expect(panel).to_contain_text("No int64 kernel.")
    expect(panel).not_to_contain_text("docker pull")
    expect(panel.locator("pre")).to_have_text(MARKUP)
    panel.locator("summary", has_text="1 failed").click()
    expect(panel.locator("details li")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0
    panel.get_by_role("link", name="torch 2.0.1 → 2.1.2").click()
    expect(panel.locator("h2")).to_have_text("py3.10-torch2.1.2-cu121")


def test_by_keyboard_alone(page, visit):
    visit()
    # From the search box to the button that leads to the grid, and past the grid's five menus.
    to_grid = ["/", "Tab", "Tab", "Tab", "Enter", *["Tab"] * 6]
    for key in [*to_grid, "ArrowRight", "ArrowDown", "ArrowUp", "Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_role("dialog").locator("h2")).to_have_text("torch 2.1.2 · CUDA 12.1")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("dialog").locator("h2")).to_have_text("py3.9-torch2.1.2-cu121-mmcv2.1.0")
    page.keyboard.press("Escape")
    expect(square(page, "2.1.2, CUDA 12.1")).to_be_focused()
    expect(page).to_have_url(re.compile(f"#{BY_CUDA}$"))


CONTRAST = """() => {
  const light = colour => {
    const parts = colour.match(/[\\d.]+/g).slice(0, 3).map(part => ((part / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * parts[0] + 0.7152 * parts[1] + 0.0722 * parts[2] + 0.05;
  };
  const texts = document.querySelectorAll("#legend .pill, .square b, .square small, .box *");
  const ratios = [...texts].map(text => {
    const behind = getComputedStyle(text.closest(".pill, .square, .box")).backgroundColor;
    const ratio = light(getComputedStyle(text).color) / light(behind);
    return Math.max(ratio, 1 / ratio);
  });
  return [Math.min(...ratios), light(getComputedStyle(document.documentElement).backgroundColor) < 0.5];
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_on_a_phone_in_light_and_dark(page, visit, scheme):
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme=scheme)
    visit("#cell=py3.10-torch2.0.1-cu121&gpu=7.0")
    for element in ("html", "#grid", "dialog"):
        assert page.locator(element).evaluate("e => e.scrollWidth <= e.clientWidth"), element
    contrast, is_dark = page.evaluate(CONTRAST)
    assert contrast >= 4.5
    assert is_dark == (scheme == "dark")


def test_a_long_list_comes_a_page_at_a_time(page, visit):
    visit(cells=[row("not-run", python=f"3.{number}") for number in range(60)])
    expect(page.locator("#cells .line")).to_have_count(50)
    page.get_by_role("button", name="Show more (10 left)").click()
    expect(page.locator("#cells .line")).to_have_count(60)
    visit("#cell=none", cells=[])
    expect(page.get_by_role("dialog")).to_contain_text("no such cell")


def test_every_link_of_a_site_works_under_a_path(page, tmp_path):
    project = Project(tmp_path, '[matrix]\npython = "3.10"\ntorch = "2.1.2"')
    project.test(project.cells[0])
    assert project.publish().returncode == 0
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        base = f"http://127.0.0.1:{server.server_port}/site/"
        page.goto(f"{base}#cell={project.cells[0].id}")
        links = page.locator("a:not([href^='#'])").evaluate_all("all => all.map(each => each.href)")
        server.shutdown()
    assert len(links) == 7
    assert [link for link in links if not (project.site / link.removeprefix(base)).is_file()] == []


def test_neither_a_folders_pass_nor_a_found_one_offers_an_image(page, visit):
    lock = row("passed", run("gpu", sm="8.0", subject="folder", content=digest("lock")), subject="folder")
    found = row(
        "passed",
        run("gpu", sm="9.0", subject="found"),
        torch="2.11.0",
        subject="found",
        installed={"einops": "0.7.0", MARKUP: "1"},
    )
    visit(cells=[lock, found])
    expect(square(page, "2.1.2, CUDA 12.1")).to_contain_text("lock only, no image")
    expect(square(page, "2.11.0, CUDA 12.1")).to_contain_text("as found")
    panel = page.get_by_role("dialog")

    visit(f"#cell={lock.id}", [lock, found])
    # A page with no site around it has no lock to install.
    expect(panel.locator(".command code")).to_have_text(re.compile(r"^\[\[matrix]]\npython"))

    visit(f"#cell={found.id}", [lock, found])
    expect(panel.locator("pre")).to_have_text(f"{MARKUP}==1\neinops==0.7.0")
    expect(panel).not_to_contain_text(re.compile("docker pull|knowngood install"))


def test_the_first_releases_address_of_a_square_still_opens_it(page, visit):
    visit("#torch=2.1.2&cuda=12.1")
    expect(page.get_by_role("dialog").locator(".line")).to_have_count(3)


def test_a_visitor_gets_commands_that_need_only_the_site(page, tmp_path):
    lab = Lab(tmp_path / "it's here", '[[matrix]]\npython = "3.10"\ntorch = "2.1.2"')
    lab.add(lab.smoke(subject="folder", backend="folder", content=digest("lock")))
    site = lab.folder / "site"
    replace_site(site, site_files(lab.plan, lab.table()))
    page.goto(f"{(site / 'index.html').as_uri()}#cell={lab.cell.id}")
    install, pip, block, _ = page.locator(".command code").all_text_contents()
    recipe, into = site / "cells" / lab.cell.id, f"venv-{lab.cell.id}"
    assert shlex.split(install) == [
        "knowngood",
        "install",
        str(recipe),
        "--expect",
        digest("lock")[:16],
        "--into",
        into,
    ]
    assert (recipe / "lock.json").is_file()
    assert pip.endswith("pip install torch==2.1.2 torchvision==0.16.2")
    assert block.startswith("[[matrix]]")
