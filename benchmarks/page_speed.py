"""How quick the page is with 5,000 cells, in Debian's Chromium. The table is made up."""

import itertools
import json
import random
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from knowngood.core.model import LEVELS, Level, Status, fingerprint, is_gpu_level
from knowngood.evidence.model import CheckStatus, Evidence, Row, Table
from knowngood.publish.page import render_page

AXES = (
    [f"3.{minor}" for minor in range(8, 13)],
    [f"2.{minor}.{patch}" for minor in range(10) for patch in range(2)],
    ["11.3", "11.6", "11.7", "11.8", "12.1", "12.4", "12.6", "12.8", "12.9", "13.0"],
    [None, "1.7.2", "2.0.1", "2.1.0", "2.2.0"],
)
CHECKS_PER_LEVEL = 25
REPEATS = 5

# From the action until the frame that shows it has been painted.
TIMED = """async fragment => {
  const start = performance.now();
  await new Promise(done => {
    addEventListener("hashchange", done, {once: true});
    location.hash = fragment;
  });
  await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
  return (performance.now() - start) / 1000;
}"""
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now() / 1000))))"


def made_up_table() -> Table:
    chance = random.Random(0)
    return Table(cells=[_row(*versions, chance.random() < 0.05) for versions in itertools.product(*AXES)])


def _row(python: str, torch: str, cuda: str, mmcv: str | None, broken: bool) -> Row:
    name = f"py{python}-torch{torch}-cu{cuda.replace('.', '')}" + (f"-mmcv{mmcv}" if mmcv else "")
    image = f"example.org/images@sha256:{fingerprint(name)}"
    outcomes: dict[Level, Status] = {"cpu": "passed", "multi-cpu": "passed", "gpu": "passed"}
    outcomes["multi-gpu"] = "failed" if broken else "passed"
    evidence, checks = [], []
    for level, status in outcomes.items():
        sm = "8.0" if is_gpu_level(level) else None
        why = f"check-0 failed in {name}" if status == "failed" else None
        evidence.append(
            Evidence(
                level=level,
                gpu=sm and "A100",
                sm=sm,
                gpu_count=2 if sm else 0,
                hosts=1,
                driver=sm and "535.104.05",
                status=status,
                reason=why,
                image=image,
                recipe=fingerprint(image),
                time="2026-01-01T00:00:00.000000Z",
            )
        )
        for number in range(CHECKS_PER_LEVEL):
            detail = None if number else why
            checks.append(
                CheckStatus(
                    name=f"check-{number}",
                    level=level,
                    sm=sm,
                    core=True,
                    status="failed" if detail else "passed",
                    detail=detail,
                )
            )
    return Row(
        id=name,
        python=python,
        torch=torch,
        torchvision=None,
        cuda=cuda,
        mmcv=mmcv,
        packages={},
        status=outcomes["multi-gpu"],
        reason=evidence[-1].reason,
        image=image,
        levels={level: outcomes.get(level, "not-run") for level in LEVELS},
        evidence=evidence,
        checks=checks,
        size=5_000_000_000,
        excerpt=f"RuntimeError: a wrong value in {name}\n" * 20 if broken else None,
    )


def measure() -> dict[str, float]:
    """Seconds (medians, in the browser) and the page's size."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        raise SystemExit("this benchmark needs Chromium: apt-get install chromium")
    table = made_up_table()
    start = time.perf_counter()
    html = render_page(table).encode()
    figures = {"page_render_s": time.perf_counter() - start, "page_mb": len(html) / 1e6}
    samples = []
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        path = Path(folder, "index.html")
        path.write_bytes(html)
        browser = playwright.chromium.launch(executable_path=program)
        for _ in range(REPEATS):
            page = browser.new_page()
            page.goto(path.as_uri())
            load = page.evaluate(PAINTED)
            filtering = page.evaluate(TIMED, "gpu=8.0")
            searching = page.evaluate(TIMED, "gpu=8.0&q=check")
            page.evaluate(TIMED, "gpu=8.0")
            opening = page.evaluate(TIMED, f"gpu=8.0&cell={table.cells[-1].id}")
            if not all(page.locator(part).count() for part in (".box", ".square", "dialog .command")):
                raise RuntimeError("the page did not draw its findings, its grid and the cell")
            samples.append((load, filtering, searching, opening))
            page.close()
    names = ("page_load_s", "page_filter_s", "page_search_s", "page_open_cell_s")
    return figures | dict(zip(names, map(statistics.median, zip(*samples, strict=True)), strict=True))


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
