"""The page in a real browser."""

import functools
import http.server
import re
import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from knowngood.evidence.model import Cause, Check, Table
from knowngood.publish.page import render_page
from publish.samples import Project, digest, row, run

ON_V100, ON_A100 = (f"example.org/images@sha256:{digest(name)}" for name in ("v100", "a100"))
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
        checks=[Check(name="index-reduce", level="gpu", sm="8.0", core=True, status="failed", detail=MARKUP)],
    ),
    row("failed", torch="1.13.1", cuda="11.7", reason="the build failed"),
    row("failed", run("multi-cpu", "failed"), run("gpu", sm="7.0"), torch="1.12.1", cuda="11.3"),
    row("stale", run("gpu", "stale", "7.0"), torch="1.9.0", cuda="11.3"),
]


@pytest.fixture(scope="module")
def browser(missing):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        missing("Chromium is not installed (apt-get install chromium)")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def context(browser):
    return browser.new_context(permissions=["clipboard-read", "clipboard-write"])


@pytest.fixture
def page(context):
    """A tab in which any error fails the test, a breach of the content policy included."""
    page, errors = context.new_page(), []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    yield page
    page.close()
    assert errors == []


@pytest.fixture
def visit(page, tmp_path):
    def visit(fragment="", cells=CELLS):
        (tmp_path / "index.html").write_text(render_page(Table(cells=cells)), encoding="utf-8")
        page.goto("about:blank")
        page.goto((tmp_path / "index.html").as_uri() + fragment)

    return visit


def square(page, name):
    return page.locator(".square", has_text=f"torch {name}:")


def squares(page):
    return page.locator(".square").evaluate_all("all => all.map(each => each.dataset.status)")


def test_it_opens_on_the_grid_and_asks_for_nothing_else(page, visit):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    visit()
    assert page.locator("#grid thead th").all_inner_texts() == ["CPU", "CUDA 11.3", "CUDA 11.7", "CUDA 12.1"]
    versions = [text.split()[-1] for text in page.locator("#grid tbody th").all_inner_texts()]
    assert versions == ["2.1.2", "2.0.1", "1.13.1", "1.12.1", "1.9.0"]
    expect(square(page, "2.1.2, CUDA 12.1").locator("b")).to_have_text(
        ["1 CPU only", "1 passed", "1 impossible"]
    )
    expect(square(page, "2.1.2, CUDA 12.1")).to_contain_text("1 with CPU ops only")
    assert requests == [page.url]


def test_no_square_is_greener_than_its_evidence(page, visit):
    # The squares: 2.1.2 on CPU, 2.1.2, 2.0.1 (fails on A100), no build, fails at multi-cpu, stale.
    cases = {
        "": "passed cpu-only failed failed failed stale",
        "#gpu=7.0": "not-run not-run passed failed failed stale",
        "#gpu=V100&python=3.10": "not-run passed passed failed failed stale",
        "#gpu=sm_80&mmcv=none": "not-run passed failed failed failed not-run",
        "#gpu=8.6": "not-run not-run not-run failed failed not-run",
        "#gpu=nonsense": "not-run not-run not-run failed failed not-run",
        "#level=cpu": "passed cpu-only cpu-only failed not-run not-run",
        "#level=cpu&gpu=8.0": "not-run cpu-only failed failed not-run not-run",
        "#level=cpu&gpu=8.6": "not-run cpu-only cpu-only failed not-run not-run",
        "#level=gpu&python=3.10": "not-run passed failed failed passed stale",
        "#level=multi-gpu&gpu=7.0": "not-run not-run not-run failed not-run not-run",
        "#level=constructor": "not-run not-run not-run not-run not-run not-run",
    }
    visit()
    for fragment, expected in cases.items():
        page.evaluate("to => { location.hash = to; dispatchEvent(new Event('hashchange')); }", fragment)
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
    expect(page.locator("#panel")).to_contain_text(reason)
    expect(page.locator("#panel")).to_contain_text(f"docker pull {ON_A100}")


def test_a_filtered_pass_keeps_its_caveats(page, visit):
    visit("#gpu=7.0")
    expect(square(page, "2.0.1, CUDA 12.1")).to_contain_text("fails elsewhere")
    visit("#level=multi-node-cpu")
    expect(square(page, "2.1.2, CUDA 12.1")).to_contain_text("simulated nodes")


def test_filters_live_in_the_url(page, visit):
    visit()
    page.get_by_label("GPU", exact=True).select_option("8.0")
    page.get_by_label("Python").select_option("3.9")
    assert page.url.endswith("#gpu=8.0&python=3.9")
    page.reload()
    expect(page.get_by_label("Python")).to_have_value("3.9")
    assert squares(page) == ["not-run"]
    page.go_back()
    expect(page.locator(".square")).to_have_count(6)
    page.get_by_role("button", name="Clear filters").click()
    assert "#" not in page.url


def test_the_pull_command_is_for_the_image_that_passed_on_that_gpu(page, visit):
    for fragment, image in (("", ON_A100), ("gpu=7.0", ON_V100)):
        visit(f"#cell=py3.10-torch2.1.2-cu121&{fragment}")
        page.get_by_role("button", name="Copy").click()
        expect(page.get_by_role("button", name="Copied")).to_be_visible()
        assert page.evaluate("navigator.clipboard.readText()") == f"docker pull {image}"
    for text in ("4.3 GB", "1 × NVIDIA A100 (sm_80)", "driver 535.104.05", "2026-01-02"):  # noqa: RUF001
        expect(page.get_by_role("dialog")).to_contain_text(text)
    visit("#cell=py3.10-torch2.1.2-cu121&gpu=9.0")
    expect(page.get_by_role("dialog")).to_contain_text("Not run on sm_90")
    expect(page.get_by_role("dialog")).not_to_contain_text("docker pull")


def test_a_failed_cell_names_its_cause_and_neighbour_and_its_log_stays_text(page, visit):
    visit()
    square(page, "2.0.1, CUDA 12.1").click()
    panel = page.get_by_role("dialog")
    expect(panel).to_contain_text("No int64 kernel.")
    expect(panel).not_to_contain_text("docker pull")
    expect(panel.locator("pre")).to_have_text(MARKUP)
    panel.locator("summary").click()
    expect(panel.locator("details li")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0
    panel.get_by_role("link", name="torch 2.0.1 → 2.1.2").click()
    expect(panel.locator("h2")).to_have_text("py3.10-torch2.1.2-cu121")


def test_by_keyboard_alone(page, visit):
    visit()
    for key in ["Tab"] * 5 + ["ArrowRight", "ArrowDown", "ArrowUp", "Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_role("dialog").locator("h2")).to_have_text("torch 2.1.2 · CUDA 12.1")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("dialog").locator("h2")).to_have_text("py3.9-torch2.1.2-cu121-mmcv2.1.0")
    page.keyboard.press("Escape")
    expect(square(page, "2.1.2, CUDA 12.1")).to_be_focused()
    expect(page).not_to_have_url(re.compile("#"))


CONTRAST = """() => {
  const light = colour => {
    const parts = colour.match(/[\\d.]+/g).slice(0, 3).map(part => ((part / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * parts[0] + 0.7152 * parts[1] + 0.0722 * parts[2] + 0.05;
  };
  const ratios = [...document.querySelectorAll("#legend .pill, .square b, .square small")].map(text => {
    const behind = getComputedStyle(text.closest(".pill, .square")).backgroundColor;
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


def test_a_folders_pass_offers_its_lock_and_a_found_one_only_its_packages(page, visit):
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
    expect(panel).to_contain_text(f"knowngood install 'dockerfiles/{lock.id}' --expect {digest('lock')[:16]}")
    expect(panel).not_to_contain_text("docker pull")

    visit(f"#cell={found.id}", [lock, found])
    expect(panel.locator("pre")).to_have_text(f"{MARKUP}==1\neinops==0.7.0")
    expect(panel).not_to_contain_text(re.compile("docker pull|knowngood install"))
